"""The constructors that are running: which models each makes, and which it must take ready-made.

A pickle may deliver a part before the object whose constructor makes it. When that constructor
then runs again, its closures and optimizers must be tied to the part that arrived. So if the part
came from the second `MLP(...)` of the first run, the second `MLP(...)` of this run returns it, and
its own constructor is skipped.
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
        counts: How many of each class that is, by the class's name.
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
        """The ready parts of the part that is made at `turn`, by that one's own turns."""
        return {key[1:]: x for key, x in self.ready.items() if key[:1] == turn and len(key) > 1}


class _Offer(NamedTuple):
    model: Stateful
    ready: Parts


_running: ContextVar[Construction | None] = ContextVar("running", default=None)
_offer: ContextVar[_Offer | None] = ContextVar("offer", default=None)


def allocate(cls: type, new: Callable[[], Any]) -> Any:
    """The object for a new model of this class: `new()`, or the one that is ready for this turn."""
    run = _running.get()
    if run is None:
        return new()
    turn = (Nth(cls.__name__, run.counts[cls.__name__]),)
    run.counts[cls.__name__] += 1
    ready = run.ready.get(turn)
    run.made[turn] = ready if ready is not None and type(ready) is cls else new()
    return run.made[turn]


def is_ready_made(model: Stateful) -> bool:
    """Whether `allocate` gave a model that needs no constructor."""
    run = _running.get()
    if run is None or not is_constructed(model):
        return False
    return any(model is part for part in run.ready.values())


@contextlib.contextmanager
def offering(model: Stateful, ready: Parts) -> Iterator[None]:
    """Has `model`'s constructor, run in the block, take these parts in place of new ones."""
    token = _offer.set(_Offer(model, ready))
    try:
        yield
    finally:
        _offer.reset(token)


@contextlib.contextmanager
def constructing(model: Stateful) -> Iterator[Construction]:
    """Marks the block as the run of `model`'s constructor."""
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
    if outer and turn:
        outer.made |= {turn + inner_turn: part for inner_turn, part in run.made.items()}


def is_constructing(model: Stateful) -> bool:
    """Whether the caller runs within `model`'s constructor."""
    run = _running.get()
    while run and run.model is not model:
        run = run.outer
    return run is not None


def tie(*values: object) -> None:
    """Says that the caller keeps `values`, and that a copy of the caller will not.

    An optimizer says so of its loss. If an agent's constructor is behind the call, each copy of the
    agent then runs that constructor again, and so its optimizer gets a loss too.
    """
    if run := _running.get():
        origin(run.model).ties += values
