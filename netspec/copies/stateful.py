"""Objects that have state beyond their arguments. The modules that copy them call them all models."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, SupportsIndex

from netspec.core.errors import NetspecError
from netspec.support.forks import Lock
from netspec.support.seeded import Stream

State = dict[str, Any]

Way = tuple[str, ...]
"""The labels that lead from one object to another, such as `("/critics", "[1]")`."""

Turn = tuple[tuple[str, int], ...]
"""When a constructor makes a model: as its n-th of that class, or so within one that it makes."""

next_serial = itertools.count().__next__


class Stateful:
    """Each of netspec's subclasses adds its own keys to the state, as plain data and arrays."""

    _stateless = False  # true of a description
    _inner_models: Collection[str] = ()  # the private attributes that hold models of its own making
    _former_defaults: Mapping[
        str, Any
    ] = {}  # what an option that is left out means in formats 1 and 2
    _state_lock: Lock | None = None  # held while the arrays of the state are written in place

    def _get_state(self) -> State:
        """Its arrays may be the object's own, so that a large model is stored without another copy: see `held`."""
        stream = vars(self).get("_random")
        return {"random": stream.get_state()} if isinstance(stream, Stream) else {}

    def _set_state(self, state: State) -> None:
        """Takes what `_get_state` gave."""
        if "random" in state and isinstance(stream := vars(self).get("_random"), Stream):
            stream.set_state(state["random"])

    def _settings(self) -> dict[str, Any]:
        """The present values of the options in `_former_defaults`, which a subclass may not record."""
        return {}

    def _adopt(self, settings: dict[str, Any]) -> None:
        """Makes this object what it would be, had it been given these `_settings`."""

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """The part of `source`'s state that still holds for this object, which was made with other arguments."""
        return {
            key: x
            for key, x in source._get_state().items()
            if key != "random" or "seed" not in overridden
        }

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        """The entries of a spec of this class that the state would be wrong without."""
        return {}

    def _all_arguments(self) -> Any:
        """A nest of the classes and arguments that it was made from."""
        return [type(self), arguments_of(self)]

    def _vector_length(self) -> int:
        """The length of the vector that it holds itself."""
        return 0

    def _made_variables(self, make: bool = False) -> dict[str, Any]:
        """Its live variables by name, if anyone has asked for them."""
        return {}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise NetspecError(
            f"{type(self).__name__} cannot be pickled or copied; derive it from Serializable too"
        )


class Mark(NamedTuple):
    """Enough of a value to tell whether another is like it: its class and size, and a digest."""

    kind: str
    digest: Any = None


class Origin:
    """What a model's constructor left behind. `copies.birth` takes these notes as it returns.

    Stored pickles name this class: it must stay here.

    Attributes:
        serial: Larger for a model that was made later.
        public: The public attributes that netspec's own code had set.
        marks: A mark of each thing that the constructor left, by the way to it.
        objects: Those of the things that have an identity of their own, as weak references.
        turns: For the models among those that it made itself, when it made them.
        kept: A digest of each setting that it keeps under its argument's name.
        borrowed: The containers and arrays that it took from its arguments, class or module, and that others hold too.
        ties: What it handed to another object whose copies do not keep that, such as a loss.
        arrival: While a pickle of format 2 is read, how far it has come.
    """

    def __init__(self) -> None:
        self.serial = next_serial()
        self.public: dict[str, Any] = {}
        self.marks: dict[Way, Mark] = {}
        self.objects: dict[Way, Callable[[], Any]] = {}
        self.turns: dict[Way, Turn] = {}
        self.kept: dict[str, int] = {}
        self.borrowed: list[Any] = []
        self.ties: list[Any] = []
        self.arrival: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()


def origin(model: Any) -> Origin:
    return vars(model).get("_netspec_origin") or vars(model).setdefault("_netspec_origin", Origin())


def arguments_of(model: Any) -> dict[str, Any]:
    """What its outermost constructor was given."""
    return vars(model).get("_init_arguments", {})


def is_constructed(model: Any) -> bool:
    """False for the empty object that a pickle starts from."""
    return "_init_arguments" in vars(model)


def settings_of(model: Stateful) -> dict[str, Any]:
    return model._settings()


def former_defaults_of(model: Stateful) -> Mapping[str, Any]:
    return model._former_defaults


def adopt(model: Stateful, settings: dict[str, Any]) -> None:
    """Gives a model the settings that were stored with it, in place."""
    if settings and settings != model._settings():
        before = dict(vars(model))
        model._adopt(settings)
        changed = {name: x for name, x in vars(model).items() if x is not before.get(name)}
        origin(model).public |= {
            name: x for name, x in changed.items() if name in origin(model).public
        }


def binding_arguments(model: Stateful, spec: dict[str, Any]) -> dict[str, Any]:
    return model._binding_arguments(spec)


def all_arguments(model: Stateful) -> Any:
    return model._all_arguments()


def inner_models(model: Stateful) -> Collection[str]:
    return model._inner_models


def live_variables(model: Stateful, make: bool = False) -> dict[str, Any]:
    return model._made_variables(make)


def state_of(model: Stateful) -> State:
    return model._get_state()


def set_state(model: Stateful, state: State) -> None:
    model._set_state(state)


def vector_length(model: Stateful) -> int:
    return model._vector_length()


def is_model(value: Any) -> bool:
    return issubclass(type(value), Stateful) and not value._stateless


def identity(value: Any) -> int:
    """Like `id`, but the same for two objects that the reader of format 2 merged into one model."""
    return id(origin(value) if is_model(value) else value)


@contextlib.contextmanager
def held(models: Iterable[Stateful]) -> Iterator[None]:
    """Keeps other threads from writing into these models' arrays. Locks are taken in one order, so none deadlocks."""
    with contextlib.ExitStack() as stack:
        for lock in sorted(filter(None, (model._state_lock for model in models)), key=id):
            stack.enter_context(lock)
        yield
