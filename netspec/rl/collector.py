"""Segments of a fixed length, from episodes that go on between them.

`Collector` takes its steps from a `Run`, and lays them out as a `Segment`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected
from netspec.core.kinds import FLAG, SIZE
from netspec.policies import Policy
from netspec.policies.memory import as_infos
from netspec.rl.envs import AsVectorEnv, Env, VectorEnv, to_seeds
from netspec.rl.infos import InfoRecord, to_defaults
from netspec.rl.paths import Ending
from netspec.rl.segments import Segment
from netspec.rl.stepping import Run, Step, own_episodes, require_get_actions, stacked, with_orders
from netspec.support.arrays import Floats


class _Running(NamedTuple):
    """The episodes that go on into the next segment. A pickle may hold them as a plain tuple."""

    run: Run
    policy_state: dict[str, Floats]
    totals: NDArray[np.float64]  # [envs, 2]: each episode's return and length so far


class _EpisodeEnd(NamedTuple):
    """The step of a segment that ended an episode."""

    env: int
    time: int
    ending: Ending


class Collector:
    """Collects a fixed number of steps from each environment per call, as PPO does.

    ```python
    collector = netspec.rl.Collector(gym.make_vec("Pendulum-v1", 4), policy, seed=0)
    segment = collector.collect(128)  # segment["rewards"] is [4, 128]
    ```

    Episodes continue from one call to the next. The collector keeps their hidden state, so you can
    train or evaluate the policy between calls. Nothing else may step or reset `envs`.

    Args:
        envs: A Gymnasium vector environment in any autoreset mode, or a single environment.
        policy: The policy that acts.
        info_keys: The entries of each step's `info` to record, such as `["cost"]`, or
            `["episode/r"]` for a nested one. For entries that only some steps have, pass a dict of
            defaults: `{"is_success": False}`.
        seed: The seed of the first reset: an integer, or one for each environment.

    Attributes:
        episode_returns: The total reward of each episode that ended during the latest `collect`, in
            the order in which they ended.
        episode_lengths: The number of steps in each of those episodes.
    """

    # A collector pickles as any Python object does, so its attributes keep their names.

    def __init__(
        self,
        envs: VectorEnv | Env,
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
        self._policy = policy
        self._defaults = to_defaults(info_keys)
        self.episode_returns: NDArray[np.float64] = np.zeros(0)
        self.episode_lengths: NDArray[np.int64] = np.zeros(0, np.int64)
        self.reset(seed)

    def reset(self, seed: int | Sequence[int | None] | None = None) -> None:
        """Abandons the running episodes. The next `collect` resets the environments with `seed`."""
        self._seed = to_seeds(seed, self._envs.num_envs)
        self._running: _Running | None = None

    def collect(self, length: int, *, deterministic: bool = False) -> Segment:
        """Takes `length` steps in each environment, and returns them as a *segment*.

        A segment is a dict of `[envs, length, ...]` arrays:

        - `observations` and `next_observations` are flattened. Where an episode ends,
          `next_observations` has its final observation.
        - `actions` are the raw samples, and `rewards`, `terminated` and `truncated` are the
          environment's.
        - `agent_infos` is a dict of the policy's `info`. For a recurrent policy it includes the
          hidden state at each step, so `dist_info` needs nothing else.
        - `env_infos` is a dict of the entries that `info_keys` names.
        - `resets` is true at the first step of an episode, and `initial_state` is the hidden state
          before the segment, as `[envs, size]` arrays. `dist_info` accepts both.
        - `valids` is 1, except at the autoreset steps of environments that cannot be reset
          individually.

        If a step raises an exception, the next call starts new episodes.
        """
        with at("length"):
            length = SIZE.convert(length)
        with at("deterministic"):
            deterministic = FLAG.convert(deterministic)
        policy = self._policy
        run, policy_state, totals = self._running or self._new_episodes()
        self._running = None  # until this succeeds, since the environments cannot be taken back

        with own_episodes(policy):
            policy.set_state(policy_state)
            policy.reset(run.starting)  # a learned first state must come from the present values
            initial_state = policy.get_state()
            segment, ends = self._take_steps(run, length, deterministic)
            policy_state = policy.get_state()

        rewards = segment["rewards"]
        finished = _tally(totals, np.stack([rewards, segment["valids"]], -1), ends)
        self.episode_returns = finished[:, 0]
        self.episode_lengths = finished[:, 1].astype(np.int64)
        self._running = _Running(run, policy_state, totals)
        self._seed = None
        segment["rewards"] = rewards.astype(np.float32)
        segment["initial_state"] = initial_state
        return with_orders(segment, policy)

    def _new_episodes(self) -> _Running:
        run = Run(self._envs, self._policy, self._seed, eager=True)
        return _Running(run, policy_state={}, totals=np.zeros((self._envs.num_envs, 2)))

    def _take_steps(
        self, run: Run, length: int, deterministic: bool
    ) -> tuple[Segment, list[_EpisodeEnd]]:
        """A segment's per-step entries, with float64 rewards, and the ends of its episodes."""
        policy = self._policy
        is_recurrent = policy.recurrent
        shape = (self._envs.num_envs, length)
        resets = np.zeros(shape, bool)
        valids = np.ones(shape, np.float32)
        record = InfoRecord(self._defaults) if self._defaults else None
        steps = []
        for t in range(length):
            if run.starting is not run.nowhere:
                resets[:, t] = run.starting
            if run.resetting is not run.nowhere:
                valids[:, t] = ~run.resetting
            memory = as_infos(policy.get_state(), run.starting) if is_recurrent else None
            step = run.step(deterministic, record)
            if memory:
                step.agent_infos.update(memory)
            steps.append(step)

        segment = _envs_first(stacked(steps) | {"env_infos": record.stacked() if record else {}})
        if segment["rewards"].shape != shape:
            found = segment["rewards"].shape[2:]
            raise NetspecError(f"expected one number as each reward, found shape {found}")
        segment["rewards"] = np.where(valids, segment["rewards"], 0.0)
        segment["valids"] = valids
        segment["resets"] = resets
        ends = _episode_ends(steps)
        return segment | _outcomes(segment["observations"], run.flat, ends), ends


def _envs_first(table: dict[str, Any]) -> Segment:
    """Turns each `[time, envs, ...]` array in nested dicts into `[envs, time, ...]`."""
    segment: Segment = {}
    for key, entry in table.items():
        if isinstance(entry, dict):
            segment[key] = _envs_first(entry)
        else:
            segment[key] = np.ascontiguousarray(entry.swapaxes(0, 1))
    return segment


def _episode_ends(steps: list[Step]) -> list[_EpisodeEnd]:
    ends = []
    for time, step in enumerate(steps):
        if step.endings:
            ends += [_EpisodeEnd(env, time, ending) for env, ending in step.endings.items()]
    return ends


def _outcomes(observations: Floats, latest: Floats, ends: list[_EpisodeEnd]) -> Segment:
    """The entries that say what each step led to. `latest` is what the segment's last step did."""
    next_observations = np.concatenate([observations[:, 1:], latest[:, None]], 1)
    terminated = np.zeros(observations.shape[:2], bool)
    truncated = np.zeros(observations.shape[:2], bool)
    for env, time, ending in ends:
        next_observations[env, time] = ending.last_observation
        terminated[env, time] = ending.terminated
        truncated[env, time] = ending.truncated
    return {
        "next_observations": next_observations,
        "terminated": terminated,
        "truncated": truncated,
    }


def _tally(
    totals: NDArray[np.float64], amounts: NDArray[np.float64], ends: list[_EpisodeEnd]
) -> NDArray[np.float64]:
    """Sums `[envs, time, n]` amounts over each episode that ended, as `[len(ends), n]`.

    `totals`, `[envs, n]`, has what the running episodes had summed before this segment. It is
    updated in place, to the sums of the episodes that are running after it.
    """
    num_envs, length, n = amounts.shape
    finished = np.zeros((len(ends), n))
    starts = np.zeros(num_envs, int)  # where each environment's running episode began
    for i, (env, time, _) in enumerate(ends):
        finished[i] = totals[env] + amounts[env, starts[env] : time + 1].sum(0)
        totals[env] = 0
        starts[env] = time + 1
    is_running = np.arange(length) >= starts[:, None]
    totals += np.where(is_running[..., None], amounts, 0).sum(1)
    return finished
