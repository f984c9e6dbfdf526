"""An observation as a dict of parts, so that one code path serves a Dict space and any other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.spaces import Dict, Space

PartKey = str | None
"""The key of a part in a Dict observation. Any other observation is one part, with the key None."""

ArraysByPart = dict[PartKey, NDArray[Any]]


def parts_of(space: Space) -> dict[PartKey, Space]:
    """The parts of a space, in the order in which they are flattened."""
    return dict[Any, Space](space.spaces) if isinstance(space, Dict) else {None: space}


def from_parts(parts: dict[Any, Space]) -> Space:
    """The inverse of `parts_of`."""
    return parts[None] if None in parts else Dict(parts)


def arrays_by_part(observation: Any) -> ArraysByPart:
    """The parts of a stored observation that are numeric arrays. For None, the dict is empty."""
    parts = observation if type(observation) is dict else {None: observation}
    return {
        key: array
        for key, array in parts.items()
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub"
    }


def describe_part(key: PartKey) -> str:
    """A part, for a message."""
    return "the whole observation" if key is None else f"the part {show(key)}"
