"""YAML text to plain data, with the line of each value.

`specs.building` and the command line read every spec through `Document`. It takes the tree from
`specs.yaml_nodes`, and gives each scalar its type. That depends on its key: `1e3` is a number as
a `gain`, and text as a `name`. PyYAML's shared loaders are left as they are.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from netspec.core import key_order, naming
from netspec.core.errors import FieldPath, SpecError, expected, show
from netspec.core.yaml_writer import FLAGS, FLOAT, INT
from netspec.specs import parameters
from netspec.specs.yaml_nodes import Node, compose, entries_of

# Under these keys, `on` and `007` are names, and stay as they are written.
_NAME_KEYS = ("name", "incoming", "outputs", "tags", naming.KEY)
_NULLS = ("", "~", "null", "Null", "NULL")
_SPECIAL_FLOATS = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}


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
        self._root = compose(text)
        self.blanks: list[Blank] = []
        self.data = self._read(self._root, path=(), as_text=False)

    def line_of(self, path: FieldPath) -> int:
        """The line of the deepest part of `path` that the text has.

        A step of `path` that the text lacks is skipped, since a spec in short form omits levels.
        """
        node = self._root
        line = node.line
        for step in path:
            if node.kind == "map":
                entry = entries_of(node, path=()).get(step)  # type: ignore[arg-type]
                if entry:
                    node = entry.value
                    line = entry.key.line
            elif node.kind == "seq" and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.line
        return line

    def set(self, steps: list[str], text: str) -> FieldPath:
        """Replaces one value in `data`, as `--set layers.0.name=a` does, and gives its path.

        `steps` are the keys and list positions that lead to it, and `text` is the new value's YAML.
        """
        setting = Document(f"value: {text}")
        if len(setting.data) > 1:  # the text went on to further keys, on lines of their own
            raise expected("one value", text)
        holder, path = self._locate(steps)
        # The blanks inside the old value give way to those inside the new one.
        self.blanks = [blank for blank in self.blanks if blank.path[: len(path)] != path]
        for blank in setting.blanks:
            within_value = blank.path[1:]  # without the key "value"
            self.blanks.append(Blank(path + within_value, line=None))
        # The value is read again, since under its real key it may be text, such as a name.
        type_name = holder.get("type") if isinstance(holder, dict) else None
        _key, node = setting._root.value
        holder[path[-1]] = setting._read(node, path, as_text=_holds_text(type_name, steps[-1]))
        return path

    def _locate(self, steps: list[str]) -> tuple[Any, FieldPath]:
        """Follows `steps` into `data`, and returns the container of the last step, and the path.

        The path is `steps` with each list position as an integer from 0.
        """
        holder = self.data
        path: FieldPath = ()
        try:
            for step in steps:
                if path:  # enter the previous step; the last one is never entered, as it may be new
                    holder = holder[path[-1]]
                if isinstance(holder, list):
                    index = range(len(holder))[int(step)]  # it may count from the end
                    path += (index,)
                else:
                    path += (step,)
        except (LookupError, TypeError, ValueError):
            holder = None
        if not isinstance(holder, dict | list):
            raise SpecError("the spec has no such place")
        return holder, path

    def _read(self, node: Node, path: FieldPath, as_text: bool) -> Any:
        """A node as data. With `as_text`, its scalars, alone or in lists, stay as written."""
        if node.kind == "map":
            return self._read_mapping(node, path)
        if node.kind == "seq":
            return [self._read(item, (*path, i), as_text) for i, item in enumerate(node.value)]
        if node.garbled:
            problem = f"{show(node.value)} is not UTF-8 text; save the file as UTF-8"
            raise SpecError(problem, path, line=node.line)
        kind = _kind_of(node.value, as_text) if node.kind == "plain" else node.kind
        try:
            return _scalar(node.value, kind)
        except (KeyError, ValueError):
            problem = f"{show(node.value)} is not a valid {node.kind}"
            raise SpecError(problem, path, line=node.line) from None

    def _read_mapping(self, node: Node, path: FieldPath) -> dict[Any, Any]:
        """A mapping's node as a dict. Its keys without a value are added to `blanks`."""
        entries = entries_of(node, path)
        type_name = entries["type"].value.value if "type" in entries else None
        # The values under `key_order` are lists of keys, and keys are text.
        is_key_order = path[-1:] == (key_order.KEY,) and type_name is None
        mapping = {}
        for name, entry in entries.items():
            key = self._read_key(entry.key, (*path, name))
            value_path = (*path, key)
            if entry.value.is_blank:
                self.blanks.append(Blank(value_path, entry.key.line))
            as_text = is_key_order or _holds_text(type_name, name)
            mapping[key] = self._read(entry.value, value_path, as_text)
        return mapping

    def _read_key(self, key: Node, path: FieldPath) -> Any:
        """Reads a mapping's key. Without a tag it is always text, even if it is written `null`."""
        if key.kind == "plain":
            key = replace(key, kind="str")
        return self._read(key, path, as_text=True)


def _holds_text(type_name: Any, key: str) -> bool:
    """Whether the value under `key`, in a mapping with this `type`, is text however it looks."""
    return key in _NAME_KEYS or parameters.takes_text(type_name, key)


def _kind_of(text: str, as_text: bool) -> str:
    """The type of a scalar that has neither quotes nor a tag."""
    if text in _NULLS:
        return "null"
    if as_text:
        return "str"
    if text.lower() in FLAGS:
        return "bool"
    if INT.match(text):
        return "int"
    if FLOAT.match(text):
        return "float"
    return "str"


def _scalar(text: str, kind: str) -> Any:
    """The value of a scalar of that type. It raises if a tag gave a type that does not fit."""
    if kind == "null":
        return None
    if kind == "bool":
        return FLAGS[text.lower()]
    if kind == "int":
        return int(text.replace("_", ""))
    if kind == "float" and text.lower() in _SPECIAL_FLOATS:
        return _SPECIAL_FLOATS[text.lower()]
    if kind == "float":
        return float(text.replace("_", ""))
    return text
