"""The one record of how an object was made, and what derives from it: pickle, clone, spec and repr."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, SupportsIndex, TypeVar

from netspec.core import pickling, plain
from netspec.core.errors import LoadError, NetspecError, show
from netspec.core.signature import Arguments, Signature

PICKLE_VERSION = 1

S = TypeVar("S", bound="Serializable")
State = dict[str, Any]


class Stateful:
    """Something with state beyond its arguments. Each subclass adds its own keys, as plain data and arrays."""

    _sealed = False  # true of a finished description, which has no state

    def _get_state(self) -> State:
        """Its arrays may be the object's own, so that a large model pickles without another copy."""
        return {}

    def _set_state(self, state: State) -> None:
        """Takes what `_get_state` gave. An absent key leaves that part as it is."""

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """The part of `source`'s state that still holds for this object, which was made with other arguments."""
        return source._get_state()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise NetspecError(f"{type(self).__name__} cannot be pickled or copied; derive it from Serializable too")


class Serializable(Stateful):
    """An object that is its constructor's arguments plus its state, and so pickles, clones and has a spec.

    Models and optimizers that the constructor keeps in attributes travel with their state.
    """

    _init_arguments: Arguments
    _part_names: tuple[str, ...] = ()

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) or not hasattr(cls.__init__, "netspec_signature"):
            parent = getattr(super(cls, cls).__init__, "netspec_signature", None)
            cls.__init__ = _recording(cls.__init__, Signature(cls, cls.__init__, parent))  # type: ignore[method-assign]

    def quick_init(self, locals_: dict[str, Any]) -> None:
        """Records the arguments from `locals()`, as they are now. In a subclass, the outermost constructor counts."""
        init = inspect.unwrap(type(self).__init__)
        if sys._getframe(1).f_code is not getattr(init, "__code__", None):
            return
        if not hasattr(type(self).__init__, "netspec_signature"):
            raise NetspecError(f"{type(self).__name__}.__init__ was replaced after the class was made")
        signature = plain.signature_of(type(self))
        named = {name: locals_[name] for name in signature.parameters if name in locals_}
        self._init_arguments = self._init_arguments | signature.record(named)

    def _constructed(self) -> None:
        """Runs once, when the outermost constructor has returned."""
        given = {id(model) for model in self._argument_models().values()}
        held = {name: _models_in(value).values() for name, value in vars(self).items() if name != "_init_arguments"}
        self._part_names = tuple(name for name, models in held.items() if not given.issuperset(map(id, models)))

    def _argument_models(self) -> dict[str, Any]:
        """The models among the arguments. They are held by reference, and a pickle takes them as they are by then."""
        arguments = self._init_arguments.items()
        return {name + suffix: model for name, value in arguments for suffix, model in _models_in(value).items()}

    def _parts(self) -> dict[str, Any]:
        return {
            name + suffix: part
            for name in self._part_names
            for suffix, part in _models_in(getattr(self, name, None)).items()
        }

    def _get_state(self) -> State:
        parts = {name: part._get_state() for name, part in self._parts().items()}
        return super()._get_state() | ({"parts": parts} if parts else {})

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        for name, part in self._parts().items():
            part._set_state(state.get("parts", {}).get(name, {}))

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        theirs = source._parts()
        parts = {
            name: part._state_for_clone(theirs[name], overridden)
            for name, part in self._parts().items()
            if type(theirs.get(name)) is type(part) and name.lstrip("_") not in overridden  # else it was just given
        }
        return super()._state_for_clone(source, overridden) | {"parts": parts}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        overridden = type(self).__getstate__ is not Serializable.__getstate__
        return pickling.new, (pickling.packed(type(self)),), self.__getstate__() if overridden else self._pickled()

    def __getstate__(self) -> dict[str, Any]:
        return pickling.snapshot(self._pickled())

    def _pickled(self) -> dict[str, Any]:
        arguments = pickling.packed(self._init_arguments)
        return {"version": PICKLE_VERSION, "arguments": arguments, "state": self._get_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if pickled.get("version") != PICKLE_VERSION:
            raise LoadError(
                f"this pickle of a {type(self).__name__} has format version {show(pickled.get('version'))}, "
                f"and this netspec reads version {PICKLE_VERSION}; upgrade netspec"
            )
        self._construct(pickling.unpacked(pickled["arguments"]))
        self._set_state(pickled["state"])

    def _construct(self, arguments: Arguments) -> None:
        signature = plain.signature_of(type(self))
        args, kwargs = signature.unbind(signature.check(arguments))
        type(self).__init__(self, *args, **kwargs)

    def clone(self: S, /, **overrides: Any) -> S:
        """An independent copy, with some arguments replaced. It keeps the values if the layout is unchanged."""
        if not overrides:
            return copy.deepcopy(self)
        kept = {name: value for name, value in self._init_arguments.items() if name not in overrides}
        twin = object.__new__(type(self))
        twin._construct(copy.deepcopy(kept) | overrides)
        twin._set_state(twin._state_for_clone(self, overrides))
        return twin

    def to_spec(self) -> plain.Spec:
        """`type` and the constructor's arguments as plain data, with defaults filled in. It holds no values."""
        return plain.dump(type(self), self._init_arguments)

    def to_yaml(self) -> str:
        """`to_spec()` as YAML text."""
        from netspec.core.yaml_text import write_yaml

        return write_yaml(self.to_spec())

    def __repr__(self) -> str:
        signature, arguments = plain.signature_of(type(self)), getattr(self, "_init_arguments", {})
        shown = (f"{name}={_brief(value)}" for name, value in arguments.items() if signature.is_set(name, arguments))
        return f"{type(self).__name__}({', '.join(shown)})"


def _recording(init: Callable[..., None], signature: Signature) -> Callable[..., None]:
    """Wraps a constructor so that it gets checked arguments, and the outermost call is recorded."""

    @functools.wraps(init)
    def __init__(self: Serializable, /, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(args, kwargs)
        arguments = signature.check(given)
        outermost = "_init_arguments" not in vars(self)
        if outermost:
            self._init_arguments = signature.record(arguments)
        else:
            # An environment that a subclass passes up to here is recorded as what it became, and so is not kept.
            for name, value in self._init_arguments.items():
                if value is given.get("env_spec") is not None:
                    self._init_arguments[name] = arguments["env_spec"]
        positional, named = signature.unbind(arguments)
        init(self, *positional, **named)
        if outermost:
            self._constructed()

    __init__.netspec_signature = signature  # type: ignore[attr-defined]
    __init__.__signature__ = signature.public()  # type: ignore[attr-defined]
    return __init__


def _models_in(value: Any) -> dict[str, Any]:
    """The objects with state in an attribute, or in its list or dict, by the suffix that leads to each."""
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key}]": item for key, item in items if _has_state(item)}
    return {"": value} if _has_state(value) else {}


def _has_state(value: Any) -> bool:
    return isinstance(value, Stateful) and not value._sealed


def _brief(value: Any) -> str:
    if isinstance(value, Stateful) and value._sealed:
        return repr(value)
    if isinstance(value, Serializable):
        return f"{type(value).__name__}(...)"
    if isinstance(value, dict) and isinstance(value.get("type"), type):
        return f"{value['type'].__name__}(...)"
    return getattr(value, "__name__", None) or show(value)
