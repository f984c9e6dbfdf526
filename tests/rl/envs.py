"""Small environments whose every step is known, and policies for them."""

import functools

import gymnasium as gym
import numpy as np

from netspec.policies import GaussianGRUPolicy, MLPPolicy
from tests.helpers import randomize

MODES = list(gym.vector.AutoresetMode)
NEXT_STEP = gym.vector.AutoresetMode.NEXT_STEP
SAME_STEP = gym.vector.AutoresetMode.SAME_STEP
DISABLED = gym.vector.AutoresetMode.DISABLED
LENGTHS = (1, 4, 7)
WRAPPERS = gym.wrappers.vector
VECTOR_ENVS = {
    "sync": gym.vector.SyncVectorEnv,
    "async": gym.vector.AsyncVectorEnv,
    "async through pipes": functools.partial(gym.vector.AsyncVectorEnv, shared_memory=False),
}


class Counter(gym.Env):
    """Shows its length and its clock, in one array that it reuses.

    An odd length terminates, and an even one truncates.
    """

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Box(-0.1, 0.1, (1,))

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


class Game(gym.Env):
    """Only one tool is legal at a time, and none after the third step."""

    observation_space = gym.spaces.Dict(
        clock=gym.spaces.Discrete(4), legal=gym.spaces.MultiBinary(3), mission=gym.spaces.Text(9)
    )
    action_space = gym.spaces.Dict(move=gym.spaces.Box(0, 4, (2,)), tool=gym.spaces.Discrete(3))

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
