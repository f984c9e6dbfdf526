"""Policies. Each is a network and a distribution; the named classes only choose the parts.

`base.Policy` builds the graph and gives `dist_info`. Its parent, `acting.Acting`, has `get_action`,
and hands each step to an `actor.Actor`. `gaussian`, `categorical`, `deterministic` and `any_action`
have the named classes.
"""

from netspec.policies.any_action import MLPPolicy
from netspec.policies.base import Policy
from netspec.policies.categorical import (
    CategoricalConvPolicy,
    CategoricalGRUPolicy,
    CategoricalLSTMPolicy,
    CategoricalMLPPolicy,
    RecurrentCategoricalPolicy,
)
from netspec.policies.deterministic import DeterministicMLPPolicy
from netspec.policies.gaussian import GaussianGRUPolicy, GaussianLSTMPolicy, GaussianMLPPolicy
from netspec.policies.population import Population

__all__ = [
    "CategoricalConvPolicy",
    "CategoricalGRUPolicy",
    "CategoricalLSTMPolicy",
    "CategoricalMLPPolicy",
    "DeterministicMLPPolicy",
    "GaussianGRUPolicy",
    "GaussianLSTMPolicy",
    "GaussianMLPPolicy",
    "MLPPolicy",
    "Policy",
    "Population",
    "RecurrentCategoricalPolicy",
]
