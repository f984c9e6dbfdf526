"""Bounds on what a spec or a file may ask for, in one table.

Each is far above real use, and is checked before the work that it bounds. Those on the length of a
spec's text are in `core.text_limits`, since the writer needs them too.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from netspec.core.errors import SpecError
from netspec.core.kinds import MOST_ITEMS
from netspec.core.nests import ATOMS

# Specs
NESTING = 64  # levels of lists and mappings
REPEATED_VALUES = 250_000  # those that aliases, or repeated references to one Python object, add
LAYERS = MOST_ITEMS  # in one network
MEMBERS = 1_000  # in one group
GROUP_LAYERS = 100_000  # in all of them
ROW_SIZE = 1 << 40  # the entries in one row of a layer's output
HISTORY = 1_000  # the observations that a policy reads at once
PARAMS = 500_000_000  # the default of `max_params`

# Saved files
HEADER_BYTES = 32 << 20

# Files of other libraries
SNAPSHOT_BYTES = 256 << 20  # the default of `max_bytes`
SB3_TENSORS = 5_000
ONNX_NODES = 50_000  # with its functions inlined
LISTED_NUMBERS = 100_000  # the indices or fixed numbers that one imported layer puts in a spec
SNAPSHOT_NESTING = 100_000  # a Theano graph is thousands deep
SNAPSHOT_ARRAY_NESTING = 100  # arrays of arrays, which NumPy frees by recursion

_SINGLE_VALUES = (str, bytes, np.ndarray)  # they have a length, but count as one value


def too_many_layers() -> SpecError:
    return SpecError(f"more than the limit of {LAYERS:,} layers")


def too_deep() -> SpecError:
    return SpecError(f"nested deeper than the limit of {NESTING} levels, or contains itself")


def too_repeated() -> SpecError:
    return SpecError(f"aliases expand to more than the limit of {REPEATED_VALUES:,} values")


def check_extent(data: Any) -> None:
    """Refuses Python data that is too deep or expands too far, without expanding it.

    `[row, row, row]` holds one list but expands to three, and a few such levels fill any memory.
    So each container is measured once, and its size counts as repeated whenever it is met again.
    """
    _Measurer().measure(data, level=0)


class _Measurer:
    """Walks the data of one `check_extent`, and remembers the size and depth of each container."""

    def __init__(self) -> None:
        self._extents: dict[int, tuple[int, int]] = {}  # (size, depth), by the container's id
        self._kept: list[Any] = []  # holding a container keeps its id from being reused
        self._repeated = 0  # the values in containers that were met again

    def measure(self, value: Any, level: int) -> tuple[int, int]:
        """Returns `(size, depth)`: how many values and levels `value` expands to.

        `level` is the number of containers around `value`. It raises as soon as a limit is passed.
        """
        if not hasattr(value, "__len__") or isinstance(value, _SINGLE_VALUES):
            return 1, 0
        if id(value) in self._extents:
            size, depth = self._extents[id(value)]
            self._repeated += size
        elif level >= NESTING:
            raise too_deep()
        else:
            size = 1
            depth = 1
            for item in _items_of(value):
                if type(item) in ATOMS:  # most are, and this spares them a call
                    size += 1
                else:
                    item_size, item_depth = self.measure(item, level + 1)
                    size += item_size
                    depth = max(depth, 1 + item_depth)
            self._extents[id(value)] = (size, depth)
            self._kept.append(value)
        if level + depth > NESTING:
            raise too_deep()
        if self._repeated > REPEATED_VALUES:
            raise too_repeated()
        return size, depth


def _items_of(container: Any) -> Iterable[Any]:
    """The values of any mapping or sequence. Anything else that has a length is not entered."""
    if isinstance(container, Mapping):
        return container.values()
    is_sequence = hasattr(container, "index")
    return container if is_sequence else ()
