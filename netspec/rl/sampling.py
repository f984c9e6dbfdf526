"""Whole episodes of a policy in Gymnasium environments."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at
from netspec.core.kinds import COUNT, SIZE
from netspec.core.nests import map_leaves
from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.policies import Policy
from netspec.rl.bounds import rescaling_for
from netspec.rl.envs import reset_env, step_env, to_seed, to_seeds
from netspec.rl.paths import Path
from netspec.rl.stepping import Run, ending_of, own_episodes, stacked, with_orders
from netspec.spaces.composite import slices_of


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
        raise NetspecError(
            "rollout takes a single environment; use collect for a vector environment"
        )
    with at("max_path_length"):
        clock = (
            itertools.count() if max_path_length is None else range(SIZE.convert(max_path_length))
        )
    with at("seed"):
        seed = to_seed(seed)
    get_action = get_action_of(policy, "rollout")
    rescaled = rescaling_for(policy, env)
    acted = policy.action_space
    flatten, steps, observation = policy.observation_space.flatten, [], reset_env(env, seed)
    with own_episodes(policy):
        for _ in clock:
            action, info = get_action(observation, deterministic)
            flat = flatten(
                observation
            )  # before the step, since an environment may write into its last observation
            observation, reward, terminated, truncated, _ = step_env(
                env, rescaled(policy.env_action(action))
            )
            steps.append(
                (flat, acted.flatten(action) if slices_of(acted) else action, reward, info)
            )
            if terminated or truncated:
                break
    return with_orders(
        stacked(steps) | ending_of(terminated, truncated, flatten(observation)), policy
    )


def get_action_of(policy: Policy, user: str) -> Callable[[Any, bool], tuple[Any, Any]]:
    """`get_action`; or `get_actions` on one row, if a subclass has changed only that."""
    if overrides(policy, "get_action"):
        return functools.partial(call_acting, policy.get_action)
    if not overrides(policy, "get_actions"):
        refuse_overrides(
            policy, ["act"], user, "move that into get_action or env_action, or use evaluate"
        )
        return policy.get_action
    return functools.partial(_as_one_row, policy)


def _as_one_row(policy: Policy, observation: Any, deterministic: bool) -> tuple[Any, Any]:
    batch = call_acting(policy.get_actions, [observation], deterministic)
    return map_leaves(lambda rows: rows[0], batch)


def _act_of(model: Any, deterministic: bool) -> Callable[[Any], Any]:
    if not isinstance(model, Policy):
        return model.act
    if overrides(model, "act") or not overrides(model, "get_actions"):
        return lambda observation: call_acting(model.act, observation, deterministic)
    get_action = get_action_of(model, "evaluate")
    return lambda observation: model.env_action(get_action(observation, deterministic)[0])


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
        raise NetspecError(
            "evaluate takes a single environment; use collect for a vector environment"
        )
    with at("episodes"):
        episodes = COUNT.convert(episodes)
    with at("max_path_length"):
        max_path_length = COUNT.convert(max_path_length)
    with at("seed"):
        seed = to_seed(seed)
    returns, is_policy = np.zeros(episodes), isinstance(model, Policy)
    act = _act_of(model, deterministic)
    rescaled = rescaling_for(model, env)
    for i in range(episodes):
        observation = reset_env(env, None if seed is None else seed + i)
        with own_episodes(model) if is_policy else model.frozen():
            for _ in range(max_path_length):
                observation, reward, terminated, truncated, _ = step_env(
                    env, rescaled(act(observation))
                )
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
        raise NetspecError(
            "collect takes a vector environment, such as gymnasium.make_vec gives; or use rollout"
        )
    with at("n_steps"):
        n_steps = SIZE.convert(n_steps)
    with at("max_overrun"):
        max_overrun = COUNT.convert(max_overrun)
    run = Run(envs, policy, to_seeds(seed, envs.num_envs))
    steps: list[tuple[Any, ...]] = []
    spans: list[
        tuple[int, int, int, Path]
    ] = []  # an environment, its first step, the step after its last, the ending
    starts = np.zeros(envs.num_envs, int)
    recording = np.ones(envs.num_envs, bool)
    with own_episodes(policy):
        while recording.any() and (n_steps > 0 or (max_overrun := max_overrun - 1) >= 0):
            n_steps -= np.count_nonzero(recording & ~run.resetting)
            step, endings = run.step(deterministic)
            steps.append(step)
            spans += [
                (i, starts[i], len(steps), ending) for i, ending in endings.items() if recording[i]
            ]
            starts[run.starting] = len(steps)
            if n_steps <= 0:
                recording &= ~(run.resetting | run.starting)
    for i in np.flatnonzero(recording).tolist():
        spans.append((i, starts[i], len(steps), ending_of(False, False, run.flat[i].copy())))
    table = stacked(steps)
    return [
        with_orders(_cut(table, slice(start, stop), i) | ending, policy)
        for i, start, stop, ending in spans
    ]


def _cut(table: Path, span: slice, env: int) -> Path:
    return {
        key: _cut(x, span, env) if isinstance(x, dict) else x[span, env].copy()
        for key, x in table.items()
    }
