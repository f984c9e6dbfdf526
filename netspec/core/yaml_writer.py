"""Plain data as YAML text, for `to_yaml`.

The patterns here say which scalars are numbers and flags. The reader, `specs.yaml_text`, uses the
same ones, so text that it would take for something else is written in quotes.
"""

import re
from typing import Any

import yaml

from netspec.core import text_limits

TAG = "tag:yaml.org,2002:"

# PyYAML follows YAML 1.1, where 1e-6 is text, 010 is eight and 1:30 is ninety. These patterns match
# the numbers that people mean.
INT = re.compile(r"^[-+]?[0-9][0-9_]{0,60}$")
FLOAT = re.compile(
    r"^[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$|^[-+]?\.(?i:inf|nan)$"
)
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Dumper(yaml.SafeDumper):
    """Quotes any text that a spec's reader would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver(TAG + "int", INT, list("-+0123456789"))
_Dumper.add_implicit_resolver(TAG + "float", FLOAT, list("-+.0123456789"))
_Dumper.add_implicit_resolver(
    TAG + "bool", re.compile(f"^(?i:{'|'.join(FLAGS)})$"), list("tTyYoOfFnN")
)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # With `allow_unicode`, PyYAML writes some line breaks raw inside single quotes, where reading
    # folds them away. Double quotes escape them.
    needs_escapes = not text.isprintable() or "\ufffd" in text
    opens_tuple = text.count("(") > text.count(")")  # the reader would join it to the next item
    style = '"' if needs_escapes or opens_tuple else None
    return dumper.represent_scalar(TAG + "str", text, style)


def _represent_mapping(dumper: _Dumper, mapping: dict[Any, Any]) -> yaml.MappingNode:
    """Tags each key that is not text, as in `!!int '1'`, since a bare key is read as text."""
    node = dumper.represent_dict(mapping)
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != TAG + "str":
            key.style = "'"  # in quotes, PyYAML must write the tag
    return node


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(dict, _represent_mapping)


def write_yaml(data: Any, ascii_only: bool = False) -> str:
    """YAML text that reads back as `data`. With `ascii_only`, other characters are escaped."""
    text = yaml.dump(
        data,
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=not ascii_only,
        width=120,
    )
    text = text.replace("\ufffd", r"\uFFFD")  # raw, it stands for bytes that did not decode
    text_limits.check_text(text, ", so its YAML could not be read back; pickle the model instead")
    return text
