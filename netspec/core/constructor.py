"""The wrapper around each `Serializable`'s `__init__`, which checks and records the arguments.

A subclass calls its parent's constructor, so one new object passes through several wrappers. The
outermost call is the one that the user wrote. It is recorded in `_init_arguments`, and specs,
pickles, `clone` and `repr` all read that one record.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from netspec.core import formats
from netspec.core.nests import leaves
from netspec.core.signature import Arguments, Signature

Init = Callable[..., None]
"""An `__init__` as its author wrote it."""


class Recorded(Protocol):
    """What the wrapper and the record's readers need of an object. `Serializable` provides it."""

    _init_arguments: Arguments

    @classmethod
    def _checked_signature(cls) -> Signature:
        """The signature of the class's constructor."""

    def _all_arguments(self) -> Any:
        """A nest of the classes and arguments that it was made from."""

    def _is_ready_made(self) -> bool:
        """Whether `__new__` gave an existing object, whose constructor must be skipped."""

    def _around_constructor(
        self, run: Callable[[], None], arguments: Arguments, namespace: Mapping[str, Any]
    ) -> None:
        """Calls `run`, which runs the outermost constructor. `namespace` is its globals."""


class Constructor:
    """Stands in a class for its `__init__`.

    It is a descriptor rather than a function because cloudpickle stores a script's class by value,
    and would store a wrapper function's code with it. A `Constructor` pickles as `init` alone.
    """

    def __init__(self, owner: type, init: Init) -> None:
        self._owner = owner
        self.init = init

    def __get__(self, instance: object, owner: type | None = None) -> Init:
        return self._wrapper.__get__(instance, owner)

    def __reduce__(self) -> tuple[type, tuple[type, Init]]:
        return Constructor, (self._owner, self.init)

    @functools.cached_property
    def _signature(self) -> Signature:
        parent_init = super(self._owner, self._owner).__init__  # type: ignore[arg-type]
        return Signature(self._owner, self.init, getattr(parent_init, "netspec_signature", None))

    @functools.cached_property
    def _namespace(self) -> Mapping[str, Any]:
        return getattr(inspect.unwrap(self.init), "__globals__", {})

    @functools.cached_property
    def _wrapper(self) -> Init:
        """What `cls.__init__` gives: a function with the name and the docstring of `init`."""

        @functools.wraps(self.init)
        def __init__(instance: Recorded, /, *args: Any, **kwargs: Any) -> None:
            if "_init_arguments" not in vars(instance):
                self._call_outermost(instance, args, kwargs)
            elif not instance._is_ready_made():
                self._call_from_subclass(instance, args, kwargs)

        __init__.netspec_signature = self._signature  # type: ignore[attr-defined]
        __init__.__signature__ = self._signature.public()  # type: ignore[attr-defined]
        return __init__

    def _call_outermost(self, instance: Recorded, args: tuple[Any, ...], kwargs: Arguments) -> None:
        """Handles the call that the user wrote: checks the arguments, records them, runs `init`."""
        given = self._signature.bind(args, kwargs)
        arguments = check_arguments(self._owner, self._signature, given)

        def record_and_run() -> None:
            recorded = self._make_defaults(arguments)
            vars(instance)["_init_arguments"] = self._signature.record(recorded)
            self._run(instance, arguments)

        instance._around_constructor(record_and_run, arguments, self._namespace)

    def _call_from_subclass(
        self, instance: Recorded, args: tuple[Any, ...], kwargs: Arguments
    ) -> None:
        """Handles a `super().__init__(...)`, whose arguments are checked but not recorded."""
        if type(instance).__module__.startswith("netspec."):
            self.init(instance, *args, **kwargs)  # netspec's classes pass on checked arguments
            return
        given = self._signature.bind(args, kwargs)
        arguments = check_arguments(self._owner, self._signature, given)
        if given.get("env_spec") is not None:
            _record_env_spec(instance, given["env_spec"], arguments["env_spec"])
        self._run(instance, arguments)

    def _run(self, instance: Recorded, arguments: Arguments) -> None:
        args, kwargs = self._signature.unbind(arguments)
        self.init(instance, *args, **kwargs)

    def _make_defaults(self, arguments: Arguments) -> Arguments:
        """Fills a dataclass's factory defaults into `arguments`, and returns what to record.

        A default of plain data is recorded as it was made. Any other, such as a lock, is left out
        of the record, so that a copy calls the factory again.
        """
        recorded = dict(arguments)
        for name, factory in self._default_factories.items():
            if arguments[name] is self._signature.defaults[name]:
                arguments[name] = factory()
                holds_objects = bool(list(leaves(arguments[name])))
                if holds_objects:
                    del recorded[name]
                else:
                    recorded[name] = arguments[name]
        return recorded

    @functools.cached_property
    def _default_factories(self) -> dict[str, Callable[[], Any]]:
        """By name, the factories that a dataclass's generated `__init__` would call."""
        if not dataclasses.is_dataclass(self._owner):
            return {}
        return {
            field.name: field.default_factory  # type: ignore[misc]
            for field in dataclasses.fields(self._owner)
            if repr(self._signature.defaults.get(field.name)) == "<factory>"  # its placeholder
        }


def wrap_constructor(cls: type) -> None:
    """Wraps `cls.__init__` in a `Constructor`, unless it is one already or inherits one.

    This is called at each use of the class, since `@dataclass` adds its `__init__` only after the
    class has been made.
    """
    own_init = vars(cls).get("__init__")
    if isinstance(own_init, Constructor):
        return
    init: Init = cls.__init__  # type: ignore[misc]
    if _is_wrapper_of_format_1(own_init):
        cls.__init__ = Constructor(cls, init.__wrapped__)  # type: ignore[misc,attr-defined]
    elif not hasattr(init, "netspec_signature"):
        cls.__init__ = Constructor(cls, init)  # type: ignore[misc]


def check_arguments(owner: type, signature: Signature, given: Arguments) -> Arguments:
    """All the arguments of `owner`'s constructor, checked and converted.

    While a file of an old format is read, an option that is left out has the default of that
    time, which the class lists in `_former_defaults`.
    """
    former_defaults = getattr(owner, "_former_defaults", None)
    if former_defaults and formats.is_reading_old():
        defaults = {name: x for name, x in former_defaults.items() if name in signature.kinds}
        given = defaults | given
    return signature.check(given)


def _record_env_spec(instance: Recorded, environment: object, env_spec: object) -> None:
    """Records the `EnvSpec` in place of an environment that a subclass passed to its parent.

    So copies of the object need not hold the environment.
    """
    for name, value in instance._init_arguments.items():
        if value is environment:
            instance._init_arguments[name] = env_spec


def _is_wrapper_of_format_1(init: object) -> bool:
    """Whether `init` is the wrapper function that format 1 stored along with a script's class."""
    module = getattr(init, "__globals__", {}).get("__name__")
    return module == "netspec.core.serializable" and hasattr(init, "__wrapped__")
