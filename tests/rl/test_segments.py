"""The collector, advantages on its segments, and vector steps in a replay buffer."""

import contextlib
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiBinary, Text

import netspec
from netspec import NetspecError, rl
from netspec.policies import (
    CategoricalGRUPolicy,
    GaussianGRUPolicy,
    GaussianLSTMPolicy,
    GaussianMLPPolicy,
    MLPPolicy,
)
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.rl.test_rl import VECTOR_ENVS, Counter, OldGym, OldVectorEnv, VecEnv

MODES, LENGTHS = list(gym.vector.AutoresetMode), (1, 4, 7)
NEXT_STEP, SAME_STEP, DISABLED = (
    gym.vector.AutoresetMode[x] for x in ("NEXT_STEP", "SAME_STEP", "DISABLED")
)
WRAPPERS = gym.wrappers.vector


class Informative(Counter):
    def reset(self, **options):
        return super().reset(**options)[0], {"clock": -1.0}

    def step(self, action):
        *result, _ = super().step(action)
        ending = {"won": np.bool_(result[2])} if result[2] or result[3] else {}
        return *result, {
            "clock": float(self.now[1]),
            "view": self.now,
            "deep": {"x": 2},
            "text": "a",
        } | ending


class Opaque(gym.vector.VectorWrapper):
    """A wrapper of a user's own, which may count on the autoreset step."""

    def step(self, actions):
        return self.env.step(actions)


def counters(mode=NEXT_STEP, kind="sync", lengths=LENGTHS):
    return VECTOR_ENVS[kind](
        [functools.partial(Informative, n) for n in lengths], autoreset_mode=mode
    )


def recurrent(cls=GaussianGRUPolicy, **options):
    return randomize(cls(Counter(1), hidden_dim=3, heads={"value": 1}, seed=0, **options))


def joined(segments, key):
    return np.concatenate([segment[key] for segment in segments], 1)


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


@pytest.mark.parametrize("mode", [NEXT_STEP, DISABLED])
def test_wrappers_that_only_transform_leave_every_step_valid(mode):
    envs = WRAPPERS.ClipReward(WRAPPERS.FlattenObservation(counters(mode)), max_reward=99)
    check_counters([segment := rl.Collector(envs, recurrent()).collect(9)])
    assert segment["valids"].all()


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
    collector, segments = rl.Collector(counters(), policy.compile() if compiled else policy), []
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

    envs, policy = gym.make_vec("CartPole-v1", 2, "sync"), MLPPolicy("CartPole-v1", seed=0)
    expected = np.array([gym.make("CartPole-v1").reset(seed=seed)[0] for seed in (5, 6)])
    assert_equal(first(collector := rl.Collector(envs, policy, seed=np.int64(5))), expected)
    collector.reset([6, 5])
    assert_equal(first(collector), expected[::-1])
    assert_equal(first(rl.Collector(gym.make("CartPole-v1"), policy, seed=5)), expected[:1])


class Game(gym.Env):
    """Only one tool is legal at a time, and none after the third step."""

    observation_space = gym.spaces.Dict(clock=Discrete(4), legal=MultiBinary(3), mission=Text(9))
    action_space = gym.spaces.Dict(move=gym.spaces.Box(0, 4, (2,)), tool=Discrete(3))

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return self.view(), {}

    def view(self):
        return {
            "clock": self.clock,
            "legal": np.int8(np.arange(3) == self.clock),
            "mission": "unread",
        }

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["tool"] == self.clock
        self.clock += 1
        return self.view(), 1, False, self.clock == 3, {}


def player():
    options = {
        "action_mask": "legal",
        "observation_keys": ["clock"],
        "feature_network": [{"type": "gru", "num_units": 3}],
    }
    return randomize(MLPPolicy(Game(), rescale_actions=True, seed=0, **options))


def games(mode):
    return gym.vector.SyncVectorEnv([Game] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("envs", [Game(), *map(games, MODES), Opaque(games(NEXT_STEP))])
def test_masks_and_dicts(envs):
    policy = player()
    collector, buffer = rl.Collector(envs, policy), rl.ReplayBuffer(policy.env_spec, 99, seed=0)
    for _ in range(2):
        check_replayable(policy, segment := collector.collect(4))
        buffer.add_segment(segment)
    for batch in (rl.flatten_segment(segment), buffer.sample(20)):
        clock = batch["observations"][:, :4].argmax(1)
        assert_equal(batch["actions"][:, 2:], np.eye(3)[clock])
        assert_equal(batch["next_observations"], np.hstack([np.eye(4), np.eye(4, 3)])[clock + 1])


def test_a_bad_argument_changes_nothing_and_after_a_failed_step_new_episodes_start():
    envs, policy = counters(), recurrent()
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
    returns, envs.envs[2].step = collector.episode_returns, None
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


@pytest.mark.parametrize("wrap", [lambda x: x, Opaque])
@pytest.mark.parametrize(
    "policy", [recurrent(), randomize(GaussianMLPPolicy(Counter(1), heads={"value": 1}, seed=0))]
)
def test_head_values_are_those_of_each_episode_alone(policy, wrap):
    collector = rl.Collector(wrap(counters()), policy)
    segments = [collector.collect(length) for length in (5, 3, 9)]
    values, following = np.concatenate([rl.head_values(policy, segment) for segment in segments], 2)
    for i, t in np.argwhere(joined(segments, "valids")):
        start = t - int(joined(segments, "observations")[i, t, 1])
        seen = np.vstack(
            [
                joined(segments, "observations")[i, start : t + 1],
                joined(segments, "next_observations")[i, t],
            ]
        )
        done = np.vstack([[0], joined(segments, "actions")[i, start : t + 1]])
        expected = policy.head("value", seen[None], {"prev_action": done[None]})[0, -2:, 0]
        assert_close(np.array([values[i, t], following[i, t]]), expected)


def test_gae_and_returns_on_a_segment_are_those_of_stable_baselines3():
    import torch
    from stable_baselines3.common.buffers import RolloutBuffer

    rewards, values, following = normal(3, 5, 20)
    terminated, truncated = normal(2, 5, 20, seed=1) > 0.9
    done, ends = terminated | truncated, {"terminated": terminated, "truncated": truncated}
    assert (terminated & truncated).any()

    def theirs(gae_lambda):
        buffer = RolloutBuffer(
            20, Counter.action_space, Counter.action_space, "cpu", gae_lambda, 0.9, n_envs=5
        )
        buffer.rewards[:] = (
            rewards + 0.9 * following * (truncated & ~terminated)
        ).T  # as its collector does
        buffer.values[:], buffer.episode_starts[1:] = values.T, done.T[:-1]
        buffer.compute_returns_and_advantage(torch.tensor(following[:, -1]), done[:, -1])
        return buffer

    unread = np.where(terminated | ~(truncated | (np.arange(20) == 19)), np.nan, following)
    assert_close(rl.gae(rewards, values, 0.9, 0.8, unread, **ends), theirs(0.8).advantages.T)
    assert_close(rl.discounted_returns(rewards, 0.9, unread, **ends), theirs(1).returns.T)
    truncated[:, :-1], done[:, :-1] = False, terminated[:, :-1]
    assert_close(
        rl.gae(rewards, values, 0.9, 0.8, following[:, -1], **ends), theirs(0.8).advantages.T
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"terminated": None}, "expected terminated="),
        ({"truncated": np.zeros((3, 2))}, "expected truncated="),
        ({"truncated": np.full((2, 3), 0.5)}, "a boolean for each"),
        ({"truncated": np.ones((2, 3))}, "truncated before the last step"),
        ({"last_value": 0.0}, r"last_value of shape \(2, 3\) or \(2,\)"),
        ({"last_value": np.zeros(3)}, "last_value of shape"),
        ({"discount": 2}, "discount"),
    ],
)
def test_what_gae_refuses(options, cause):
    x = np.zeros((2, 3))
    with pytest.raises(NetspecError, match=cause):
        rl.gae(
            x,
            x,
            **{
                "discount": 1,
                "gae_lambda": 1,
                "last_value": x[:, 0],
                "terminated": x,
                "truncated": x,
            }
            | options,
        )


def contents(buffer):
    batch = buffer.sample(2000)
    rows = np.column_stack(
        [batch[key] for key in ("observations", "rewards", "next_observations", "discounts")]
    )
    return sorted(
        map(
            tuple,
            rows[np.unique(batch["indices"], return_index=True)[1]].astype(float).round(4).tolist(),
        )
    )


def by_definition(taken, n_step):
    """What a buffer holds after `taken[n]` steps in the environment of length n, with a discount of 0.5."""
    rows = []
    for n, count in taken.items():
        for step in range(count):
            t, stop = step % n, min(step % n + n_step, n)
            reward = sum(0.5 ** (k - t) * (k + 1) for k in range(t, stop))
            if step + stop - t <= count:
                rows.append(
                    (n, t, reward, n, stop, 0 if stop == n and n % 2 else 0.5 ** (stop - t))
                )
    return sorted(rows)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("cls", "n_step"), [(rl.ReplayBuffer, 1), (rl.ReplayBuffer, 2), (rl.PrioritizedReplayBuffer, 3)]
)
def test_vector_steps_and_segments_give_each_environment_s_own_transitions(
    mode, cls, n_step, tmp_path
):
    def new():
        return cls(Counter(1), 99, n_step=n_step, discount=0.5, seed=0)

    envs, buffer, actions = counters(mode), new(), np.zeros((3, 1), np.float32)
    observations, _ = envs.reset()
    for t in range(12):
        buffer.add_step(envs, observations, actions, result := envs.step(actions))
        observations, done = result[0], result[2] | result[3]
        if mode == DISABLED:
            observations, _ = envs.reset(options={"reset_mask": done})
        buffer = pickle.loads(pickle.dumps(buffer))
        if t in (3, 6):
            netspec.Checkpoints(tmp_path).save(t, buffer=buffer)
            netspec.Checkpoints(tmp_path).restore_or_initialize(buffer=(buffer := new()))
    taken = {1: 6, 4: 10, 7: 11} if mode == NEXT_STEP else dict.fromkeys(LENGTHS, 12)
    assert contents(buffer) == by_definition(taken, n_step)

    collector, buffer = rl.Collector(Opaque(envs), recurrent()), new()
    for length in (1, 4, 2, 5):
        buffer.add_segment(collector.collect(length))
    assert contents(buffer) == by_definition(taken, n_step)


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_vector_step_of_dicts(mode):
    envs, buffer = (
        WRAPPERS.DictInfoToList(games(mode)),
        rl.ReplayBuffer(player().env_spec, 99, seed=0),
    )
    observations, _ = envs.reset()
    for _ in range(5):
        actions = {"move": np.ones((2, 2), np.float32), "tool": observations["clock"] % 3}
        buffer.add_step(envs, observations, actions, result := envs.step(actions))
        observations = result[0]
    batch = buffer.sample(50)
    assert len(buffer) == (8 if mode == NEXT_STEP else 10)
    assert_equal(batch["next_observations"][:, :4].argmax(1), batch["actions"][:, 2:].argmax(1) + 1)


@pytest.mark.parametrize("lengths", [[7], [7, 7]])
def test_n_step_returns_do_not_cross_into_episodes_that_replace_unfinished_ones(lengths):
    buffer, envs = (
        rl.ReplayBuffer(Counter(1), 99, n_step=5, discount=0.5, seed=0),
        counters(lengths=lengths),
    )
    buffer.add_segment(rl.Collector(Counter(7), recurrent()).collect(2))
    assert not len(buffer)
    actions = np.zeros((len(lengths), 1), np.float32)
    buffer.add_step(envs, envs.reset()[0], actions, envs.step(actions))
    assert contents(buffer) == [(7, 0, 2, 7, 2, 0.25), (7, 1, 2, 7, 2, 0.5)]


def test_a_refused_step_or_segment_leaves_the_buffer_as_it_was():
    envs, buffer, actions = (
        counters(),
        rl.ReplayBuffer(Counter(1), 99, n_step=2, seed=0),
        np.zeros((3, 1), np.float32),
    )
    buffer.add_segment(segment := rl.Collector(envs, recurrent()).collect(2))
    before, observations, result = pickle.dumps(buffer), envs.reset()[0], envs.step(actions)
    for arguments, cause in [
        ((envs, observations, [[0], [0], [np.nan]], result), "actions that are finite"),
        ((envs, observations[:2], actions, result), "observations for each of the 3"),
        ((envs, observations, 0, result), "actions for each of the 3"),
        ((envs, result[0], actions, result), "from before the step"),
        ((envs, observations, actions, result[:4]), "five results"),
        ((Counter(1), observations, actions, result), "vector environment"),
    ]:
        with pytest.raises(NetspecError, match=cause):
            buffer.add_step(*arguments)
    for wrong, cause in [
        (segment | {"rewards": [[0, 0], [0, 0], [0, np.inf]]}, "rewards that are finite"),
        (segment | {"rewards": segment["rewards"].T}, r"\['rewards'\] has shape"),
        (rl.flatten_segment(segment), "a Collector's segment"),
    ]:
        with pytest.raises(NetspecError, match=cause):
            buffer.add_segment(wrong)
    assert pickle.dumps(buffer) == before


def test_no_autoreset_is_stored_and_no_real_step_dropped_across_resets_refusals_and_two_vector_envs():
    buffer, actions = (
        rl.ReplayBuffer(Counter(1), 99, discount=0.5, seed=0),
        np.zeros((1, 1), np.float32),
    )
    both = [counters(lengths=[n]) for n in (3, 4)]
    seen = [envs.reset()[0] for envs in both]

    def step(i, action=actions):
        before, seen[i] = seen[i], (result := both[i].step(actions))[0]
        buffer.add_step(both[i], before, action, result)

    for i in [0, 1] * 6:
        step(i)
    assert contents(buffer) == by_definition({3: 5, 4: 5}, 1)
    step(0)
    seen[0] = both[0].reset()[0]  # in the place of the autoreset
    step(0), step(0)
    with pytest.raises(NetspecError, match="finite"):
        step(0, actions * np.nan)  # the episode's last
    step(0)
    assert contents(buffer) == by_definition({3: 8, 4: 5}, 1)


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


def test_a_user_s_observation_wrapper_sees_each_step_once():
    class Counting(gym.vector.VectorObservationWrapper):
        calls = 0

        def observations(self, observations):
            self.calls += 1
            return observations

    check_counters([rl.Collector(envs := Counting(counters()), recurrent()).collect(10)])
    assert envs.calls == 11
