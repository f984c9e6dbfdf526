"""Policies. Each is a network and a distribution; the named classes only choose the parts."""

from netspec.policies.base import Policy
from netspec.policies.categorical import CategoricalGRUPolicy, CategoricalLSTMPolicy, CategoricalMLPPolicy
from netspec.policies.gaussian import GaussianGRUPolicy, GaussianLSTMPolicy, GaussianMLPPolicy
from netspec.policies.population import Population

__all__ = [
    "CategoricalGRUPolicy",
    "CategoricalLSTMPolicy",
    "CategoricalMLPPolicy",
    "GaussianGRUPolicy",
    "GaussianLSTMPolicy",
    "GaussianMLPPolicy",
    "Policy",
    "Population",
]
