"""What a fit reports: the optimizer's result, and how well the predictions meet the targets."""

from dataclasses import dataclass

import numpy as np

from netspec.ops import Array
from netspec.optimizers import OptimizationResult
from netspec.regressors.data import Data, resolution

_LEAST_GAIN = 1e-3  # in R², for a fit of `_FULL_FIT` evaluations or more
_FULL_FIT = 20


@dataclass(frozen=True)
class FitResult(OptimizationResult):
    """The result of one call of a regressor's `fit`.

    The figures are measured on the data that `fit` was given, weighted by any `sample_weight`.

    Attributes:
        converged: Whether fitting has stopped making progress on these data, with no trust region
            holding it back. It does not say that the fit is good; `r2` does.
        r2: R² for each output: the fraction of the targets' variance that the predicted mean (or
            probability) explains. For a constant target, it is 1 if the predictions match, else 0.
        rmse: For each output, the root mean squared error, in the targets' units.
    """

    converged: bool
    r2: tuple[float, ...]
    rmse: tuple[float, ...]


def report(
    result: OptimizationResult, data: Data, before: Array, after: Array, converged: bool | None
) -> FitResult:
    """Adds the figures of a fit to the optimizer's `result`.

    `before` and `after` are the predicted means of the targets. Where the optimizer cannot tell
    whether it has `converged`, the fit has if it changed no output's R² by much.
    """
    targets = data.statistics(data.ys, constant_std=0)
    variance = np.square(targets["std"])
    error_before = data.mean(np.square(before - data.ys))
    error_after = data.mean(np.square(after - data.ys))
    rmse = np.sqrt(error_after)

    # A constant target has no variance to compare its error with, so its size stands in.
    varies = variance > 0
    scale = np.where(varies, variance, np.maximum(np.square(targets["mean"]), 1))
    is_met = rmse <= resolution(targets["mean"])
    r2 = np.where(varies, 1 - error_after / scale, is_met)

    if converged is None:
        gain = np.abs(error_after / scale - error_before / scale).max()
        # A fit of few evaluations gains little even far from a minimum, so its threshold is lower.
        threshold = _LEAST_GAIN * min(result.evaluations / _FULL_FIT, 1)
        converged = result.accepted and bool(gain < threshold)
    return FitResult(
        **vars(result), converged=converged, r2=tuple(r2.tolist()), rmse=tuple(rmse.tolist())
    )
