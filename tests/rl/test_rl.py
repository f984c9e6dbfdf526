import contextlib
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest

from netspec import NetspecError, rl
from netspec.policies import CategoricalMLPPolicy, GaussianGRUPolicy
from tests.helpers import assert_close, assert_equal, normal, randomize


class Counter(gym.Env):
    """Shows its length and its clock, in one array that it reuses. An odd length terminates, an even one truncates."""

    observation_space, action_space = (
        gym.spaces.Box(0, np.inf, (2,)),
        gym.spaces.Box(-0.1, 0.1, (1,)),
    )

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        assert not options
        self.now = np.float32([self.length, 0])
        return self.now, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.now[1] += 1
        over = self.now[1] == self.length
        return (
            self.now,
            float(self.now[1]),
            over and self.length % 2 == 1,
            over and self.length % 2 == 0,
            {},
        )


def check(path, policy):
    length, steps = path["observations"][0, 0], len(path["rewards"])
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
    whole, cut = rl.collect(envs, policy, n_steps), rl.collect(envs, policy, n_steps, max_overrun=0)
    for path in whole + cut:
        check(path, policy)
    assert all(path["terminated"] or path["truncated"] for path in whole)
    assert n_steps <= len(rl.concat_paths(cut)["rewards"]) < n_steps + 3
    assert n_steps <= len(rl.concat_paths(whole)["rewards"]) < n_steps + 12


VECTOR_ENVS = {
    "sync": gym.vector.SyncVectorEnv,
    "async": gym.vector.AsyncVectorEnv,
    "async through pipes": functools.partial(gym.vector.AsyncVectorEnv, shared_memory=False),
}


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


class OldGym(Counter):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        return self.now, 0.0, False, {}


class SeededOldGym(OldGym):
    def reset(self, seed=None):
        return super().reset()


class OldSteps(OldGym):
    reset = Counter.reset


class VecEnv(OldGym):
    """As stable-baselines3 has it."""

    num_envs = 1


class OldVectorEnv(VecEnv):
    def reset(self, seed):
        return np.zeros((1, 2)), {}

    def step(self, actions):
        return np.zeros((1, 2)), [0], [True], [False], {"final_observation": np.ones((1, 2))}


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


def test_batches():
    paths = [
        {
            "rewards": np.ones(n),
            "infos": {"a": np.full((n, 2), n)},
            "terminated": True,
            "last_observation": np.ones(2),
            "score": 3,
        }
        for n in (1, 2)
    ]
    assert_equal(
        rl.concat_paths(paths),
        {
            "rewards": np.ones(3),
            "valids": np.ones(3),
            "infos": {"a": np.array([[1, 1], [2, 2], [2, 2]])},
        },
    )
    valids = np.array([[1, 0], [1, 1]])
    assert_equal(
        rl.pad_paths(paths),
        {
            "rewards": valids,
            "valids": valids,
            "infos": {"a": np.array([[[1, 1], [0, 0]], [[2, 2], [2, 2]]])},
        },
    )
    paths[1]["advantages"] = np.ones(3)
    with pytest.raises(NetspecError, match=r"paths\[0\]\['advantages'\] is missing"):
        rl.pad_paths(paths)
    with pytest.raises(NetspecError, match=r"has shape \(3,\), expected \(2,\)"):
        rl.concat_paths(paths[1:])


@pytest.mark.parametrize("terminated", [True, False])
def test_returns_and_gae_match_their_definitions(terminated):
    class FirstFeature:
        def predict(self, path):
            return path["observations"][:, 0]

    rewards, values = normal(6), normal(7, seed=1)
    path = {
        "rewards": rewards,
        "observations": values[:6, None],
        "last_observation": values[6:],
        "terminated": terminated,
    }
    rl.add_advantages([path], FirstFeature(), discount=0.9, gae_lambda=0.8, normalize=False)
    values = values * np.append(np.ones(6), not terminated)
    deltas = rewards + 0.9 * values[1:] - values[:-1]
    assert_close(
        path["advantages"],
        np.array([sum(0.72**k * d for k, d in enumerate(deltas[t:])) for t in range(6)]),
    )
    assert_close(
        path["returns"],
        np.array(
            [sum(0.9**k * r for k, r in enumerate([*rewards[t:], values[6]])) for t in range(6)]
        ),
    )


def test_the_linear_baseline_fits_its_own_features():
    def path(seed):
        x = 6 * normal(1000, 2, seed=seed)
        return {
            "observations": x,
            "returns": 3
            + np.clip(x[:, 0], -10, 10) ** 2
            - np.clip(x[:, 1], -10, 10)
            + (np.arange(1000) / 300) ** 3,
        }

    baseline = rl.LinearFeatureBaseline()
    assert not baseline.predict(path(0)).any()
    baseline.fit([path(0), path(1)])
    assert_close(pickle.loads(pickle.dumps(baseline)).predict(path(2)), path(2)["returns"], 1e-4)


def test_a_logdir_may_be_in_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with rl.Log(1, "~/run") as log:
        log(1, loss=2)
    assert [event.parent for event in tmp_path.rglob("events.*")] == [tmp_path / "home/run"]
