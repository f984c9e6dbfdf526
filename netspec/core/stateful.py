"""Objects that have state beyond their arguments. The modules that copy them call them all models."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

from netspec.core.errors import NetspecError
from netspec.core.forks import Lock
from netspec.core.seeded import Stream

State = dict[str, Any]

_serials = itertools.count()


class Stateful:
    """Each subclass adds its own keys to the state, as plain data and arrays. The models that it holds are no part."""

    _stateless = False  # true of a description
    _remade_attributes: Collection[str] = ()  # those that may lead to models which no copy needs
    _interchangeable_parts: Collection[str] = ()  # attributes that may be of another kind when a checkpoint is restored
    _former_defaults: Mapping[str, Any] = {}  # what an option that is left out means in formats 1 and 2
    _state_lock: Lock | None = None  # held while the arrays of the state are written in place

    def _get_state(self) -> State:
        """Its arrays may be the object's own, so that a large model is stored without another copy: see `held`."""
        stream = vars(self).get("_random")
        return {"random": stream.get_state()} if isinstance(stream, Stream) else {}

    def _set_state(self, state: State) -> None:
        """Takes what `_get_state` gave."""
        if "random" in state and isinstance(stream := vars(self).get("_random"), Stream):
            stream.set_state(state["random"])

    def _adopt(self, settings: dict[str, Any]) -> None:
        """Makes this object what it would be, had it been given these values of its `_former_defaults`."""

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """The part of `source`'s state that still holds for this object, which was made with other arguments."""
        return {key: x for key, x in source._get_state().items() if key != "random" or "seed" not in overridden}

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        """The entries of a spec of this class that the state would be wrong without."""
        return {}

    def _all_arguments(self) -> Any:
        """A nest of the classes and arguments that it was made from."""
        return [type(self), vars(self).get("_init_arguments", {})]

    def _vector_length(self) -> int:
        """The length of the vector that it holds itself."""
        return 0

    def _made_variables(self, make: bool = False) -> dict[str, Any]:
        """Its live variables by name, if anyone has asked for them."""
        return {}

    def _is_tied(self) -> bool:
        """Whether something outside may refer to its insides, which then cannot be exchanged."""
        return bool(self._made_variables())

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise NetspecError(f"{type(self).__name__} cannot be pickled or copied; derive it from Serializable too")


class Origin:
    """How one model came to be. It holds only in this process, so a copy gets a blank one.

    Attributes:
        serial: Larger for a model whose constructor started later.
        birth: What its constructor left, once that has returned.
        constructing: Whether its constructor is running.
        arrival: While it is being unpickled, how far that has come.
        repeats: How many pickles of it are still to come that a model which made it has already served for.
    """

    def __init__(self) -> None:
        self.birth: Any = None
        self.arrival: Any = None
        self.serial, self.repeats, self.constructing = next(_serials), 0, False

    def begin(self) -> None:
        self.serial, self.constructing = next(_serials), True

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()


def origin(model: Any) -> Origin:
    return vars(model).get("_netspec_origin") or vars(model).setdefault("_netspec_origin", Origin())


def state_of(model: Stateful) -> State:
    return model._get_state()


def set_state(model: Stateful, state: State) -> None:
    model._set_state(state)


def vector_length(model: Stateful) -> int:
    return model._vector_length()


def is_model(value: Any) -> bool:
    return issubclass(type(value), Stateful) and not value._stateless


def identity(value: Any) -> int:
    """Like `id`, but the same for two objects that were merged into one model."""
    return id(origin(value) if is_model(value) else value)


@contextlib.contextmanager
def held(models: Iterable[Stateful]) -> Iterator[None]:
    """Keeps other threads from writing into these models' arrays. Locks are taken in one order, so none deadlocks."""
    with contextlib.ExitStack() as stack:
        for lock in sorted(filter(None, (model._state_lock for model in models)), key=id):
            stack.enter_context(lock)
        yield
