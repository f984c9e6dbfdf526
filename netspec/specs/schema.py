"""The JSON Schema of a spec, from the annotations of every registered class.

Each class has a definition of its arguments, under `$defs/type.<class>`. A family, such as all
spaces, takes the `type` of any of its classes and then applies that class's definition. The `Kind`
of an argument refers to a family by its base class's name, as in `#/$defs/Space`.
"""

import re
from collections.abc import Callable
from inspect import Parameter

from netspec.core import key_order, naming, plain, registry
from netspec.core.annotations import kind_of
from netspec.core.kinds import NAME, Schema
from netspec.core.signature import Signature
from netspec.specs.parameters import is_network

Spellings = dict[type, list[str]]
"""For each registered class, the values of `type` that the schema takes for it."""


def json_schema() -> Schema:
    """Returns the JSON Schema of specs, for completion and validation in an editor.

    The schema describes the standard way to write each value. `build` also accepts looser ones,
    such as a number in quotes.
    """
    spellings = _spellings()
    definitions = {_definition_key(cls): _class_schema(cls) for cls in spellings}
    for base in _bases_referred_to(definitions):
        definitions[base] = _spec_or_name(spellings, base)
    definitions |= _special_definitions(spellings)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A netspec spec",
        **_family(spellings, "Serializable", without="Layer"),
        "$defs": definitions,
    }


def _spellings() -> Spellings:
    """Spells each class by its registered name, that name in snake case, and its Python name.

    A class of netspec's whose name a user has taken is spelled only as `netspec.<name>`.
    """
    spellings: Spellings = {}
    for name, cls in registry.classes().items():
        is_shadowed = name.startswith(registry.PREFIX)
        new = [name] if is_shadowed else [name, _snake_case(name), cls.__name__]
        spellings[cls] = _unique(spellings.get(cls, []) + new)
    return spellings


def _snake_case(name: str) -> str:
    """`gaussian_mlp_policy` for `GaussianMLPPolicy`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _unique(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _bases_referred_to(schema: object) -> list[str]:
    """The class names in the references within a schema, such as `Space` in `#/$defs/Space`."""
    bases = []
    if isinstance(schema, dict):
        target = str(schema.get("$ref", "")).removeprefix("#/$defs/")
        if target[:1].isupper():  # the other definitions, such as "layers", are in lower case
            bases.append(target)
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            bases += _bases_referred_to(part)
    return bases


def _special_definitions(spellings: Spellings) -> dict[str, Schema]:
    """The definitions that `_spec_or_name` alone does not give, as they take other forms."""
    initial_values = [{"type": ["number", "array"]}, {"enum": ["zeros", "ones"]}]
    return {
        "function": {"anyOf": [{"enum": list(registry.functions())}, {"type": "string"}]},
        "layers": {"type": "array", "items": _spec_or_name(spellings, "Layer")},
        "network": {"anyOf": [_ref("layers"), _family(spellings, "LayersPowered")]},
        "member": _member(spellings),
        "Space": _family(spellings, "Space"),
        "EnvSpec": {"anyOf": [{"type": "string"}, _ref("type.EnvSpec")]},
        "Initializer": _spec_or_name(spellings, "Initializer", *initial_values),
    }


def _member(spellings: Spellings) -> Schema:
    """A model in a group, or a copy of one."""
    copy = {"properties": {"copy_of": NAME.schema}, "additionalProperties": False}
    model = _family(spellings, "LayersPowered", schema_of=_as_member)
    return {"type": "object", "if": {"required": ["copy_of"]}, "then": copy, "else": model}


def _as_member(cls: type) -> Schema:
    """A class's arguments in a group, which gives it an `env_spec` and has networks by name."""
    schema = _class_schema(cls)
    properties: dict[str, Schema] = {}
    for name in schema["properties"]:
        usual = _ref(f"{_definition_key(cls)}/properties/{name}")
        properties[name] = {"anyOf": [usual, {"type": "string"}]} if is_network(name) else usual
    required = [name for name in schema["required"] if name != "env_spec"]
    return schema | {"properties": properties, "required": required}


def _definition_of(cls: type) -> Schema:
    return _ref(_definition_key(cls))


def _family(
    spellings: Spellings,
    base: str,
    without: str = "",
    schema_of: Callable[[type], Schema] = _definition_of,
) -> Schema:
    """The spec of any class that derives from the class named `base`, but not from `without`."""
    all_names = []
    cases = []
    for cls, names in spellings.items():
        if _derives(cls, base) and not _derives(cls, without):
            all_names += names
            has_this_type = {"properties": {"type": {"enum": names}}, "required": ["type"]}
            cases.append({"if": has_this_type, "then": schema_of(cls)})
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": _unique(all_names)}},
        "allOf": cases,
    }


def _spec_or_name(spellings: Spellings, base: str, *others: Schema) -> Schema:
    """A schema that takes a spec of a subclass of `base`, its bare name, or any of `others`."""
    spec = _family(spellings, base)
    name = dict(spec["properties"]["type"])
    return {"anyOf": [spec, name, *others]}


def _derives(cls: type, base: str) -> bool:
    """Whether `cls` is or inherits from a class called `base`.

    It compares names, since this package may not import the packages that define those classes.
    """
    return any(ancestor.__name__ == base for ancestor in cls.__mro__)


def _definition_key(cls: type) -> str:
    """A class's key in `$defs`. A user's class has another prefix, as it may share a name."""
    return f"type.{cls.__name__}" if registry.is_builtin(cls) else f"own.{cls.__name__}"


def _ref(key: str) -> Schema:
    return {"$ref": f"#/$defs/{key}"}


def _class_schema(cls: type) -> Schema:
    """The arguments that a spec of `cls` may have, and those that it must."""
    signature = plain.signature_of(cls)
    properties: dict[str, Schema] = {"type": {"type": "string"}}
    for name, parameter in signature.parameters.items():
        properties[name] = _parameter_schema(parameter, signature)
    properties.setdefault(key_order.KEY, key_order.SCHEMA)
    properties.setdefault(naming.KEY, naming.SCHEMA)
    required = [name for name in signature.parameters if name not in signature.defaults]
    if _derives(cls, "Layer") and cls.__name__ != "InputLayer":
        # In a list of layers, the first argument is the layer before, or those named in `incoming`.
        required = required[1:]
        properties["name"] = {"type": [*NAME.schema["type"], "null"]}
        properties["incoming"] = {"type": [*NAME.schema["type"], "array"]}
    return {
        "description": (cls.__doc__ or "").partition("\n\n")[0].strip(),
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": bool(signature.var_keyword),
    }


def _parameter_schema(parameter: Parameter, signature: Signature) -> Schema:
    """The schema of one argument, from its kind or annotation. With neither, it takes anything."""
    if parameter.name in signature.kinds:
        schema = dict(signature.kinds[parameter.name].schema)
    elif parameter.annotation is Parameter.empty or parameter.kind is Parameter.VAR_POSITIONAL:
        schema = {}
    else:
        schema = dict(kind_of(parameter.annotation).schema)
    if isinstance(parameter.default, bool | int | str | None):
        schema["default"] = parameter.default
    return schema
