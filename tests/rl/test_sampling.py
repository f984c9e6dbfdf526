"""Whole episodes: `rollout`, `collect` and `evaluate`."""

import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec import NetspecError, rl
from netspec.policies import CategoricalMLPPolicy, GaussianGRUPolicy
from tests.helpers import assert_close, assert_equal, randomize
from tests.rl.envs import VECTOR_ENVS, Counter, OldGym, OldSteps, OldVectorEnv, SeededOldGym, VecEnv


def check(path, policy):
    length = path["observations"][0, 0]
    steps = len(path["rewards"])
    assert_equal(
        [path["observations"][:, 1], path["rewards"]], [np.arange(steps), np.arange(steps) + 1]
    )
    assert_equal(path["last_observation"], np.array([length, steps]))
    assert (path["terminated"], path["truncated"]) == (
        steps == length and steps % 2 == 1,
        steps == length and steps % 2 == 0,
    )
    assert_equal(path["agent_infos"]["prev_action"], np.concatenate([[[0]], path["actions"][:-1]]))
    batch = rl.pad_paths([path])
    assert_close(
        policy.dist_info(batch["observations"], batch["agent_infos"])["mean"],
        batch["agent_infos"]["mean"],
    )


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("n_steps", [1, 9, 10, 31])
def test_collect_records_only_real_transitions(mode, n_steps):
    envs = gym.vector.SyncVectorEnv(
        [lambda n=n: Counter(n) for n in (1, 4, 7)], autoreset_mode=mode
    )
    policy = randomize(GaussianGRUPolicy(envs, hidden_dim=3, seed=0))
    whole = rl.collect(envs, policy, n_steps)
    cut = rl.collect(envs, policy, n_steps, max_overrun=0)
    for path in whole + cut:
        check(path, policy)
    assert all(path["terminated"] or path["truncated"] for path in whole)
    assert n_steps <= len(rl.concat_paths(cut)["rewards"]) < n_steps + 3
    assert n_steps <= len(rl.concat_paths(whole)["rewards"]) < n_steps + 12


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("kind", VECTOR_ENVS)
def test_repeated_collects_agree_with_gymnasium_s_statistics(kind, mode):
    inner = VECTOR_ENVS[kind](
        [functools.partial(Counter, n) for n in (2, 3, 7)], autoreset_mode=mode
    )
    statistics = gym.wrappers.vector.RecordEpisodeStatistics(inner)
    with contextlib.closing(gym.wrappers.vector.DictInfoToList(statistics)) as envs:
        policy = randomize(GaussianGRUPolicy(envs, hidden_dim=3, seed=0))
        for n_steps, max_overrun in [(20, 99), (6, 0), (9, 0), (1, 99), (20, 99)]:
            statistics.length_queue.clear()
            statistics.return_queue.clear()
            paths = rl.collect(envs, policy, n_steps, max_overrun=max_overrun)
            for path in paths:
                check(path, policy)
            theirs = set(zip(statistics.length_queue, statistics.return_queue, strict=True))
            ours = {
                (len(p["rewards"]), sum(p["rewards"]))
                for p in paths
                if p["terminated"] or p["truncated"]
            }
            assert ours <= theirs <= {(2, 3), (3, 6), (7, 28)}
        assert len(ours) == 3


def test_collect_does_not_depend_on_what_a_worker_did_before():
    makers = [functools.partial(Counter, n) for n in (1, 2)]
    expected = rl.collect(
        gym.vector.SyncVectorEnv(makers), GaussianGRUPolicy(Counter(1), seed=0), 5
    )
    with contextlib.closing(gym.vector.AsyncVectorEnv(makers, shared_memory=False)) as envs:
        for own_steps in range(4):
            envs.reset()
            for _ in range(own_steps):
                envs.step(np.zeros((2, 1), np.float32))
            assert_equal(rl.collect(envs, GaussianGRUPolicy(envs, seed=0), 5), expected)


@pytest.mark.parametrize(
    ("run", "cls", "cause"),
    [
        *((run, OldGym, "reset takes no seed") for run in (rl.rollout, rl.evaluate)),
        *(
            (run, SeededOldGym, "not an observation and an info")
            for run in (rl.rollout, rl.evaluate)
        ),
        *((run, OldSteps, "4 values") for run in (rl.rollout, rl.evaluate)),
        *((run, VecEnv, "reset takes no seed.*VecEnv") for run in (rl.collect, rl.evaluate)),
        (rl.collect, OldVectorEnv, "before Gymnasium 1.0"),
        (
            rl.evaluate,
            lambda n: gym.vector.SyncVectorEnv([lambda: Counter(n)]),
            "single environment",
        ),
    ],
)
def test_other_kinds_of_environment_are_refused(run, cls, cause):
    policy = GaussianGRUPolicy(Counter(3))
    policy.get_actions(np.ones((2, 2)))
    state = policy.get_state()
    with pytest.raises(NetspecError, match=cause):
        run(cls(3), policy, 5)
    assert_equal(policy.get_state(), state)


def test_rollout_leaves_the_policy_s_episodes_alone():
    policy = randomize(GaussianGRUPolicy(Counter(5), hidden_dim=3))
    policy.get_actions(np.ones((2, 2)))
    state = policy.get_state()
    for limit, steps in [(None, 5), (3, 3)]:
        path = rl.rollout(Counter(5), policy, limit)
        assert len(path["rewards"]) == steps
        check(path, policy)
    assert_equal(policy.get_state(), state)


def test_collect_is_repeatable_on_a_natively_vectorized_environment():
    envs = gym.make_vec("CartPole-v1", 4)
    assert_equal(
        *(rl.collect(envs, CategoricalMLPPolicy(envs, seed=0), 100, seed=1) for _ in range(2))
    )
    with pytest.raises(NetspecError, match="vector environment"):
        rl.collect(gym.make("CartPole-v1"), CategoricalMLPPolicy(envs), 10)


def test_a_natively_vectorized_environment_takes_one_seed():
    policy = netspec.policies.CategoricalMLPPolicy("CartPole-v1")
    with pytest.raises(
        NetspecError, match="CartPoleVectorEnv draws for all its environments from one generator"
    ):
        rl.collect(gym.make_vec("CartPole-v1", 2), policy, 1, seed=[1, 2])
    [path] = rl.collect(gym.make_vec("CartPole-v1", 1), policy, 1, seed=[1])
    assert_equal(path["observations"][0], gym.make_vec("CartPole-v1", 1).reset(seed=1)[0][0])


def test_what_holds_a_policy_is_refused_with_the_way_to_it():
    policy = CategoricalMLPPolicy("CartPole-v1")
    hints = {
        "pass the module's .model": netspec.to_torch(policy),
        "one of its members: actor": netspec.Models({"actor": policy.to_spec()}),
        "with its get_actions": policy.population([policy.get_param_values()]),
    }
    for hint, holder in hints.items():
        for run in (rl.evaluate, rl.rollout):
            with pytest.raises(NetspecError, match=hint):
                run(gym.make("CartPole-v1"), holder)
        with pytest.raises(NetspecError, match=hint):
            rl.collect(gym.make_vec("CartPole-v1", 1), holder, 1)
