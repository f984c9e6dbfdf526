"""The one record of how an object was made, and what derives from it: pickle, clone, spec and repr."""

import copy
import importlib
import inspect
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from netspec.copies import arrival, construction
from netspec.copies.stateful import Stateful, is_constructed, origin
from netspec.core import formats, plain
from netspec.core.constructor import Constructor, prepare, with_former_defaults
from netspec.core.errors import show
from netspec.core.imports import require
from netspec.core.signature import Arguments

S = TypeVar("S", bound="Serializable")


class Serializable(Stateful):
    """An object that is its constructor's arguments plus its state, and so pickles, clones and has a spec.

    Every attribute of a copy is as the original's is now. Only what cannot travel, such as a lock, an open file or a
    closure, comes from running the constructor again.

    Attributes:
        resource_attributes: The names of attributes that a saved file or checkpoint leaves to the constructor, as it
            does with environments, files, locks, loggers, writers and functions. A pickle does if they do not pickle.
    """

    resource_attributes: Collection[str] = ()
    _init_arguments: Arguments

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in reversed(cls.__mro__[1:]):
            if Serializable in base.__mro__[1:]:
                prepare(base)
        if "__init__" in vars(cls) and not isinstance(vars(cls)["__init__"], Constructor):
            cls.__init__ = Constructor(cls, cls.__init__)  # type: ignore[method-assign,assignment]

    if not TYPE_CHECKING:  # which would take this for the signature of each class

        def __new__(cls, /, *args, **kwargs):
            if cls is not Serializable:
                prepare(cls)
            new = super().__new__
            given = () if new is object.__new__ else args
            named = {} if new is object.__new__ else kwargs
            if cls._stateless:
                return new(cls, *given, **named)
            return construction.allocate(cls, lambda: new(cls, *given, **named))

    @classmethod
    def _checked_signature(cls) -> Any:
        prepare(cls)
        return cls.__init__.netspec_signature  # type: ignore[attr-defined]

    def quick_init(self, locals_: dict[str, Any]) -> None:
        """Records the arguments from `locals()`, as they are now. In a subclass, the outermost constructor counts."""
        init = inspect.unwrap(type(self).__init__)
        if sys._getframe(1).f_code is not getattr(init, "__code__", None):
            return
        signature = plain.signature_of(type(self))
        named = {name: locals_[name] for name in signature.parameters if name in locals_}
        vars(self)["_init_arguments"] = self._init_arguments | signature.record(named)

    def _constructed(self) -> None:
        """Runs once, when the outermost constructor has returned."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return _copies("records").reduce(self)

    def __getstate__(self) -> dict[str, Any]:
        return _copies("records").record_of(self)

    def __setstate__(self, record: dict[str, Any]) -> None:
        if arrival.version_of(self, record) <= formats.LAST_OLD_VERSION:
            importlib.import_module("netspec.io.formats.old_pickles").arrive(self, record)
        elif arrival.is_unpickled(self, record):
            arrival.arrive(self, record)
        else:
            arrival.arrive(self, _copies("records").as_if_pickled(record, self))

    def __copy__(self: S) -> S:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def _construct(self, arguments: Arguments) -> None:
        """Runs the constructor on this object, from the start."""
        signature = plain.signature_of(type(self))
        args, kwargs = signature.unbind(
            signature.check(with_former_defaults(type(self), signature, arguments))
        )
        if is_constructed(self):
            notes = origin(self)
            vars(self).clear()
            vars(self)["_netspec_origin"] = notes
        type(self).__init__(self, *args, **kwargs)

    def _overrides_for_clone(self, overrides: Arguments) -> Arguments:
        return overrides

    def clone(self: S, /, **overrides: Any) -> S:
        """An independent copy, with some arguments replaced. It keeps all that those have no say in."""
        if not overrides:
            return copy.deepcopy(self)
        return _copies("cloning").clone(self, self._overrides_for_clone(overrides))

    def to_spec(self) -> plain.Spec:
        """`type` and the constructor's arguments as plain data, with defaults filled in. It holds no values."""
        return plain.dump(type(self), self._init_arguments)

    def to_yaml(self) -> str:
        """`to_spec()` as YAML text."""
        require("yaml", "writing YAML", "pyyaml")
        from netspec.core.yaml_writer import write_yaml

        return write_yaml(self.to_spec())

    def __repr__(self) -> str:
        signature, arguments = plain.signature_of(type(self)), getattr(self, "_init_arguments", {})
        shown = (
            f"{name}={_brief(value)}"
            for name, value in arguments.items()
            if signature.is_set(name, arguments)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _copies(module: str) -> Any:
    """A module of `copies` that loading a policy does not need, which keeps a worker's start short."""
    return importlib.import_module(f"netspec.copies.{module}")


def _brief(value: Any) -> str:
    if isinstance(value, Stateful) and value._stateless:
        return repr(value)
    if isinstance(value, Serializable):
        return f"{type(value).__name__}(...)"
    if isinstance(value, dict) and isinstance(value.get("type"), type):
        return f"{value['type'].__name__}(...)"
    return getattr(value, "__name__", None) or show(value)
