"""Text that YAML's parser would refuse, in a form that it takes, with quoted text kept as it was written."""

import math
import re
from typing import Any

import yaml

from netspec.core.errors import SpecError, show

_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+")
_BLOCK_HEADER = re.compile(
    r"( *(?:[-?] +){0,64})(?![-?] )"  # the indentation, with that of list items
    r"([^\s#](?:(?! #).)*: +)?"  # a key
    r"(?:[&!]\S* +){0,2}[|>][-+0-9]*(?:\s+#|\s*$)"
)
_PROPERTIES = re.compile(
    r"(?:[&!]\S*\s+|#[^\r\n]*\s+)*"
)  # an anchor and a tag, which a scalar's marks include
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


class Source:
    """Text pasted from a web page has no-break spaces for plain ones, and JSON writes some characters as two escapes.

    Attributes:
        parsable: The text with stand-ins for both. Every character keeps its position.
    """

    def __init__(self, text: str) -> None:
        self._text, self._masked = text, bool(_SURROGATE.search(text))
        text = _with_plain_spaces(text) if "\xa0" in text else text
        self.parsable = _ESCAPE.sub(r"\\u0020", text) if self._masked else text

    def written(self, event: Any) -> str:
        """The text that gave an event."""
        return self._text[event.start_mark.index : event.end_mark.index]

    def value(self, event: Any) -> str:
        """A scalar's value, without the stand-ins."""
        written = self.written(event)
        if self.parsable.startswith(written, event.start_mark.index):
            return event.value
        if event.style in ("'", '"'):  # PyYAML's Python scanner takes each half of a pair
            value = yaml.load(_PROPERTIES.sub("", written, count=1), yaml.BaseLoader)
            try:
                return value.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                raise SpecError(
                    f"{show(value)} holds half of a character", line=event.start_mark.line + 1
                ) from None
        escapes = iter(_ESCAPE.findall(written)[-len(_ESCAPE.findall(event.value)) :])
        return _ESCAPE.sub(lambda _: next(escapes), event.value)


def _with_plain_spaces(text: str) -> str:
    """Plain spaces in indentation and after `:`, `,` and `-`. In a block scalar, only in its indentation."""
    lines, parent, indent = [], math.inf, 0
    for line in text.splitlines(keepends=True):
        spaced = _SPACES.sub(lambda spaces: " " * len(spaces[0]), line)
        depth, plain_depth = (len(x) - len(x.lstrip(" ")) for x in (spaced, line))
        if depth > parent and line.strip(" \r\n"):
            indent = indent or (plain_depth if plain_depth > parent else depth)
            spaced = spaced[:indent] + line[indent:]
        elif spaced.strip():
            header = _BLOCK_HEADER.match(spaced)
            parent, indent = max(header.end(1) - (not header[2]), 0) if header else math.inf, 0
        lines.append(spaced)
    return "".join(lines)
