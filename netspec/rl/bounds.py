"""An environment's bounds, for a policy that was stored without them and so acts in a `UnitBox`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.policies.actions import Actions
from netspec.spaces import Box
from netspec.spaces.base import to_space
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.unit import UnitBox


def lacks_bounds(model: Any) -> bool:
    return isinstance(getattr(model, "action_space", None), UnitBox) and hasattr(model, "env_action")


def rescaling_for(model: Any, env: Any) -> Callable[[Any], Any]:
    """What `env` takes for an action that `model.act` or `model.env_action` gave. Mostly, that action itself."""
    if not lacks_bounds(model):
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


def _bounds_of(env: Any, unit: UnitBox) -> Box:
    found = getattr(env, "single_action_space", getattr(env, "action_space", None))
    space = None if found is None else to_space(found)
    if not isinstance(space, Box) or space.shape != unit.shape or not np.isfinite(space.bounds).all():
        raise NetspecError(
            f"this policy's actions are rescaled from [-1, 1] to the environment's bounds, which needs a finite Box of "
            f"shape {unit.shape}; the environment has {show(space)}. Give the bounds with policy.clone(env_spec=...)"
        )
    return space
