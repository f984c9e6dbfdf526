"""Ways to explore with a model that acts greedily.

Each strategy stands between the model and the environment: it asks the model for its most likely
action, and changes the action or the model's parameters at random.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Forwarded, NonNegative, Number, Positive, Seed
from netspec.core.registry import register
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.policies.base import raw_action_space, rescale_actions_of
from netspec.rl.bounds import Agent
from netspec.rl.sampling import get_action_of
from netspec.rl.schedules import ConstantSchedule, ScheduleLike
from netspec.spaces import Box, Discrete, MultiDiscrete, Space
from netspec.spaces.composite import slices_of
from netspec.support.arrays import Floats
from netspec.support.seeded import Stream, reseed

_TENTH = ConstantSchedule(0.1)
_OU_SIGMA = ConstantSchedule(0.3)
_CHOICES = (Discrete, MultiDiscrete)


class Exploration(Serializable):
    """The base class of exploration strategies, for a policy or a `DiscreteMLPQFunction`.

    A strategy adds randomness to the model's greedy action. Its actions are in the same units as
    those of the policy's `get_action`.

    Args:
        seed: Makes the exploration reproducible.
    """

    reseed = reseed

    def __init__(self, *, seed: Seed | None = None) -> None:
        self._random = Stream(seed)

    def get_action(self, step: int, observation: Any, policy: Agent) -> Any:
        """Returns an exploratory action for one observation, with no `info` dict.

        Args:
            step: The training step, at which a schedule such as `epsilon` is evaluated.
            observation: The observation, as the environment returned it.
            policy: The policy or Q-function that gives the greedy action.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Resets any noise that lasts for an episode. Call it at the start of each episode."""


def _greedy_action(model: Agent, observation: Any) -> Any:
    if not isinstance(model, Policy):
        return model.act(observation)
    action, _ = get_action_of(model, "exploration")(observation, True)
    space = model.action_space
    # A choice goes straight to the environment, so it has one dtype whether greedy or random.
    if isinstance(space, _CHOICES) and action.dtype != space.dtype:
        return action.astype(space.dtype)
    return action


def _greedy_actions(model: Agent, observations: Any) -> Any:
    if not isinstance(model, Policy):
        return model.get_actions(observations)
    actions, _ = model.get_actions(observations, deterministic=True)
    return actions


@register
class EpsilonGreedy(Exploration):
    """Takes a uniformly random action with probability `epsilon`, and otherwise the greedy one.

    `epsilon` is a number or a schedule. Random actions obey the model's action mask, if any.
    """

    def __init__(self, epsilon: ScheduleLike = _TENTH, **options: Forwarded) -> None:
        super().__init__(**options)
        self.epsilon = epsilon

    def get_action(self, step: int, observation: Any, policy: Agent) -> Any:
        action = _greedy_action(policy, observation)  # always, so that a recurrent policy sees it
        rng = self._random.generator
        if rng.random() >= self.epsilon(step):
            return action
        space = raw_action_space(policy)
        mask = mask_of(policy)
        if mask:
            return mask.draw(space, policy.observation_space.flatten(observation), rng)
        return space.sample(rng)


@register
class GaussianNoise(Exploration):
    """Adds independent Gaussian noise to the greedy action, and clips it to the action bounds.

    The action space must be a `Box`.

    Args:
        sigma: The noise's standard deviation, in the units of the action: a number or a schedule.
    """

    def __init__(self, sigma: ScheduleLike = _TENTH, **options: Forwarded) -> None:
        super().__init__(**options)
        self.sigma = sigma

    def get_action(self, step: int, observation: Any, policy: Agent) -> Any:
        space = policy.action_space
        if not isinstance(space, Box):
            raise NetspecError(
                f"{type(self).__name__} needs a Box action space, found {space!r}; "
                "use EpsilonGreedy"
            )
        action = _greedy_action(policy, observation)
        draw = self.sigma(step) * self._random.generator.standard_normal(space.shape)
        noisy = action + self._noise(draw)
        raw_box: Any = raw_action_space(policy)
        return np.clip(noisy, *raw_box.bounds).astype(np.float32)

    def _noise(self, draw: NDArray[np.float64]) -> NDArray[np.float64]:
        """What to add to this step's action, given an independent `draw` from N(0, sigma²)."""
        return draw


@register
class OrnsteinUhlenbeckNoise(GaussianNoise):
    """Adds noise that is correlated over time to the greedy action, and clips it to the bounds.

    At each step, the noise x changes by theta · (mu - x) · dt + sigma · √dt · N(0, 1).

    Args:
        sigma: The scale of the random changes: a number or a schedule.
        theta: How strongly the noise is pulled back toward `mu`.
        mu: The noise's long-run mean. `reset` sets the noise to it.
        dt: The length of a time step.
    """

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
        self._theta = theta
        self._mu = mu
        self._dt = dt
        self._x: float | NDArray[np.float64] = mu

    def reset(self) -> None:
        self._x = self._mu

    def _noise(self, draw: NDArray[np.float64]) -> NDArray[np.float64]:
        pull = self._theta * (self._mu - self._x) * self._dt
        self._x = self._x + pull + math.sqrt(self._dt) * draw
        return self._x

    def _get_state(self) -> State:
        return super()._get_state() | {"x": self._x}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._x = state.get("x", self._x)


@register
class ParameterNoise(Exploration):
    """Explores by perturbing a copy of the policy's trainable weights for each episode.

    See Plappert et al., 2018.

    Args:
        initial_std: The initial standard deviation of the noise.
        target_distance: How much the noise should change the actions, which `adapt` steers toward.
            It is a root mean square difference, or for discrete actions the fraction that change.
        adaptation: The factor by which `adapt` raises or lowers `std`.

    Attributes:
        std: The current standard deviation of the noise.
    """

    def __init__(
        self,
        initial_std: Positive = 0.1,
        target_distance: Positive = 0.2,
        adaptation: Positive = 1.01,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self.std = initial_std
        self._target = target_distance
        self._adaptation = adaptation
        # This episode's copy of the policy, and its vector. Only the vector is stored.
        self._twin: Agent | None = None
        self._params: Floats | None = None

    def reset(self) -> None:
        self._twin = None
        self._params = None

    def get_action(self, step: int, observation: Any, policy: Agent) -> Any:
        # Restoring a checkpoint may change the policy's `rescale_actions` in mid-episode.
        if self._twin is None or rescale_actions_of(self._twin) is not rescale_actions_of(policy):
            self._twin = self._perturbed(policy, self._params)
            self._params = self._twin.get_param_values()
        return _greedy_action(self._twin, observation)

    def adapt(self, policy: Agent, observations: Any) -> float:
        """Measures how much a new perturbation changes the actions, and adjusts `std`.

        `std` falls if the distance is above `target_distance`, and rises otherwise.

        Args:
            policy: The model without noise.
            observations: Flattened observations, `[batch, flat_dim]`, as from a replay buffer.

        Returns:
            The distance between the actions with and without the perturbation.
        """
        twin = self._perturbed(policy)
        elements = policy.observation_space.unflatten_n(observations)
        actions = _greedy_actions(policy, elements)
        distance = _distance(policy.action_space, actions, _greedy_actions(twin, elements))
        self.std *= 1 / self._adaptation if distance > self._target else self._adaptation
        return distance

    def _perturbed(self, policy: Agent, params: Floats | None = None) -> Agent:
        """A clone with new noise on its trainable values, or with an earlier one's `params`."""
        if policy.recurrent:
            raise NetspecError("ParameterNoise is for feed-forward models, with no cell or history")
        twin = policy.clone()
        if params is not None:
            twin.set_param_values(params)
            return twin
        theta = policy.get_param_values(trainable=True)
        noise = self.std * self._random.generator.standard_normal(theta.size)
        twin.set_param_values(theta + noise, trainable=True)
        return twin

    def _get_state(self) -> State:
        return super()._get_state() | {"std": self.std, "perturbed": self._params}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.std = state.get("std", self.std)
        self._params = state.get("perturbed")
        self._twin = None


def _distance(space: Space, actions: Any, others: Any) -> float:
    """The root mean square difference of two batches of actions, or the share of other choices."""
    if slices_of(space):
        difference = space.flatten_n(actions) - space.flatten_n(others)
    elif isinstance(space, Box):
        difference = actions - others
    else:
        return float(np.mean(actions != others))
    return float(np.sqrt(np.mean(difference**2)))
