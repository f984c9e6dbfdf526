"""A model's spec as a file holds it, and the model from that.

A spec alone loses two things about the arguments: that a list was a tuple, and that a model among
them is one object with a model elsewhere. So a file lists the paths to both beside the spec.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netspec.copies.key_paths import models_in
from netspec.copies.stateful import Stateful, all_arguments, arguments_of, is_model
from netspec.core import plain
from netspec.core.errors import SpecError
from netspec.core.nests import leaves
from netspec.io import container
from netspec.io.schema import SpecPath, StoredSpec
from netspec.specs import limits
from netspec.specs.building import build
from netspec.support.json_text import is_json


class ModelArgument(NamedTuple):
    """A model among another's arguments, and where its spec lies in the other's."""

    path: SpecPath
    model: Stateful


class _ArgumentValue(NamedTuple):
    """An argument, or a value at any depth within one.

    Attributes:
        is_untyped: Whether it comes back as the spec has it, since netspec does not know its type.
    """

    path: SpecPath
    value: Any
    is_untyped: bool


def exact_spec(model: Any) -> StoredSpec:
    """What `build_stored` needs. It raises `SpecError` unless that gives the same arguments."""
    if not hasattr(model, "to_spec"):
        raise SpecError(f"a {type(model).__name__} has no spec; derive it from Serializable too")
    spec = model.to_spec()
    limits.check_extent(spec)
    plain.require_readable(model)
    for argument in leaves([all_arguments(part) for part in models_in(model).values()]):
        plain.require_current(argument)
    if not is_json(spec):
        raise SpecError("an argument holds NaN, or a mapping whose keys are not text")

    stored: StoredSpec = {"spec": spec}
    for path, value, is_untyped in _argument_values(model, []):
        if is_untyped and isinstance(value, tuple):
            stored.setdefault("tuples", []).append(path)
    return stored


def models_among_arguments(model: Stateful) -> list[ModelArgument]:
    """The models that the constructor was given, at any depth short of another model."""
    if not arguments_of(model):  # then its class may have no signature to look at
        return []
    models = []
    for path, value, _ in _argument_values(model, []):
        if is_model(value):
            json_path = [key if isinstance(key, str | int) else repr(key) for key in path]
            models.append(ModelArgument(json_path, value))
    return models


def _argument_values(instance: Any, path: SpecPath) -> Iterator[_ArgumentValue]:
    """Each value within the arguments of an object whose spec lies at `path`."""
    typed = {*plain.signature_of(type(instance)).kinds, "env_spec"}
    for name, value in arguments_of(instance).items():
        yield from _values_within(value, [*path, name], is_untyped=name not in typed)


def _values_within(value: Any, path: SpecPath, is_untyped: bool) -> Iterator[_ArgumentValue]:
    """What `value` holds, and then `value`: a list can only become a tuple after those within."""
    if hasattr(type(value), "to_spec") and not is_model(value):
        yield from _argument_values(value, path)
    elif isinstance(value, dict) and is_untyped:
        # A spec writes a dict that has the key "type" as {"type": "mapping", "items": the dict}.
        items_path = [*path, "items"] if "type" in value else path
        for key, item in value.items():
            yield from _values_within(item, [*items_path, key], is_untyped)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _values_within(item, [*path, index], is_untyped)
    yield _ArgumentValue(path, value, is_untyped)


def build_stored(stored: StoredSpec, max_params: int, models: Sequence[ModelArgument] = ()) -> Any:
    """Builds what `exact_spec` gave. `models` are passed as they are, in place of their specs."""
    spec = stored["spec"]
    if not isinstance(spec, dict):
        raise SpecError("its spec is not a mapping")
    if models or "tuples" in stored:
        spec = copy.deepcopy(spec)
        with container.damage("its list of arguments"):
            for path, model in models:
                holder, key = _slot(spec, path)
                holder[key] = model
            for path in stored.get("tuples", ()):
                holder, key = _slot(spec, path)
                holder[key] = tuple(holder[key])
    return build(spec, max_params=max_params)


def _slot(spec: plain.Spec, path: SpecPath) -> tuple[Any, Any]:
    """The list or dict that holds the value at `path`, and the value's key there."""
    *steps, key = path
    holder = spec
    for step in steps:
        holder = holder[step]
    return holder, key
