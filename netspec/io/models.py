"""What a saved file and a checkpoint both store of an object that holds models."""

import copy
import functools
import operator
from collections.abc import Mapping
from typing import Any

from netspec.core import formats, plain
from netspec.core.copies import fit, hooks
from netspec.core.errors import NetspecError, SpecError
from netspec.core.stateful import vector_length
from netspec.io.container import damage
from netspec.io.packing import Packer, with_models
from netspec.params.parameterized import storage_of
from netspec.params.storage import Storage
from netspec.specs import limits
from netspec.specs.building import build


def exact_spec(model: Any, models: Mapping[str, Any]) -> plain.Spec:
    """`to_spec()`, if building it is sure to give the same arguments, also to the `models` that it holds."""
    spec = model.to_spec()
    limits.check_extent(spec)
    fit.require_exact_spec(model, models)
    return spec


def build_stored(record: dict[str, Any], max_params: int) -> Any:
    if not isinstance(spec := record["spec"], dict):
        raise SpecError("its spec is not a mapping")
    with damage("its list of tuples"):
        for *place, last in record.get("tuples", ()):
            holder = functools.reduce(operator.getitem, place, spec)
            holder[last] = tuple(holder[last])
    with formats.reading(record.get("format_version", formats.FORMAT_VERSION)):
        return build(spec, max_params=max_params)


def storages(models: Mapping[str, Any]) -> dict[str, Storage]:
    """Those of the models that hold values themselves."""
    return {prefix: storage_of(model) for prefix, model in models.items() if vector_length(model)}


def shapes_of(storages: Mapping[str, Storage]) -> dict[str, tuple[int, ...]]:
    return {prefix + r.name: r.shape for prefix, storage in storages.items() for r in storage.layout.records}


def own_states(models: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of what each user's `__getstate__` gives, by its model's prefix. The models in it are not copied."""
    memo = {id(model): model for model in models.values()}
    return {prefix: _copy(hooks.own_state(x), memo) for prefix, x in models.items() if hooks.has_hooks(x)}


def _copy(state: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(state, memo)
    except TypeError:  # `pack` names what is wrong with it
        return state


def pack_own_states(models: Mapping[str, Any], packer: Packer, name: str = "") -> dict[str, Any]:
    """The entry of a record that holds `own_states`, if there are any."""
    packed = {}
    for prefix, state in own_states(models).items():
        try:
            packed[prefix] = packer.pack(state, f"{name}{prefix}__getstate__()", models)
        except NetspecError as error:
            raise NetspecError(f"cannot store this {type(models[prefix]).__name__}: {error}; use pickle") from None
    return {"hooks": {"dict": packed}} if packed else {}


def set_own_states(models: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    """Parts first, as in a pickle."""
    for prefix, state in reversed(list(states.items())):
        if hooks.has_hooks(models[prefix]):
            hooks.set_own_state(models[prefix], with_models(state, models))
