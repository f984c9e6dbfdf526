"""A policy's steps in a vector environment, in any autoreset mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.rl.bounds import rescaling_for
from netspec.rl.envs import (
    autoreset_mode,
    final_observation,
    keeps_autoresets,
    reset_env,
    reset_some,
    reset_with_info,
    resets_singly,
    step_env,
)
from netspec.rl.infos import InfoRecord
from netspec.rl.paths import Path
from netspec.spaces.composite import slices_of
from netspec.spaces.flattened import marked, order_of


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
    """Refuses a subclass whose own way to act on one observation has no counterpart for a batch."""
    if not overrides(policy, "get_actions"):
        way_forward = "override get_actions too, or use evaluate, which calls act"
        refuse_overrides(policy, ("get_action", "act"), "a vector environment's step", way_forward)


def stacked(steps: list[tuple[Any, ...]]) -> Path:
    observations, actions, rewards, infos = zip(*steps, strict=True)
    return {
        "observations": np.array(observations),
        "actions": np.array(actions),
        "rewards": np.array(rewards, np.float64),
        "agent_infos": {key: np.array([info[key] for info in infos]) for key in infos[0]},
    }


def with_orders(table: Path, policy: Policy) -> Path:
    """A path or segment whose flattened entries carry the policy's order of a Dict's parts."""
    observed = order_of(policy.observation_space)
    for key in table.keys() & {"observations", "next_observations", "last_observation"}:
        table[key] = marked(table[key], observed)
    table["actions"] = marked(table["actions"], order_of(policy.action_space))
    return table


def ending_of(terminated: Any, truncated: Any, last_observation: Any) -> Path:
    return {
        "terminated": bool(terminated),
        "truncated": bool(truncated),
        "last_observation": last_observation,
    }


class Run:
    """Resets `envs`, and then steps them. The caller sees to it that the policy holds these episodes' state.

    With `eager`, an episode's end is followed by a reset at once wherever that can be done, so no step is spent on it.

    Attributes:
        flat: The flattened observations that the next step acts on.
        starting: Where the next step is the first of an episode.
        resetting: Where the next step only resets the environment, and is no transition.
        nowhere: Those two are this very array while they mark nothing, which is quick to test.
    """

    def __init__(self, envs: Any, policy: Policy, seed: Any, eager: bool = False) -> None:
        require_get_actions(policy)
        self._rescaled = rescaling_for(policy, envs)
        self._envs, self._policy, self._mask = envs, policy, mask_of(policy)
        self._parted, self._mode = (
            bool(slices_of(policy.action_space)),
            autoreset_mode(envs) or "NextStep",
        )
        if eager and self._mode == "NextStep" and resets_singly(envs):
            self._mode = "Disabled"
        self.nowhere = self.resetting = np.zeros(envs.num_envs, bool)
        self.starting = ~self.nowhere
        if self._mode == "NextStep" and keeps_autoresets(envs):
            self.resetting = _flush_autoresets(envs, policy, seed)
        observations, info = reset_with_info(envs, seed)
        self._reset_keys = {
            key for row in (info if isinstance(info, list | tuple) else [info]) for key in row or ()
        }
        self._observe(observations)

    def _observe(self, observations: Any) -> None:
        self._observations, self.flat = (
            observations,
            self._policy.observation_space.flatten_n(observations),
        )

    def step(
        self, deterministic: bool, infos: InfoRecord | None = None
    ) -> tuple[tuple[Any, ...], dict[int, Path]]:
        """The step as `stacked` takes it, and the ending of each episode that it ended."""
        policy, flat = self._policy, self.flat
        if self.resetting is not self.nowhere and (
            self._mask or np.isinf(flat[self.resetting]).any()
        ):
            # A last observation may allow nothing, or be infinite. Its action is not used.
            flat[self.resetting[:, None] & np.isinf(flat)] = 0
            if self._mask:
                flat[self.resetting, self._mask.place] = 1
            self._observations = policy.observation_space.unflatten_n(flat)
        actions, info = call_acting(policy.get_actions, self._observations, deterministic)
        taken = self._rescaled(policy.env_action(actions))
        observations, rewards, terminated, truncated, extras = step_env(self._envs, taken)
        step = (
            flat,
            policy.action_space.flatten_n(actions) if self._parted else actions,
            np.array(rewards),
            info,
        )
        if infos:  # before any reset, at which a wrapper may write into what it gave
            infos.add(extras, self.resetting, self._reset_keys)
        self._observe(observations)
        endings, done = {}, self.nowhere
        if np.count_nonzero(terminated) or np.count_nonzero(truncated):
            for i in np.flatnonzero(done := np.logical_or(terminated, truncated)).tolist():
                final = final_observation(self._envs, extras, i)
                last = (
                    self.flat[i].copy()
                    if final is None
                    else policy.observation_space.flatten(final)
                )
                endings[i] = ending_of(terminated[i], truncated[i], last)
        self.starting, self.resetting = (
            (self.resetting, done) if self._mode == "NextStep" else (done, self.nowhere)
        )
        if self.starting is not self.nowhere:
            policy.reset(self.starting)
            if self._mode == "Disabled":
                self._observe(reset_some(self._envs, self.starting))
        return step, endings


def _flush_autoresets(envs: Any, policy: Policy, seed: Any) -> Any:
    """Spends the autoresets that `AsyncVectorEnv(shared_memory=False)` keeps across a reset. Gives any still pending.

    Nothing shows them, but after a step they are those of the episodes that it ended.
    """
    for _ in range(2):  # the second is for episodes of one step
        with own_episodes(policy):
            actions, _ = policy.get_actions(reset_env(envs, seed), deterministic=True)
        taken = rescaling_for(policy, envs)(policy.env_action(actions))
        if not (pending := np.logical_or(*step_env(envs, taken)[2:4])).any():
            break
    return pending
