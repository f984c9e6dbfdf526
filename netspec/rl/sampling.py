"""Whole episodes of a policy in Gymnasium environments.

`rollout` records one episode, `collect` records many in a vector environment, and `evaluate` only
sums the rewards. All three honour the acting methods that a user's subclass overrides.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at
from netspec.core.kinds import COUNT, SIZE
from netspec.core.nests import map_leaves
from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.policies import Policy
from netspec.rl.bounds import Agent, require_agent, rescaling_for
from netspec.rl.envs import Env, VectorEnv, reset_env, step_env, to_seed, to_seeds
from netspec.rl.paths import Ending, Path
from netspec.rl.stepping import Run, Step, own_episodes, stacked, with_orders
from netspec.spaces.composite import slices_of

GetAction = Callable[[Any, bool], tuple[Any, dict[str, Any]]]
"""`(observation, deterministic) -> (action, agent_info)`, as `Policy.get_action`."""


def rollout(
    env: Env,
    policy: Policy,
    max_path_length: int | None = None,
    *,
    deterministic: bool = False,
    seed: int | None = None,
) -> Path:
    """Runs one episode in a single environment, and returns it as a path.

    Args:
        env: A Gymnasium environment.
        policy: The policy that acts.
        max_path_length: Stops after this many steps, even if the episode has not ended.
        deterministic: Takes the most likely actions instead of samples.
        seed: Passed to `env.reset`.

    Returns:
        A *path*, which is a dict. It has flattened `observations`, `[time, flat_dim]`; `actions` as
        `get_action` returned them, `[time, ...]`; `rewards`, `[time]`; and `agent_infos`, a dict of
        the policy's `info` at each step. `terminated`, `truncated` and `last_observation` describe
        how it ended.
    """
    require_agent(policy, "get_state")
    if hasattr(env, "num_envs"):
        raise NetspecError(
            "rollout takes a single environment; use collect for a vector environment"
        )
    clock: Iterable[int] = itertools.count()
    if max_path_length is not None:
        with at("max_path_length"):
            clock = range(SIZE.convert(max_path_length))
    with at("seed"):
        seed = to_seed(seed)
    get_action = get_action_of(policy, "rollout")
    rescaled = rescaling_for(policy, env)
    flatten = policy.observation_space.flatten
    action_has_parts = bool(slices_of(policy.action_space))

    steps = []
    observation, _ = reset_env(env, seed)
    with own_episodes(policy):
        for _ in clock:
            action, agent_info = get_action(observation, deterministic)
            flat = flatten(observation)  # now, since the step may write into the observation
            env_action = rescaled(policy.env_action(action))
            observation, reward, terminated, truncated, _ = step_env(env, env_action)
            if action_has_parts:
                action = policy.action_space.flatten(action)
            steps.append(Step(flat, action, reward, agent_info))
            if terminated or truncated:
                break
    ending = Ending(bool(terminated), bool(truncated), flatten(observation))
    return with_orders(stacked(steps) | ending._asdict(), policy)


def get_action_of(policy: Policy, caller: str) -> GetAction:
    """The policy's `get_action`; or `get_actions` on one row, if a subclass overrides only that.

    A subclass that overrides only `act` is refused, in the name of `caller`.
    """
    if overrides(policy, "get_action"):
        return functools.partial(call_acting, policy.get_action)
    if overrides(policy, "get_actions"):
        return functools.partial(_get_action_as_one_row, policy)
    way_forward = "move that into get_action or env_action, or use evaluate"
    refuse_overrides(policy, ["act"], caller, way_forward)
    return policy.get_action


def _get_action_as_one_row(
    policy: Policy, observation: Any, deterministic: bool
) -> tuple[Any, dict[str, Any]]:
    batch = call_acting(policy.get_actions, [observation], deterministic)
    return map_leaves(lambda rows: rows[0], batch)


def evaluate(
    env: Env,
    model: Agent,
    episodes: int = 10,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    max_path_length: int = 100_000,
) -> NDArray[np.float64]:
    """Runs episodes in a single environment, and returns their total rewards, `[episodes]`.

    Args:
        env: A Gymnasium environment.
        model: A policy or a `DiscreteMLPQFunction`.
        episodes: How many episodes to run.
        deterministic: Takes the most likely actions instead of samples.
        seed: Episode i resets the environment with `seed + i`.
        max_path_length: Ends an episode after this many steps.
    """
    require_agent(model, "act")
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
    act = _act_of(model, deterministic)
    rescaled = rescaling_for(model, env)

    returns = np.zeros(episodes)
    for episode in range(episodes):
        observation, _ = reset_env(env, None if seed is None else seed + episode)
        with own_episodes(model) if isinstance(model, Policy) else model.frozen():
            for _ in range(max_path_length):
                env_action = rescaled(act(observation))
                observation, reward, terminated, truncated, _ = step_env(env, env_action)
                returns[episode] += reward
                if terminated or truncated:
                    break
    return returns


def _act_of(model: Agent, deterministic: bool) -> Callable[[Any], Any]:
    """The function from an observation to the environment's action.

    That is `act`, but for a subclass that overrides `get_actions` alone, which `act` would skip.
    """
    if not isinstance(model, Policy):
        return model.act
    if overrides(model, "act") or not overrides(model, "get_actions"):
        return lambda observation: call_acting(model.act, observation, deterministic)
    get_action = get_action_of(model, "evaluate")
    return lambda observation: model.env_action(get_action(observation, deterministic)[0])


def collect(
    envs: VectorEnv,
    policy: Policy,
    n_steps: int,
    *,
    max_overrun: int = 10_000,
    deterministic: bool = False,
    seed: int | Sequence[int | None] | None = None,
) -> list[Path]:
    """Runs whole episodes in a vector environment, and returns a list of paths as in `rollout`.

    It resets the environments first, so every path starts at the beginning of an episode. For a
    fixed number of steps per environment, as in PPO, use a `Collector`.

    Args:
        envs: A Gymnasium vector environment, in any autoreset mode.
        policy: The policy that acts.
        n_steps: The minimum number of steps in all paths together.
        max_overrun: Once there are `n_steps`, each running episode gets up to this many more steps
            to end. If it does not end, its path is neither `terminated` nor `truncated`.
        deterministic: Takes the most likely actions instead of samples.
        seed: Passed to `envs.reset`.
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
    with own_episodes(policy):
        steps, episodes = _run_episodes(run, n_steps, max_overrun, deterministic)
    table = stacked(steps)
    paths = [_cut_out(table, episode) | episode.ending._asdict() for episode in episodes]
    return [with_orders(path, policy) for path in paths]


class _Episode(NamedTuple):
    """Where an episode lies among the steps of a vector environment."""

    env: int
    times: slice
    ending: Ending


def _run_episodes(
    run: Run, steps_wanted: int, overrun_left: int, deterministic: bool
) -> tuple[list[Step], list[_Episode]]:
    """Steps `run` for as long as `collect` promises. Gives the steps, and the episodes in them.

    Once there are enough steps, an environment stops being recorded when its episode ends. It still
    steps along with the others.
    """
    steps: list[Step] = []
    episodes = []
    starts = np.zeros(len(run.flat), int)  # when each environment's running episode began
    is_recorded = np.ones(len(run.flat), bool)
    while is_recorded.any():
        if steps_wanted <= 0:
            if not overrun_left:
                break
            overrun_left -= 1
        steps_wanted -= int(np.count_nonzero(is_recorded & ~run.resetting))
        step = run.step(deterministic)
        steps.append(step)
        for env, ending in step.endings.items():
            if is_recorded[env]:
                episodes.append(_Episode(env, slice(starts[env], len(steps)), ending))
        starts[run.starting] = len(steps)
        if steps_wanted <= 0:
            is_recorded &= ~(run.resetting | run.starting)
    for env in np.flatnonzero(is_recorded).tolist():
        cut_short = Ending(False, False, run.flat[env].copy())
        episodes.append(_Episode(env, slice(starts[env], len(steps)), cut_short))
    return steps, episodes


def _cut_out(table: dict[str, Any], episode: _Episode) -> Path:
    """A copy of one episode's share of each `[time, envs, ...]` array in `table`."""
    path = {}
    for key, entry in table.items():
        if isinstance(entry, dict):
            path[key] = _cut_out(entry, episode)
        else:
            path[key] = entry[episode.times, episode.env].copy()
    return path
