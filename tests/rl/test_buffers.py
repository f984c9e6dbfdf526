"""A replay buffer stores the steps that were taken, and its copies have them."""

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec import EnvSpec, NetspecError, rl
from netspec.spaces import Box, Dict, Discrete
from tests.helpers import assert_close, assert_equal

ONE = Box(-99, 99, (1,))
SPEC = EnvSpec(ONE, Discrete(2))
PAIR = EnvSpec(Dict({"place": ONE, "goal": ONE}), Discrete(2))


def walk(buffer, times):
    """Step t goes from t to t + 1 for a reward of t. Every fourth one terminates."""
    for t in times:
        buffer.add([t], 0, t, [t + 1], t % 4 == 3)
    return buffer


def stored(buffer):
    """`{observation: (reward, next observation, discount)}`."""
    batch = buffer.sample(500, step=0)
    columns = batch["rewards"], batch["next_observations"][:, 0], batch["discounts"]
    return dict(zip(batch["observations"][:, 0].tolist(), zip(*columns, strict=True), strict=True))


def test_returns_stop_at_a_reset_that_no_flag_marked():
    buffer = walk(rl.ReplayBuffer(SPEC, 10, n_step=3, discount=0.5), [0, 1, 10, 11])
    assert stored(buffer) == {0: (0.5, 2, 0.25), 1: (1, 2, 0.5), 10: (15.5, 12, 0), 11: (11, 12, 0)}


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


def test_a_schedule_for_beta_moves_with_each_sample_or_with_the_step():
    buffer = walk(
        rl.PrioritizedReplayBuffer(SPEC, 9, alpha=1, beta=rl.PolynomialSchedule(0, 1, 10)), range(2)
    )
    buffer.update_priorities([0, 1], [1.0, 4.0])
    assert_close([buffer.sample(200)["weights"].min() for _ in range(3)], [1, 0.25**0.1, 0.25**0.2])
    assert_close([buffer.sample(200, step)["weights"].min() for step in (0, 5, 10)], [1, 0.5, 0.25])


def test_an_array_that_the_environment_reuses_is_refused():
    array, buffer = np.zeros(1), rl.ReplayBuffer(SPEC, 9)
    for following in (array, array[:]):
        with pytest.raises(NetspecError, match="the same array"):
            buffer.add(array, 0, 0, following, False)
    parts = {"place": array, "goal": np.ones(1)}
    with pytest.raises(NetspecError, match="the same array"):
        rl.ReplayBuffer(PAIR, 9).add(parts, 0, 0, dict(parts), False)
    envs = gym.make_vec("CartPole-v1", 2, vectorization_mode="sync", vector_kwargs={"copy": False})
    with pytest.raises(NetspecError, match="the same array"):
        rl.ReplayBuffer(envs, 9).add_step(envs, envs.reset()[0][:], [0, 0], envs.step([0, 0]))

    buffer.add(array, 0, 0, array.copy(), False)
    array.flags.writeable = False
    buffer.add(array, 0, 0, array, False)
    rl.ReplayBuffer(EnvSpec(Discrete(2), Discrete(2)), 9).add(1, 0, 0, 1, False)
    assert len(buffer) == 2


def test_a_shared_part_is_taken_while_it_is_constant():
    goal, buffer = np.ones(1), rl.ReplayBuffer(PAIR, 9)

    def add(t):
        buffer.add({"place": [t], "goal": goal}, 0, 0, {"place": [t + 1], "goal": goal}, False)

    add(0)
    add(1)
    goal += 1
    add(10)  # a new episode
    goal += 1
    with pytest.raises(NetspecError, match="the same array, and it changes"):
        add(11)
    assert len(buffer) == 3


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


def test_a_natively_vectorized_environment_takes_one_seed():
    policy = netspec.policies.CategoricalMLPPolicy("CartPole-v1")
    with pytest.raises(
        NetspecError, match="CartPoleVectorEnv draws for all its environments from one generator"
    ):
        rl.collect(gym.make_vec("CartPole-v1", 2), policy, 1, seed=[1, 2])
    [path] = rl.collect(gym.make_vec("CartPole-v1", 1), policy, 1, seed=[1])
    assert_equal(path["observations"][0], gym.make_vec("CartPole-v1", 1).reset(seed=1)[0][0])
