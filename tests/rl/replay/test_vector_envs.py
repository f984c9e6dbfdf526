"""A vector environment's steps and a collector's segments in a buffer."""

import pickle

import numpy as np
import pytest

import netspec
from netspec import NetspecError, rl
from tests.helpers import assert_equal
from tests.rl.envs import (
    DISABLED,
    LENGTHS,
    MODES,
    NEXT_STEP,
    SAME_STEP,
    WRAPPERS,
    Counter,
    Opaque,
    counters,
    games,
    player,
    recurrent,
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
            t = step % n
            stop = min(step % n + n_step, n)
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

    envs = counters(mode)
    buffer = new()
    actions = np.zeros((3, 1), np.float32)
    observations, _ = envs.reset()
    for t in range(12):
        buffer.add_step(envs, observations, actions, result := envs.step(actions))
        observations = result[0]
        done = result[2] | result[3]
        if mode == DISABLED:
            observations, _ = envs.reset(options={"reset_mask": done})
        buffer = pickle.loads(pickle.dumps(buffer))
        if t in (3, 6):
            netspec.Checkpoints(tmp_path).save(t, buffer=buffer)
            netspec.Checkpoints(tmp_path).restore_or_initialize(buffer=(buffer := new()))
    taken = {1: 6, 4: 10, 7: 11} if mode == NEXT_STEP else dict.fromkeys(LENGTHS, 12)
    assert contents(buffer) == by_definition(taken, n_step)

    collector = rl.Collector(Opaque(envs), recurrent())
    buffer = new()
    for length in (1, 4, 2, 5):
        buffer.add_segment(collector.collect(length))
    assert contents(buffer) == by_definition(taken, n_step)


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_vector_step_of_dicts(mode):
    envs = WRAPPERS.DictInfoToList(games(mode))
    buffer = rl.ReplayBuffer(player().env_spec, 99, seed=0)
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
    buffer = rl.ReplayBuffer(Counter(1), 99, n_step=5, discount=0.5, seed=0)
    envs = counters(lengths=lengths)
    buffer.add_segment(rl.Collector(Counter(7), recurrent()).collect(2))
    assert not len(buffer)
    actions = np.zeros((len(lengths), 1), np.float32)
    buffer.add_step(envs, envs.reset()[0], actions, envs.step(actions))
    assert contents(buffer) == [(7, 0, 2, 7, 2, 0.25), (7, 1, 2, 7, 2, 0.5)]


def test_a_refused_step_or_segment_leaves_the_buffer_as_it_was():
    envs = counters()
    buffer = rl.ReplayBuffer(Counter(1), 99, n_step=2, seed=0)
    actions = np.zeros((3, 1), np.float32)
    buffer.add_segment(segment := rl.Collector(envs, recurrent()).collect(2))
    before = pickle.dumps(buffer)
    observations = envs.reset()[0]
    result = envs.step(actions)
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
    buffer = rl.ReplayBuffer(Counter(1), 99, discount=0.5, seed=0)
    actions = np.zeros((1, 1), np.float32)
    both = [counters(lengths=[n]) for n in (3, 4)]
    seen = [envs.reset()[0] for envs in both]

    def step(i, action=actions):
        before = seen[i]
        seen[i] = (result := both[i].step(actions))[0]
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
