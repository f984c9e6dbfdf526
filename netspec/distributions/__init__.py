"""Distributions, each with NumPy methods and their TensorFlow `_sym` forms."""

from netspec.distributions.base import Distribution
from netspec.distributions.discrete import Bernoulli, Categorical, MultiCategorical
from netspec.distributions.gaussian import DiagonalGaussian, SquashedGaussian

__all__ = ["Bernoulli", "Categorical", "DiagonalGaussian", "Distribution", "MultiCategorical", "SquashedGaussian"]
