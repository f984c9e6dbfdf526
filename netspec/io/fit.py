"""A model's spec and values in a file: how they are stored, and whether they fit a given model."""

import copy
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from netspec.copies.contents import models_in, text
from netspec.copies.stateful import (
    all_arguments,
    arguments_of,
    binding_arguments,
    is_model,
    origin,
    vector_length,
)
from netspec.core import key_order, naming, plain
from netspec.core.errors import NetspecError, SpecError, printable, show
from netspec.core.nests import leaves
from netspec.io import container
from netspec.io.container import Tensors
from netspec.io.kinds.base import Node, require_class
from netspec.params.parameterized import storage_of
from netspec.specs import limits
from netspec.specs.building import build
from netspec.support.arrays import Floats
from netspec.support.json_text import is_json

Where = list[Any]
"""The keys and positions that lead to a value in a spec."""


def exact_spec(model: Any) -> Node:
    """Its `spec`, and maybe which lists there are `tuples`. It raises unless those give the same arguments back."""
    if not hasattr(model, "to_spec"):
        raise SpecError(f"a {type(model).__name__} has no spec; derive it from Serializable too")
    spec = model.to_spec()
    limits.check_extent(spec)
    plain.require_readable(model)
    for entry in leaves([all_arguments(x) for x in models_in(model).values()]):
        plain.require_current(entry)
    if not is_json(spec):
        raise SpecError("an argument holds NaN, or a mapping whose keys are not text")
    tuples = [
        where
        for where, value, is_users in _arguments(model, [])
        if is_users and isinstance(value, tuple)
    ]
    return {"spec": spec, "tuples": tuples} if tuples else {"spec": spec}


def models_among_arguments(model: Any) -> list[tuple[Where, Any]]:
    if not arguments_of(model):
        return []
    found = ((where, value) for where, value, _ in _arguments(model, []) if is_model(value))
    return [
        ([key if isinstance(key, str | int) else repr(key) for key in where], value)
        for where, value in found
    ]


def _arguments(model: Any, where: Where) -> Iterator[tuple[Where, Any, bool]]:
    """Each value among the arguments, innermost first, and whether no annotation of netspec's gives its type."""
    kinds = plain.signature_of(type(model)).kinds
    for name, value in arguments_of(model).items():
        yield from _within(value, [*where, name], name not in {*kinds, "env_spec"})


def _within(value: Any, where: Where, is_users: bool) -> Iterator[tuple[Where, Any, bool]]:
    if hasattr(type(value), "to_spec") and not is_model(value):
        yield from _arguments(value, where)
    elif isinstance(value, dict) and is_users:
        for key, item in value.items():
            yield from _within(
                item, [*where, "items", key] if "type" in value else [*where, key], True
            )
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _within(item, [*where, index], is_users)
    yield where, value, is_users


def build_stored(entry: Node, max_params: int, models: Iterable[tuple[Where, Any]] = ()) -> Any:
    """Builds what `exact_spec` gave. `models` take the places of their specs in it, so that they can be shared."""
    if not isinstance(entry["spec"], dict):
        raise SpecError("its spec is not a mapping")
    spec = entry["spec"]
    if models or "tuples" in entry:
        spec = copy.deepcopy(spec)
    with container.damage("its list of arguments"):
        for (*where, last), model in models:
            functools.reduce(operator.getitem, where, spec)[last] = model
        for *where, last in entry.get("tuples", ()):
            holder = functools.reduce(operator.getitem, where, spec)
            holder[last] = tuple(holder[last])
    return build(spec, max_params=max_params)


def array_shapes(model: Any) -> dict[str, str]:
    """The shape of each array that the constructor left, by its place."""
    marks = origin(model).marks.items()
    return {
        text(way): mark.kind.partition(" of ")[2] for way, mark in marks if " of (" in mark.kind
    }


def layout_of(model: Any) -> list[Any]:
    """The name and shape of each parameter that it holds itself."""
    records = storage_of(model).layout.records if vector_length(model) else ()
    return [[record.name, list(record.shape)] for record in records]


def take_values(model: Any, prefix: str, tensors: Tensors) -> Floats:
    """The model's vector, from tensors that it takes out of `tensors`."""
    pieces = []
    for name, shape in layout_of(model):
        if prefix + name not in tensors:
            raise NetspecError(f"the tensor {show(prefix + name)} is missing")
        tensor = tensors.pop(prefix + name)
        if list(tensor.shape) != shape or tensor.dtype != np.float32:
            raise NetspecError(
                f"{show(prefix + name)} is {tensor.dtype} of shape {tensor.shape}, "
                f"expected float32 of shape {tuple(shape)}"
            )
        pieces.append(tensor.ravel())
    return np.concatenate(pieces)


def binding(model: Any, spec: Any = None) -> dict[str, Any]:
    """The arguments that a model's state depends on, from its own spec or another of its class."""
    try:
        found = (
            binding_arguments(model, spec or model.to_spec()) if hasattr(model, "to_spec") else {}
        )
    except SpecError:
        return {}
    return found if is_json(found) else {}


def require_fit(entry: Node, model: Any, prefix: str) -> None:
    """Raises unless the stored values and state mean the same in this model."""
    if "class" not in entry:  # the one model of a saved file, which is built from its spec
        return
    require_class(entry["class"], model)
    require_layout(entry["layout"], layout_of(model), prefix)
    if difference := next(
        differences(entry["binding"], binding(model), _within_item(prefix)), None
    ):
        raise NetspecError(printable(difference))


def _within_item(prefix: str) -> str:
    return prefix.removesuffix("/").partition("/")[2]


def require_layout(stored: list[Any], given: list[Any], prefix: str = "") -> None:
    were, are = dict(stored), dict(given)
    if name := next((name for name in were | are if were.get(name) != are.get(name)), None):
        was, now = (
            show([prefix + name, shapes[name]]) if name in shapes else "nothing"
            for shapes in (were, are)
        )
        raise NetspecError(f"it had {was} where the given model has {now}")


def fits(entry: Node, model: Any) -> bool:
    try:
        require_fit(entry, model, "")
    except NetspecError:
        return False
    return True


def has_spec(value: Any, entry: Node) -> bool:
    """Whether an object has the stored spec, but for seeds."""
    try:
        return hasattr(type(value), "to_spec") and not any(
            differences(entry["spec"], value.to_spec(), "")
        )
    except SpecError:
        return False


def differences(stored: Any, given: Any, field: str, is_spec: bool = True) -> Iterator[str]:
    """Keys that only one of two specs has are options of another release, at their defaults. Seeds may differ."""
    key = field.rpartition(".")[2]
    if isinstance(stored, dict) and isinstance(given, dict):
        if not is_spec and (
            stored.keys() != given.keys() if key == "tags" else list(stored) != list(given)
        ):
            yield f"its {field} had the keys {show(list(stored))}, but the given one's has {show(list(given))}"
        ignored = {"seed", key_order.KEY, naming.KEY} if is_spec else set()
        for inner in sorted(stored.keys() & given.keys() - ignored):
            nested = (
                isinstance(stored[inner], dict) and inner != "spaces" and "type" in stored[inner]
            )
            yield from differences(
                stored[inner], given[inner], f"{field}.{inner}" if field else inner, nested
            )
    elif _are_lists_of_mappings(stored, given):
        for index, (a, b) in enumerate(zip(stored, given, strict=True)):
            yield from differences(a, b, f"{field}[{index}]", isinstance(a, dict) and "type" in a)
    elif stored != given:
        yield f"its {field} was {show(stored)}, but the given one's is {show(given)}"


def _are_lists_of_mappings(stored: Any, given: Any) -> bool:
    are_lists = isinstance(stored, list) and isinstance(given, list)
    return are_lists and len(stored) == len(given) and dict in map(type, stored)
