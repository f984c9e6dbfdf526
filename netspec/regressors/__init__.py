"""Regressors: `fit(xs, ys)` and `predict(xs)`, with their normalization inside the flat vector."""

from netspec.regressors.base import Regressor
from netspec.regressors.classifiers import BernoulliMLPRegressor, CategoricalMLPRegressor
from netspec.regressors.continuous import DeterministicMLPRegressor, GaussianMLPRegressor
from netspec.regressors.result import FitResult

__all__ = [
    "BernoulliMLPRegressor",
    "CategoricalMLPRegressor",
    "DeterministicMLPRegressor",
    "FitResult",
    "GaussianMLPRegressor",
    "Regressor",
]
