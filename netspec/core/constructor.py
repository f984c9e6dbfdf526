"""A constructor that gets checked arguments, and whose outermost call is recorded."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from netspec.copies import construction
from netspec.copies.birth import note_birth
from netspec.core import formats
from netspec.core.nests import leaves
from netspec.core.signature import Arguments, Signature


class Constructor:
    """Stands in a class for its `__init__`. It pickles as the user's function alone, with none of netspec's code."""

    def __init__(self, owner: Any, init: Callable[..., None]) -> None:
        self._owner, self.init = owner, init

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._function.__get__(instance, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constructor, (self._owner, self.init)

    @functools.cached_property
    def _function(self) -> Any:
        owner, init = self._owner, self.init
        signature = Signature(
            owner, init, getattr(super(owner, owner).__init__, "netspec_signature", None)
        )
        factories = _factories(owner, signature)
        namespace = getattr(inspect.unwrap(init), "__globals__", {})

        def run(self: Any, arguments: Arguments) -> None:
            positional, named = signature.unbind(arguments)
            init(self, *positional, **named)

        def run_outermost(self: Any, arguments: Arguments) -> None:
            recorded = _fill_in(arguments, signature, factories) if factories else arguments
            vars(self)["_init_arguments"] = signature.record(recorded)
            run(self, arguments)
            self._constructed()

        @functools.wraps(init)
        def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
            is_outermost = "_init_arguments" not in vars(self)
            if not is_outermost and construction.is_ready_made(self):
                return
            if not is_outermost and type(self).__module__.startswith(
                "netspec."
            ):  # whose own calls need no check
                return init(self, *args, **kwargs)
            given = signature.bind(args, kwargs)
            arguments = signature.check(with_former_defaults(owner, signature, given))
            if not is_outermost:
                _record_spaces_for_environment(self, given, arguments)
                run(self, arguments)
            elif self._stateless:
                run_outermost(self, arguments)
            else:
                with construction.constructing(self) as running:
                    run_outermost(self, arguments)
                note_birth(self, running.made, arguments, namespace)

        __init__.netspec_signature = signature  # type: ignore[attr-defined]
        __init__.__signature__ = signature.public()  # type: ignore[attr-defined]
        return __init__


def prepare(cls: Any) -> None:
    """Gives a class its `Constructor`. This waits for the first use, since `@dataclass` adds its own late."""
    own = vars(cls).get("__init__")
    for name in ("__getstate__", "__setstate__") if "__slots__" in vars(cls) else ():
        if (
            getattr(vars(cls).get(name), "__module__", "") == "dataclasses"
        ):  # those know only the fields
            delattr(cls, name)
    if isinstance(own, Constructor):
        return
    if getattr(own, "__globals__", {}).get("__name__") == "netspec.core.serializable" and hasattr(
        own, "__wrapped__"
    ):
        cls.__init__ = Constructor(
            cls, own.__wrapped__
        )  # a class that format 1 stored by value, with its wrapper
    elif not hasattr(cls.__init__, "netspec_signature"):
        cls.__init__ = Constructor(cls, cls.__init__)


def _record_spaces_for_environment(model: Any, given: Arguments, checked: Arguments) -> None:
    """An environment that a subclass passes to its parent is recorded as what it became, and so is not kept."""
    for name, value in model._init_arguments.items():
        if value is given.get("env_spec") is not None:
            model._init_arguments[name] = checked["env_spec"]


def with_former_defaults(owner: Any, signature: Signature, given: Arguments) -> Arguments:
    """While an old format is read, an option that is left out has the default of that time."""
    if not (owner._former_defaults and formats.is_reading_old()):
        return given
    return {
        name: value for name, value in owner._former_defaults.items() if name in signature.kinds
    } | given


def _factories(owner: Any, signature: Signature) -> dict[str, Callable[[], Any]]:
    """The fields of a dataclass whose default is made for each instance."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return {
        x.name: x.default_factory
        for x in fields
        if repr(signature.defaults.get(x.name)) == "<factory>"
    }  # type: ignore[misc]


def _fill_in(
    arguments: Arguments, signature: Signature, factories: dict[str, Callable[[], Any]]
) -> Arguments:
    """Makes the missing defaults. Gives what to record: a copy makes again those that are not plain data."""
    made = {
        name: factory()
        for name, factory in factories.items()
        if arguments[name] is signature.defaults[name]
    }
    arguments.update(made)
    return {
        name: value
        for name, value in arguments.items()
        if name not in made or not list(leaves(value))
    }
