"""A policy's bounds of actions against those of the environment that it runs in.

They must agree. A policy that was stored without bounds acts in a `UnitBox`, and takes the environment's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError, show
from netspec.distributions.gaussian import NO_BOUND
from netspec.engine.overrides import overrides
from netspec.policies.actions import Actions
from netspec.spaces import Box, Space
from netspec.spaces.base import to_space
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.unit import UnitBox


def lacks_bounds(model: Any) -> bool:
    return isinstance(getattr(model, "action_space", None), UnitBox) and hasattr(
        model, "env_action"
    )


def rescaling_for(model: Any, env: Any) -> Callable[[Any], Any]:
    """What `env` takes for an action that `model.act` or `model.env_action` gave. Mostly, that action itself."""
    if not lacks_bounds(model):
        _require_same_bounds(model, env)
        return _unchanged
    return Actions(_bounds_of(env, model.action_space), rescale=True).checked


def with_bounds_of(model: Any, env: Any) -> Any:
    """A clone that acts in the environment's own Box; or `model`, if it has its bounds."""
    if not lacks_bounds(model):
        return model
    env_spec = EnvSpec(model.observation_space, _bounds_of(env, model.action_space))
    return model.clone(env_spec=env_spec, rescale_actions=True)


def _unchanged(action: Any) -> Any:
    return action


def _action_space_of(env: Any) -> Space | None:
    """None if the environment declares none that netspec knows."""
    try:
        return to_space(getattr(env, "single_action_space", getattr(env, "action_space", None)))
    except SpecError:
        return None


def _require_same_bounds(model: Any, env: Any) -> None:
    """Refuses a policy that would reach only a part of the environment's Box, or act outside it."""
    if (
        not hasattr(model, "env_action")
        or overrides(model, "env_action")
        or overrides(model, "act")
    ):
        return  # the user's own method may map one Box to the other
    boxes = {path: x for path, x in array_parts(model.action_space).items() if isinstance(x, Box)}
    declared = _action_space_of(env) if boxes else None
    if declared is None:
        return
    for path, theirs in array_parts(declared).items():
        if path in boxes and isinstance(theirs, Box) and _bounds_differ(boxes[path], theirs):
            raise NetspecError(
                f"the policy acts in {boxes[path]!r}, but the environment takes {theirs!r}. If it was trained "
                "through a wrapper such as gymnasium.wrappers.RescaleAction, keep that; or give it the "
                "environment's bounds with policy.clone(env_spec=env), and rescale_actions=True if it acts in [-1, 1]"
            )


def _bounds_differ(ours: Box, theirs: Box) -> bool:
    """Beyond rounding, and only where both have a bound: `ClipAction`, for one, declares none."""
    if ours.shape != theirs.shape:
        return False
    a = np.array([ours.low, ours.high], float)
    b = np.array([theirs.low, theirs.high], float)
    both = (abs(a) < NO_BOUND) & (abs(b) < NO_BOUND)
    return bool((abs(a[both] - b[both]) > 1e-3 * abs(b[both]) + 1e-6).any())


def _bounds_of(env: Any, unit: UnitBox) -> Box:
    space = _action_space_of(env)
    if (
        not isinstance(space, Box)
        or space.shape != unit.shape
        or not np.isfinite(space.bounds).all()
    ):
        raise NetspecError(
            f"this policy's actions are rescaled from [-1, 1] to the environment's bounds, which needs a finite Box of "
            f"shape {unit.shape}; the environment has {show(space)}. Give the bounds with policy.clone(env_spec=...)"
        )
    return space
