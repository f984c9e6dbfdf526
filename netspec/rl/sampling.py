"""Running a policy in Gymnasium environments."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at
from netspec.core.kinds import COUNT, SIZE
from netspec.policies import Policy
from netspec.rl.paths import Path


@contextmanager
def _own_episodes(policy: Policy) -> Iterator[None]:
    """Sets aside the episodes that the policy was running, and reads its live variables once."""
    with policy.frozen():
        state = policy.get_state()
        policy.reset()
        try:
            yield
        finally:
            policy.set_state(state)


def _stacked(steps: list[tuple[Any, ...]]) -> Path:
    observations, actions, rewards, infos = zip(*steps, strict=True)
    return {
        "observations": np.array(observations),
        "actions": np.array(actions),
        "rewards": np.array(rewards, np.float64),
        "agent_infos": {key: np.array([info[key] for info in infos]) for key in infos[0]},
    }


def _ending(terminated: Any, truncated: Any, last_observation: Any) -> Path:
    return {"terminated": bool(terminated), "truncated": bool(truncated), "last_observation": last_observation}


def rollout(
    env: Any,
    policy: Policy,
    max_path_length: int | None = None,
    *,
    deterministic: bool = False,
    seed: int | None = None,
) -> Path:
    """One episode, or its first `max_path_length` steps, as a path. `seed` goes to `env.reset`."""
    if hasattr(env, "num_envs"):
        raise NetspecError("rollout takes a single environment; use collect for a vector environment")
    with at("max_path_length"):
        clock = itertools.count() if max_path_length is None else range(SIZE.convert(max_path_length))
    flatten, steps = policy.observation_space.flatten, []
    observation, _ = env.reset(seed=seed)
    with _own_episodes(policy):
        for _ in clock:
            action, info = policy.get_action(observation, deterministic)
            flat = flatten(observation)  # before the step, since an environment may write into its last observation
            observation, reward, terminated, truncated, _ = env.step(policy.env_action(action))
            steps.append((flat, action, reward, info))
            if terminated or truncated:
                break
    return _stacked(steps) | _ending(terminated, truncated, flatten(observation))


def evaluate(
    env: Any,
    model: Any,
    episodes: int = 10,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    max_path_length: int = 100_000,
) -> Any:
    """The return of each of `episodes` for a policy or a `DiscreteMLPQFunction`. Episode i has seed `seed + i`."""
    returns, is_policy = np.zeros(episodes), isinstance(model, Policy)
    for i in range(episodes):
        observation, _ = env.reset(seed=None if seed is None else seed + i)
        with _own_episodes(model) if is_policy else model.frozen():
            for _ in range(max_path_length):
                action = model.act(observation, deterministic) if is_policy else model.act(observation)
                observation, reward, terminated, truncated, _ = env.step(action)
                returns[i] += reward
                if terminated or truncated:
                    break
    return returns


def collect(
    envs: Any,
    policy: Policy,
    n_steps: int,
    *,
    max_overrun: int = 10_000,
    deterministic: bool = False,
    seed: int | None = None,
) -> list[Path]:
    """Paths with at least `n_steps` steps in all, from a Gymnasium vector environment in any autoreset mode.

    It resets `envs` first (with `seed`), so every path starts an episode. Once it has `n_steps`, each running episode
    gets up to `max_overrun` more steps to end. One that does not is cut: neither `terminated` nor `truncated`.
    """
    if not hasattr(envs, "num_envs"):
        raise NetspecError("collect takes a vector environment, such as gymnasium.make_vec gives; or use rollout")
    with at("n_steps"):
        n_steps = SIZE.convert(n_steps)
    with at("max_overrun"):
        max_overrun = COUNT.convert(max_overrun)
    space, mode = policy.observation_space, _autoreset_mode(envs)
    steps: list[tuple[Any, ...]] = []
    spans: list[tuple[int, int, int, Path]] = []  # an environment, its first step, the step after its last, the ending
    starts = np.zeros(envs.num_envs, int)
    recording = np.ones(envs.num_envs, bool)
    resetting = np.zeros(envs.num_envs, bool)  # the next step only resets these, and is no transition
    observations, _ = envs.reset(seed=seed)
    flat = space.flatten_n(observations)
    with _own_episodes(policy):
        while recording.any() and (n_steps > 0 or (max_overrun := max_overrun - 1) >= 0):
            actions, infos = policy.get_actions(observations, deterministic)
            observations, rewards, terminated, truncated, extras = envs.step(policy.env_action(actions))
            steps.append((flat, actions, np.array(rewards), infos))
            flat = space.flatten_n(observations)
            n_steps -= np.count_nonzero(recording & ~resetting)
            done = np.logical_or(terminated, truncated)
            for i in np.flatnonzero(done & recording):
                last = space.flatten(extras["final_obs"][i]) if mode == "SameStep" else flat[i].copy()
                spans.append((int(i), starts[i], len(steps), _ending(terminated[i], truncated[i], last)))
            restarted, resetting = (resetting, done) if mode == "NextStep" else (done, resetting)
            if restarted.any():
                policy.reset(restarted)
                starts[restarted] = len(steps)
                if mode == "Disabled":
                    observations, _ = envs.reset(options={"reset_mask": restarted})
                    flat = space.flatten_n(observations)
            if n_steps <= 0:
                recording &= ~(resetting | restarted)
    spans += [(int(i), starts[i], len(steps), _ending(False, False, flat[i].copy())) for i in np.flatnonzero(recording)]
    table = _stacked(steps)
    return [_cut(table, slice(start, stop), i) | ending for i, start, stop, ending in spans]


def _cut(table: Path, span: slice, env: int) -> Path:
    return {key: _cut(x, span, env) if isinstance(x, dict) else x[span, env].copy() for key, x in table.items()}


def _autoreset_mode(envs: Any) -> str:
    # The attribute comes first: `metadata` is one dict for all environments of a class, so another may overwrite it.
    mode = getattr(getattr(envs, "unwrapped", envs), "autoreset_mode", None) or envs.metadata.get(
        "autoreset_mode", "NextStep"
    )
    return str(getattr(mode, "value", mode))
