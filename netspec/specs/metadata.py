"""The plain data that a user stores beside a model."""

from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.specs import limits
from netspec.support.json_text import is_json


def to_metadata(metadata: Any) -> dict[str, Any]:
    """A mapping as the JSON data that will come back, or an error that names the entry which would not."""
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
    if isinstance(value, list | tuple | MutableSequence) and not isinstance(
        value, bytearray
    ):  # OmegaConf's too
        return [_entry(index, item) for index, item in enumerate(value)]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if not is_json(value):
        hint = "use its .tolist()" if isinstance(value, np.ndarray) else ""
        raise expected(
            "text, a number other than NaN, a bool, None, a list or a mapping", value, hint
        )
    return value


def _entry(key: str | int, value: Any) -> Any:
    with at(key):
        return _plain(value)
