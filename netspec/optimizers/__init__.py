"""Optimizers of a model's flat vector. A loss is `loss(params, batch) -> scalar`."""

from netspec.optimizers.base import Optimizer
from netspec.optimizers.conjugate_gradient import ConjugateGradientOptimizer, FiniteDifferenceHvp
from netspec.optimizers.first_order import FirstOrderOptimizer
from netspec.optimizers.functions import MeanKL
from netspec.optimizers.lbfgs import LbfgsOptimizer, PenaltyLbfgsOptimizer
from netspec.optimizers.objective import FlatObjective
from netspec.optimizers.step import OptimizationResult

__all__ = [
    "ConjugateGradientOptimizer",
    "FiniteDifferenceHvp",
    "FirstOrderOptimizer",
    "FlatObjective",
    "LbfgsOptimizer",
    "MeanKL",
    "OptimizationResult",
    "Optimizer",
    "PenaltyLbfgsOptimizer",
]
