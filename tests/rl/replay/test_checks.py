"""A step is stored as it was taken, or refused."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from netspec import EnvSpec, NetspecError, rl
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from tests.rl.replay.steps import LINE, PAIR, SPEC

IMAGE = Box(0, 255, 2, "uint8")
COUNTS = Box(-(2**62), 2**62, 2, "int64")
ODD = 2**24 + 1  # the first integer that float32 cannot hold


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
@pytest.mark.parametrize(
    ("space", "as_action", "good", "bad"),
    [
        (IMAGE, False, [0, 255.0], [[0, 300], [1.5, 0], [-1, 0], [1 + 1e-9, 0]]),
        (COUNTS, False, [2**24, -(2**40)], [[0, ODD], [-float(ODD), 0], [2**60 + 1, 0]]),
        (COUNTS, True, [2**40, 0.5], [[0, ODD]]),
        (Discrete(3), True, 2.0, [1.5, 3, -1, 1 + 1e-9]),
        (Discrete(2, ODD), True, ODD, [ODD - 1]),
        (MultiDiscrete([2, 3]), True, [1, 2], [[2, 1], [0, 0.5]]),
        (MultiBinary(2), True, [True, False], [[2, 0], [0.5, 1], [-1, 0]]),
    ],
)
def test_a_value_is_stored_exactly_or_refused(cls, space, as_action, good, bad):
    buffer = cls(
        EnvSpec(LINE.observation_space, space) if as_action else EnvSpec(space, LINE.action_space),
        9,
        n_step=2,
    )

    def step(value):
        return ([0], value, 0, [0]) if as_action else (good, [0], 0, value)

    def path(value):
        x, action, reward, last = step(value)
        return {
            "observations": [x],
            "actions": [action],
            "rewards": [reward],
            "last_observation": last,
            "terminated": 1,
        }

    buffer.add(*step(good), False)
    before = pickle.dumps(buffer)
    for value in bad:
        with pytest.raises(NetspecError, match="actions" if as_action else "next_observations"):
            buffer.add(*step(value), True)
        with pytest.raises(NetspecError, match="actions" if as_action else "next_observations"):
            buffer.add_paths([path(good), path(value)])
    assert pickle.dumps(buffer) == before
    buffer.add(*step(good), True)
    buffer.add_paths([path(good)])
    assert len(buffer) == 3
    assert (
        buffer.sample(30)["actions" if as_action else "next_observations"].tolist() == [good] * 30
    )


def test_only_the_integer_parts_of_an_observation_must_be_exact():
    buffer = rl.ReplayBuffer(
        EnvSpec(Dict({"real": Box(0, 1e9, 1), "count": COUNTS}), Discrete(2)), 9
    )
    good = {"real": [ODD], "count": [1, 2]}
    buffer.add(good, 0, ODD, good, True)
    path = {
        "observations": [[ODD, 1, 2]],
        "actions": [0],
        "rewards": [0],
        "last_observation": [0, 1, ODD],
    }
    with pytest.raises(NetspecError, match=f"cannot hold the integer {ODD}"):
        buffer.add(good | {"count": [ODD, 0]}, 0, 0, good, True)
    with pytest.raises(NetspecError, match=f"next_observations .* cannot hold the integer {ODD}"):
        buffer.add_paths([path | {"terminated": True}])
    assert (len(buffer), buffer.sample(1)["observations"].tolist()) == (1, [[2**24, 1, 2]])


def test_an_array_that_the_environment_reuses_is_refused():
    array = np.zeros(1)
    buffer = rl.ReplayBuffer(SPEC, 9)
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
    goal = np.ones(1)
    buffer = rl.ReplayBuffer(PAIR, 9)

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
