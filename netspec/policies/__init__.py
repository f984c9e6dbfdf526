"""Policies. Each is a network and a distribution; the named classes only choose the parts."""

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
