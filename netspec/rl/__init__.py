"""The small parts that algorithms share. Whole algorithms are users' code."""

from netspec.rl.baselines import LinearFeatureBaseline, RegressorBaseline
from netspec.rl.collector import Collector
from netspec.rl.exploration import (
    EpsilonGreedy,
    Exploration,
    GaussianNoise,
    OrnsteinUhlenbeckNoise,
    ParameterNoise,
)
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
from netspec.rl.segments import flatten_segment, head_values

__all__ = [
    "Collector",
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
    "flatten_segment",
    "gae",
    "head_values",
    "pad_paths",
    "rollout",
]
