"""The plain data that a user stores beside a model."""

from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.specs import limits
from netspec.support.json_text import is_json


def to_metadata(metadata: Any) -> dict[str, Any]:
    """Converts a mapping to JSON data. An entry that JSON cannot hold raises, with its path."""
    with at("metadata"):
        if not isinstance(metadata, Mapping):
            raise expected("a mapping", metadata)
        limits.check_extent(metadata)
        return _to_json(metadata)


def _to_json(value: Any) -> Any:
    """Converts mappings to dicts, sequences to lists, and NumPy's scalars to Python's."""
    if isinstance(value, Mapping):
        for key in value:
            if not (isinstance(key, str) and is_json(key)):
                raise expected("text as a key", key)
        return {key: _entry_to_json(key, item) for key, item in value.items()}
    is_list = isinstance(value, list | tuple | MutableSequence)  # the last is for OmegaConf
    if is_list and not isinstance(value, bytearray):
        return [_entry_to_json(index, item) for index, item in enumerate(value)]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if not is_json(value):
        hint = "use its .tolist()" if isinstance(value, np.ndarray) else ""
        what = "text, a number other than NaN, a bool, None, a list or a mapping"
        raise expected(what, value, hint)
    return value


def _entry_to_json(key: str | int, value: Any) -> Any:
    """As `_to_json`, with `key` added to the path of any error."""
    with at(key):
        return _to_json(value)
