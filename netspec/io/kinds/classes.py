"""The classes that a file may name.

A file runs no code, and imports nothing. So an object of a user's class is restored into the one
that the constructor made. Only these are *makeable*, which means that the reader may make one anew:
a standard container, and an enum, a named tuple or a dataclass whose module is loaded.
"""

import collections
import dataclasses
import enum
import sys
import types
from typing import Any

from netspec.copies.contents import COLLECTIONS
from netspec.core.errors import NetspecError, show

_OTHER_CONTAINERS = (
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    types.SimpleNamespace,
)
STANDARD: dict[str, Any] = {cls.__name__: cls for cls in (*COLLECTIONS, *_OTHER_CONTAINERS)}


def name_of(cls: type) -> str:
    """What a file calls a class: `dict` for a standard one, or else `module:Outer.Inner`."""
    if STANDARD.get(cls.__name__) is cls:
        return cls.__name__
    return f"{cls.__module__}:{cls.__qualname__}"


def is_makeable(cls: type) -> bool:
    return _find_makeable(name_of(cls)) is cls


def class_for(name: str, existing: Any) -> Any:
    """The class of that name: that of `existing`, whatever its module is now, or a makeable one."""
    qualified_name = name.rpartition(":")[2]
    if existing is not None and type(existing).__qualname__ == qualified_name:
        return type(existing)
    cls = _find_makeable(name)
    if cls is None:
        raise NetspecError(
            f"it holds a {show(name)}; import that class first, or pass one to restore in place. "
            "Unless it is a dataclass, an enum or a named tuple, the object that you pass must "
            "already have one at the same place"
        )
    return cls


def _find_makeable(name: str) -> Any:
    """The class of that name, if it is loaded and an instance is made without running its code."""
    if name in STANDARD:
        return STANDARD[name]
    module, _, qualified_name = name.partition(":")
    cls: Any = sys.modules.get(module)
    for step in qualified_name.split("."):
        cls = getattr(cls, "__dict__", {}).get(step)  # `getattr` could run a module's code
    if not isinstance(cls, type) or hasattr(cls, "__del__") or hasattr(cls, "to_spec"):
        return None
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    if is_named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum):
        return cls
    return None
