"""Bounds on what a spec or a file may ask for. Each is far above real use, and is checked before the work it bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core.errors import SpecError
from netspec.core.kinds import MOST_ITEMS
from netspec.core.nests import ATOMS

NESTING = 64
REPEATED_VALUES = 250_000  # those that aliases, or repeated references to one Python object, add
LAYERS = MOST_ITEMS
ROW_SIZE = 1 << 40
PARAMS = 500_000_000
HEADER_BYTES = 32 << 20
SNAPSHOT_BYTES = 256 << 20
SB3_TENSORS = 5_000
SNAPSHOT_NESTING = 100_000  # a Theano graph is thousands deep
SNAPSHOT_ARRAY_NESTING = 100  # arrays of arrays, which NumPy frees by recursion

_WHOLE = (str, bytes, np.ndarray)


def too_many_layers() -> SpecError:
    return SpecError(f"more than the limit of {LAYERS:,} layers")


def too_deep() -> SpecError:
    return SpecError(f"nested deeper than the limit of {NESTING} levels, or contains itself")


def too_repeated() -> SpecError:
    return SpecError(f"aliases expand to more than the limit of {REPEATED_VALUES:,} values")


def check_extent(data: Any) -> None:
    """Refuses Python data that is too deep or expands too far, without expanding it."""
    seen: dict[int, tuple[Any, int, int]] = {}  # each container, with its size and depth
    repeated = 0

    def measure(value: Any, level: int) -> tuple[int, int]:
        nonlocal repeated
        if not hasattr(value, "__len__") or isinstance(value, _WHOLE):
            return 1, 0
        if id(value) in seen:
            _, size, depth = seen[id(value)]
            repeated += size
        elif level >= NESTING:
            raise too_deep()
        else:
            items = (
                value.values()
                if isinstance(value, Mapping)
                else value
                if hasattr(value, "index")
                else ()
            )
            parts = [(1, 0) if type(item) in ATOMS else measure(item, level + 1) for item in items]
            sizes, depths = zip((1, 0), *parts, strict=True)
            size, depth = sum(sizes), 1 + max(depths)
            seen[id(value)] = value, size, depth
        if level + depth > NESTING:
            raise too_deep()
        if repeated > REPEATED_VALUES:
            raise too_repeated()
        return size, depth

    measure(data, 0)
