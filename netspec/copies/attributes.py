"""Which attributes of a `Serializable` travel (go into its copies), and raw access to attributes.

In a class that is all the user's, every attribute travels. One of netspec's classes also has
internals: a graph, a storage, caches. Those follow from the constructor and `_get_state`, and stay
behind, so that no stored object depends on them. An attribute counts as internal if one of
netspec's classes declares it or has a method that assigns it, which is read off the bytecode.
"""

import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from netspec.copies.origins import origin

Attributes = dict[str, Any]

RECORDS = ("_init_arguments", "_netspec_origin")
"""The attributes in which every model keeps netspec's notes on it."""

_BASES_WITHOUT_INTERNALS = ("netspec.copies.stateful", "netspec.copies.serializable")

# What a function or a closure's cell holds. Python lists neither as slots.
_CODE_SLOTS = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
}


class ABSENT:
    """The value of an attribute that is not there."""


def is_ours(cls: type) -> bool:
    """Whether netspec defines this very class."""
    return str(cls.__module__).startswith("netspec.")


def has_internals(cls: type) -> bool:
    """Whether instances have attributes that only a constructor of netspec's can set up.

    That is so if `cls` is or derives from a class of netspec's, other than `Stateful` and
    `Serializable`.
    """
    return any(
        is_ours(base) and base.__module__ not in _BASES_WITHOUT_INTERNALS for base in cls.__mro__
    )


def own_attributes(model: Any) -> Attributes:
    """The attributes that a copy takes over, by name.

    These are the user's, the models named in `_inner_models`, and any public attribute of netspec's
    that has been assigned another object since the constructor returned.
    """
    attributes = attributes_of(model)
    as_constructed = origin(model).public
    return {
        name: attributes[name]
        for name in _without_private_internals(model.__class__, tuple(attributes))
        if attributes[name] is not as_constructed.get(name, ABSENT)
    }


def set_own_attributes(model: object, attributes: Attributes) -> None:
    """Replaces the model's `own_attributes`. One that is not among the new ones is deleted."""
    for name in own_attributes(model).keys() - attributes.keys():
        set_attribute(model, name, ABSENT)
    for name, value in attributes.items():
        set_attribute(model, name, value)


def can_travel(model: Any, name: str) -> bool:
    """Whether copies may take over an attribute of this name: all but netspec's private ones."""
    return bool(_without_private_internals(model.__class__, (name,)))


def public_internals(model: object) -> Attributes:
    """The public attributes that netspec's code has set, for a model that has just been made."""
    cls: Any = type(model)
    public = {name: value for name, value in vars(model).items() if name[0] != "_"}
    if is_ours(cls):
        return public
    return {name: value for name, value in public.items() if _is_set_by_netspec(cls, name)}


@functools.lru_cache(256)
def _without_private_internals(cls: Any, names: tuple[str, ...]) -> list[str]:
    """The attribute names that may travel: all except netspec's private ones and `RECORDS`.

    A private attribute that the class lists in `_inner_models` holds a model, and does travel.
    """
    private = [name for name in names if name.startswith("_") and name not in cls._inner_models]
    internals = [name for name in private if _is_set_by_netspec(cls, name)]
    return [name for name in names if name not in internals and name not in RECORDS]


@functools.lru_cache(4096)
def _is_set_by_netspec(cls: type, name: str) -> bool:
    """Whether one of netspec's classes among `cls` and its bases declares or assigns `name`."""
    for base in filter(is_ours, cls.__mro__):
        if name.startswith("_") and name in vars(base):
            return True
        if any(name in code.co_names and name in _assigned_by(code) for code in _methods(base)):
            return True
    return False


def _methods(cls: type) -> Iterator[types.CodeType]:
    """The code of each method and property that the class itself defines."""
    for member in vars(cls).values():
        # A constructor, a cached property and a property each keep their function under a name.
        wrapped = [getattr(member, name, None) for name in ("init", "func", "fget", "fset")]
        for function in filter(inspect.isfunction, [member, *wrapped]):
            yield inspect.unwrap(function).__code__


@functools.cache
def _assigned_by(code: types.CodeType) -> set[str]:
    """The `name` of each `something.name = ...` in the code."""
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


# Any object's attributes, past its properties, `__getattr__` and `__setattr__`


def attributes_of(value: object) -> Attributes:
    """What is in the object's `__dict__` and its slots."""
    cls: Any = type(value)
    attributes = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for name, slot in slots_of(cls).items():
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot, or an empty cell
            attributes[name] = slot.__get__(value)
    return attributes


def set_attribute(holder: object, name: str, value: object) -> None:
    """Sets an attribute, or deletes it if the value is `ABSENT`."""
    slot = slots_of(type(holder)).get(name)  # type: ignore[arg-type]
    if slot and value is ABSENT:
        slot.__delete__(holder)
    elif slot:
        slot.__set__(holder, value)
    elif value is ABSENT:
        vars(holder).pop(name, None)
    else:
        vars(holder)[name] = value


@functools.lru_cache(1024)
def slots_of(cls: type) -> dict[str, types.MemberDescriptorType]:
    """The descriptor of each attribute that an instance keeps outside its `__dict__`."""
    if cls in _CODE_SLOTS:
        return {name: vars(cls)[name] for name in _CODE_SLOTS[cls]}
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        members.update(vars(base))
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, types.MemberDescriptorType)
        and name not in ("__dict__", "__weakref__", "__module__")
    }
