"""Critics: the value of a state, or of an action in it."""

from netspec.q_functions.base import QFunction
from netspec.q_functions.continuous import ContinuousMLPQFunction
from netspec.q_functions.critic import Critic
from netspec.q_functions.discrete import DiscreteMLPQFunction
from netspec.q_functions.value import MLPValueFunction

__all__ = [
    "ContinuousMLPQFunction",
    "Critic",
    "DiscreteMLPQFunction",
    "MLPValueFunction",
    "QFunction",
]
