"""Critics: the value of an action in a state."""

from netspec.q_functions.base import QFunction
from netspec.q_functions.continuous import ContinuousMLPQFunction
from netspec.q_functions.discrete import DiscreteMLPQFunction

__all__ = ["ContinuousMLPQFunction", "DiscreteMLPQFunction", "QFunction"]
