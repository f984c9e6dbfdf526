"""Objects that a pickler is given in place of others, and that arrive as those others' copies.

There is one for each object, however many models refer to it. The pickler's own memo then keeps the
sharing and the cycles, and keeps the stand-in alive for as long as that matters.

Stored pickles name `call` in this module: it must stay here.
"""

import weakref
from typing import Any

from netspec.core.copies.reductions import Reduction, same
from netspec.core.stateful import identity


class StandIn:
    """Pickles, and deep-copies, as its `reduction` says."""

    def __init__(self, original: Any, reduction: Reduction | None = None) -> None:
        self.original = original  # so that its id is not reused
        self.reduction = reduction or Reduction(same, (None,))

    def __reduce__(self) -> tuple[Any, ...]:
        reduction = self.reduction
        arguments = (reduction.function, *reduction.arguments)
        return call, arguments, reduction.state, iter(reduction.items), iter(reduction.pairs)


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
