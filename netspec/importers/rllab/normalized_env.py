"""What rllab's `NormalizedEnv` did between a policy and its environment, moved into the policy.

The wrapper rescaled actions from [-1, 1] to the environment's bounds. With `normalize_obs`, it also
standardized observations by moving averages. An environment may have been wrapped several times.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.plain import Spec
from netspec.importers.guards import unnested
from netspec.importers.pickles.records import Call, Record
from netspec.importers.pickles.snapshot import Snapshot
from netspec.importers.rllab.search import children, is_model
from netspec.spaces import Box
from netspec.spaces.unit import UnitBox
from netspec.specs import building, limits
from netspec.support.arrays import as_floats

_STD_EPSILON = 1e-8  # rllab added it to the root of the variance
_REMEMBERED_ROWS = 1000  # rllab's moving averages gave each new row a weight of 1 / 1000


class NormalizedEnv(NamedTuple):
    """What one such wrapper stored.

    Attributes:
        scales_from_unit_range: Whether it took actions in [-1, 1]. garage let that range be set.
        mean: The observations' moving average. Like `variance`, it may be None or of any type.
    """

    normalizes_observations: bool
    scales_from_unit_range: bool
    mean: Any
    variance: Any


class ObservationStatistics(NamedTuple):
    """The policy saw `(observation - mean) / std`."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    def as_params(self) -> dict[str, Any]:
        """The values of a model's normalizer, for `set_param_dict`."""
        return {
            "normalizer/mean": self.mean,
            "normalizer/std": self.std,
            "normalizer/count": [_REMEMBERED_ROWS],
        }


def find_wrappers(snapshot: Snapshot) -> list[NormalizedEnv]:
    """Each `NormalizedEnv` around the snapshot's environment, from the outside in."""
    wrappers = []
    env = _environment(snapshot.root)
    for _ in range(limits.NESTING):  # a stored wrapper may wrap itself
        if not isinstance(env, Call) or not isinstance(env.state, dict):
            break
        if env.name == "NormalizedEnv":
            wrappers.append(_read_wrapper(env, snapshot))
        env = _inner_environment(env)
    return wrappers


def observation_statistics(wrappers: list[NormalizedEnv]) -> ObservationStatistics | None:
    """Combines the wrappers' normalizations into one mean and std; None if none normalized."""
    normalizers = [wrapper for wrapper in wrappers if wrapper.normalizes_observations]
    if not normalizers:
        return None
    mean = np.zeros(1)
    std = np.ones(1)
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused when it is set
            for wrapper in reversed(normalizers):  # each saw the output of those inside it
                mean = mean + std * as_floats(unnested(wrapper.mean), "mean").ravel()
                variance = as_floats(unnested(wrapper.variance), "variance").ravel()
                std = std * (np.sqrt(variance) + _STD_EPSILON)
    except ValueError:
        raise NetspecError(
            "a NormalizedEnv normalized its observations, but the file lacks the statistics. Build "
            "the model with normalize_observations=True, give set_rllab_params the params that "
            "read_snapshot finds, and call update_normalizer"
        ) from None
    return ObservationStatistics(mean, std)


def rescale_actions(spec: Spec, wrappers: list[NormalizedEnv]) -> None:
    """Changes a policy's spec in place, so that it maps [-1, 1] to the bounds as the wrappers did.

    garage's wrapper showed the policy the true bounds, and left infinite ones alone. rllab's showed
    it [-1, 1], so the file lacks the true ones: a `UnitBox` says that they are still to be given.
    """
    space = building.build_builtin(spec["env_spec"]["action_space"])
    if not isinstance(space, Box) or not np.isfinite(space.bounds).all():
        return  # the wrappers passed such actions on unchanged
    if not all(wrapper.scales_from_unit_range for wrapper in wrappers):
        raise NetspecError(
            "its NormalizedEnv had an expected_action_scale other than 1, which has no counterpart"
        )
    spec["rescale_actions"] = True
    if (space.low == -1).all() and (space.high == 1).all():
        spec["env_spec"]["action_space"] = UnitBox(-1, 1, space.shape)


def _environment(root: Record) -> Record:
    """The record under "env" or "algo.env" in a snapshot; None if it has neither."""
    if is_model(root):
        return None
    top = dict(children(root))
    return top.get("env") or dict(children(top.get("algo"))).get("env")


def _positional_arguments(env: Call) -> tuple[Record, ...] | list[Record]:
    """The arguments of an environment's constructor; none if rllab did not store them."""
    args = env.state.get("__args")
    return args if isinstance(args, tuple | list) else ()


def _inner_environment(wrapper: Call) -> Record:
    """The environment inside a wrapper: its first argument, or else one of its attributes."""
    args = _positional_arguments(wrapper)
    if args:
        return args[0]
    return wrapper.state.get("_wrapped_env", wrapper.state.get("env"))


def _read_wrapper(wrapper: Call, snapshot: Snapshot) -> NormalizedEnv:
    """Reads a `NormalizedEnv(env, scale_reward, normalize_obs, ...)`.

    Depending on the version, an option is a positional argument, a keyword or an attribute.
    """
    attributes = wrapper.state
    args = _positional_arguments(wrapper)
    keywords = dict(children(attributes.get("__kwargs")))

    def option(name: str, default: Record) -> Any:
        return snapshot.to_plain(keywords.get(name, attributes.get(f"_{name}", default)))

    normalize_obs = snapshot.to_plain(args[2]) if len(args) > 2 else option("normalize_obs", None)
    action_scale = option("expected_action_scale", 1)
    return NormalizedEnv(
        normalizes_observations=bool(np.isscalar(normalize_obs) and normalize_obs),
        scales_from_unit_range=bool(np.isscalar(action_scale) and action_scale == 1),
        mean=snapshot.to_plain(attributes.get("_obs_mean")),
        variance=snapshot.to_plain(attributes.get("_obs_var")),
    )
