"""Distributions, each with NumPy methods and their TensorFlow `_sym` forms."""

from netspec.distributions.base import Distribution
from netspec.distributions.discrete import Bernoulli, Categorical
from netspec.distributions.gaussian import DiagonalGaussian

__all__ = ["Bernoulli", "Categorical", "DiagonalGaussian", "Distribution"]
