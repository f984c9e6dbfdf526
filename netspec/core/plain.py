"""Objects to plain data and back: what a spec is, apart from any file.

A spec is a constructor's call as a mapping: `{"type": "box", "low": 0, "high": 1}`. `dump` writes
one for `to_spec`, and `build` makes the object, for `netspec.build` and for nested specs.

If an argument's annotation carries a `Kind`, the constructor converts it. Any other argument, as
most of a user's are, is converted here. Its parameter may not tell whether `"relu"` is text or a
function, so such values are written with a tag, the key `type`:

    an array                         {"type": "ndarray", "dtype": "int8", "values": [0, 1]}
    a registered function            {"type": "relu"}
    a mapping with the key `type`    {"type": "mapping", "items": {...}}
"""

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
    """The signature of a `Serializable` class's constructor."""
    return cls._checked_signature()


# From objects to plain data


def dump(cls: type, arguments: Arguments) -> Spec:
    """The spec of the call `cls(**arguments)`, without the options that another supersedes."""
    if "type" in arguments:
        raise SpecError(
            f"{cls.__name__} has an argument called 'type', which a spec cannot hold; rename it"
        )
    signature = signature_of(cls)
    superseded = signature.superseded(arguments)
    written = {name: value for name, value in arguments.items() if name not in superseded}
    spec: Spec = {"type": _name_in_spec(cls)}
    may_hold_names = [cls]  # a kind's own `dump` states the user's names itself
    for name, value in written.items():
        kind = signature.kinds.get(name)
        with at(name):
            if kind and kind.dump and value is not None:
                spec[name] = kind.dump(value)
            else:
                spec[name] = _to_plain(value, tagged=not kind and _needs_tags(name, signature))
                may_hold_names.append(value)
    spec |= key_order.stated(signature, written)
    if naming.KEY not in signature.parameters:
        spec |= naming.stated(may_hold_names)
    return spec


def as_call(instance: Any) -> Spec:
    """An object's class and arguments in one mapping, to record it without its state.

    It is a spec whose `type` is the class itself, and whose arguments are objects already.
    """
    return {"type": type(instance), **instance._init_arguments}


def dump_call(call: Spec) -> Spec:
    """The spec of what `as_call` gave."""
    return dump(call["type"], {name: value for name, value in call.items() if name != "type"})


def _needs_tags(name: str, signature: Signature) -> bool:
    """Whether this argument's value must be tagged, since its parameter does not say what it is."""
    return name != "env_spec" and not _takes_function(signature.parameters.get(name))


def _to_plain(value: Any, tagged: bool) -> Any:
    """A value as plain data. With `tagged`, functions and mappings get the tags that they need."""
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
                items[key] = _to_plain(item, tagged)
        return {"type": "mapping", "items": items} if tagged and "type" in items else items
    if is_list(value):
        return list(each(lambda item: _to_plain(item, tagged), value))
    if hasattr(value, "to_spec") and not isinstance(value, type):
        return value.to_spec()
    if callable(value) and not isinstance(value, type):
        name = _name_in_spec(value)
        return {"type": name} if tagged else name
    what = "plain data, a registered function or a registered Serializable"
    raise expected(what, value, "pickle the model instead")


def _name_in_spec(entry: Any) -> str:
    """How a spec names a class or function. It raises if no name would give it back."""
    if registry.name_of(entry) is None:
        what = "class" if isinstance(entry, type) else "function"
        name = getattr(entry, "__name__", None) or show(entry)
        raise SpecError(
            f"the {what} {name} is not registered, so a spec or saved file cannot name it; "
            "define it with @netspec.register, or pickle the model instead"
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
            f"{show(name)} was registered again with other code after this model was made, so a "
            "spec or saved file would name the new one; build the model again and set its values, "
            "or pickle it"
        )


def require_readable(model: Any) -> None:
    """Raises unless a spec of `model` gives back each argument that has no kind, as it was given.

    A direct call is not checked against a user's annotations, so it may have passed what reading
    would refuse or convert. The models among the arguments are checked too.
    """
    signature = signature_of(type(model))
    for name, value in model._init_arguments.items():
        inner_models = [leaf for leaf in leaves(value) if hasattr(type(leaf), "to_spec")]
        with at(name):
            for inner_model in inner_models:
                require_readable(inner_model)
            if name not in signature.kinds and name != "env_spec" and not inner_models:
                _require_round_trip(name, value, signature)


def _require_round_trip(name: str, value: Any, signature: Signature) -> None:
    tagged = _needs_tags(name, signature)
    written = _to_plain(value, tagged)
    read = _read_argument(name, written, signature.parameters.get(name))
    if _to_plain(read, tagged) != written:
        raise SpecError(
            f"a spec would give {show(value)} back as {show(read)}; pickle the model instead"
        )


# From plain data to objects


def build(spec: Any, base: type = object, default: type | None = None) -> Any:
    """The object that a mapping describes.

    Its class must derive from `base`, and is `default` if the mapping has no `type`.
    """
    cls = class_of(spec, base, default)
    signature = signature_of(cls)
    given = {name: value for name, value in spec.items() if name != "type"}
    if given.keys() <= signature.by_name:  # each has a kind, which the constructor applies
        return cls(**given)
    _, arguments = read_call(spec, base, default)
    args, kwargs = signature.unbind(arguments)
    return cls(*args, **kwargs)


def class_of(spec: Any, base: type, default: type | None = None) -> Any:
    """The class that `build` would call. It raises if the spec needs a name that is missing."""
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
    """A spec's class and its checked arguments, except those named in `without`."""
    cls = class_of(spec, base, default)
    signature = signature_of(cls)
    given = {name: value for name, value in spec.items() if name not in ("type", *without)}

    # These two keys are notes on the spec, unless the class has an argument of that name.
    orders = None
    if key_order.KEY not in signature.parameters:
        orders = given.pop(key_order.KEY, None)
    if naming.KEY not in signature.parameters:
        given.pop(naming.KEY, None)

    is_recorded_call = isinstance(spec.get("type"), type)  # its arguments are objects already
    if not is_recorded_call:
        for name, value in given.items():
            is_accepted = name in signature.parameters or signature.var_keyword
            if is_accepted and name not in signature.kinds:  # `check` refuses or converts the rest
                with at(str(name)):
                    given[name] = _read_argument(str(name), value, signature.parameters.get(name))
    arguments = signature.check(given, without)
    if orders is not None:
        key_order.apply(signature, arguments, orders)
    return cls, arguments


def nested(base: type, what: str) -> Kind:
    """The kind of an argument that is an instance of `base`, its spec, or the name of its type."""

    def convert(value: Any) -> Any:
        if isinstance(value, base):
            return value
        if isinstance(value, str):
            return build({"type": value}, base)
        if isinstance(value, Mapping):
            return build(value, base)
        raise expected(f"{what} or its spec", value)

    return Kind(convert, {"$ref": f"#/$defs/{base.__name__}"})


def _read_argument(name: str, value: Any, parameter: Parameter | None) -> Any:
    """An argument that has no kind, from a spec's value. `parameter` is None in `**kwargs`."""
    if name == "env_spec" and isinstance(value, str | Mapping):
        return registry.builtin("EnvSpec").convert(value)
    value = _from_plain(value)
    if parameter is None or parameter.kind is Parameter.VAR_POSITIONAL:
        return value
    if _takes_function(parameter):
        return None if means_none(value) else to_function(value)
    if parameter.default is None and means_none(value):
        return None
    if parameter.annotation is Parameter.empty:
        return _like_default(value, parameter.default)
    return _kind_for_annotation(parameter.annotation).convert(value)


def _kind_for_annotation(annotation: Any) -> Kind:
    """The kind for an ordinary annotation. A bare `bool` or `int` gets netspec's stricter kind.

    So an `int` argument refuses `true`, which `annotations.kind_of` would accept.
    """
    from netspec.core.annotations import kind_of  # which few specs need

    if annotation is bool:
        return FLAG
    if annotation is int:
        return INTEGER
    return kind_of(annotation)


def _like_default(value: Any, default: Any) -> Any:
    """Restores the default's type where YAML loses it: a float like `1e-3`, or a tuple."""
    if isinstance(default, float) and isinstance(value, str) and any(map(str.isdigit, value)):
        return to_number(value)
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    return value


def _takes_function(parameter: Parameter | None) -> bool:
    """Whether a parameter's default is a function, or its annotation is `Callable`."""
    if parameter is None:
        return False
    default = parameter.default
    if callable(default) and not isinstance(default, type) and not hasattr(default, "to_spec"):
        return True
    annotation = without_none(parameter.annotation)
    return (typing.get_origin(annotation) or annotation) is collections.abc.Callable


def _from_plain(value: Any) -> Any:
    """Undoes `_to_plain` with tags: makes the arrays, functions and objects in a value."""
    if is_list(value) and not isinstance(value, np.ndarray):
        items = each(_from_plain, value)
        return items if isinstance(value, tuple) else list(items)
    if not isinstance(value, Mapping):
        return value
    if "type" not in value:
        return _mapping_from_plain(value)
    tag = value["type"]
    if tag == "ndarray":
        return _array_from_plain(value)
    if tag == "mapping" and isinstance(value.get("items"), Mapping):
        return _mapping_from_plain(value["items"])
    if len(value) == 1 and isinstance(tag, str):
        entry = registry.find(tag)
        if entry is not None and not isinstance(entry, type):
            return entry  # a function
    return build(value)


def _mapping_from_plain(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    items = {}
    for key, item in mapping.items():
        with at(str(key)):
            items[key] = _from_plain(item)
    return items


def _array_from_plain(spec: Mapping[str, Any]) -> Any:
    """The array for `{"type": "ndarray", ...}`. Only a dtype of numbers or flags is accepted."""
    try:
        dtype = np.dtype(str(spec["dtype"]))
        if dtype.kind in "fiub":
            return np.array(spec["values"], dtype)
    except (KeyError, TypeError, ValueError, OverflowError, SyntaxError):
        pass
    raise expected("an array's numeric `dtype` and its `values`", spec)
