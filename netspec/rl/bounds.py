"""Compares a policy's bounds of actions with those of the environment that it is to run in.

They must agree. The exception is a policy that was imported without its bounds: it acts in a
`UnitBox`, and its actions are rescaled from [-1, 1] to the environment's Box.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError, expected, module_hint, show
from netspec.distributions.gaussian import NO_BOUND
from netspec.engine.overrides import overrides
from netspec.models.group import Models
from netspec.policies import Population
from netspec.policies.actions import Actions
from netspec.rl.envs import Env
from netspec.spaces import Box, Space
from netspec.spaces.base import to_space
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.unit import UnitBox

Agent = Any
"""A model that acts: a `Policy`, a `DiscreteMLPQFunction`, or any object with their methods."""


def require_agent(model: object, needed: str) -> None:
    """Raises unless `model` has the attribute `needed`, with a hint for the usual mistakes."""
    if hasattr(model, needed):
        return
    hint = module_hint(model)
    if isinstance(model, Models):
        hint = f"pass one of its members: {', '.join(model)}"
    elif isinstance(model, Population):
        hint = "step a vector environment yourself, with its get_actions"
    raise expected("a policy", model, hint)


def lacks_bounds(model: object) -> bool:
    """Whether `model` is a policy that takes its bounds from the environment."""
    is_policy = hasattr(model, "env_action")
    return is_policy and isinstance(getattr(model, "action_space", None), UnitBox)


def rescaling_for(model: Agent, env: Env) -> Callable[[Any], Any]:
    """The function from what `model.act` or `model.env_action` gives to what `env` takes.

    For a model that has its bounds, that is the identity, and other bounds than `env`'s raise.
    """
    if lacks_bounds(model):
        return Actions(_finite_box_of(env, model.action_space), rescale=True).checked
    _require_same_bounds(model, env)
    return unchanged


def with_bounds_of(model: Agent, env: Env) -> Agent:
    """A clone that acts in the environment's own Box; or `model` itself, if it has its bounds."""
    if not lacks_bounds(model):
        return model
    env_spec = EnvSpec(model.observation_space, _finite_box_of(env, model.action_space))
    return model.clone(env_spec=env_spec, rescale_actions=True)


def unchanged(action: Any) -> Any:
    """The identity. It is no lambda, because a pickled `Collector` names it."""
    return action


def _action_space_of(env: Env) -> Space | None:
    """The action space of one environment; None if `env` declares none that netspec knows."""
    try:
        return to_space(getattr(env, "single_action_space", getattr(env, "action_space", None)))
    except SpecError:
        return None


def _require_same_bounds(model: Agent, env: Env) -> None:
    """Refuses a policy that would reach only a part of the environment's Box, or act outside it."""
    if not hasattr(model, "env_action"):
        return
    if overrides(model, "env_action") or overrides(model, "act"):
        return  # the user's own method may map one Box to the other
    parts = array_parts(model.action_space)
    policy_boxes = {keys: part for keys, part in parts.items() if isinstance(part, Box)}
    env_space = _action_space_of(env) if policy_boxes else None
    if env_space is None:
        return
    for keys, env_box in array_parts(env_space).items():
        policy_box = policy_boxes.get(keys)
        if policy_box is None or not isinstance(env_box, Box):
            continue
        if _bounds_differ(policy_box, env_box):
            raise NetspecError(
                f"the policy acts in {policy_box!r}, but the environment takes {env_box!r}. If it "
                "was trained through a wrapper such as gymnasium.wrappers.RescaleAction, keep "
                "that; or give it the environment's bounds with policy.clone(env_spec=env), and "
                "rescale_actions=True if it acts in [-1, 1]"
            )


def _bounds_differ(policy_box: Box, env_box: Box) -> bool:
    """Whether two Boxes of one shape differ by more than rounding, where both have a bound.

    An environment may have none: `ClipAction`, for one, declares an unbounded Box.
    """
    if policy_box.shape != env_box.shape:
        return False
    ours = np.array([policy_box.low, policy_box.high], float)
    theirs = np.array([env_box.low, env_box.high], float)
    both_bounded = (abs(ours) < NO_BOUND) & (abs(theirs) < NO_BOUND)
    return not np.allclose(ours[both_bounded], theirs[both_bounded], rtol=1e-3, atol=1e-6)


def _finite_box_of(env: Env, unit: UnitBox) -> Box:
    """The environment's action space, if actions in `unit` can be rescaled to it."""
    space = _action_space_of(env)
    if isinstance(space, Box) and space.shape == unit.shape and np.isfinite(space.bounds).all():
        return space
    raise NetspecError(
        "this policy's actions are rescaled from [-1, 1] to the environment's bounds, which needs "
        f"a finite Box of shape {unit.shape}; the environment has {show(space)}. Give the bounds "
        "with policy.clone(env_spec=...)"
    )
