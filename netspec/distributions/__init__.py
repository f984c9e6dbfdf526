"""Distributions, each with NumPy methods and their `_sym` forms on tensors."""

from netspec.distributions.base import Distribution
from netspec.distributions.discrete import Bernoulli, Categorical, MultiCategorical
from netspec.distributions.gaussian import DiagonalGaussian, SquashedGaussian

__all__ = [
    "Bernoulli",
    "Categorical",
    "DiagonalGaussian",
    "Distribution",
    "MultiCategorical",
    "SquashedGaussian",
]
