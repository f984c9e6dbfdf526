"""Nested lists, tuples and dicts, as arguments and states are."""

from collections.abc import Callable, Iterator
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
"""The types whose values cannot change and hold no other object."""


def leaves(nest: Any) -> Iterator[Any]:
    """The objects in a nest, such as arrays and models. Numbers, text and None are left out."""
    if type(nest) in (list, tuple, dict):
        items = nest.values() if type(nest) is dict else nest
        for item in items:
            yield from leaves(item)
    elif type(nest) not in ATOMS:
        yield nest


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """A copy of a nest, with `function` applied to each item, numbers and text included."""
    if type(nest) in (list, tuple):
        return type(nest)([map_leaves(function, item) for item in nest])
    if type(nest) is dict:
        return {key: map_leaves(function, item) for key, item in nest.items()}
    return function(nest)
