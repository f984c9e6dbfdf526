"""Stand-ins: objects that a pickler is given in place of those that it could not pickle.

A stand-in pickles as a recipe, its reduction, so what is loaded is a copy of the object that it
stood for. Each object has one stand-in, however many models refer to it. The pickler's own memo
then keeps the sharing and the cycles, and keeps the stand-in alive for as long as that matters.

A "record" is the dict from a model's `__getstate__`. A "part" is a model that another model's
constructor made, and that other is its "maker". A `Remade` gives access to the objects that a
copy's constructor has made.

Stored pickles name `call`.
"""

import copy
import weakref
from typing import Any

from netspec.copies.attributes import Attributes
from netspec.copies.notes import made_by
from netspec.copies.reductions import Reduction, same
from netspec.copies.rerun import Call
from netspec.copies.stateful import Stateful, identity


class StandIn:
    """Pickles, and deep-copies, as its `reduction` says."""

    def __init__(self, original: Any, reduction: Reduction | None = None) -> None:
        self.original = original  # kept alive, so that its id is not used twice
        self.reduction = reduction or Reduction(same, (None,))

    def __reduce__(self) -> tuple[Any, ...]:
        reduction = self.reduction
        arguments = (reduction.function, *reduction.arguments)
        return call, arguments, reduction.state, iter(reduction.items), iter(reduction.pairs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Makes the copy, and enters it in `memo` under the original's id, not the stand-in's.

        So whatever holds the original gets this same copy.
        """
        if id(self.original) in memo:
            return memo[id(self.original)]
        return copy._reconstruct(self.original, memo, *self.__reduce__())  # type: ignore[attr-defined]


def call(function: Any, *arguments: Any) -> Any:
    """Calls `function`. It may be a stand-in, which pickle refuses as a reduction's function."""
    return function(*arguments)


_stand_ins = weakref.WeakValueDictionary[int, StandIn]()


def stand_in_for(value: object) -> StandIn:
    """The one stand-in for `value` in the pickle that is being written."""
    return _stand_ins.setdefault(id(value), StandIn(value))


class TagStandIn:
    """Goes with each mention of one model in a pickle, and is loaded as one shared, empty list.

    That list is the model's `pickling.Tag`.
    """

    def __init__(self, model: object) -> None:
        self._model = model  # kept alive, so that its id is not used twice

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


_tags = weakref.WeakValueDictionary[int, TagStandIn]()


def tag_of(model: object) -> TagStandIn:
    """The one tag for a model, or for a group's storage, in the pickle that is being written."""
    return _tags.setdefault(identity(model), TagStandIn(model))


class Rerun(StandIn):
    """Stands for a second run of a model's constructor. It is the first entry of the record.

    It arrives as a `Remade`; or as None, if `departure` found that the constructor need not run.

    Attributes:
        call: None if the copy has been constructed already, as a clone has.
        attributes: The record's own dict of attributes, not a copy of it.
        made: What the constructor left and still exists, by path.
        paths: The same the other way round: the path, by the object's id.
        is_needed: Whether some stand-in takes an object from this run.
    """

    def __init__(self, model: Stateful, call: Call | None, attributes: Attributes) -> None:
        super().__init__(model)
        self.call = call
        self.attributes = attributes
        self.made = made_by(model)
        self.paths = {id(value): path for path, value in self.made.items()}
        self.is_needed = False

    def announce(self) -> None:
        """Lets `announced_maker_of` find this run by any object in `made`, until `withdraw`.

        A part may hold a lock or a closure that this constructor made. The part is pickled
        separately, and so learns which run will make that object again.
        """
        _announced.update(dict.fromkeys(self.paths, self))

    def withdraw(self) -> None:
        """Undoes `announce`."""
        for key in self.paths:
            if _announced.get(key) is self:
                _announced.pop(key, None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Runs the constructor on the model's copy, as loading a pickle of this stand-in would."""
        twin = copy.deepcopy(self.original, memo)  # the empty object, which is in the memo already
        # Its constructor may put the twin into a container that is yet to be copied. The twin must
        # not be copied again then.
        memo[id(twin)] = twin
        arguments = copy.deepcopy(self.reduction.arguments, memo)
        remade = self.reduction.function(*arguments)
        memo[id(self)] = remade
        if remade is not None:
            remade.__setstate__(copy.deepcopy(self.reduction.state, memo))
        return remade


_announced = weakref.WeakValueDictionary[int, Rerun]()


def announced_maker_of(value: object) -> Rerun | None:
    """The `Rerun` of the constructor that made `value`, if that model is being pickled now."""
    return _announced.get(id(value))


class End:
    """The last entry of a record. Pickling it withdraws the record's `Rerun`.

    By then the pickler has written all of the model's parts, so none needs that run any more.
    """

    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun

    def __reduce__(self) -> tuple[Any, ...]:
        self._rerun.withdraw()
        return same, (None,)
