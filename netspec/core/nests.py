"""Nested lists, tuples and dicts, as arguments and states are."""

from collections.abc import Callable, Iterator
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


def leaves(nest: Any) -> Iterator[Any]:
    """What a nest holds, but for numbers and text."""
    if type(nest) in (list, tuple, dict):
        for item in nest.values() if type(nest) is dict else nest:
            yield from leaves(item)
    elif type(nest) not in ATOMS:
        yield nest


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """A copy of a nest, with `function` applied to all that is no list, tuple or dict."""
    if type(nest) in (list, tuple):
        return type(nest)([map_leaves(function, item) for item in nest])
    if type(nest) is dict:
        return {key: map_leaves(function, item) for key, item in nest.items()}
    return function(nest)
