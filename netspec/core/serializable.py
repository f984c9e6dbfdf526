"""The one record of how an object was made, and what derives from it: pickle, clone, spec and repr."""

import copy
import inspect
import sys
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from netspec.core import formats, pickling, plain
from netspec.core.constructor import Constructor, prepare
from netspec.core.copies import cloning, hooks, travel
from netspec.core.copies.sharing import tag_of
from netspec.core.errors import show
from netspec.core.imports import require
from netspec.core.signature import Arguments
from netspec.core.stateful import Stateful

S = TypeVar("S", bound="Serializable")


class Serializable(Stateful):
    """An object that is its constructor's arguments plus its state, and so pickles, clones and has a spec.

    Every model or optimizer that it holds travels with it. Its other attributes come from its constructor alone.
    """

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
            return new(cls) if new is object.__new__ else new(cls, *args, **kwargs)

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
        tags = [] if self._stateless else [tag_of(self)]
        state = hooks.ask(self, lambda: travel.record_of(self, tags))
        return pickling.new, (pickling.packed(type(self)), *tags), state

    def __getstate__(self) -> dict[str, Any]:
        answer = hooks.answer_for(self)
        record = answer() if answer else travel.record_of(self)
        if type(self).__getstate__ is not Serializable.__getstate__ or not answer:  # its reader may change it
            record["arguments"].update(pickling.snapshot(record["arguments"]))
        return record

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        with formats.reading(pickled.get("version", 0)):
            travel.arrive(self, pickled)

    def _construct(self, arguments: Arguments) -> None:
        signature = plain.signature_of(type(self))
        former = {k: x for k, x in self._former_defaults.items() if k in signature.kinds and formats.is_reading_old()}
        args, kwargs = signature.unbind(signature.check(former | arguments))
        for name in ("_init_arguments", *self._remade_attributes):
            vars(self).pop(name, None)
        type(self).__init__(self, *args, **kwargs)

    def _overrides_for_clone(self, overrides: Arguments) -> Arguments:
        return overrides

    def clone(self: S, /, **overrides: Any) -> S:
        """An independent copy, with some arguments replaced. It keeps the values if the layout is unchanged."""
        return cloning.clone(self, self._overrides_for_clone(overrides)) if overrides else copy.deepcopy(self)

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
        shown = (f"{name}={_brief(value)}" for name, value in arguments.items() if signature.is_set(name, arguments))
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if isinstance(value, Stateful) and value._stateless:
        return repr(value)
    if isinstance(value, Serializable):
        return f"{type(value).__name__}(...)"
    if isinstance(value, dict) and isinstance(value.get("type"), type):
        return f"{value['type'].__name__}(...)"
    return getattr(value, "__name__", None) or show(value)
