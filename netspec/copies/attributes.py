"""Which attributes of a `Serializable` travel in its copies.

In a class of the user's alone, all do. One of netspec's classes also has attributes that its own code
sets: a graph, a storage, caches. Those follow from the constructor and `_get_state`, and stay behind,
so that stored objects do not depend on netspec's insides.
"""

import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from netspec.copies.stateful import origin

RECORDS = ("_init_arguments", "_netspec_origin")
"""The attributes in which every model keeps netspec's notes on it."""

_ROOTS = ("netspec.copies.stateful", "netspec.copies.serializable")
_CODE_SLOTS = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
}


class ABSENT:
    """The value of an attribute that is not there."""


def is_ours(cls: type) -> bool:
    """Whether netspec defines this very class."""
    return str(cls.__module__).startswith("netspec.")


def has_insides(cls: type) -> bool:
    """Whether it is, or derives from, a class of netspec's that only its constructor can set up."""
    return any(is_ours(base) and base.__module__ not in _ROOTS for base in cls.__mro__)


def own_attributes(model: Any) -> dict[str, Any]:
    """The attributes that travel: the user's, and any public one of netspec's that was set anew."""
    found = attributes_of(model)
    public = origin(model).public
    names = _not_private_insides(model.__class__, tuple(found))
    return {name: found[name] for name in names if found[name] is not public.get(name, ABSENT)}


def set_own_attributes(model: Any, attributes: dict[str, Any]) -> None:
    """Makes `attributes` all the attributes of the model that travel."""
    for name in own_attributes(model).keys() - attributes.keys():
        set_attribute(model, name, ABSENT)
    for name, value in attributes.items():
        set_attribute(model, name, value)


def can_travel(model: Any, name: str) -> bool:
    """False for the name of one of netspec's private insides."""
    return bool(_not_private_insides(model.__class__, (name,)))


def public_insides(model: Any) -> dict[str, Any]:
    """The public attributes that netspec's code has set, for a model that has just been made."""
    cls: Any = type(model)
    public = {name: x for name, x in vars(model).items() if name[0] != "_"}
    return (
        public
        if is_ours(cls)
        else {name: x for name, x in public.items() if _is_managed(cls, name)}
    )


@functools.lru_cache(256)
def _not_private_insides(cls: Any, names: tuple[str, ...]) -> list[str]:
    private = [name for name in names if name.startswith("_") and name not in cls._inner_models]
    insides = {*RECORDS, *(name for name in private if _is_managed(cls, name))}
    return [name for name in names if name not in insides]


@functools.lru_cache(4096)
def _is_managed(cls: Any, name: str) -> bool:
    """Whether one of netspec's classes among `cls` and its bases declares or assigns that attribute."""
    bases = [base for base in cls.__mro__ if is_ours(base)]
    if name.startswith("_") and any(name in vars(base) for base in bases):
        return True
    methods = (code for base in bases for code in _code_in(base) if name in code.co_names)
    return any(name in _assigned_by(code) for code in methods)


def _code_in(cls: type) -> Iterator[types.CodeType]:
    for member in vars(cls).values():
        # A constructor, a cached property and a property each keep their function under a name.
        wrapped = (getattr(member, name, None) for name in ("init", "func", "fget", "fset"))
        for function in filter(inspect.isfunction, (member, *wrapped)):
            yield inspect.unwrap(function).__code__


@functools.cache
def _assigned_by(code: types.CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def attributes_of(value: Any) -> dict[str, Any]:
    """What is in any object's `__dict__` and slots, past any property or `__getattr__`."""
    cls: Any = type(value)
    found = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for name, slot in slots_of(cls).items():
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot, or an empty cell
            found[name] = slot.__get__(value)
    return found


def set_attribute(holder: Any, name: str, value: Any) -> None:
    """Sets or deletes an attribute, past any property or `__setattr__`."""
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
def slots_of(cls: type) -> dict[str, Any]:
    """The descriptor of each attribute that an instance keeps outside its `__dict__`."""
    if cls in _CODE_SLOTS:
        return {name: vars(cls)[name] for name in _CODE_SLOTS[cls]}
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    slots = {name: x for name, x in members.items() if isinstance(x, types.MemberDescriptorType)}
    return {
        name: x
        for name, x in slots.items()
        if name not in ("__dict__", "__weakref__", "__module__")
    }
