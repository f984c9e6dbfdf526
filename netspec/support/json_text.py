"""JSON as netspec writes it into saved files and exports: compact, and with infinity as 1e999."""

import contextlib
import json
import re
from typing import Any

compact_json = json.JSONEncoder(separators=(",", ":")).encode

# Strings are matched too, so that the word is left alone inside one.
_STRING_OR_INFINITY = r'("[^"\\]*(?:\\.[^"\\]*)*")|Infinity'


def to_json(data: Any) -> str:
    """Encodes `data`. JSON has no infinity, but parsers read 1e999 as one."""
    text = compact_json(data)
    if "Infinity" not in text:
        return text
    return re.sub(_STRING_OR_INFINITY, lambda match: match[1] or "1e999", text)


def is_json(data: Any) -> bool:
    """Whether `data` comes back equal from its JSON text."""
    with contextlib.suppress(TypeError, ValueError):
        return bool(json.loads(to_json(data)) == data)
    return False
