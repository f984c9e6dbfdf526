"""YAML text to plain data with the line of each value, and back. PyYAML's shared loaders are left as they are."""

import math
import re
from typing import Any

import yaml

from netspec.core.errors import FieldPath, SpecError, printable, show

_TAG = "tag:yaml.org,2002:"
_NAME_KEYS = ("name", "incoming", "outputs", "tags")  # `on` and `007` under these are names, as written

# PyYAML follows YAML 1.1, where 1e-6 is text, 010 is eight and 1:30 is ninety. These are the numbers people mean.
_INT = re.compile(r"^[-+]?[0-9][0-9_]{0,60}$")
_FLOAT = re.compile(r"^[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$|^[-+]?\.(?i:inf|nan)$")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("null", "bool", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))


def write_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


class Document:
    """One YAML document.

    Attributes:
        data: Its content as dicts, lists and scalars.
        lines: The line of each key and list item, by its path.
    """

    def __init__(self, text: str) -> None:
        self.lines: dict[FieldPath, int] = {}
        root = _compose(text)
        self.lines[()] = _line(root)
        self.data = self._read(root, (), names=False)

    def _read(self, node: yaml.Node, path: FieldPath, names: bool) -> Any:
        tag = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.MappingNode) and tag == "map":
            mapping = {}
            for key, (key_node, value_node) in self._entries(node, path).items():
                self.lines[(*path, key)] = _line(key_node)
                mapping[key] = self._read(value_node, (*path, key), names=key in _NAME_KEYS)
            return mapping
        if isinstance(node, yaml.SequenceNode) and tag in ("seq", "python/tuple"):
            for index, item in enumerate(node.value):
                self.lines[(*path, index)] = _line(item)
            return [self._read(item, (*path, index), names) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode) and tag in ("null", "bool", "int", "float", "str"):
            try:
                return _scalar(node.value, "str" if names and tag != "null" else tag)
            except (KeyError, ValueError):
                raise SpecError(f"{show(node.value)} is not a valid {tag}", path, line=_line(node)) from None
        shown = printable(node.tag.replace(_TAG, "!!"))
        raise SpecError(f"the tag {shown} is not allowed: a spec holds plain data", path, line=_line(node))

    def _entries(self, node: yaml.Node, path: FieldPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's key and value nodes by key, with those of its merge keys."""
        if not isinstance(node, yaml.MappingNode):
            raise SpecError("<< takes a mapping or a list of mappings", path, line=_line(node))
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise SpecError("a key must be a name, not a list or mapping", path, line=_line(key))
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    for name, entry in self._entries(source, path).items():
                        merged.setdefault(name, entry)
            elif key.value in own:
                problem = f"this key is repeated; it first stands on line {_line(own[key.value][0])}"
                raise SpecError(problem, (*path, key.value), line=_line(key))
            else:
                own[key.value] = key, value
        return merged | own


def _compose(text: str) -> yaml.Node:
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.tag != _TAG + "null"]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        problem = " ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "found a tab; YAML indents with spaces"
        raise SpecError(f"not valid YAML: {printable(problem)}", line=line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SpecError(f"not text: it holds the character {text[error.position]!r}", line=line) from None
    if not documents:
        raise SpecError("the spec is empty; expected a mapping with a `type`", line=1)
    if len(documents) > 1:
        raise SpecError(f"expected one document, found {len(documents)} documents", line=_line(documents[1]))
    return documents[0]


def _scalar(text: str, tag: str) -> Any:
    if tag == "bool":
        return _Loader.bool_values[text.lower()]
    if tag == "int":
        return int(text.replace("_", ""))
    if tag == "float":
        special = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
        return special.get(text.lower()) or float(text.replace("_", ""))
    return None if tag == "null" else text


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1
