"""The constructors that are running: which models each makes, and which it must take ready-made.

A pickle may deliver a model before the object whose constructor makes it. When that constructor then
runs, its closures and optimizers must be tied to the model that arrived. So the n-th `MLP(...)` of the
run gives that model, as it was the n-th of the first run, and its own constructor is skipped.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from netspec.copies.stateful import Turn, is_constructed, origin


@dataclass
class Construction:
    """One run of a model's outermost constructor.

    Attributes:
        outer: The run that makes this model, if there is one.
        ready: The models that exist already, by the turn at which this run would make each.
        made: The models that it has made or taken so far.
    """

    model: Any
    outer: "Construction | None"
    ready: Mapping[Turn, Any]
    made: dict[Turn, Any] = field(default_factory=dict)
    counts: collections.Counter[str] = field(default_factory=collections.Counter)


_running: ContextVar[Construction | None] = ContextVar("running", default=None)
_offered: ContextVar[tuple[Any, Mapping[Turn, Any]] | None] = ContextVar("offered", default=None)


def allocate(cls: type, new: Callable[[], Any]) -> Any:
    """The object for a new model of this class: `new()`, or the one that is ready for this turn."""
    run = _running.get()
    if run is None:
        return new()
    turn = ((cls.__name__, run.counts[cls.__name__]),)
    run.counts[cls.__name__] += 1
    run.made[turn] = run.ready[turn] if type(run.ready.get(turn)) is cls else new()
    return run.made[turn]


def is_ready_made(model: Any) -> bool:
    """Whether `allocate` gave a model that needs no constructor."""
    run = _running.get()
    return run is not None and is_constructed(model) and any(model is x for x in run.ready.values())


@contextlib.contextmanager
def offering(model: Any, ready: Mapping[Turn, Any]) -> Iterator[None]:
    """Has `model`'s constructor, run in the block, take these models in place of new ones."""
    token = _offered.set((model, ready))
    try:
        yield
    finally:
        _offered.reset(token)


@contextlib.contextmanager
def constructing(model: Any) -> Iterator[Construction]:
    """Marks the block as the run of `model`'s constructor."""
    outer = _running.get()
    turn = next((turn for turn, x in outer.made.items() if x is model), None) if outer else None
    ready = _within(outer.ready, turn) if outer and turn else {}
    offered_to, offered = _offered.get() or (None, {})
    run = Construction(model, outer, offered if offered_to is model else ready)
    origin(model).ties = []
    token = _running.set(run)
    try:
        yield run
    finally:
        _running.reset(token)
    if outer and turn:
        outer.made |= {turn + inner: x for inner, x in run.made.items()}


def _within(ready: Mapping[Turn, Any], turn: Turn) -> dict[Turn, Any]:
    """The ready models that the model of this turn makes, by its own turns."""
    return {key[1:]: x for key, x in ready.items() if key[:1] == turn and len(key) > 1}


def is_constructing(model: Any) -> bool:
    """Whether the caller runs within `model`'s constructor."""
    run = _running.get()
    while run and run.model is not model:
        run = run.outer
    return run is not None


def tie(*values: Any) -> None:
    """Says that the caller keeps `values`, and that a copy of the caller will not.

    If a constructor is behind the call, the copies of its object run it again, and so get the same.
    """
    if run := _running.get():
        origin(run.model).ties += values
