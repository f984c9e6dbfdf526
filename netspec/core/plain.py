"""Objects to plain data and back: what a spec is, apart from any file."""

import collections.abc
import typing
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from netspec.core import key_order, naming, registry
from netspec.core.alike import alike
from netspec.core.errors import SpecError, at, expected, show
from netspec.core.kinds import (
    FLAG,
    INTEGER,
    Kind,
    each,
    is_list,
    means_none,
    to_function,
    to_number,
)
from netspec.core.nests import leaves
from netspec.core.signature import Arguments, Signature, without_none

Spec = dict[str, Any]


def signature_of(cls: Any) -> Signature:
    return cls._checked_signature()


def dump(cls: type, arguments: Arguments) -> Spec:
    """The spec of the call `cls(**arguments)`."""
    signature = signature_of(cls)
    superseded = signature.superseded(arguments)
    if "type" in arguments:
        raise SpecError(
            f"{cls.__name__} has an argument called 'type', which a spec cannot hold; rename it"
        )
    spec = {"type": _name(cls)}
    named_here = [cls]
    for name, value in arguments.items():
        if name not in superseded:
            kind = signature.kinds.get(name)
            with at(name):
                if kind and kind.dump and value is not None:
                    spec[name] = kind.dump(value)
                else:
                    spec[name] = _plain(value, known=bool(kind) or _is_known(name, signature))
                    named_here.append(value)
    spec |= key_order.stated(signature, {name: arguments[name] for name in spec if name != "type"})
    if naming.KEY not in signature.parameters:
        spec |= naming.stated(named_here)
    return spec


def _is_known(name: str, signature: Signature) -> bool:
    return name == "env_spec" or _takes_function(signature.parameters.get(name))


def as_call(instance: Any) -> Spec:
    """An object's class and arguments in one mapping: how it is recorded when its state is not wanted."""
    return {"type": type(instance), **instance._init_arguments}


def dump_call(call: Spec) -> Spec:
    return dump(call["type"], {name: value for name, value in call.items() if name != "type"})


def _name(entry: Any) -> Any:
    name = registry.name_of(entry)
    if name is None:
        what = "class" if isinstance(entry, type) else "function"
        raise SpecError(
            f"the {what} {getattr(entry, '__name__', None) or show(entry)} is not registered, so a spec or saved file "
            "cannot name it; define it with @netspec.register, or pickle the model instead"
        )
    require_current(entry)
    return registry.spelling(entry)


def require_current(entry: Any) -> None:
    """Raises if the name that `entry` was registered under has since been given to other code."""
    name = registry.name_of(entry)
    if name is None or registry.is_builtin(entry):
        return
    if not alike(entry, registry.registered(name)):
        raise SpecError(
            f"{show(name)} was registered again with other code after this model was made, so a spec or saved file "
            "would name the new one; build the model again and set its values, or pickle it"
        )


def _plain(value: Any, known: bool) -> Any:
    """`known`: the parameter tells what its value is. If not, a value that plain data would blur says its `type`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray):
        return {"type": "ndarray", "dtype": str(value.dtype), "values": value.tolist()}
    if isinstance(value, Mapping):
        items = {}
        for key, item in value.items():
            with at(str(key)):
                items[key] = _plain(item, known)
        return items if known or "type" not in items else {"type": "mapping", "items": items}
    if is_list(value):
        return list(each(lambda item: _plain(item, known), value))
    if hasattr(value, "to_spec") and not isinstance(value, type):
        return value.to_spec()
    if callable(value) and not isinstance(value, type):
        return _name(value) if known else {"type": _name(value)}
    raise expected(
        "plain data, a registered function or a registered Serializable",
        value,
        "pickle the model instead",
    )


def build(spec: Any, base: type = object, default: type | None = None) -> Any:
    """The object that a mapping describes. Its class must derive from `base`, and is `default` if `type` is absent."""
    cls = class_of(spec, base, default)
    signature, given = (
        signature_of(cls),
        {name: value for name, value in spec.items() if name != "type"},
    )
    if not (
        given.keys() <= signature.by_name
    ):  # else the constructor's own check is all that they need
        args, kwargs = signature.unbind(read_call(spec, base, default)[1])
        return cls(*args, **kwargs)
    return cls(**given)


def class_of(spec: Any, base: type, default: type | None = None) -> Any:
    if not isinstance(spec, Mapping):
        raise expected("a mapping with a `type`", spec)
    if "type" not in spec and default is None:
        raise SpecError(f"the key `type` is missing; found the keys {show(list(spec))}")
    with at("type"):
        cls = registry.find_class(spec.get("type", default), base)
    if naming.KEY in spec and naming.KEY not in signature_of(cls).parameters:
        naming.require_stated(spec[naming.KEY])
    return cls


def read_call(
    spec: Any, base: type, default: type | None = None, without: tuple[str, ...] = ()
) -> tuple[Any, Arguments]:
    """A spec's class and checked arguments, also for a user's class that has ordinary annotations or none."""
    cls = class_of(spec, base, default)
    signature = signature_of(cls)
    given = {name: value for name, value in spec.items() if name not in ("type", *without)}
    order = None if key_order.KEY in signature.parameters else given.pop(key_order.KEY, None)
    if naming.KEY not in signature.parameters:
        given.pop(naming.KEY, None)
    if not isinstance(
        spec.get("type"), type
    ):  # else a recorded call, whose arguments are objects already
        for name, value in given.items():
            if name not in signature.kinds and (
                name in signature.parameters or signature.var_keyword
            ):
                with at(str(name)):
                    given[name] = _read(value, signature.parameters.get(name), str(name))
    return cls, key_order.applied(signature, signature.check(given, without), order)


def require_readable(model: Any) -> None:
    """Raises if a spec of a user's class would be refused, or would give one of its plain arguments another value."""
    signature = signature_of(type(model))
    for name, value in model._init_arguments.items():
        parameter, nested = (
            signature.parameters.get(name),
            [x for x in leaves(value) if hasattr(type(x), "to_spec")],
        )
        with at(name):
            for other in nested:
                require_readable(other)
            if name not in signature.kinds and name != "env_spec" and not nested:
                written = _plain(value, known=_takes_function(parameter))
                read = _read(written, parameter, name)
                if _plain(read, known=_takes_function(parameter)) != written:
                    raise SpecError(
                        f"a spec would give {show(value)} back as {show(read)}; pickle the model instead"
                    )


def _read(value: Any, parameter: Parameter | None, name: str) -> Any:
    if name == "env_spec" and isinstance(value, str | Mapping):
        return registry.builtin("EnvSpec").convert(value)
    value = _revive(value)
    if parameter is None or parameter.kind is Parameter.VAR_POSITIONAL:
        return value
    annotation, default = parameter.annotation, parameter.default
    if means_none(value) and (default is None or _takes_function(parameter)):
        return None
    if _takes_function(parameter):
        return to_function(value)
    if annotation in (bool, int):
        return (FLAG if annotation is bool else INTEGER).convert(value)
    if annotation is not Parameter.empty:
        from netspec.core.annotations import kind_of

        return kind_of(annotation).convert(value)
    if isinstance(default, float) and isinstance(value, str) and any(map(str.isdigit, value)):
        return to_number(value)
    return tuple(value) if isinstance(default, tuple) and isinstance(value, list) else value


def _takes_function(parameter: Parameter | None) -> bool:
    if parameter is None:
        return False
    annotation, default = without_none(parameter.annotation), parameter.default
    by_default = (
        callable(default) and not isinstance(default, type) and not hasattr(default, "to_spec")
    )
    return by_default or (typing.get_origin(annotation) or annotation) is collections.abc.Callable


def _revive(value: Any) -> Any:
    """Undoes `_plain` where the parameter does not tell what its value is."""
    if is_list(value) and not isinstance(value, np.ndarray):
        items = each(_revive, value)
        return items if isinstance(value, tuple) else list(items)
    if not isinstance(value, Mapping):
        return value
    name = value.get("type")
    if name == "ndarray":
        return _revive_array(value)
    if name == "mapping" and isinstance(value.get("items"), Mapping):
        value = value["items"]
    elif "type" in value:
        entry = registry.find(name) if len(value) == 1 and isinstance(name, str) else None
        return build(value) if entry is None or isinstance(entry, type) else entry
    revived = {}
    for key, item in value.items():
        with at(str(key)):
            revived[key] = _revive(item)
    return revived


def _revive_array(spec: Mapping[str, Any]) -> Any:
    try:
        dtype = np.dtype(str(spec["dtype"]))
        if dtype.kind in "fiub":
            return np.array(spec["values"], dtype)
    except (KeyError, TypeError, ValueError, OverflowError, SyntaxError):
        pass
    raise expected("an array's numeric `dtype` and its `values`", spec)


def nested(base: type, what: str) -> Kind:
    """The kind of an argument that is an instance of `base`, its spec, or just the name of its type."""

    def convert(value: Any) -> Any:
        if isinstance(value, base):
            return value
        if not isinstance(value, Mapping | str):
            raise expected(f"{what} or its spec", value)
        return build({"type": value} if isinstance(value, str) else value, base)

    return Kind(convert, {"$ref": f"#/$defs/{base.__name__}"})
