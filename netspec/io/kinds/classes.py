"""The classes that a file may name.

A file runs no code, and imports nothing. So an object of a user's class is restored into the one that
the constructor made. Only an enum, a named tuple or a dataclass whose module is loaded is made anew.
"""

import collections
import dataclasses
import enum
import sys
import types
from typing import Any

from netspec.copies.contents import COLLECTIONS
from netspec.core.errors import NetspecError, show

_CONTAINERS = (
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    types.SimpleNamespace,
)
STANDARD: dict[str, Any] = {cls.__name__: cls for cls in (*COLLECTIONS, *_CONTAINERS)}


def name_of(cls: type) -> str:
    return (
        cls.__name__
        if STANDARD.get(cls.__name__) is cls
        else f"{cls.__module__}:{cls.__qualname__}"
    )


def is_makeable(cls: type) -> bool:
    return _makeable(name_of(cls)) is cls


def class_for(name: str, existing: Any) -> Any:
    """The class of that name: that of `existing`, which may have moved to another module, or a makeable one."""
    is_existing = type(existing).__qualname__ == name.rpartition(":")[2] and existing is not None
    cls = type(existing) if is_existing else _makeable(name)
    if cls is None:
        raise NetspecError(
            f"it holds a {show(name)}; import that class first, or pass one to restore in place"
        )
    return cls


def _makeable(name: str) -> Any:
    """The class of that name, if it is loaded and an instance can be made without running its code."""
    if name in STANDARD:
        return STANDARD[name]
    module, _, path = name.partition(":")
    cls: Any = sys.modules.get(module)
    for step in path.split("."):
        cls = getattr(cls, "__dict__", {}).get(step)
    if not isinstance(cls, type) or hasattr(cls, "__del__") or hasattr(cls, "to_spec"):
        return None
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return (
        cls
        if is_named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum)
        else None
    )
