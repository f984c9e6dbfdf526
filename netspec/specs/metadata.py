"""The plain data that a user stores beside a model."""

from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.specs import limits
from netspec.support.json_text import is_json


def to_metadata(metadata: Any) -> dict[str, Any]:
    """A mapping as the JSON data that will come back. An entry that would not raises, by name."""
    with at("metadata"):
        if not isinstance(metadata, Mapping):
            raise expected("a mapping", metadata)
        limits.check_extent(metadata)
        return _plain(metadata)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        for key in value:
            if not (isinstance(key, str) and is_json(key)):
                raise expected("text as a key", key)
        return {key: _entry(key, item) for key, item in value.items()}
    is_list = isinstance(value, list | tuple | MutableSequence)  # the last takes OmegaConf's
    if is_list and not isinstance(value, bytearray):
        return [_entry(index, item) for index, item in enumerate(value)]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if not is_json(value):
        hint = "use its .tolist()" if isinstance(value, np.ndarray) else ""
        what = "text, a number other than NaN, a bool, None, a list or a mapping"
        raise expected(what, value, hint)
    return value


def _entry(key: str | int, value: Any) -> Any:
    with at(key):
        return _plain(value)
