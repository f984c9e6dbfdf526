"""The small parts that algorithms share. Whole algorithms are users' code."""

from netspec.rl.baselines import LinearFeatureBaseline, RegressorBaseline
from netspec.rl.exploration import EpsilonGreedy, Exploration, GaussianNoise, OrnsteinUhlenbeckNoise, ParameterNoise
from netspec.rl.log import Log
from netspec.rl.paths import concat_paths, pad_paths
from netspec.rl.pop_art import PopArt
from netspec.rl.replay import PrioritizedReplayBuffer, ReplayBuffer
from netspec.rl.returns import add_advantages, discounted_returns, gae
from netspec.rl.sampling import collect, evaluate, rollout
from netspec.rl.schedules import (
    ConstantSchedule,
    ExponentialSchedule,
    InverseTimeSchedule,
    NaturalExponentialSchedule,
    PiecewiseSchedule,
    PolynomialSchedule,
    Schedule,
)

__all__ = [
    "ConstantSchedule",
    "EpsilonGreedy",
    "Exploration",
    "ExponentialSchedule",
    "GaussianNoise",
    "InverseTimeSchedule",
    "LinearFeatureBaseline",
    "Log",
    "NaturalExponentialSchedule",
    "OrnsteinUhlenbeckNoise",
    "ParameterNoise",
    "PiecewiseSchedule",
    "PolynomialSchedule",
    "PopArt",
    "PrioritizedReplayBuffer",
    "RegressorBaseline",
    "ReplayBuffer",
    "Schedule",
    "add_advantages",
    "collect",
    "concat_paths",
    "discounted_returns",
    "evaluate",
    "gae",
    "pad_paths",
    "rollout",
]
