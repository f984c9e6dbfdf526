"""A buffer's pickles, checkpoints and clones have its steps."""

import pickle

import pytest

import netspec
from netspec import EnvSpec, NetspecError, rl
from netspec.spaces import Box, Discrete
from tests.helpers import assert_close, assert_equal
from tests.rl.replay.steps import LINE, PAIR, SPEC, episodes, stored, walk


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
def test_a_buffer_pickles_and_checkpoints_mid_episode(cls, tmp_path):
    buffer = cls(LINE, 7, n_step=2, seed=0)
    episodes(buffer, [9])
    buffer.add([9], [0], 1, [10], False)
    netspec.Checkpoints(tmp_path).save(0, buffer=buffer)
    twins = [
        buffer,
        pickle.loads(pickle.dumps(buffer)),
        netspec.Checkpoints(tmp_path).restore()["buffer"],
    ]
    for twin in twins:
        episodes(twin, [2], start=10)
    assert_equal([twin.sample(30) for twin in twins[1:]], [buffer.sample(30)] * 2)


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
def test_a_buffer_goes_on_from_a_checkpoint_as_if_it_had_never_stopped(kind, tmp_path):
    def run(buffer, times):
        samples = []
        for t in times:
            buffer.add(
                {"place": [t], "goal": [0]}, 0, t / 7, {"place": [t + 1], "goal": [0]}, t % 5 == 4
            )
            if len(buffer):
                samples.append(buffer.sample(4))
            if len(buffer) and kind is rl.PrioritizedReplayBuffer:
                buffer.update_priorities(samples[-1]["indices"], samples[-1]["rewards"])
        return samples

    options = (
        {"beta": rl.PolynomialSchedule(0, 1, 30)} if kind is rl.PrioritizedReplayBuffer else {}
    )
    first, resumed = (kind(PAIR, 6, n_step=3, seed=0, **options) for _ in range(2))
    run(first, range(12))
    netspec.Checkpoints(tmp_path).save(1, {"buffer": first})
    netspec.Checkpoints(tmp_path).restore_or_initialize({"buffer": resumed})
    assert_equal(run(resumed, range(12, 20)), run(first, range(12, 20)))


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
@pytest.mark.parametrize(("capacity", "kept"), [(9, range(4, 13)), (3, range(10, 13))])
def test_a_clone_of_another_capacity_has_the_latest_steps_and_drops_the_oldest_first(
    kind, capacity, kept
):
    twin = walk(kind(SPEC, 5, n_step=2), range(10)).clone(capacity=capacity)
    unbroken = stored(walk(kind(SPEC, 99, n_step=2), range(14)))
    assert stored(walk(twin, range(10, 14))) == {t: unbroken[t] for t in kept}


def test_a_smaller_clone_keeps_the_demonstrations():
    buffer = rl.ReplayBuffer(SPEC, 6)
    path = {"observations": [[50], [51]], "actions": [0, 0], "rewards": [0, 0]}
    buffer.add_paths([path | {"last_observation": [52], "terminated": True}], demonstrations=True)
    assert stored(walk(walk(buffer, range(7)).clone(capacity=4), [7])).keys() == {50, 51, 6, 7}
    with pytest.raises(NetspecError, match="no room beside the 2 demonstrations"):
        buffer.clone(capacity=2)


def test_a_clone_follows_other_arguments_or_refuses_them():
    buffer = walk(rl.ReplayBuffer(SPEC, 9), range(5))
    assert stored(buffer.clone(discount=0.5)) == stored(
        walk(rl.ReplayBuffer(SPEC, 9, discount=0.5), range(5))
    )
    assert stored(buffer.clone(n_step=1, env_spec=EnvSpec(Box(0, 9, (1,)), Discrete(2)))) == stored(
        buffer
    )
    with pytest.raises(NetspecError, match="n_step: the stored transitions"):
        buffer.clone(n_step=2)
    with pytest.raises(NetspecError, match="env_spec: the stored steps"):
        buffer.clone(env_spec=PAIR)
    with pytest.raises(NetspecError, match="discount: the stored returns"):
        walk(rl.ReplayBuffer(SPEC, 9, n_step=2), [0]).clone(discount=0.5)
    assert len(rl.ReplayBuffer(SPEC, 9).clone(n_step=2, env_spec=PAIR)) == 0


def test_a_clone_with_another_alpha_has_the_priorities_of_the_same_errors():
    def prioritized(**options):
        buffer = walk(rl.PrioritizedReplayBuffer(SPEC, 9, seed=0, **options), range(3))
        buffer.update_priorities([0, 1, 2], [0.1, 2.0, 5.0])
        return buffer

    twin = prioritized().clone(alpha=0.9, epsilon=0.5)
    assert_close(
        walk(twin, [3]).sample(50), walk(prioritized(alpha=0.9, epsilon=0.5), [3]).sample(50)
    )
