"""Tracks the running constructors: which models each makes, and which it must take ready-made.

A part is a model that another model's constructor makes, and its turn says when: "in the second
`MLP(...)`". A pickle may deliver a part before the object whose constructor makes it. When that
constructor then runs again, its closures and optimizers must refer to the part that arrived. So if
the part came from the second `MLP(...)` of the first run, the second `MLP(...)` of this run returns
it, and the part's own constructor is skipped.

A part that the pickle has delivered already is called "ready". As a dict's key, the turn "in the
second `MLP(...)`" is `(Nth("MLP", 1),)`, and a part of that part has a longer tuple.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from netspec.copies.origins import Nth, Turn, origin
from netspec.copies.stateful import Stateful, is_constructed

Parts = Mapping[Turn, Stateful]


class Construction:
    """One run of a model's outermost constructor.

    Attributes:
        outer: The run that makes this model, if there is one.
        ready: The parts that exist already, by the turn at which this run would make each.
        made: The parts that it has made or taken so far, and their parts.
        counts: How many parts of each class it has made or taken itself, by the class's name.
    """

    def __init__(self, model: Stateful, outer: "Construction | None", ready: Parts) -> None:
        self.model = model
        self.outer = outer
        self.ready = ready
        self.made: dict[Turn, Stateful] = {}
        self.counts = collections.Counter[str]()

    def turn_of(self, part: Stateful) -> Turn | None:
        """When this run made `part`. None if it did not."""
        return next((turn for turn, made in self.made.items() if made is part), None)

    def ready_within(self, turn: Turn) -> Parts:
        """The ready parts that lie within the part made at `turn`, by their turns within it."""
        return {key[1:]: x for key, x in self.ready.items() if key[:1] == turn and len(key) > 1}


class _Offer(NamedTuple):
    """The ready parts that `offering` holds out to one model's constructor."""

    model: Stateful
    ready: Parts


_running: ContextVar[Construction | None] = ContextVar("running", default=None)
_offer: ContextVar[_Offer | None] = ContextVar("offer", default=None)


def allocate(cls: type, new: Callable[[], Any]) -> Any:
    """Gives a model's `__new__` its object: `new()`, unless a pickle has delivered it already.

    If another model's constructor is running, this also counts the call, say as its second
    `MLP(...)`, and records the object in that run's `made`.
    """
    run = _running.get()
    if run is None:
        return new()
    turn = (Nth(cls.__name__, run.counts[cls.__name__]),)
    run.counts[cls.__name__] += 1
    ready = run.ready.get(turn)
    run.made[turn] = ready if ready is not None and type(ready) is cls else new()
    return run.made[turn]


def is_ready_made(model: Stateful) -> bool:
    """Whether `model` is a ready part that is constructed already, and so skips its constructor."""
    run = _running.get()
    if run is None or not is_constructed(model):
        return False
    return any(model is part for part in run.ready.values())


@contextlib.contextmanager
def offering(model: Stateful, ready: Parts) -> Iterator[None]:
    """Within the block, `model`'s constructor takes the `ready` parts and makes no new ones."""
    token = _offer.set(_Offer(model, ready))
    try:
        yield
    finally:
        _offer.reset(token)


@contextlib.contextmanager
def constructing(model: Stateful) -> Iterator[Construction]:
    """Marks the block as the run of `model`'s constructor, and yields its `Construction`.

    The run gets the ready parts from an `offering` for this model, or else from the constructor
    that is making this model. Whatever an earlier run passed to `tie` is forgotten.
    """
    outer = _running.get()
    turn = outer.turn_of(model) if outer else None
    offer = _offer.get()
    ready: Parts = {}
    if offer and offer.model is model:
        ready = offer.ready
    elif outer and turn:
        ready = outer.ready_within(turn)

    run = Construction(model, outer, ready)
    origin(model).ties = []
    token = _running.set(run)
    try:
        yield run
    finally:
        _running.reset(token)
    if outer and turn:  # a part's parts count as its maker's too
        outer.made |= {turn + inner_turn: part for inner_turn, part in run.made.items()}


def is_constructing(model: Stateful) -> bool:
    """Whether the caller runs within `model`'s constructor."""
    run = _running.get()
    while run and run.model is not model:
        run = run.outer
    return run is not None


def tie(*values: object) -> None:
    """Adds `values` to the `Origin.ties` of the model whose constructor is running, if any.

    Call it for objects that you keep but that your copies drop, as an optimizer does for its loss.
    If an agent's constructor is running at the time, each copy of the agent runs that constructor
    again, and so the copy's optimizer gets a loss too.
    """
    if run := _running.get():
        origin(run.model).ties += values
