"""What a fit reports."""

from dataclasses import dataclass

import numpy as np

from netspec.ops import Array
from netspec.optimizers import OptimizationResult
from netspec.regressors.data import Data, resolution


@dataclass(frozen=True)
class FitResult(OptimizationResult):
    """What one call of a regressor's `fit` did. The figures are weighted, and are for the rows that it was given.

    Attributes:
        converged: Whether fitting has stopped making progress on these rows, with no trust region holding it back.
            It does not say that the fit is good; `r2` does.
        r2: For each output, the share of the targets' variance that the mean (or the probability) explains. For a
            target that does not vary, it is 1 if that is met and 0 if not.
        rmse: For each output, the root mean squared error, in the targets' units.
    """

    converged: bool
    r2: tuple[float, ...]
    rmse: tuple[float, ...]


def report(
    result: OptimizationResult, data: Data, before: Array, after: Array, converged: bool | None
) -> FitResult:
    """Adds what the expected targets `before` and `after` the step show. They also decide a `converged` of None."""
    targets = data.statistics(data.ys, constant_std=0)
    errors = np.array([data.mean(np.square(expected - data.ys)) for expected in (before, after)])
    variance, rmse = np.square(targets["std"]), np.sqrt(errors[1])
    unexplained = errors / np.where(
        variance > 0, variance, np.maximum(np.square(targets["mean"]), 1)
    )
    r2 = np.where(variance > 0, 1 - unexplained[1], rmse <= resolution(targets["mean"]))
    if (
        converged is None
    ):  # a step of a few evaluations gains little even far from a minimum, so it has to show less
        gain = np.abs(unexplained[1] - unexplained[0]).max()
        converged = result.accepted and bool(gain < 1e-3 * min(result.evaluations / 20, 1))
    return FitResult(
        **vars(result), converged=converged, r2=tuple(r2.tolist()), rmse=tuple(rmse.tolist())
    )
