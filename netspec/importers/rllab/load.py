"""The models in an rllab snapshot."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.copies.stateful import vector_length
from netspec.core.errors import NetspecError, printable, show
from netspec.core.plain import Spec
from netspec.engine.powered import graph_of
from netspec.importers.pickles.machine import Call
from netspec.importers.pickles.snapshot import Snapshot, opened
from netspec.importers.pickles.streams import Unreadable
from netspec.importers.rllab.classes import spec_of
from netspec.importers.rllab.params import set_rllab_params
from netspec.io.container import load_error
from netspec.models.observer import Observer
from netspec.rl.bounds import lacks_bounds
from netspec.spaces import Box
from netspec.spaces.unit import UnitBox
from netspec.specs import building, limits
from netspec.support import paths
from netspec.support.arrays import as_floats

NO_BOUNDS = (
    "a NormalizedEnv rescaled the policy's actions from [-1, 1], and the file lacks the environment's own bounds. "
    "netspec.rl and `netspec run` take them from the environment"
)

_MOST_MODELS = 1000


@dataclass
class Imported:
    """The models of a snapshot by key, and how they were read.

    Attributes:
        refused: Why each other model was left out.
        has_statistics: Whether those of a `NormalizedEnv` went into the models.
    """

    models: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    has_statistics: bool = False


@dataclass
class NormalizedEnv:
    """What one such wrapper stored. Any value may be missing, or of any type."""

    normalizes_observations: Any
    mean: Any
    variance: Any
    action_scale: Any


def load_rllab(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> dict[str, Any]:
    """The models of an rllab or early garage snapshot, by key; a bare one is under "policy". Nothing in it is run.

    A model that cannot be converted exactly is left out, with a warning that says why. If that leaves none, it raises
    `LoadError`. A policy that acted through a `NormalizedEnv` rescales its actions to the bounds that it is given, by
    `clone(env_spec=env)` or by running in `netspec.rl`.
    """
    imported = convert(path, max_bytes)
    notes = list(imported.refused.values())
    if not imported.models:
        raise load_error(path, "; ".join(notes[:5]) or "it holds no rllab model; try read_snapshot")
    if any(map(lacks_bounds, imported.models.values())):
        notes.append(f"{NO_BOUNDS}; policy.clone(env_spec=env) has them")
    for note in notes:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return imported.models


def convert(path: paths.Path, max_bytes: int) -> Imported:
    imported = Imported()
    with opened(path, max_bytes) as snapshot:
        wrappers = list(_normalized_envs(snapshot))
        imported.has_statistics = any(map(_normalizes_observations, wrappers))
        allowance = max_bytes  # many keys may share one stored model
        for key, call in _find_models(snapshot.root).items():
            try:
                imported.models[key] = model = _model(snapshot.plain(call), wrappers)
                allowance -= 4 * vector_length(model) + 10_000 * len(graph_of(model).layers)
            except NetspecError as error:
                imported.refused[key] = f"cannot convert {show(key)}: {error}"
            if allowance < 0:
                raise load_error(
                    path,
                    f"its models are above the limit of {max_bytes:,} bytes; raise max_bytes to allow that",
                )
    return imported


def _model(stored: Any, wrappers: list[NormalizedEnv]) -> Any:
    spec = spec_of(stored)
    statistics = _statistics(wrappers) if "env_spec" in spec else None
    if statistics:
        spec["normalize_observations"] = True
    if wrappers and spec["type"].endswith("Policy") and spec.get("env_spec"):
        _rescale_actions(spec, wrappers)
    model = building.build_builtin(spec)
    depth = len(model.to_spec()["hidden_sizes"]) if spec["type"].endswith("QFunction") else 0
    if depth and model.to_spec()["action_merge_layer"] % (depth + 1) == depth:
        raise NetspecError("with this action_merge_layer, rllab's Q-function ignored the action")
    if not isinstance(stored.get("params"), np.ndarray):
        raise NetspecError("it was stored without its vector of params")
    set_rllab_params(model, stored["params"])
    if statistics and isinstance(model, Observer):
        model.set_param_dict(
            {f"normalizer/{name}": value for name, value in statistics.items()}, strict=False
        )
    return model


def _children(value: Any) -> Any:
    value = (
        value.state
        if isinstance(value, Call) and not value.entries
        else getattr(value, "entries", value)
    )
    return (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | tuple)
        else ()
    )


def _is_model(value: Any) -> bool:
    if not isinstance(value, Call) or not isinstance(value.state, dict):
        return False
    has_values = "params" in value.state and "__args" in value.state and "Env" not in value.name
    return has_values or "Policy" in value.name or "QFunction" in value.name


def _find_models(root: Any) -> dict[str, Call]:
    """Those at the top, or else those at the first level that has any, such as `algo.policy`."""
    level = [("policy" if _is_model(root) else "", root)]
    for _ in range(4):
        found = {key: value for key, value in level if _is_model(value)}
        if len(found) > _MOST_MODELS:
            raise Unreadable(f"it holds more than the limit of {_MOST_MODELS:,} models")
        if found:
            return found
        children = (
            (prefix, key, child) for prefix, value in level for key, child in _children(value)
        )
        level = [
            (f"{prefix}{prefix and '.'}{_key(key)}", child)
            for prefix, key, child in itertools.islice(children, 100_000)
        ]
    return {}


def _key(key: Any) -> str:
    return printable(key[:200]) if isinstance(key, str) else show(key)


def _normalized_envs(snapshot: Snapshot) -> Iterator[NormalizedEnv]:
    """Those around the snapshot's environment, from the outside in."""
    top = dict(_children(snapshot.root)) if not _is_model(snapshot.root) else {}
    env = top.get("env") or dict(_children(top.get("algo"))).get("env")
    for _ in range(limits.NESTING):
        if not isinstance(env, Call) or not isinstance(state := env.state, dict):
            return
        args: Any = state["__args"] if isinstance(state.get("__args"), tuple | list) else ()
        if env.name == "NormalizedEnv":
            keywords = dict(_children(state.get("__kwargs")))
            used = (
                args[2]
                if len(args) > 2
                else keywords.get("normalize_obs", state.get("_normalize_obs"))
            )
            scale = keywords.get("expected_action_scale", state.get("_expected_action_scale", 1))
            yield NormalizedEnv(
                *map(snapshot.plain, (used, state.get("_obs_mean"), state.get("_obs_var"), scale))
            )
        env = args[0] if args else state.get("_wrapped_env", state.get("env"))


def _normalizes_observations(wrapper: NormalizedEnv) -> bool:
    return bool(np.isscalar(wrapper.normalizes_observations) and wrapper.normalizes_observations)


def _statistics(wrappers: list[NormalizedEnv]) -> dict[str, Any] | None:
    """The one shift and scale that the wrappers applied to observations, if any."""
    used = list(filter(_normalizes_observations, wrappers))
    if not used:
        return None
    mean = np.zeros(1)
    std = np.ones(1)
    try:
        for wrapper in reversed(used):
            with np.errstate(all="ignore"):
                mean = mean + std * as_floats(wrapper.mean, "mean").ravel()
                std = std * (np.sqrt(as_floats(wrapper.variance, "variance").ravel()) + 1e-8)
    except ValueError:
        raise NetspecError(
            "a NormalizedEnv normalized its observations, but the file lacks the statistics. Build the model with "
            "normalize_observations=True, give set_rllab_params the params that read_snapshot finds, and call "
            "update_normalizer"
        ) from None
    # It kept moving averages with a weight of 0.001, which remember about this many rows.
    return {"mean": mean, "std": std, "count": [1000]}


def _rescale_actions(spec: Spec, wrappers: list[NormalizedEnv]) -> None:
    """Makes a policy's spec map [-1, 1] to the bounds, as the wrappers did.

    rllab's wrapper showed the policy [-1, 1]. garage's showed it the true bounds, and left infinite ones alone.
    """
    space = building.build_builtin(spec["env_spec"]["action_space"])
    if not isinstance(space, Box) or not np.isfinite(space.bounds).all():
        return
    if not all(
        np.isscalar(wrapper.action_scale) and wrapper.action_scale == 1 for wrapper in wrappers
    ):
        raise NetspecError(
            "its NormalizedEnv had an expected_action_scale other than 1, which has no counterpart"
        )
    spec["rescale_actions"] = True
    if (space.low == -1).all() and (space.high == 1).all():
        spec["env_spec"]["action_space"] = UnitBox(-1, 1, space.shape)
