"""Objects that have state beyond their arguments: a vector, an optimizer's moments, a buffer.

`Stateful` lists what such a class tells pickles, clones and saved files. Its methods are
underscored, to stay out of the public classes; other packages call the functions below it.

A "model" is a `Stateful` with such state; a "description", such as a space, has only arguments.
"Settings" are the options whose defaults have changed since formats 1 and 2.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

from netspec.copies.origins import origin
from netspec.core.errors import NetspecError
from netspec.core.signature import Arguments
from netspec.support.forks import Lock
from netspec.support.seeded import Stream

State = dict[str, Any]
"""Plain data and arrays, by name. Files hold it, so a class may add keys but never change one."""


class Stateful:
    """The base of all that has state. Each subclass adds its keys, as plain data and arrays."""

    _stateless = False  # true of a description
    _inner_models: Collection[str] = ()  # the private attributes that hold its parts
    _former_defaults: Mapping[str, Any] = {}  # the defaults of formats 1 and 2, where they differ
    _state_lock: Lock | None = None  # held while the arrays of the state are written in place

    def _get_state(self) -> State:
        """The state now. Its arrays may be the object's own: read them under `held`."""
        stream = vars(self).get("_random")
        return {"random": stream.get_state()} if isinstance(stream, Stream) else {}

    def _set_state(self, state: State) -> None:
        """Restores a state that `_get_state` gave."""
        stream = vars(self).get("_random")
        if "random" in state and isinstance(stream, Stream):
            stream.set_state(state["random"])

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """The part of `source`'s state that suits this clone, which got other arguments."""
        state = dict(source._get_state())
        if "seed" in overridden:
            state.pop("random", None)
        return state

    def _pickled_membership(self) -> Any:
        """If its values lie in a group's vector, what a pickle holds in place of its `params`."""

    def _adopt_membership(self, membership: Any) -> None:
        """Takes the place and the values that `_pickled_membership` gave."""

    def _stored_settings(self) -> Arguments:
        """The present values of the options in `_former_defaults`.

        They are stored apart from the arguments, since a user's subclass may not take them.
        """
        return {}

    def _adopt_settings(self, settings: Arguments) -> None:
        """Changes this object to what it would be, had it been constructed with these settings."""

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        """The entries of a spec that must match before a stored state may be restored here."""
        return {}

    def _all_arguments(self) -> Any:
        """A nest of the classes and arguments that it was made from."""
        return [type(self), arguments_of(self)]

    def _vector_length(self) -> int:
        """The length of the parameter vector that it holds itself."""
        return 0

    def _length_of_repeats(self) -> int:
        """How many of its parts' values are counted more than once, since they are shared."""
        return 0

    def _made_variables(self, make: bool = False) -> dict[str, Any]:
        """Its `tf.Variable`s by name. If they do not exist yet, it makes them only with `make`."""
        return {}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise NetspecError(
            f"{type(self).__name__} cannot be pickled or copied; derive it from Serializable too"
        )


def is_model(value: Any) -> bool:
    """Whether it has state beyond its arguments."""
    return issubclass(type(value), Stateful) and not value._stateless


def identity(value: object) -> int:
    """Like `id`, but the same for two objects that the reader of format 2 merged into one model.

    Such objects share one `Origin`, so a model goes by the id of that.
    """
    return id(origin(value) if is_model(value) else value)


@contextlib.contextmanager
def held(models: Iterable[Stateful]) -> Iterator[None]:
    """Holds these models' locks for the block, so that no other thread writes into their arrays."""
    locks = [model._state_lock for model in models if model._state_lock]
    with contextlib.ExitStack() as stack:
        for lock in sorted(locks, key=id):  # always in one order, so that no two threads deadlock
            stack.enter_context(lock)
        yield


def arguments_of(model: object) -> Arguments:
    """The recorded arguments of the model's outermost constructor."""
    return vars(model).get("_init_arguments", {})


def set_arguments(model: object, arguments: Arguments) -> None:
    """Replaces the record of its arguments, even if the object is frozen."""
    vars(model)["_init_arguments"] = arguments


def is_constructed(model: object) -> bool:
    """False for the empty object that a pickle starts from."""
    return "_init_arguments" in vars(model)


def adopt(model: Stateful, settings: Arguments) -> None:
    """Gives a model the settings that were stored with it, in place.

    `origin(model).public` lists the public attributes as netspec's code set them; one that differs
    from it is copied as the user's. So that list is updated too.
    """
    if not settings or settings == model._stored_settings():
        return
    before = dict(vars(model))
    model._adopt_settings(settings)
    # netspec's code has set these anew, so they must not be taken for the user's.
    public = origin(model).public
    for name, value in vars(model).items():
        if name in public and value is not before.get(name):
            public[name] = value


# Other packages reach `Stateful`'s underscored members through these. See the class for each.


def state_of(model: Stateful) -> State:
    return model._get_state()


def set_state(model: Stateful, state: State) -> None:
    model._set_state(state)


def settings_of(model: Stateful) -> Arguments:
    return model._stored_settings()


def former_defaults_of(model: Stateful) -> Mapping[str, Any]:
    return model._former_defaults


def binding_arguments(model: Stateful, spec: dict[str, Any]) -> dict[str, Any]:
    return model._binding_arguments(spec)


def all_arguments(model: Stateful) -> Any:
    return model._all_arguments()


def inner_models(model: Stateful) -> Collection[str]:
    return model._inner_models


def vector_length(model: Stateful) -> int:
    return model._vector_length()


def total_length(models: Iterable[Stateful]) -> int:
    """How many values these models hold together."""
    return sum(model._vector_length() - model._length_of_repeats() for model in models)


def live_variables(model: Stateful, make: bool = False) -> dict[str, Any]:
    return model._made_variables(make)
