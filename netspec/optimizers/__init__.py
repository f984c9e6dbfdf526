"""Optimizers of a model's flat vector. A loss is `loss(params, batch) -> scalar`."""

from netspec.optimizers.base import OptimizationResult, Optimizer
from netspec.optimizers.conjugate_gradient import ConjugateGradientOptimizer
from netspec.optimizers.functions import MeanKL

__all__ = ["ConjugateGradientOptimizer", "MeanKL", "OptimizationResult", "Optimizer"]
