"""The JSON Schema of a spec, from the annotations of every registered class."""

import re
from inspect import Parameter
from typing import Any

from netspec.core import key_order, naming, plain, registry
from netspec.core.annotations import kind_of
from netspec.core.kinds import NAME, Schema


def json_schema() -> Schema:
    """A schema for editors and linters. It describes the plain spellings; `build` also takes looser ones."""
    names: dict[type, list[str]] = {}
    for name, cls in registry.classes().items():
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
        is_shadowed = name.startswith(registry.PREFIX)
        spellings = [name] if is_shadowed else [name, snake, cls.__name__]
        names[cls] = list(dict.fromkeys([*names.get(cls, []), *spellings]))

    def family(base: str, without: str = "") -> Schema:
        members = [cls for cls in names if _derives(cls, base) and not _derives(cls, without)]
        return {
            "type": "object",
            "required": ["type"],
            "properties": {
                "type": {
                    "enum": list(dict.fromkeys(name for cls in members for name in names[cls]))
                }
            },
            "allOf": [
                {
                    "if": {"properties": {"type": {"enum": names[cls]}}, "required": ["type"]},
                    "then": _ref(_key(cls)),
                }
                for cls in members
            ],
        }

    def spec_or_name(base: str, *others: Schema) -> Schema:
        return {"anyOf": [family(base), family(base)["properties"]["type"], *others]}

    definitions = {_key(cls): _class_schema(cls) for cls in names}
    bases = re.findall(r"#/\$defs/([A-Z]\w+)", str(definitions))
    definitions |= {base: spec_or_name(base) for base in bases} | {
        "function": {"anyOf": [{"enum": list(registry.functions())}, {"type": "string"}]},
        "layers": {"type": "array", "items": spec_or_name("Layer")},
        "network": {"anyOf": [_ref("layers"), family("LayersPowered")]},
        "Space": family("Space"),
        "EnvSpec": {"anyOf": [{"type": "string"}, _ref("type.EnvSpec")]},
        "Initializer": spec_or_name(
            "Initializer", {"type": ["number", "array"]}, {"enum": ["zeros", "ones"]}
        ),
    }
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A netspec spec"}
    return head | family("Serializable", without="Layer") | {"$defs": definitions}


def _derives(cls: type, base: str) -> bool:
    return any(ancestor.__name__ == base for ancestor in cls.__mro__)


def _key(cls: type) -> str:
    return f"type.{cls.__name__}" if registry.is_builtin(cls) else f"own.{cls.__name__}"


def _ref(key: str) -> Schema:
    return {"$ref": f"#/$defs/{key}"}


def _class_schema(cls: type) -> Schema:
    signature, is_layer = plain.signature_of(cls), _derives(cls, "Layer")
    properties: dict[str, Any] = {"type": {"type": "string"}}
    for name, parameter in signature.parameters.items():
        properties[name] = (
            dict(signature.kinds[name].schema)
            if name in signature.kinds
            else _annotation_schema(parameter)
        )
        if isinstance(parameter.default, bool | int | str) or parameter.default is None:
            properties[name]["default"] = parameter.default
    properties.setdefault(key_order.KEY, key_order.SCHEMA)
    properties.setdefault(naming.KEY, naming.SCHEMA)
    required = [name for name in signature.parameters if name not in signature.defaults]
    if is_layer and cls.__name__ != "InputLayer":
        required = required[1:]
        properties |= {
            "name": {"type": [*NAME.schema["type"], "null"]},
            "incoming": {"type": [*NAME.schema["type"], "array"]},
        }
    return {
        "description": (cls.__doc__ or "").partition("\n\n")[0].strip(),
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": bool(signature.var_keyword),
    }


def _annotation_schema(parameter: Parameter) -> Schema:
    if parameter.annotation is Parameter.empty or parameter.kind is Parameter.VAR_POSITIONAL:
        return {}
    return dict(kind_of(parameter.annotation).schema)
