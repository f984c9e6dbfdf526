"""Segments of a fixed length, from episodes that go on between them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected
from netspec.core.kinds import FLAG, SIZE
from netspec.policies import Policy
from netspec.policies.memory import as_infos
from netspec.rl.envs import AsVectorEnv, to_seeds
from netspec.rl.infos import InfoRecord, to_defaults
from netspec.rl.segments import Segment
from netspec.rl.stepping import Run, own_episodes, require_get_actions, stacked, with_orders


class Collector:
    """Runs a policy in a Gymnasium vector environment, in any autoreset mode, or in a single environment.

    It keeps the running episodes and their recurrent state, so the policy may be trained or evaluated between calls.
    Nothing else may step or reset `envs` meanwhile.

    Args:
        info_keys: The entries of each step's `info` to record, such as `["cost"]`, or `["episode/r"]` inside a dict.
            For those that only some steps have, give a dict of defaults: `{"is_success": False}`.
        seed: For the first reset: an integer, or one for each environment.

    Attributes:
        episode_returns: The whole return of each episode that ended in the latest segment, in the order of ending.
        episode_lengths: The number of steps of each.
    """

    def __init__(
        self,
        envs: Any,
        policy: Policy,
        *,
        info_keys: Sequence[str] | Mapping[str, Any] = (),
        seed: int | Sequence[int | None] | None = None,
    ) -> None:
        with at("envs"):
            if not hasattr(envs, "step"):
                raise expected("an environment, such as gymnasium.make_vec gives", envs)
        with at("policy"):
            if not isinstance(policy, Policy):
                raise expected("a policy", policy)
        require_get_actions(policy)
        self._envs = envs if hasattr(envs, "num_envs") else AsVectorEnv(envs, policy.action_space)
        self._policy, self._defaults = policy, to_defaults(info_keys)
        self.episode_returns: NDArray[np.float64] = np.zeros(0)
        self.episode_lengths: NDArray[np.int64] = np.zeros(0, np.int64)
        self.reset(seed)

    def reset(self, seed: int | Sequence[int | None] | None = None) -> None:
        """Gives up the running episodes: the next segment starts by resetting the environments, with `seed`."""
        self._seed = to_seeds(seed, self._envs.num_envs)
        self._running: Any = (
            None  # the run, the policy's state, and each episode's return and length so far
        )

    def collect(self, length: int, *, deterministic: bool = False) -> Segment:
        """The next `length` steps of each environment, as a dict of `[envs, length, ...]` arrays.

        It has flattened `observations` and `next_observations`, `actions`, `rewards`, `terminated`, `truncated`,
        `agent_infos` and `env_infos`; and `resets` and `initial_state`, as `dist_info` takes them. A recurrent
        policy's `agent_infos` hold its memory at each step too, so `dist_info` needs nothing else. Where an episode
        ends, `next_observations` has its last observation. `valids` is 1, but for the autoreset steps of environments
        that cannot be reset singly. If a step raises, the next call starts new episodes.
        """
        with at("length"):
            length = SIZE.convert(length)
        with at("deterministic"):
            deterministic = FLAG.convert(deterministic)
        policy, shape = self._policy, (self._envs.num_envs, length)
        running, self._running = (
            self._running,
            None,
        )  # until it succeeds: the environments cannot be taken back
        run, state, totals = running or (
            Run(self._envs, policy, self._seed, eager=True),
            {},
            np.zeros((shape[0], 2)),
        )
        resets, valids = np.zeros(shape, bool), np.ones(shape, np.float32)
        steps, ends, infos = [], [], InfoRecord(self._defaults) if self._defaults else None
        with own_episodes(policy):
            policy.set_state(state)
            policy.reset(
                run.starting
            )  # so that a learned first state is that of the present parameters
            initial_state = policy.get_state()
            for t in range(length):
                if run.starting is not run.nowhere:
                    resets[:, t] = run.starting
                if run.resetting is not run.nowhere:
                    valids[:, t] = ~run.resetting
                memory = as_infos(policy.get_state(), run.starting) if policy.recurrent else {}
                step, endings = run.step(deterministic, infos)
                step[-1].update(memory)
                steps.append(step)
                if endings:
                    ends += [(i, t, ending) for i, ending in endings.items()]
            state = policy.get_state()

        segment = _by_env(stacked(steps) | {"env_infos": infos.stacked() if infos else {}})
        if segment["rewards"].shape != shape:
            raise NetspecError(
                f"expected one number as each reward, found shape {segment['rewards'].shape[2:]}"
            )
        rewards = np.where(valids, segment["rewards"], 0.0)
        segment |= {"rewards": rewards.astype(np.float32), "valids": valids, "resets": resets}
        segment |= _outcomes(segment["observations"], run.flat, ends) | {
            "initial_state": initial_state
        }
        finished = _tally(totals, np.stack([rewards, valids], -1), ends)
        self.episode_returns, self.episode_lengths = finished[:, 0], finished[:, 1].astype(np.int64)
        self._running, self._seed = (run, state, totals), None
        return with_orders(segment, policy)


def _by_env(table: dict[str, Any]) -> Segment:
    return {
        k: _by_env(x) if isinstance(x, dict) else np.ascontiguousarray(x.swapaxes(0, 1))
        for k, x in table.items()
    }


def _outcomes(observations: NDArray[Any], last: NDArray[Any], ends: list[Any]) -> Segment:
    following = np.concatenate([observations[:, 1:], last[:, None]], 1)
    terminated, truncated = np.zeros((2, *observations.shape[:2]), bool)
    for i, t, ending in ends:
        terminated[i, t], truncated[i, t] = ending["terminated"], ending["truncated"]
        following[i, t] = ending["last_observation"]
    return {"next_observations": following, "terminated": terminated, "truncated": truncated}


def _tally(totals: NDArray[Any], amounts: NDArray[Any], ends: list[Any]) -> NDArray[Any]:
    """The sum of `amounts` over each episode that ended. `totals` has those of the running ones, before and after."""
    starts, finished = [0] * len(totals), np.zeros((len(ends), totals.shape[1]))
    for row, (i, t, _) in zip(finished, ends, strict=True):
        row[:], totals[i], starts[i] = totals[i] + amounts[i, starts[i] : t + 1].sum(0), 0, t + 1
    totals += np.where(
        np.arange(amounts.shape[1])[:, None] >= np.reshape(starts, (-1, 1, 1)), amounts, 0
    ).sum(1)
    return finished
