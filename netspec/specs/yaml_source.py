"""Rewrites two things in a spec's text that YAML's parser would refuse.

Text pasted from a web page has no-break spaces for plain ones, and JSON writes a character such as
an emoji as two `\\u` escapes. The parser gets a copy with stand-ins for both, in which every
character keeps its position. So where a scalar was touched, `specs.yaml_nodes` can still get its
true value from the text as it was written.
"""

import re
from typing import Any

import yaml

from netspec.core.errors import SpecError, show

_NO_BREAK_SPACE = "\xa0"
# The spaces that are YAML's syntax: in indentation, and after `:`, `,` and `-`.
_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+")
# A line that opens a block scalar, such as `- key: |`.
_BLOCK_HEADER = re.compile(
    r"(?P<indentation> *(?:[-?] +){0,64})(?![-?] )"  # with the dashes of list items
    r"(?P<key>[^\s#](?:(?! #).)*: +)?"
    r"(?:[&!]\S* +){0,2}[|>][-+0-9]*(?:\s+#|\s*$)"
)
# An anchor, a tag and comments, which the marks of a scalar's event include.
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+|#[^\r\n]*\s+)*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


class Source:
    """A spec's text as it was written, and as the parser gets it.

    Attributes:
        parsable: The parser's copy. No-break spaces that are syntax are plain spaces in it. If the
            text has a surrogate's escape, every `\\u` escape is replaced by `\\u0020`.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.parsable = text
        if _NO_BREAK_SPACE in text:
            self.parsable = _with_plain_spaces(self.parsable)
        if _SURROGATE.search(text):
            self.parsable = _ESCAPE.sub(r"\\u0020", self.parsable)

    def written(self, event: Any) -> str:
        """The text, as it was written, that gave one of the parser's events."""
        return self._text[event.start_mark.index : event.end_mark.index]

    def value(self, event: Any) -> str:
        """The value of a scalar's event, with the true characters in place of the stand-ins."""
        written = self.written(event)
        is_untouched = self.parsable.startswith(written, event.start_mark.index)
        if is_untouched:
            return event.value
        if event.style in ("'", '"'):
            return _read_quoted(written, line=event.start_mark.line + 1)
        # Outside quotes an escape is just text, so each is put back. The scalar's own are the last
        # of those written, since a comment with others may come before a block's text.
        count = len(_ESCAPE.findall(event.value))
        escapes = iter(_ESCAPE.findall(written)[-count:])
        return _ESCAPE.sub(lambda _: next(escapes), event.value)


def _read_quoted(written: str, line: int) -> str:
    """Parses a quoted scalar, and joins each pair of surrogate escapes into one character.

    It uses PyYAML's Python scanner, which accepts surrogates where the C one refuses them.
    """
    quoted = _PROPERTIES.sub("", written, count=1)
    halves = yaml.load(quoted, yaml.BaseLoader)
    try:
        return halves.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise SpecError(f"{show(halves)} holds half of a character", line=line) from None


def _with_plain_spaces(text: str) -> str:
    """Replaces the no-break spaces that are YAML's syntax by plain ones.

    In a block scalar, such as follows `key: |`, only the indentation is syntax. The rest is text.
    """
    lines = []
    parent_depth: int | None = None  # in a block scalar, its lines are those indented further
    block_depth = 0  # how far they are indented, which the first of them decides
    for line in text.splitlines(keepends=True):
        spaced = _SPACES.sub(lambda spaces: " " * len(spaces[0]), line)
        if parent_depth is not None and _depth(spaced) > parent_depth and line.strip(" \r\n"):
            if not block_depth:
                # If plain spaces indent it enough, the no-break ones after them are its text.
                block_depth = _depth(line) if _depth(line) > parent_depth else _depth(spaced)
            spaced = spaced[:block_depth] + line[block_depth:]
        elif spaced.strip():
            parent_depth = _depth_of_block_parent(spaced)
            block_depth = 0
        lines.append(spaced)
    return "".join(lines)


def _depth(line: str) -> int:
    """The number of plain spaces that indent a line."""
    return len(line) - len(line.lstrip(" "))


def _depth_of_block_parent(line: str) -> int | None:
    """If `line` opens a block scalar, the depth that the block's lines must exceed; else None."""
    header = _BLOCK_HEADER.match(line)
    if not header:
        return None
    depth = len(header["indentation"])
    # Without a key, as in `- |`, the block's lines may start in the very column of the `|`.
    return depth if header["key"] else max(depth - 1, 0)
