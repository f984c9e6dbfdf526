"""Ways to explore with a model that acts greedily."""

import math
from typing import Any

import numpy as np

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Forwarded, NonNegative, Number, Positive, Seed
from netspec.core.registry import register
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.policies.base import raw_action_space, rescale_actions_of
from netspec.rl.sampling import get_action_of
from netspec.rl.schedules import ConstantSchedule, ScheduleLike
from netspec.spaces import Box, Discrete, MultiDiscrete
from netspec.spaces.composite import slices_of
from netspec.support.seeded import Stream, reseed

_TENTH, _OU_SIGMA = ConstantSchedule(0.1), ConstantSchedule(0.3)
_CHOICES = (Discrete, MultiDiscrete)


class Exploration(Serializable):
    """Gives actions in the units of `get_action`, for a policy or a `DiscreteMLPQFunction`."""

    reseed = reseed

    def __init__(self, *, seed: Seed | None = None) -> None:
        self._random = Stream(seed)

    def get_action(self, step: int, observation: Any, policy: Any) -> Any:
        """The action to take. `step` is for the schedules."""
        raise NotImplementedError

    def reset(self) -> None:
        """Call it at the start of each episode."""


def _greedy(model: Any, observation: Any) -> Any:
    if not isinstance(model, Policy):
        return model.act(observation)
    action, _ = get_action_of(model, "exploration")(observation, True)
    space = model.action_space
    # A choice goes straight to the environment, so it has one dtype whether it is greedy or random.
    return (
        action.astype(space.dtype)
        if isinstance(space, _CHOICES) and action.dtype != space.dtype
        else action
    )


@register
class EpsilonGreedy(Exploration):
    """A uniformly random legal action with probability `epsilon`, a number or a schedule."""

    def __init__(self, epsilon: ScheduleLike = _TENTH, **options: Forwarded) -> None:
        super().__init__(**options)
        self.epsilon = epsilon

    def get_action(self, step: int, observation: Any, policy: Any) -> Any:
        action, rng = (
            _greedy(policy, observation),
            self._random.generator,
        )  # always, so that a recurrent policy sees it
        if rng.random() >= self.epsilon(step):
            return action
        space, mask = raw_action_space(policy), mask_of(policy)
        return (
            mask.draw(space, policy.observation_space.flatten(observation), rng)
            if mask
            else space.sample(rng)
        )


@register
class GaussianNoise(Exploration):
    """Adds independent noise of standard deviation `sigma`, a number or a schedule, and clips to the bounds."""

    def __init__(self, sigma: ScheduleLike = _TENTH, **options: Forwarded) -> None:
        super().__init__(**options)
        self.sigma = sigma

    def get_action(self, step: int, observation: Any, policy: Any) -> Any:
        if not isinstance(space := policy.action_space, Box):
            raise NetspecError(
                f"{type(self).__name__} needs a Box action space, found {space!r}; use EpsilonGreedy"
            )
        action = _greedy(policy, observation)
        noise = self._noise(self.sigma(step) * self._random.generator.standard_normal(space.shape))
        return np.clip(action + noise, *raw_action_space(policy).bounds).astype(np.float32)

    def _noise(self, draw: Any) -> Any:
        return draw


@register
class OrnsteinUhlenbeckNoise(GaussianNoise):
    """Adds noise that drifts: x += theta · (mu - x) · dt + sigma · √dt · N(0, 1), from x = mu in each episode."""

    def __init__(
        self,
        sigma: ScheduleLike = _OU_SIGMA,
        *,
        theta: NonNegative = 0.15,
        mu: Number = 0.0,
        dt: Positive = 1.0,
        **options: Forwarded,
    ) -> None:
        super().__init__(sigma, **options)
        self._theta, self._mu, self._dt = theta, mu, dt
        self._x: Any = mu

    def reset(self) -> None:
        self._x = self._mu

    def _noise(self, draw: Any) -> Any:
        self._x = (
            self._x + self._theta * (self._mu - self._x) * self._dt + math.sqrt(self._dt) * draw
        )
        return self._x

    def _get_state(self) -> State:
        return super()._get_state() | {"x": self._x}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._x = state.get("x", self._x)


@register
class ParameterNoise(Exploration):
    """Acts for an episode with a copy whose trainable values are perturbed (Plappert et al., 2018).

    Args:
        target_distance: `adapt` steers toward this root mean square change of the action; or, for choices, toward this
            share of changed actions.
        adaptation: The factor by which `adapt` moves `std`.

    Attributes:
        std: The present standard deviation of the noise.
    """

    def __init__(
        self,
        initial_std: Positive = 0.1,
        target_distance: Positive = 0.2,
        adaptation: Positive = 1.01,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self.std, self._target, self._adaptation = initial_std, target_distance, adaptation
        self._params: Any = None
        self._twin: Any = None

    def reset(self) -> None:
        self._params = self._twin = None

    def get_action(self, step: int, observation: Any, policy: Any) -> Any:
        if self._twin is None or rescale_actions_of(self._twin) is not rescale_actions_of(policy):
            self._twin = self._perturbed(policy, self._params)
            self._params = self._twin.get_param_values()
        return _greedy(self._twin, observation)

    def adapt(self, policy: Any, observations: Any) -> float:
        """Measures how far a new perturbation moves the actions at flattened observations, and adjusts `std`."""
        pair, rows = (
            (policy, self._perturbed(policy)),
            policy.observation_space.unflatten_n(observations),
        )
        a, b = (
            x.get_actions(rows, deterministic=True)[0]
            if isinstance(x, Policy)
            else x.get_actions(rows)
            for x in pair
        )
        if parted := bool(slices_of(space := policy.action_space)):
            a, b = space.flatten_n(a), space.flatten_n(b)
        distance = float(
            np.sqrt(np.mean((a - b) ** 2)) if parted or isinstance(space, Box) else np.mean(a != b)
        )
        self.std *= 1 / self._adaptation if distance > self._target else self._adaptation
        return distance

    def _perturbed(self, policy: Any, params: Any = None) -> Any:
        if policy.recurrent:
            raise NetspecError("ParameterNoise is for feed-forward models")
        twin, theta = policy.clone(), policy.get_param_values(trainable=True)
        if params is None:
            twin.set_param_values(
                theta + self.std * self._random.generator.standard_normal(theta.size),
                trainable=True,
            )
        else:
            twin.set_param_values(params)
        return twin

    def _get_state(self) -> State:
        return super()._get_state() | {"std": self.std, "perturbed": self._params}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.std, self._params, self._twin = (
            state.get("std", self.std),
            state.get("perturbed"),
            None,
        )
