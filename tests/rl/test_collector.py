"""A collector's segments, in every autoreset mode."""

import contextlib
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest

from netspec import NetspecError, rl
from netspec.policies import CategoricalGRUPolicy, GaussianLSTMPolicy, MLPPolicy
from tests.helpers import ROOT, assert_close, assert_equal, randomize
from tests.rl.envs import (
    DISABLED,
    LENGTHS,
    MODES,
    NEXT_STEP,
    SAME_STEP,
    VECTOR_ENVS,
    WRAPPERS,
    Counter,
    Game,
    Informative,
    OldGym,
    OldVectorEnv,
    Opaque,
    VecEnv,
    counters,
    games,
    joined,
    player,
    recurrent,
)


def check_counters(segments, lengths=LENGTHS):
    """Each environment's valid steps are those that it takes alone, with none missing."""
    for i, n in enumerate(lengths):
        real = joined(segments, "valids")[i] > 0
        clock = np.arange(real.sum()) % n
        expected = {
            "observations": np.stack([np.full_like(clock, n), clock], 1),
            "next_observations": np.stack([np.full_like(clock, n), clock + 1], 1),
            "rewards": clock + 1,
            "resets": clock == 0,
            "terminated": (clock == n - 1) & (n % 2 == 1),
            "truncated": (clock == n - 1) & (n % 2 == 0),
        }
        assert_equal({key: joined(segments, key)[i, real] for key in expected}, expected)


def check_replayable(policy, segment):
    memory = {key: segment[key] for key in ("resets", "initial_state") if policy.recurrent}
    found = policy.dist_info(segment["observations"], segment["agent_infos"], **memory)
    assert_close(found, {key: segment["agent_infos"][key] for key in found})
    for start in (
        0,
        segment["valids"].shape[1] // 2,
    ):  # agent_infos alone say where any stretch begins
        infos = {key: x[:, start:] for key, x in segment["agent_infos"].items()}
        assert_close(
            policy.dist_info(segment["observations"][:, start:], infos),
            {key: infos[key] for key in found},
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", VECTOR_ENVS)
def test_every_mode_gives_the_same_segments(kind, mode):
    def run(envs):
        collector = rl.Collector(
            envs, recurrent(), info_keys={"clock": None, "view": None, "deep/x": None, "won": False}
        )
        return [collector.collect(length) for length in (5, 1, 2, 9)]

    with contextlib.closing(counters(mode, kind)) as envs:
        segments = run(envs)
    check_counters(segments)
    for segment in segments:
        batch = rl.flatten_segment(segment)
        expected = {
            "clock": batch["rewards"],
            "view": batch["next_observations"],
            "won": batch["terminated"],
        }
        assert_equal(batch["env_infos"], expected | {"deep/x": 2 * batch["valids"]})
        assert batch["env_infos"]["won"].dtype == bool
        check_replayable(recurrent(), segment)
    if (kind, mode) != ("async through pipes", NEXT_STEP):
        assert_equal(segments, run(counters(SAME_STEP)))
        assert joined(segments, "valids").all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("outer", [lambda x: x, WRAPPERS.DictInfoToList, Opaque])
def test_finished_episodes_agree_with_gymnasium_s_statistics(mode, outer):
    statistics = WRAPPERS.RecordEpisodeStatistics(counters(mode))
    collector = rl.Collector(
        outer(statistics), recurrent(), info_keys={"episode/r": 0, "clock": None}
    )
    segments = []
    for length in (3, 1, 6, 8):
        statistics.return_queue.clear()
        statistics.length_queue.clear()
        segments.append(segment := collector.collect(length))
        assert collector.episode_returns.tolist() == list(statistics.return_queue)
        assert collector.episode_lengths.tolist() == list(statistics.length_queue)
        ended = (segment["terminated"] | segment["truncated"]).T
        assert_equal(segment["env_infos"]["episode/r"].T[ended], collector.episode_returns)
        assert_equal(segment["env_infos"]["clock"], segment["rewards"])
    check_counters(segments)
    assert joined(segments, "valids").all() == (outer is not Opaque or mode != NEXT_STEP)


@pytest.mark.parametrize("wrap", [lambda envs: envs, WRAPPERS.DictInfoToList])
def test_the_info_of_a_same_step_reset_is_no_step_s(wrap):
    class Announcing(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"level": 5.0}

    envs = gym.vector.SyncVectorEnv(
        [lambda: Announcing(2), lambda: Announcing(3)], autoreset_mode=SAME_STEP
    )
    assert (
        not rl.Collector(wrap(envs), recurrent(), info_keys={"level": 0.0})
        .collect(6)["env_infos"]["level"]
        .any()
    )


@pytest.mark.parametrize("mode", [NEXT_STEP, DISABLED])
def test_wrappers_that_only_transform_leave_every_step_valid(mode):
    envs = WRAPPERS.ClipReward(WRAPPERS.FlattenObservation(counters(mode)), max_reward=99)
    check_counters([segment := rl.Collector(envs, recurrent()).collect(9)])
    assert segment["valids"].all()


def test_a_user_s_observation_wrapper_sees_each_step_once():
    class Counting(gym.vector.VectorObservationWrapper):
        calls = 0

        def observations(self, observations):
            self.calls += 1
            return observations

    check_counters([rl.Collector(envs := Counting(counters()), recurrent()).collect(10)])
    assert envs.calls == 11


def test_observations_in_shared_memory_are_not_transformed_twice():
    inner = gym.vector.AsyncVectorEnv([functools.partial(Counter, n) for n in LENGTHS], copy=False)
    options = {"func": lambda x: x + 1, "observation_space": None}
    with contextlib.closing(
        WRAPPERS.VectorizeTransformObservation(inner, gym.wrappers.TransformObservation, **options)
    ) as envs:
        segment = rl.Collector(envs, recurrent()).collect(9)
    check_counters(
        [segment | {key: segment[key] - 1 for key in ("observations", "next_observations")}]
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make_vec("CartPole-v1", 3),  # it ignores a mask, and resets all
        lambda: WRAPPERS.NormalizeObservation(
            gym.make_vec("CartPole-v1", 3, "sync")
        ),  # it refuses one
    ],
)
def test_where_environments_cannot_be_reset_singly_the_autoreset_steps_are_not_valid(make):
    policy = randomize(CategoricalGRUPolicy("CartPole-v1", hidden_dim=3, seed=0))
    collector = rl.Collector(make(), policy, seed=0)
    segments = [collector.collect(10) for _ in range(8)]
    ended = joined(segments, "terminated")
    assert ended.sum() > 3
    assert_equal(joined(segments, "valids")[:, 1:], ~ended[:, :-1])
    assert_equal(joined(segments, "resets")[:, 2:], ended[:, :-2])
    assert_equal(
        joined(segments, "next_observations")[:, :-1], joined(segments, "observations")[:, 1:]
    )
    for segment in segments:
        check_replayable(policy, segment)
        assert rl.flatten_segment(segment)["rewards"].all()


@pytest.mark.parametrize("compiled", [False, True])
def test_the_policy_may_be_trained_and_used_between_segments(compiled):
    policy = recurrent(GaussianLSTMPolicy, squash=True, rescale_actions=True)
    collector = rl.Collector(counters(), policy.compile() if compiled else policy)
    segments = []
    for seed in range(4):
        policy.reset()
        policy.get_actions(np.ones((2, 2)))
        state = randomize(policy, seed).get_state()
        segments.append(collector.collect(4))
        check_replayable(policy, segments[-1])
        assert_equal(policy.get_state(), state)
    check_counters(segments)
    actions = joined(segments, "actions")
    previous = np.concatenate([segment["agent_infos"]["prev_action"] for segment in segments], 1)
    assert_equal(
        previous, np.where(joined(segments, "resets")[..., None], 0, np.roll(actions, 1, 1))
    )
    assert np.abs(actions).max() > 0.1  # raw, while the environment insists on its own bounds


def test_segments_end_to_end_are_one_long_one_also_for_a_single_environment_and_a_copy():
    whole = rl.Collector(counters(lengths=[4]), recurrent(), info_keys=["view"]).collect(11)
    collector = rl.Collector(Informative(4), recurrent(), info_keys=["view"])
    parts = [collector.collect(6), pickle.loads(pickle.dumps(collector)).collect(5)]
    for key in ("observations", "next_observations", "actions", "resets", "truncated", "rewards"):
        assert_equal(joined(parts, key), whole[key])
    assert_equal(parts[0]["env_infos"]["view"], parts[0]["next_observations"])


def test_seeds():
    def first(collector):
        return collector.collect(3, deterministic=True)["observations"][:, 0]

    envs = gym.make_vec("CartPole-v1", 2, "sync")
    policy = MLPPolicy("CartPole-v1", seed=0)
    expected = np.array([gym.make("CartPole-v1").reset(seed=seed)[0] for seed in (5, 6)])
    assert_equal(first(collector := rl.Collector(envs, policy, seed=np.int64(5))), expected)
    collector.reset([6, 5])
    assert_equal(first(collector), expected[::-1])
    assert_equal(first(rl.Collector(gym.make("CartPole-v1"), policy, seed=5)), expected[:1])


@pytest.mark.parametrize("envs", [Game(), *map(games, MODES), Opaque(games(NEXT_STEP))])
def test_masks_and_dicts(envs):
    policy = player()
    collector = rl.Collector(envs, policy)
    buffer = rl.ReplayBuffer(policy.env_spec, 99, seed=0)
    for _ in range(2):
        check_replayable(policy, segment := collector.collect(4))
        buffer.add_segment(segment)
    for batch in (rl.flatten_segment(segment), buffer.sample(20)):
        clock = batch["observations"][:, :4].argmax(1)
        assert_equal(batch["actions"][:, 2:], np.eye(3)[clock])
        assert_equal(batch["next_observations"], np.hstack([np.eye(4), np.eye(4, 3)])[clock + 1])


def test_a_bad_argument_changes_nothing_and_after_a_failed_step_new_episodes_start():
    envs = counters()
    policy = recurrent()
    collector = rl.Collector(envs, policy)
    segments = [collector.collect(2)]
    for call in (
        lambda: collector.collect(0),
        lambda: collector.collect(2.5),
        lambda: collector.reset([1]),
    ):
        with pytest.raises(NetspecError, match=r"length|seed"):
            call()
    check_counters([*segments, collector.collect(3)])
    returns = collector.episode_returns
    envs.envs[2].step = None
    with pytest.raises(TypeError):
        collector.collect(3)
    assert policy.get_state() == {}
    assert collector.episode_returns is returns
    del envs.envs[2].step
    check_counters([collector.collect(8)])
    assert set(collector.episode_returns) == {1, 10, 28}


@pytest.mark.parametrize(
    ("envs", "options", "cause"),
    [
        ("CartPole-v1", {}, "envs: expected an environment"),
        (OldGym(3), {}, "reset takes no seed"),
        (VecEnv(3), {}, "VecEnv"),
        (OldVectorEnv(3), {}, "before Gymnasium 1.0"),
        (counters(), {"info_keys": "clock"}, "a list of names"),
        (counters(), {"info_keys": ["clok"]}, "no 'clok', only .*clock"),
        (counters(), {"info_keys": ["won"]}, "give a default"),
        (counters(), {"info_keys": ["text"]}, "expected numbers"),
        (counters(), {"info_keys": ["deep"]}, "outer/inner"),
    ],
)
def test_what_the_collector_refuses(envs, options, cause):
    with pytest.raises(NetspecError, match=cause):
        rl.Collector(envs, recurrent(), **options).collect(3)


@pytest.mark.parametrize(
    "name",
    [
        "one, feed-forward",
        "one, recurrent",
        "one, masked",
        "several, feed-forward",
        "several, recurrent",
    ],
)
def test_a_collector_of_format_2_goes_on_as_it_did(name):
    stored = pickle.loads((ROOT / "tests/data/formats/2/collector.pkl").read_bytes())[name]
    collector = pickle.loads(stored["pickle"])
    twin = pickle.loads(pickle.dumps(collector))
    segment = collector.collect(4)
    assert_equal(twin.collect(4), segment)
    infos = segment["agent_infos"]  # format 2's had no entries for a recurrent policy's memory
    segment["agent_infos"] = {key: infos[key] for key in infos if not key.startswith("memory/")}
    assert_close(segment, stored["segment"])
    assert_close(collector.episode_returns, stored["episode_returns"])
    assert_equal(collector.episode_lengths, stored["episode_lengths"])
