"""The models in an rllab snapshot."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core import paths
from netspec.core.arrays import as_floats
from netspec.core.errors import NetspecError, printable, show
from netspec.core.stateful import vector_length
from netspec.engine.powered import graph_of
from netspec.importers.machine import Call
from netspec.importers.rllab_classes import spec_of
from netspec.importers.rllab_params import set_rllab_params
from netspec.importers.snapshot import Snapshot, opened
from netspec.importers.streams import Unreadable
from netspec.io.container import load_error
from netspec.models.observer import Observer
from netspec.policies import Policy
from netspec.spaces import Box
from netspec.specs import building, limits

_MOST_MODELS = 1000


def load_rllab(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> dict[str, Any]:
    """The models of an rllab or early garage snapshot, by key; a bare one is under "policy". Nothing in it is run.

    A model that cannot be converted exactly is left out, with a warning that says why. If that leaves none, it raises
    `LoadError`.
    """
    models, refused, notes = convert(path, max_bytes)
    if not models:
        raise load_error(path, "; ".join(list(refused.values())[:5]) or "it holds no rllab model; try read_snapshot")
    for note in [*refused.values(), *notes]:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return models


def convert(path: paths.Path, max_bytes: int) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """The models by key; why each other one was refused; and what the user must know of the environment."""
    models, refused = {}, {}
    with opened(path, max_bytes) as snapshot:
        wrappers = list(_normalized_envs(snapshot))
        statistics, notes = _statistics(wrappers)
        allowance = max_bytes  # many keys may share one stored model
        for key, call in _find_models(snapshot.root).items():
            try:
                models[key] = model = _model(snapshot.plain(call), statistics)
                allowance -= 4 * vector_length(model) + 10_000 * len(graph_of(model).layers)
            except NetspecError as error:
                refused[key] = f"cannot convert {show(key)}: {error}"
            if allowance < 0:
                raise load_error(
                    path, f"its models are above the limit of {max_bytes:,} bytes; raise max_bytes to allow that"
                )
    if wrappers and any(isinstance(m, Policy) and isinstance(m.action_space, Box) for m in models.values()):
        notes.append(
            "a NormalizedEnv rescaled the policy's actions from [-1, 1]; to act in the bare environment, "
            "use policy.clone(env_spec=env, rescale_actions=True)"
        )
    elif wrappers and not notes:
        notes.append(
            "its NormalizedEnv had no Box action for rescale_actions, and left observations alone: nothing to set"
        )
    return models, refused, notes


def _model(stored: Any, statistics: dict[str, Any] | None) -> Any:
    spec = spec_of(stored)
    normalized = statistics is not None and "env_spec" in spec
    model = building.build(spec | ({"normalize_observations": True} if normalized else {}))
    depth = len(model.to_spec()["hidden_sizes"]) if spec["type"].endswith("QFunction") else 0
    if depth and model.to_spec()["action_merge_layer"] % (depth + 1) == depth:
        raise NetspecError("with this action_merge_layer, rllab's Q-function ignored the action")
    if not isinstance(stored.get("params"), np.ndarray):
        raise NetspecError("it was stored without its vector of params")
    set_rllab_params(model, stored["params"])
    if statistics and isinstance(model, Observer):
        model.set_param_dict({f"normalizer/{name}": value for name, value in statistics.items()}, strict=False)
    return model


def _children(value: Any) -> Any:
    value = value.state if isinstance(value, Call) and not value.entries else getattr(value, "entries", value)
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()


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
        children = ((prefix, key, child) for prefix, value in level for key, child in _children(value))
        level = [
            (f"{prefix}{prefix and '.'}{_key(key)}", child)
            for prefix, key, child in itertools.islice(children, 100_000)
        ]
    return {}


def _key(key: Any) -> str:
    return printable(key[:200]) if isinstance(key, str) else show(key)


def _normalized_envs(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    """What each `NormalizedEnv` around the snapshot's environment says of observations, from the outside in."""
    top = dict(_children(snapshot.root)) if not _is_model(snapshot.root) else {}
    env = top.get("env") or dict(_children(top.get("algo"))).get("env")
    for _ in range(limits.NESTING):
        if not isinstance(env, Call) or not isinstance(state := env.state, dict):
            return
        args: Any = state["__args"] if isinstance(state.get("__args"), tuple | list) else ()
        if env.name == "NormalizedEnv":
            keywords = dict(_children(state.get("__kwargs")))
            used = args[2] if len(args) > 2 else keywords.get("normalize_obs", state.get("_normalize_obs"))
            stored = {"used": used, "mean": state.get("_obs_mean"), "variance": state.get("_obs_var")}
            yield {key: snapshot.plain(value) for key, value in stored.items()}
        env = args[0] if args else state.get("_wrapped_env", state.get("env"))


def _statistics(wrappers: list[dict[str, Any]]) -> tuple[dict[str, Any] | None, list[str]]:
    """The one shift and scale that the wrappers applied to observations, if any, and a note on it."""
    used = [wrapper for wrapper in wrappers if np.isscalar(wrapper["used"]) and wrapper["used"]]
    if not used:
        return None, []
    mean, std = np.zeros(1), np.ones(1)
    try:
        for wrapper in reversed(used):
            shift, variance = (as_floats(wrapper[key], key).ravel() for key in ("mean", "variance"))
            with np.errstate(all="ignore"):
                mean, std = mean + std * shift, std * (np.sqrt(variance) + 1e-8)
    except ValueError:
        return None, [
            "a NormalizedEnv normalized observations, but the file lacks its statistics; "
            "set normalize_observations=True and call update_normalizer, or the outputs will differ"
        ]
    # It kept moving averages with a weight of 0.001, which remember about this many rows.
    statistics = {"mean": mean, "std": std, "count": [1000]}
    return statistics, [
        "a NormalizedEnv normalized observations; its statistics are now in the models, so pass raw ones"
    ]
