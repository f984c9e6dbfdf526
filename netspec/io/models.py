"""What a saved file and a checkpoint both store of an object that holds models."""

import copy
from collections.abc import Mapping
from typing import Any

from netspec.core import hooks, limits, plain
from netspec.core.errors import NetspecError, SpecError
from netspec.core.specs import build
from netspec.core.survey import leaves
from netspec.io.packing import Packer, with_models


def exact_spec(model: Any, models: Mapping[str, Any]) -> plain.Spec:
    """`to_spec()`, if building it is sure to give the same arguments, also to the `models` that it holds."""
    spec = model.to_spec()
    limits.check_extent(spec)
    plain.require_readable(model)
    for entry in leaves([part._all_arguments() for part in models.values()]):
        plain.require_current(entry)
    return spec


def build_stored(spec: Any, max_params: int) -> Any:
    if not isinstance(spec, dict):
        raise SpecError("its spec is not a mapping")
    return build(spec, max_params=max_params)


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
