"""Whether two sets of arguments, or two definitions of a function or class, would do the same.

`==` cannot tell: a function that was defined twice, as in a notebook, does not equal itself. So
each object is taken apart into the pieces that matter, down to numbers and text, which are equal
or not.
"""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core.constructor import Constructor
from netspec.core.errors import SpecError

# For code and its wrappers, the attributes that say what it does. File and line are not among them.
_PIECES: dict[type, tuple[str, ...]] = {
    types.CodeType: (
        "co_code",
        "co_consts",
        "co_names",
        "co_varnames",
        "co_freevars",
        "co_argcount",
        "co_kwonlyargcount",
    ),
    types.FunctionType: ("__code__", "__defaults__", "__kwdefaults__", "__closure__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    Constructor: ("init",),
}


def alike(first: object, second: object) -> bool:
    """Whether two values would do the same.

    Functions and classes are compared by their code, and models by their class alone.
    """
    pairs = [(first, second)]
    seen: set[tuple[int, int]] = set()
    for left, right in pairs:  # the list grows, and keeps alive the objects whose ids are noted
        if left is right or (id(left), id(right)) in seen:
            continue
        seen.add((id(left), id(right)))
        if type(left) is not type(right):
            return False
        left_pieces = _pieces(left, compared_to=right)
        right_pieces = _pieces(right, compared_to=left)
        if left_pieces is None or right_pieces is None:
            if not _equal(left, right):
                return False
        elif len(left_pieces) != len(right_pieces):
            return False
        else:
            pairs += zip(left_pieces, right_pieces, strict=True)
    return True


def made_alike(first: Any, second: Any) -> bool:
    """Whether two models have the same class and the same arguments, apart from their seeds."""
    if type(first) is not type(second):
        return False
    first_arguments = vars(first).get("_init_arguments", {})
    second_arguments = vars(second).get("_init_arguments", {})
    if alike(_without_seeds(first_arguments), _without_seeds(second_arguments)):
        return True
    # A default and the same value from a spec may differ in form, which a spec evens out.
    with contextlib.suppress(SpecError):
        return alike(_without_seeds(first.to_spec()), _without_seeds(second.to_spec()))
    return False


def _without_seeds(nest: Any) -> Any:
    if type(nest) is not dict:
        return nest
    return {key: _without_seeds(value) for key, value in nest.items() if key != "seed"}


def _pieces(value: Any, compared_to: Any) -> list[Any] | None:
    """What to compare in place of `value`. None if `==` decides."""
    cls = type(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, type):
        return [value.__qualname__, value.__bases__, _members(value)]
    if not getattr(cls, "_stateless", True):  # a model, whose state is no part of the question
        return []
    if hasattr(cls, "to_spec") and not hasattr(value, "_identity"):  # a description with no `==`
        return [value._init_arguments]
    if cls not in _PIECES:
        return None
    pieces = [getattr(value, name) for name in _PIECES[cls]]
    # The same code does something else if the globals that it reads differ.
    if cls is types.FunctionType and value.__globals__ is not compared_to.__globals__:
        pieces.append([value.__globals__.get(name) for name in _names_in(value.__code__)])
    return pieces


def _members(cls: type) -> dict[str, Any]:
    """What the class's body defines, without the notes that Python, `abc` and `dataclasses` add."""
    members = {}
    for name, member in sorted(vars(cls).items()):
        is_slot = isinstance(member, types.MemberDescriptorType)
        is_method = callable(member) or isinstance(member, Constructor)
        is_note = name == "_abc_impl" or (name.startswith("__") and not is_method)
        if not is_slot and not is_note:
            members[name] = member
    return members


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The names of the globals and attributes that the code uses, also in inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray | np.generic):
        return bool(left.dtype == right.dtype and np.array_equal(left, right))
    return (left == right) is True  # a tensor's `==` gives a tensor, which does not count
