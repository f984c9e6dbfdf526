"""Whether two sets of arguments, or two definitions, would do the same."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.copies.stateful import is_model
from netspec.core.errors import SpecError

_CODE = (
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_argcount",
    "co_kwonlyargcount",
)
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.CodeType: _CODE,
    types.FunctionType: ("__code__", "__defaults__", "__kwdefaults__", "__closure__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
}


def alike(a: Any, b: Any) -> bool:
    """Functions and classes go by their code, wherever it stood. Models go by their class, since they have state."""
    pending, seen = [(a, b)], {}
    for x, y in pending:
        if x is y or (id(x), id(y)) in seen:
            continue
        seen[id(x), id(y)] = True
        if type(x) is not type(y):
            return False
        ours, theirs = _pieces(x, y), _pieces(y, x)
        if not (_equal(x, y) if ours is None or theirs is None else len(ours) == len(theirs)):
            return False
        pending += zip(ours or (), theirs or (), strict=False)
    return True


def made_alike(a: Any, b: Any) -> bool:
    """Whether two models have the same class and arguments, but for their seeds."""
    if type(a) is not type(b):
        return False
    if alike(*(_without_seeds(vars(model).get("_init_arguments", {})) for model in (a, b))):
        return True
    with contextlib.suppress(
        SpecError
    ):  # a default and the same value from a spec may differ in form
        return alike(*(_without_seeds(model.to_spec()) for model in (a, b)))
    return False


def _without_seeds(nest: Any) -> Any:
    if type(nest) is not dict:
        return nest
    return {key: _without_seeds(value) for key, value in nest.items() if key != "seed"}


def _pieces(x: Any, other: Any) -> list[Any] | None:
    if isinstance(x, list | tuple | dict):
        return list(x.items() if isinstance(x, dict) else x)
    if isinstance(x, type):
        return [x.__qualname__, x.__bases__, _members(x)]
    if is_model(x):
        return []
    if _is_constructor(x):
        return [x.init]
    if hasattr(type(x), "to_spec") and not hasattr(
        x, "_identity"
    ):  # a `Value` has an equality of its own
        return [x._init_arguments]
    if type(x) not in _WRAPPERS:
        return None
    pieces = [getattr(x, name) for name in _WRAPPERS[type(x)]]
    if isinstance(x, types.FunctionType) and x.__globals__ is not other.__globals__:
        pieces.append([x.__globals__.get(name) for name in _names(x.__code__)])
    return pieces


def _is_constructor(x: Any) -> bool:
    return type(x).__module__ == "netspec.core.constructor"


def _members(cls: type) -> dict[str, Any]:
    """Without what Python, `abc` and `dataclasses` note down about a class."""
    return {
        name: member
        for name, member in sorted(vars(cls).items())
        if name != "_abc_impl"
        and not isinstance(member, types.MemberDescriptorType)
        and (not name.startswith("__") or callable(member) or _is_constructor(member))
    }


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, types.CodeType) else ()


def _equal(x: Any, y: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return bool(x.dtype == y.dtype and np.array_equal(x, y))
    return (x == y) is True
