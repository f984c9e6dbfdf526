"""YAML text to plain data with the line of each value. PyYAML's shared loaders are left as they are.

Only PyYAML's events are used. Its composer recurses, and its constructor expands merge keys, with no bound.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import yaml

from netspec.core import key_order, naming
from netspec.core.errors import FieldPath, SpecError, expected, printable, show
from netspec.core.yaml_writer import FLAGS, FLOAT, INT, TAG
from netspec.specs import limits, parameters
from netspec.specs.yaml_source import Source

_NAME_KEYS = (
    "name",
    "incoming",
    "outputs",
    "tags",
    naming.KEY,
)  # `on` and `007` under these are names, as written
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_NULLS = ("", "~", "null", "Null", "NULL")

_NOT_UTF8 = "{} is not UTF-8 text; save the file as UTF-8"


@dataclass(slots=True)
class _Node:
    kind: str  # "map", "seq", "plain" for a scalar whose text tells its type, or that type
    value: Any
    line: int
    size: int = 1
    depth: int = 0
    garbled: bool = False  # its bytes did not decode


class Blank(NamedTuple):
    """A key with nothing after it, which reads as null."""

    path: FieldPath
    line: int | None


class Document:
    """One YAML document.

    Attributes:
        data: Its content as dicts, lists and scalars.
        blanks: Its keys that have no value.
    """

    def __init__(self, text: str) -> None:
        self._anchors: dict[str, _Node] = {}
        self._repeated = 0
        self._source = Source(text)
        self._root = self._compose(self._source.parsable)
        self.blanks: list[Blank] = []
        self.data = self._read(self._root, (), names=False)

    def line_of(self, path: FieldPath) -> int:
        """The line of the deepest part of `path` that the text has. A short form leaves some steps out."""
        node, line = self._root, self._root.line
        for step in path:
            if node.kind == "map" and step in (entries := _entries(node, ())):
                key, node = entries[str(step)]
                line = key.line
            elif node.kind == "seq" and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.line
        return line

    def set(self, steps: list[str], text: str) -> FieldPath:
        """Puts the value that `text` spells at the place that keys and list positions lead to. Gives that place."""
        other = Document(f"value: {text}")
        if len(other.data) > 1:
            raise expected("one value", text)
        holder, path = self._locate(steps)
        names = _holds_names(holder.get("type") if isinstance(holder, dict) else None, steps[-1])
        self.blanks = [blank for blank in self.blanks if blank.path[: len(path)] != path]
        for blank in other.blanks:
            self.blanks.append(Blank(path + blank.path[1:], line=None))
        node = other._root.value[1]
        holder[path[-1]] = other._read(node, path, names)
        return path

    def _locate(self, steps: list[str]) -> tuple[Any, FieldPath]:
        """The list or mapping that holds a place, and its path. A list position may count from the end."""
        holder = self.data
        path: FieldPath = ()
        try:
            for step in steps:
                if path:
                    holder = holder[path[-1]]
                path += (range(len(holder))[int(step)] if isinstance(holder, list) else step,)
        except (LookupError, TypeError, ValueError):
            holder = None
        if not isinstance(holder, dict | list):
            raise SpecError("the spec has no such place")
        return holder, path

    def _compose(self, text: str) -> _Node:
        if bad := re.search(
            "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text
        ):
            raise SpecError(
                f"not text: it holds the character {bad[0]!r}",
                line=text.count("\n", 0, bad.start()) + 1,
            )
        documents = []
        try:
            events = yaml.parse(text, _PARSER)
            for event in events:
                if isinstance(event, yaml.DocumentStartEvent):
                    root = self._node(next(events), events, 0)
                    documents += [] if root.kind == "plain" and not root.value else [root]
                if len(documents) > 1:
                    raise SpecError(
                        "expected one document, found several documents", line=documents[1].line
                    )
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = printable(" ".join(filter(None, [error.problem, error.context])))
            source = "".join(re.split(r"\r\n?|\n", text)[line - 1 : line])
            if "\t" in source:
                problem = "found a tab; YAML indents with spaces"
            elif source.startswith("```"):
                problem = "found a Markdown fence; remove it"
            if "nesting depth" in problem:  # libyaml's own bound, met while it looks ahead
                raise _on_line(limits.too_deep(), line) from None
            raise SpecError(f"not valid YAML: {problem}", line=line) from None
        if not documents:
            raise SpecError("the spec is empty; expected a mapping with a `type`", line=1)
        return documents[0]

    def _node(self, event: Any, events: Iterator[Any], level: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SpecError(
                    f"the alias {show(event.anchor)} has no anchor that ends before it", line=line
                )
            node = self._anchors[str(event.anchor)]
            self._repeated += node.size
            if self._repeated > limits.REPEATED_VALUES or level + node.depth > limits.NESTING:
                raise _on_line(
                    limits.too_deep()
                    if self._repeated <= limits.REPEATED_VALUES
                    else limits.too_repeated(),
                    line,
                )
            return node
        tag = (event.tag or "").removeprefix(TAG)
        if isinstance(event, yaml.ScalarEvent):
            allowed: tuple[str, ...] = ("null", "bool", "int", "float", "str")
            value = self._source.value(event)
            node = _Node(
                tag or ("str" if event.style else "plain"), value, line, 1 + len(value) // 100
            )
            node.garbled = "\ufffd" in value and "\ufffd" in self._source.written(event)
        else:
            allowed = (
                ("map",) if isinstance(event, yaml.MappingStartEvent) else ("seq", "python/tuple")
            )
            node = _Node(allowed[0], [], line)
        if tag and tag not in allowed:
            raise SpecError(
                f"the tag {show(event.tag.replace(TAG, '!!'))} is not allowed: a spec holds plain data",
                line=line,
            )
        if not isinstance(event, yaml.ScalarEvent):
            self._fill(node, events, level + 1, flow=bool(event.flow_style))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: _Node, events: Iterator[Any], level: int, flow: bool) -> None:
        if level > limits.NESTING:
            raise _on_line(limits.too_deep(), node.line)
        items, mappings = node.value, 0
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            items.append(item := self._node(event, events, level))
            node.size, node.depth = node.size + item.size, max(node.depth, item.depth + 1)
            mappings += item.kind == "map"
            if mappings > limits.LAYERS:
                raise _on_line(limits.too_many_layers(), node.line)
        if flow:
            node.value = _rejoin_tuples(items, node.kind == "map")

    def _read(self, node: _Node, path: FieldPath, names: bool) -> Any:
        """`names`: whether the scalars here, alone or in lists, are text whatever they look like."""
        if node.kind == "map":
            return self._read_mapping(node, path)
        if node.kind == "seq":
            return [
                self._read(item, (*path, index), names) for index, item in enumerate(node.value)
            ]
        if node.garbled:
            raise SpecError(_NOT_UTF8.format(show(node.value)), path, line=node.line)
        try:
            return _scalar(
                node.value, _kind_of(node.value, names) if node.kind == "plain" else node.kind
            )
        except (KeyError, ValueError):
            raise SpecError(
                f"{show(node.value)} is not a valid {node.kind}", path, line=node.line
            ) from None

    def _read_mapping(self, node: _Node, path: FieldPath) -> dict[Any, Any]:
        entries = _entries(node, path)
        type_name = entries["type"][1].value if "type" in entries else None
        lists_keys = path[-1:] == (key_order.KEY,) and type_name is None
        mapping = {}
        for name, (key, value) in entries.items():
            read_key = self._read_key(key, (*path, name))
            place = (*path, read_key)
            if value.kind == "plain" and not value.value:
                self.blanks.append(Blank(place, key.line))
            names = lists_keys or _holds_names(type_name, name)
            mapping[read_key] = self._read(value, place, names)
        return mapping

    def _read_key(self, key: _Node, path: FieldPath) -> Any:
        """A key is text, unless it has a tag."""
        if key.kind == "plain":
            key = replace(key, kind="str")
        return self._read(key, path, names=True)


def _holds_names(type_name: Any, key: str) -> bool:
    return key in _NAME_KEYS or parameters.takes_text(type_name, key)


def _entries(node: _Node, path: FieldPath) -> dict[str, tuple[_Node, _Node]]:
    """A mapping's key and value nodes by key, with those of its merge keys."""
    if node.kind != "map":
        raise SpecError("<< takes a mapping or a list of mappings", path, line=node.line)
    merged: dict[str, tuple[_Node, _Node]] = {}
    own: dict[str, tuple[_Node, _Node]] = {}
    for key, value in zip(node.value[::2], node.value[1::2], strict=True):
        if key.kind in ("map", "seq"):
            raise SpecError("a key must be a name, not a list or mapping", path, line=key.line)
        if (key.kind, key.value) == ("plain", "<<"):
            for source in value.value if value.kind == "seq" else [value]:
                merged = _entries(source, path) | merged
        elif key.value in own:
            problem = f"this key is repeated; it first stands on line {own[key.value][0].line}"
            raise SpecError(problem, (*path, key.value), line=key.line)
        else:
            own[key.value] = key, value
    return merged | own


def _rejoin_tuples(items: list[_Node], mapping: bool) -> list[_Node]:
    """Within braces, YAML cuts `(64, 64)` at its comma. In a mapping, the rest become keys with no value."""
    joined: list[_Node] = []
    position = 0
    while position < len(items):
        item, position = items[position], position + 1
        while (
            item.kind == "plain"
            and item.value.count("(") > item.value.count(")")
            and len(item.value) < 1000
        ):
            rest = items[position : position + 1 + mapping]
            if (
                len(rest) <= mapping
                or any(x.kind != "plain" for x in rest)
                or (mapping and rest[1].value)
            ):
                break
            item = _Node(
                "plain",
                f"{item.value}, {rest[0].value}",
                item.line,
                garbled=item.garbled or rest[0].garbled,
            )
            position += len(rest)
        joined.append(item)
    return joined


def _kind_of(text: str, name: bool) -> str:
    if text in _NULLS:
        return "null"
    if name:
        return "str"
    return (
        "bool"
        if text.lower() in FLAGS
        else "int"
        if INT.match(text)
        else "float"
        if FLOAT.match(text)
        else "str"
    )


def _scalar(text: str, kind: str) -> Any:
    if kind == "bool":
        return FLAGS[text.lower()]
    if kind == "int":
        return int(text.replace("_", ""))
    if kind == "float":
        special = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
        return special.get(text.lower()) or float(text.replace("_", ""))
    return None if kind == "null" else text


def _on_line(error: SpecError, line: int) -> SpecError:
    error.line = line
    return error
