"""Objects that a pickler is given in place of others, and that arrive as those others' copies.

There is one for each object, however many models refer to it. The pickler's own memo then keeps the
sharing and the cycles, and keeps the stand-in alive for as long as that matters.

Stored pickles name `call` in this module: it must stay here.
"""

import copy
import weakref
from typing import Any

from netspec.copies.birth import made_by
from netspec.copies.reductions import Reduction, same
from netspec.copies.stateful import identity


class StandIn:
    """Pickles, and deep-copies, as its `reduction` says."""

    def __init__(self, original: Any, reduction: Reduction | None = None) -> None:
        self.original = original  # so that its id is not reused
        self.reduction = reduction or Reduction(same, (None,))

    def __reduce__(self) -> tuple[Any, ...]:
        reduction = self.reduction
        arguments = (reduction.function, *reduction.arguments)
        return call, arguments, reduction.state, iter(reduction.items), iter(reduction.pairs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Under the original's id, so that the copy is shared with whatever holds the original itself."""
        if id(self.original) in memo:
            return memo[id(self.original)]
        return copy._reconstruct(self.original, memo, *self.__reduce__())  # type: ignore[attr-defined]


def call(function: Any, *arguments: Any) -> Any:
    """With this in between, a pickler makes no demands on `function`, which may be a stand-in itself."""
    return function(*arguments)


_stand_ins = weakref.WeakValueDictionary[int, StandIn]()


def stand_in_for(value: Any) -> StandIn:
    return _stand_ins.setdefault(id(value), StandIn(value))


class Tag:
    """Stands for one model wherever a pickle mentions it, and arrives as one list: see `pickling.new`."""

    def __init__(self, model: Any) -> None:
        self._model = model  # so that its id is not reused

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


_tags = weakref.WeakValueDictionary[int, Tag]()


def tag_of(model: Any) -> Tag:
    return _tags.setdefault(identity(model), Tag(model))


class Rerun(StandIn):
    """The first entry of a record. It arrives as a `Remade`, or as None if the constructor need not run.

    Attributes:
        call: None if the copy has been constructed already.
        attributes: Those of the record.
        ways: By id, where the constructor left each object that still exists.
    """

    def __init__(self, model: Any, call: dict[str, Any] | None, attributes: dict[str, Any]) -> None:
        super().__init__(model)
        self.call = call
        self.attributes = attributes
        self.made = made_by(model)
        self.ways = {id(value): way for way, value in self.made.items()}
        self.is_needed = False

    def announce(self) -> None:
        """Lets the model's parts refer to what its constructor made, until the pickler meets the `End`."""
        _makers.update(dict.fromkeys(self.ways, self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = copy.deepcopy(self.original, memo)
        memo[id(twin)] = twin  # its constructor may enter it in a registry that is yet to be copied
        remade = memo[id(self)] = self.reduction.function(
            *copy.deepcopy(self.reduction.arguments, memo)
        )
        if remade is not None:
            remade.__setstate__(copy.deepcopy(self.reduction.state, memo))
        return remade


_makers = weakref.WeakValueDictionary[int, Rerun]()


def announced_maker_of(value: Any) -> Rerun | None:
    return _makers.get(id(value))


class End:
    """The last entry of a record. Once the pickler is here, the model's parts have all been pickled."""

    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun

    def __reduce__(self) -> tuple[Any, ...]:
        for key in self._rerun.ways:
            if _makers.get(key) is self._rerun:
                _makers.pop(key, None)
        return same, (None,)
