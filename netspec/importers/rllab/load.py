"""Converts the models of an rllab snapshot, by the steps that the package's docstring lists.

`load_rllab` warns of what it leaves out. The `import` command calls `convert`, which returns that.
`wrappers` are the `NormalizedEnv`s that lay around the snapshot's environment.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.copies.stateful import vector_length
from netspec.core.errors import NetspecError, show
from netspec.engine.powered import graph_of
from netspec.importers.pickles.snapshot import opened_snapshot
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.rllab import normalized_env
from netspec.importers.rllab.normalized_env import NormalizedEnv
from netspec.importers.rllab.params import set_rllab_params
from netspec.importers.rllab.search import find_models
from netspec.importers.rllab.specs import spec_of
from netspec.io.container import load_error
from netspec.models.observer import Observer
from netspec.rl.bounds import lacks_bounds
from netspec.specs import building, limits
from netspec.support import paths

NO_BOUNDS = (
    "a NormalizedEnv rescaled the policy's actions from [-1, 1], and the file lacks the "
    "environment's own bounds. netspec.rl and `netspec run` take them from the environment"
)

_BYTES_PER_PARAM = 4
_BYTES_PER_LAYER = 10_000
_MOST_REASONS_SHOWN = 5


@dataclass
class Imported:
    """The models of a snapshot by key, and how they were read.

    Attributes:
        refused: Why each other model was left out, by key.
        has_statistics: Whether a `NormalizedEnv`'s observation statistics went into the models.
    """

    models: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    has_statistics: bool = False


def load_rllab(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> dict[str, Any]:
    """Loads the models in an rllab or early garage snapshot, without running any code from it.

    A model that cannot be converted exactly is left out, with a warning that says why. A policy
    that acted through a `NormalizedEnv` needs the environment's action bounds to rescale its
    actions. If the file lacks them, use `policy.clone(env_spec=env)`, or run it with `netspec.rl`.

    Args:
        path: The snapshot, a pickle or a joblib file.
        max_bytes: A limit on the size of the file's data, and on that of the models.

    Returns:
        A dict of netspec models, under their keys in the snapshot. If the file is just one model,
        its key is "policy".

    Raises:
        LoadError: If the file is damaged, exceeds `max_bytes`, or has no model that converts.
    """
    imported = convert(path, max_bytes)
    notes = list(imported.refused.values())
    if not imported.models:
        reasons = "; ".join(notes[:_MOST_REASONS_SHOWN])
        raise load_error(path, reasons or "it holds no rllab model; try read_snapshot")
    if any(lacks_bounds(model) for model in imported.models.values()):
        notes.append(f"{NO_BOUNDS}; policy.clone(env_spec=env) has them")
    for note in notes:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return imported.models


def convert(path: paths.Path, max_bytes: int) -> Imported:
    """Converts each model of a snapshot that can be converted, and notes why the others cannot."""
    with opened_snapshot(path, max_bytes) as snapshot:
        wrappers = normalized_env.find_wrappers(snapshot)
        imported = Imported(has_statistics=any(env.normalizes_observations for env in wrappers))
        # Many keys may share one stored model, so the file's size does not bound the models' size.
        model_bytes = 0
        for key, record in find_models(snapshot.root).items():
            try:
                model = _convert_model(snapshot.to_plain(record), wrappers)
            except NetspecError as error:
                imported.refused[key] = f"cannot convert {show(key)}: {error}"
                continue
            imported.models[key] = model
            model_bytes += _BYTES_PER_PARAM * vector_length(model)
            model_bytes += _BYTES_PER_LAYER * len(graph_of(model).layers)
            if model_bytes > max_bytes:
                raise load_error(
                    path,
                    f"its models are above the limit of {max_bytes:,} bytes; "
                    "raise max_bytes to allow that",
                )
    return imported


def _convert_model(stored: StandIn, wrappers: list[NormalizedEnv]) -> Any:
    """The netspec model that acts on a bare environment as `stored` did through `wrappers`."""
    spec = spec_of(stored)
    statistics = None
    if "env_spec" in spec:  # a bare network observes no environment
        statistics = normalized_env.observation_statistics(wrappers)
    if statistics is not None:
        spec["normalize_observations"] = True
    if wrappers and spec["type"].endswith("Policy") and spec.get("env_spec"):
        normalized_env.rescale_actions(spec, wrappers)

    model = building.build_builtin(spec)
    if spec["type"].endswith("QFunction"):
        _require_action_was_used(model)

    params = stored.get("params")
    if not isinstance(params, np.ndarray):
        raise NetspecError("it was stored without its vector of params")
    set_rllab_params(model, params)
    if statistics is not None and isinstance(model, Observer):
        model.set_param_dict(statistics.as_params(), strict=False)
    return model


def _require_action_was_used(q_function: Any) -> None:
    """Refuses a Q-function that joins the action after its last hidden layer.

    netspec's Q-function does join it there, but with that setting rllab's never read the action.
    """
    spec = q_function.to_spec()
    depth = len(spec["hidden_sizes"])
    # The modulo is for a negative `action_merge_layer`, which counts from the end.
    if depth and spec["action_merge_layer"] % (depth + 1) == depth:
        raise NetspecError("with this action_merge_layer, rllab's Q-function ignored the action")
