"""YAML text to a tree of nodes that know their lines, within the limits on a spec.

`specs.yaml_text` turns the tree into data. Only PyYAML's events are used here, because its own
composer recurses, and its constructor expands merge keys, with no bound. An alias gives the same
node again, and each node knows the size that it would expand to, so a small file that expands to a
huge one is refused before anything is expanded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from netspec.core.errors import FieldPath, SpecError, printable, show
from netspec.core.yaml_writer import TAG
from netspec.specs import limits
from netspec.specs.yaml_source import Source

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_UNDECODED = "\ufffd"  # what stands for bytes that did not decode
_SCALAR_TAGS = ("null", "bool", "int", "float", "str")
_CHARACTERS_PER_VALUE = 100  # long text counts as several values toward the limit on aliases


@dataclass(slots=True)
class Node:
    """A scalar, a list or a mapping.

    Attributes:
        kind: "seq", "map", a scalar's type from its tag or quotes, or "plain" for a scalar whose
            text must tell its type.
        value: A scalar's text, a list's nodes, or a mapping's keys and values in turn.
        line: Where it starts, from 1.
        size: How many values it holds with aliases expanded. Long text counts as several.
        depth: How many levels lie below it.
        garbled: Whether it is a scalar with bytes that did not decode.
    """

    kind: str
    value: Any
    line: int
    size: int = 1
    depth: int = 0
    garbled: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether nothing at all was written here."""
        return self.kind == "plain" and not self.value


class Entry(NamedTuple):
    key: Node
    value: Node


def compose(text: str) -> Node:
    """The root of the one document in `text`. Empty documents do not count."""
    source = Source(text)
    _require_text(source.parsable)
    try:
        return _Composer(source).only_document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, source.parsable) from None


def entries_of(mapping: Node, path: FieldPath) -> dict[str, Entry]:
    """A mapping's entries by the text of their keys, with those that its `<<` keys merge in.

    The mapping's own key wins over a merged key, and an earlier merged key over a later one.
    """
    if mapping.kind != "map":
        raise SpecError("<< takes a mapping or a list of mappings", path, line=mapping.line)
    merged: dict[str, Entry] = {}
    direct: dict[str, Entry] = {}
    for key, value in zip(mapping.value[::2], mapping.value[1::2], strict=True):
        if key.kind in ("map", "seq"):
            raise SpecError("a key must be a name, not a list or mapping", path, line=key.line)
        if key.kind == "plain" and key.value == "<<":
            others = value.value if value.kind == "seq" else [value]
            for other in others:
                merged = entries_of(other, path) | merged
        elif key.value in direct:
            problem = f"this key is repeated; it first stands on line {direct[key.value].key.line}"
            raise SpecError(problem, (*path, key.value), line=key.line)
        else:
            direct[key.value] = Entry(key, value)
    return merged | direct


class _Composer:
    """Builds nodes from the parser's events. A `level` counts the containers around a node."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._events: Iterator[Any] = yaml.parse(source.parsable, _PARSER)
        self._anchors: dict[str, Node] = {}
        self._repeated = 0  # the values that aliases have added

    def only_document(self) -> Node:
        """The root of the text's one document that is not empty. None, or several, raise."""
        root = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            node = self._node(next(self._events), level=0)
            if node.is_blank:
                continue
            if root is not None:
                raise SpecError("expected one document, found several documents", line=node.line)
            root = node
        if root is None:
            raise SpecError("the spec is empty; expected a mapping with a `type`", line=1)
        return root

    def _node(self, event: Any, level: int) -> Node:
        """The node that starts with `event`. It consumes the node's other events."""
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event.anchor, line, level)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line)
        else:
            node = self._container(event, line, level + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _aliased(self, anchor: Any, line: int, level: int) -> Node:
        """The node that an alias such as `*a` refers to. Repeating it counts toward the limits."""
        if anchor not in self._anchors:
            problem = f"the alias {show(anchor)} has no anchor that ends before it"
            raise SpecError(problem, line=line)
        node = self._anchors[anchor]
        self._repeated += node.size
        if self._repeated > limits.REPEATED_VALUES:
            raise _on_line(limits.too_repeated(), line)
        if level + node.depth > limits.NESTING:
            raise _on_line(limits.too_deep(), line)
        return node

    def _scalar(self, event: Any, line: int) -> Node:
        """The node of a scalar. A tag or quotes decide its kind; without either it is "plain"."""
        text = self._source.value(event)
        kind = "str" if event.style else "plain"
        if event.tag:
            kind = _checked_tag(event.tag, _SCALAR_TAGS, line) or kind
        node = Node(kind, text, line, size=1 + len(text) // _CHARACTERS_PER_VALUE)
        # The written text is checked too, since the escape "\uFFFD" is no sign of damage.
        node.garbled = _UNDECODED in text and _UNDECODED in self._source.written(event)
        return node

    def _container(self, start: Any, line: int, level: int) -> Node:
        """A list or mapping, whose items are at `level`."""
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        if start.tag:
            _checked_tag(start.tag, ("map",) if is_mapping else ("seq", "python/tuple"), line)
        if level > limits.NESTING:
            raise _on_line(limits.too_deep(), line)
        node = Node("map" if is_mapping else "seq", [], line)
        inner_mappings = 0  # each may be a layer
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            item = self._node(event, level)
            node.value.append(item)
            node.size += item.size
            node.depth = max(node.depth, item.depth + 1)
            if item.kind == "map":
                inner_mappings += 1
                if inner_mappings > limits.LAYERS:
                    raise _on_line(limits.too_many_layers(), line)
        if start.flow_style:
            node.value = _rejoin_tuples(node.value, is_mapping)
        return node


def _checked_tag(tag: str, allowed: tuple[str, ...], line: int) -> str:
    """The short name of a tag, such as `int` for `!!int`. It raises if that is not allowed."""
    name = tag.removeprefix(TAG)
    if name and name not in allowed:
        written = show(tag.replace(TAG, "!!"))
        raise SpecError(f"the tag {written} is not allowed: a spec holds plain data", line=line)
    return name


def _rejoin_tuples(items: list[Node], is_mapping: bool) -> list[Node]:
    """Puts Python's tuples together again, which YAML cuts at their commas within [] and {}.

    In `[(64, 32)]` it sees the items `(64` and `32)`. In `{shape: (64, 32)}` it sees the value
    `(64`, and then a key `32)` with a blank value.
    """
    piece_length = 2 if is_mapping else 1  # the nodes that each further item of a tuple became
    joined: list[Node] = []
    position = 0
    while position < len(items):
        item = items[position]
        position += 1
        while _is_open_tuple(item):
            piece = items[position : position + piece_length]
            if len(piece) < piece_length or piece[0].kind != "plain":
                break
            if is_mapping and not piece[1].is_blank:
                break
            text = f"{item.value}, {piece[0].value}"
            item = Node("plain", text, item.line, garbled=item.garbled or piece[0].garbled)
            position += piece_length
        joined.append(item)
    return joined


def _is_open_tuple(node: Node) -> bool:
    """Whether a node is unquoted text with a parenthesis that is not closed, such as `(64`."""
    if node.kind != "plain" or len(node.value) >= 1000:  # the bound keeps joining from being slow
        return False
    return node.value.count("(") > node.value.count(")")


def _require_text(text: str) -> None:
    """Refuses the control characters that the parser would refuse with no line."""
    match = _NOT_TEXT.search(text)
    if match:
        line = text.count("\n", 0, match.start()) + 1
        raise SpecError(f"not text: it holds the character {match[0]!r}", line=line)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> SpecError:
    """The parser's error, in plainer words where the cause is a common one."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = re.split(r"\r\n?|\n", text)
    written = lines[line - 1] if line <= len(lines) else ""
    if "\t" in written:
        problem = "found a tab; YAML indents with spaces"
    elif written.startswith("```"):
        problem = "found a Markdown fence; remove it"
    else:
        problem = printable(" ".join(filter(None, [error.problem, error.context])))
    if "nesting depth" in problem:  # libyaml's own bound, met while it looks ahead
        return _on_line(limits.too_deep(), line)
    return SpecError(f"not valid YAML: {problem}", line=line)


def _on_line(error: SpecError, line: int) -> SpecError:
    error.line = line
    return error
