"""What a stored spec must say for the same object to be built from it, and whether stored state fits a model."""

from collections.abc import Iterator, Mapping
from typing import Any

from netspec.core import plain
from netspec.core.copies.survey import leaves
from netspec.core.errors import SpecError, show
from netspec.core.key_order import KEY


def require_exact_spec(root: Any, models: Mapping[str, Any]) -> None:
    """Raises unless building `root`'s spec gives the same arguments to it, and to the `models` that it holds."""
    plain.require_readable(root)
    for entry in leaves([model._all_arguments() for model in models.values()]):
        plain.require_current(entry)


def tuples_in(model: Any) -> dict[str, Any]:
    """The entry of a record that says which of the spec's lists were tuples, where no annotation of netspec's does."""

    def places(value: Any, place: list[Any], is_users: bool) -> Iterator[list[Any]]:
        if hasattr(type(value), "to_spec"):
            kinds = plain.signature_of(type(value)).kinds
            for name, argument in value._init_arguments.items():
                yield from places(argument, [*place, name], name not in {*kinds, "env_spec"})
        elif isinstance(value, dict) and is_users:
            for key, item in value.items():
                yield from places(item, [*place, "items", key] if "type" in value else [*place, key], True)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                yield from places(item, [*place, index], is_users)
            if is_users and isinstance(value, tuple):
                yield place

    return {"tuples": found} if (found := list(places(model, [], False))) else {}


def binding(model: Any, spec: Any = None) -> dict[str, Any]:
    """The arguments that a model's state depends on, from its own spec or another of its class."""
    try:
        return model._binding_arguments(spec or model.to_spec()) if hasattr(model, "to_spec") else {}
    except SpecError:
        return {}


def interchangeable(models: Mapping[str, Any]) -> set[str]:
    """The prefixes of those that may be of another kind than the stored ones."""
    return {f"{prefix}{name}/" for prefix, x in models.items() for name in x._interchangeable_parts} & models.keys()


def differences(stored: Any, given: Any, field: str, is_spec: bool = True) -> Iterator[str]:
    """Keys that only one of two specs has are options of another release, at their defaults. Seeds may differ."""
    key = field.rpartition(".")[2]
    if isinstance(stored, dict) and isinstance(given, dict):
        if not is_spec and (stored.keys() != given.keys() if key == "tags" else list(stored) != list(given)):
            yield f"its {field} had the keys {show(list(stored))}, but the given one's has {show(list(given))}"
        for inner in sorted(stored.keys() & given.keys() - ({"seed", KEY} if is_spec else set())):
            nested = isinstance(stored[inner], dict) and inner != "spaces" and "type" in stored[inner]
            yield from differences(stored[inner], given[inner], f"{field}.{inner}" if field else inner, nested)
    elif (
        isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given) and dict in map(type, stored)
    ):
        for index, (a, b) in enumerate(zip(stored, given, strict=True)):
            yield from differences(a, b, f"{field}[{index}]", isinstance(a, dict) and "type" in a)
    elif stored != given:
        yield f"its {field} was {show(stored)}, but the given one's is {show(given)}"
