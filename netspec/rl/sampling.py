"""Running a policy in Gymnasium environments."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import COUNT, SEED, SIZE, each, is_list, to_list
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.rl.paths import Path
from netspec.spaces.composite import slices_of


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


def _seed(seed: Any) -> int | None:
    """Python's own integer, since Gymnasium takes no other."""
    return seed if seed is None or (type(seed) is int and seed >= 0) else SEED.convert(seed)


def _other_interface(problem: str) -> NetspecError:
    return NetspecError(
        f"this environment does not have Gymnasium's interface: {problem}. In place of a stable-baselines3 VecEnv, use "
        "gymnasium.make_vec; wrap an environment of the old gym with shimmy"
    )


def _reset(env: Any, seed: Any) -> Any:
    """The first observation."""
    try:
        result = env.reset(seed=seed)
    except TypeError as error:  # a wrapper's signature does not tell what the environment inside takes
        if "unexpected keyword argument 'seed'" not in str(error):
            raise
        raise _other_interface("its reset takes no seed") from error
    if not isinstance(result, tuple | list) or len(result) != 2 or isinstance(result[1], Number | np.ndarray):
        raise _other_interface(f"its reset gave {show(result)}, not an observation and an info")
    return result[0]


def _step(env: Any, action: Any) -> Any:
    if len(result := env.step(action)) != 5:
        raise _other_interface(f"its step gave {len(result)} values, not 5")
    return result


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
    with at("seed"):
        seed = _seed(seed)
    acted = policy.action_space
    flatten, steps, observation = policy.observation_space.flatten, [], _reset(env, seed)
    with _own_episodes(policy):
        for _ in clock:
            action, info = policy.get_action(observation, deterministic)
            flat = flatten(observation)  # before the step, since an environment may write into its last observation
            observation, reward, terminated, truncated, _ = _step(env, policy.env_action(action))
            steps.append((flat, acted.flatten(action) if slices_of(acted) else action, reward, info))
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
    if hasattr(env, "single_action_space"):
        raise NetspecError("evaluate takes a single environment; use collect for a vector environment")
    with at("episodes"):
        episodes = COUNT.convert(episodes)
    with at("max_path_length"):
        max_path_length = COUNT.convert(max_path_length)
    with at("seed"):
        seed = _seed(seed)
    returns, is_policy = np.zeros(episodes), isinstance(model, Policy)
    for i in range(episodes):
        observation = _reset(env, None if seed is None else seed + i)
        with _own_episodes(model) if is_policy else model.frozen():
            for _ in range(max_path_length):
                action = model.act(observation, deterministic) if is_policy else model.act(observation)
                observation, reward, terminated, truncated, _ = _step(env, action)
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
    seed: int | Sequence[int | None] | None = None,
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
    with at("seed"):
        seeds = list(each(_seed, to_list(seed))) if is_list(seed) else _seed(seed)
        if isinstance(seeds, list) and len(seeds) != envs.num_envs:
            raise expected(f"a seed, or one for each of the {envs.num_envs} environments", seed)
    space, declared = policy.observation_space, _autoreset_mode(envs)
    mode, acted, mask = declared or "NextStep", policy.action_space, mask_of(policy)
    steps: list[tuple[Any, ...]] = []
    spans: list[tuple[int, int, int, Path]] = []  # an environment, its first step, the step after its last, the ending
    starts = np.zeros(envs.num_envs, int)
    recording = np.ones(envs.num_envs, bool)
    resetting = np.zeros(envs.num_envs, bool)  # the next step only resets these, and is no transition
    if mode == "NextStep" and not getattr(getattr(envs, "unwrapped", envs), "shared_memory", True):
        resetting = _flush_autoresets(envs, policy, seeds)
    observations = _reset(envs, seeds)
    flat = space.flatten_n(observations)
    with _own_episodes(policy):
        while recording.any() and (n_steps > 0 or (max_overrun := max_overrun - 1) >= 0):
            if mask and resetting.any():  # an episode's last observation may allow nothing, and its action is not used
                flat[resetting, mask.place] = 1
                observations = space.unflatten_n(flat)
            actions, infos = policy.get_actions(observations, deterministic)
            observations, rewards, terminated, truncated, extras = _step(envs, policy.env_action(actions))
            steps.append((flat, acted.flatten_n(actions) if slices_of(acted) else actions, np.array(rewards), infos))
            flat = space.flatten_n(observations)
            n_steps -= np.count_nonzero(recording & ~resetting)
            done = np.logical_or(terminated, truncated)
            if not declared and isinstance(extras, dict) and "final_observation" in extras:
                raise _other_interface("it resets within a step, as the vector environments before Gymnasium 1.0 did")
            for i in np.flatnonzero(done & recording):
                last = space.flatten(_final_observation(extras, i)) if mode == "SameStep" else flat[i].copy()
                spans.append((int(i), starts[i], len(steps), _ending(terminated[i], truncated[i], last)))
            restarted, resetting = (resetting, done) if mode == "NextStep" else (done, resetting)
            if restarted.any():
                policy.reset(restarted)
                starts[restarted] = len(steps)
                if mode == "Disabled":
                    observations, _ = envs.reset(options=_PartialReset(restarted))
                    flat = space.flatten_n(observations)
            if n_steps <= 0:
                recording &= ~(resetting | restarted)
    spans += [(int(i), starts[i], len(steps), _ending(False, False, flat[i].copy())) for i in np.flatnonzero(recording)]
    table = _stacked(steps)
    return [_cut(table, slice(start, stop), i) | ending for i, start, stop, ending in spans]


def _flush_autoresets(envs: Any, policy: Policy, seed: Any) -> Any:
    """Spends the autoresets that `AsyncVectorEnv(shared_memory=False)` keeps across a reset. Gives any still pending.

    Nothing shows them, but after a step they are those of the episodes that it ended.
    """
    for _ in range(2):  # the second is for episodes of one step
        with _own_episodes(policy):
            actions, _ = policy.get_actions(_reset(envs, seed), deterministic=True)
        if not (pending := np.logical_or(*_step(envs, policy.env_action(actions))[2:4])).any():
            break
    return pending


def _final_observation(extras: Any, env: Any) -> Any:
    return extras[env]["final_obs"] if isinstance(extras, list | tuple) else extras["final_obs"][env]


class _PartialReset(dict[str, Any]):
    """The options that reset some environments.

    Gymnasium's vector environments pop the mask, and wrappers such as `RecordEpisodeStatistics` look for it afterwards.
    So it can still be found and popped once it is gone.
    """

    def __init__(self, mask: Any) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> Any:
        return {"reset_mask": self._mask}[key]

    def pop(self, key: str, /, *default: Any) -> Any:
        return super().pop(key, *((self._mask,) if key == "reset_mask" else default))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # for a worker


def _cut(table: Path, span: slice, env: int) -> Path:
    return {key: _cut(x, span, env) if isinstance(x, dict) else x[span, env].copy() for key, x in table.items()}


def _autoreset_mode(envs: Any) -> str | None:
    # The attribute comes first: `metadata` is one dict for all environments of a class, so another may overwrite it.
    mode = getattr(getattr(envs, "unwrapped", envs), "autoreset_mode", None)
    mode = mode or getattr(envs, "metadata", {}).get("autoreset_mode")
    return getattr(mode, "value", mode)
