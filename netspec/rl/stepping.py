"""A policy's steps in a vector environment, in any autoreset mode.

`Run` hides the modes from `collect` and `Collector`, which decide how long to go on and how to cut
the steps up. `rollout` shares the records here, `Step` and `Ending`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.rl.bounds import require_agent, rescaling_for, unchanged
from netspec.rl.envs import (
    DISABLED,
    NEXT_STEP,
    EnvMask,
    Seeds,
    VectorEnv,
    allows_partial_resets,
    autoreset_mode,
    final_observation,
    keeps_autoresets,
    reset_env,
    reset_some,
    step_env,
)
from netspec.rl.infos import InfoRecord
from netspec.rl.paths import Ending, Path
from netspec.spaces.composite import slices_of
from netspec.spaces.flattened import marked, order_of
from netspec.support.arrays import Floats


class Step(NamedTuple):
    """The record of one time step. In a vector environment, each value has a row for each one."""

    observations: Floats  # flattened
    actions: NDArray[Any]  # as the policy gave them; those of a Tuple or Dict flattened
    rewards: ArrayLike
    agent_infos: dict[str, Any]
    endings: Mapping[int, Ending] = {}  # of the episodes that this step ended, by environment


def stacked(steps: Sequence[Step]) -> dict[str, Any]:
    """The per-step entries of a path or segment, with time as their first axis."""
    observations, actions, rewards, infos, _ = zip(*steps, strict=True)
    return {
        "observations": np.array(observations),
        "actions": np.array(actions),
        "rewards": np.array(rewards, np.float64),
        "agent_infos": {key: np.array([info[key] for info in infos]) for key in infos[0]},
    }


def with_orders(path: Path, policy: Policy) -> Path:
    """Marks the flattened entries of a path or segment with the policy's order of a Dict's keys."""
    observation_order = order_of(policy.observation_space)
    for key in path.keys() & {"observations", "next_observations", "last_observation"}:
        path[key] = marked(path[key], observation_order)
    path["actions"] = marked(path["actions"], order_of(policy.action_space))
    return path


@contextmanager
def own_episodes(policy: Policy) -> Iterator[None]:
    """Sets aside the episodes that the policy was running, and reads its live variables once."""
    with policy.frozen():
        state = policy.get_state()
        policy.reset()
        try:
            yield
        finally:
            policy.set_state(state)


def require_get_actions(policy: Policy) -> None:
    """Refuses a subclass that overrides how it acts on one observation, but not on a batch."""
    if not overrides(policy, "get_actions"):
        way_forward = "override get_actions too, or use evaluate, which calls act"
        refuse_overrides(policy, ("get_action", "act"), "a vector environment's step", way_forward)


class Run:
    """Resets `envs`, and then steps them with the policy's actions.

    The caller sees to it that the policy holds the state of these episodes. A stored `Collector`
    holds a run, so the attributes keep their names.

    Args:
        eager: Resets an environment as soon as its episode ends, wherever that can be done, so that
            no step is spent on a next-step autoreset.

    Attributes:
        flat: The flattened observations that the next step acts on.
        starting: Where the next step is the first of an episode.
        resetting: Where the next step only resets the environment, and is no transition.
        nowhere: A mask that marks nothing. While `starting` or `resetting` marks nothing it is this
            very array, because `is` takes far less time than `any()`.
    """

    # A run from a pickle of format 2 has none of its own.
    _rescaled: Callable[[Any], Any] = staticmethod(unchanged)

    def __init__(self, envs: VectorEnv, policy: Policy, seed: Seeds, eager: bool = False) -> None:
        require_agent(policy, "get_state")
        require_get_actions(policy)
        self._rescaled = rescaling_for(policy, envs)
        self._envs = envs
        self._policy = policy
        self._mask = mask_of(policy)
        self._parted = bool(slices_of(policy.action_space))  # a Tuple or Dict of actions
        self._mode = autoreset_mode(envs) or NEXT_STEP
        if eager and self._mode == NEXT_STEP and allows_partial_resets(envs):
            self._mode = DISABLED
        self.nowhere: EnvMask = np.zeros(envs.num_envs, bool)
        self.starting = ~self.nowhere
        self.resetting = self.nowhere
        if self._mode == NEXT_STEP and keeps_autoresets(envs):
            self.resetting = _flush_autoresets(envs, policy, seed)
        observations, info = reset_env(envs, seed)
        infos = info if isinstance(info, list | tuple) else [info]
        self._reset_keys = {key for one in infos for key in one or ()}
        self._observations = observations
        self.flat = policy.observation_space.flatten_n(observations)

    def step(self, deterministic: bool, record: InfoRecord | None = None) -> Step:
        """Takes one step in every environment. `record` gets the step's `info`."""
        policy = self._policy
        if self.resetting is not self.nowhere:
            self._make_last_observations_harmless()
        acted_on = self.flat
        actions, agent_infos = call_acting(policy.get_actions, self._observations, deterministic)
        env_actions = self._rescaled(policy.env_action(actions))
        observations, rewards, terminated, truncated, infos = step_env(self._envs, env_actions)

        # Copy the results before any reset, at which a wrapper may write into what it gave.
        if self._parted:
            actions = policy.action_space.flatten_n(actions)
        rewards = np.array(rewards)
        if record:
            record.add(infos, self.resetting, self._reset_keys)
        self._observations = observations
        self.flat = policy.observation_space.flatten_n(observations)

        done = self.nowhere
        endings = {}
        if np.count_nonzero(terminated) or np.count_nonzero(truncated):  # faster than `any`
            done = np.logical_or(terminated, truncated)
            for env in np.flatnonzero(done).tolist():
                last = self._last_observation(env, infos)
                endings[env] = Ending(bool(terminated[env]), bool(truncated[env]), last)

        if self._mode == NEXT_STEP:
            self.starting = self.resetting
            self.resetting = done
        else:
            self.starting = done
        if self.starting is not self.nowhere:
            self._start_episodes()
        return Step(acted_on, actions, rewards, agent_infos, endings)

    def _make_last_observations_harmless(self) -> None:
        """Lets the policy act where the environment only resets, and ignores the action.

        The observation there is an episode's last. It may be infinite, or allow no choice.
        """
        flat = self.flat
        if not self._mask and not np.isinf(flat[self.resetting]).any():
            return
        flat[self.resetting[:, None] & np.isinf(flat)] = 0
        if self._mask:
            flat[self.resetting, self._mask.place] = 1
        self._observations = self._policy.observation_space.unflatten_n(flat)

    def _last_observation(self, env: int, infos: Any) -> Floats:
        """The flattened last observation of the episode that `env` has just ended."""
        final = final_observation(self._envs, infos, env)
        if final is None:
            return self.flat[env].copy()
        return self._policy.observation_space.flatten(final)

    def _start_episodes(self) -> None:
        """Resets the policy where `starting` says so, and the environments if they do not reset."""
        self._policy.reset(self.starting)
        if self._mode == DISABLED:
            self._observations = reset_some(self._envs, self.starting)
            self.flat = self._policy.observation_space.flatten_n(self._observations)


def _flush_autoresets(envs: VectorEnv, policy: Policy, seed: Seeds) -> EnvMask:
    """Spends the autoresets that `envs` keeps across a reset, and tells where one is still pending.

    Nothing shows which are pending. But one step spends them all, and leaves only those of the
    episodes that it ended.
    """
    for _ in range(2):  # the second try is for episodes of one step
        with own_episodes(policy):
            observations, _ = reset_env(envs, seed)
            actions, _ = policy.get_actions(observations, deterministic=True)
        env_actions = rescaling_for(policy, envs)(policy.env_action(actions))
        _, _, terminated, truncated, _ = step_env(envs, env_actions)
        pending = np.logical_or(terminated, truncated)
        if not pending.any():
            break
    return pending
