"""Regressors for real targets.

`DeterministicMLPRegressor` minimizes the squared error. `GaussianMLPRegressor` could maximize the
likelihood, but that weights each squared error by 1/σ². An easy output soon has a small σ, and then
starves the hard ones. So it minimizes this sum, for each row and output:

    precision · (mean - target)² / 2  -  std_weight · log N(errors; 0, σ²)

The first term fits the mean, with a `precision` that is chosen to be fair to every output. The
second fits σ to the `errors` that the mean had when the solve began. Those two and `std_weight` are
constants of the batch, so the objective's value and gradient agree, as L-BFGS needs.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.imports import no_autograph
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Fraction,
    Nonlinearity,
    Positive,
    Size,
    Sizes,
    SomeSizes,
)
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian
from netspec.layers.base import nonlinearity_of
from netspec.models.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.optimizers import LbfgsOptimizer, OptimizationResult, Optimizer, PenaltyLbfgsOptimizer
from netspec.regressors.base import Regressor
from netspec.regressors.data import Data
from netspec.regressors.objective import Outputs, Rows, TrustRegion
from netspec.regressors.probabilistic import ProbabilisticRegressor

# Without a floor, a target that is met exactly would have a likelihood with no maximum.
_MIN_STD = 1e-6
# How much a trust-region step favours the mean. The KL of moving a mean grows as 1/σ², so σ had
# better shrink last.
_MEAN_FIRST = 10.0
# A std is too narrow if its logarithm should be larger by more than this.
_TOO_NARROW = 0.1
# The largest such misfit that counts, so that the weight from it stays within float32.
_MAX_MISFIT = 20


@register
class GaussianMLPRegressor(ProbabilisticRegressor):
    """Predicts a mean and a standard deviation for real-valued targets.

    The default optimizer is penalty L-BFGS, or L-BFGS with `use_trust_region=False`. The mean
    minimizes the squared error, divided by each target's variance, and the standard deviation
    maximizes the likelihood of the mean's errors. The likelihood alone would weight each output by
    1/σ², so the easy outputs would dominate.

    Args:
        normalize_outputs: Standardizes the targets by their mean and std in the latest fit.
        learn_std: With False, a standard deviation that is the same for all inputs is not trained.
        init_std: The initial standard deviation, in standardized units with `normalize_outputs`.
        adaptive_std: Computes the standard deviation from the input, with a separate MLP.
        std_share_network: Computes the standard deviation from the mean's last hidden layer.
        std_hidden_sizes: The hidden layers' widths in the MLP of `adaptive_std`.
        std_nonlinearity: That MLP's activation function; by default, `hidden_nonlinearity`.
        subsample_factor: The fraction of the examples that the optimizer sees in each fit.
        mean_network: A network or its spec, to use for the mean instead of the default MLP.
    """

    _supersedes = {  # noqa: RUF012
        "use_trust_region": ("step_size",),
        "mean_network": MLP_OPTIONS,
        "adaptive_std": ("learn_std",),
        "std_share_network": ("learn_std", "std_hidden_sizes", "std_nonlinearity"),
    }
    _needs = {"std_hidden_sizes": "adaptive_std", "std_nonlinearity": "adaptive_std"}  # noqa: RUF012

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        normalize_outputs: Flag = True,
        learn_std: Flag = True,
        init_std: Positive = 1.0,
        adaptive_std: Flag = False,
        std_share_network: Flag = False,
        std_hidden_sizes: Sizes = (32, 32),
        std_nonlinearity: Nonlinearity | None = None,
        subsample_factor: Fraction = 1.0,
        mean_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        self.distribution = DiagonalGaussian(output_dim)
        self._subsample_factor = subsample_factor
        self._std_varies = adaptive_std or std_share_network
        mean = self._network("mean_network", mean_network)
        std_mlp = {
            "hidden_sizes": std_hidden_sizes,
            "hidden_nonlinearity": std_nonlinearity or self._mlp["hidden_nonlinearity"],
        }
        self._l_raw_std = raw_std(
            self._wiring,
            mean,
            self._l_features,
            initial=std_to_raw(init_std, softplus=False),
            learn=learn_std,
            shared=std_share_network,
            adaptive=std_mlp if adaptive_std else None,
        )
        self._complete(
            outputs=[mean, LogStd(self._l_raw_std, _MIN_STD, softplus=False)],
            offsets=[mean, self._l_raw_std] if normalize_outputs else [],
            default=PenaltyLbfgsOptimizer if self._use_trust_region else LbfgsOptimizer,
        )

    def _objective(self, outputs: Outputs, batch: Rows) -> Array:
        """The sum at the top of this module, for each row."""
        mean, log_std = outputs
        mean_term = ops.sum(batch["precision"] * ops.square(mean - batch["ys"]), -1) / 2
        zero_mean = 0 * batch["errors"]
        std_term = self._losses([zero_mean, log_std], batch["errors"])
        return mean_term + batch["std_weight"] * std_term

    def _optimize(
        self, optimizer: Optimizer, data: Data, region: TrustRegion | None = None
    ) -> OptimizationResult:
        """Within a trust region, one solve moves the mean and the std, which share the KL.

        Without one, they take turns. A solve fits the mean alone, and the std is then scaled to its
        errors in closed form. A std that depends on the input needs a second solve, for both.
        """
        errors = self._errors(data)
        precision = self._error_weights(data, errors, is_bounded=region is not None)

        def solve(errors: Array, std_weight: float) -> OptimizationResult:
            return self._run_optimizer(
                optimizer, data, region, errors=errors, std_weight=std_weight, precision=precision
            )

        if region:
            return solve(errors, std_weight=1.0)

        result = solve(errors, std_weight=0.0)
        errors = self._errors(data)
        std_has_moved = self._calibrate(data, errors)
        if std_has_moved and not result.accepted:
            reason = f"fitted the std; for the mean, {result.reason}"
            result = replace(result, accepted=True, reason=reason)
        if not (self._std_varies and result.accepted):
            return result

        # The std may share layers with the mean. At this weight, neither term outweighs the other.
        balance = float(np.mean(data.mean(precision * np.square(errors))))
        second = solve(errors, std_weight=balance)
        self._calibrate(data, self._errors(data))
        reason = second.reason if second.accepted else result.reason
        return replace(result, reason=reason, evaluations=result.evaluations + second.evaluations)

    def _error_weights(self, data: Data, errors: Array, is_bounded: bool) -> Array:
        """The weight of each squared error of the mean, `[n, output_dim]`.

        An output counts by 1 over its targets' variance. One that is far off would then starve the
        others, so it counts by 1 over its mean squared error.
        """
        [ys] = self._standardized([data.ys])
        variance = data.statistics(ys, constant_std=1)["std"] ** 2
        mean_squared_error = data.mean(np.square(errors))
        per_output = 1 / np.maximum(variance, mean_squared_error)
        if is_bounded:
            # The mean goes first. But a std that is too narrow must not wait, so its output gets
            # the likelihood's own weight, 1/σ².
            misfit = np.minimum(self._misfit(data, errors), _MAX_MISFIT)
            likelihood_weight = np.exp(2 * misfit) / mean_squared_error
            per_output = np.where(misfit > _TOO_NARROW, likelihood_weight, _MEAN_FIRST * per_output)
        return per_output * self._row_weights(data)

    def _row_weights(self, data: Data) -> Array:
        """1/σ, so that noisy rows do not swamp quiet ones (Seitzer et al., 2022).

        It is `[n, output_dim]`, with a mean of 1 in each output.
        """
        _, log_std = self._predictions(data.xs)
        log_std = np.float64(log_std)
        std = np.exp(log_std - log_std.max(0))
        # Rows that are not fitted yet look noisy too. A floor keeps the others from starving them.
        floor = 0.1 * np.sqrt(data.mean(np.square(std)))
        weights = 1 / np.maximum(std, floor)
        return weights / data.mean(weights)

    def _errors(self, data: Data) -> Array:
        """The size of the mean's errors, `[n, output_dim]`, in standardized units."""
        mean, _ = self._predictions(data.xs)
        [mean] = self._standardized([mean])
        [ys] = self._standardized([data.ys])
        return np.maximum(np.abs(ys - mean), _MIN_STD)

    def _misfit(self, data: Data, errors: Array) -> Array:
        """What to add to each output's log std to make `errors` most likely."""
        with np.errstate(all="ignore"):
            log_std = np.float64(self.get_output(self._l_raw_std, data.xs))
            z_scores = errors * np.exp(-log_std)
            return np.log(data.mean(np.square(z_scores))) / 2

    def _calibrate(self, data: Data, errors: Array) -> bool:
        """Scales each std, unless it is frozen, to make `errors` most likely. Says if any moved."""
        trained = self.get_param_dict(**{"trainable": True, **self._optimizer_tags()})
        offset = f"{self._graph.names[self._l_raw_std]}/{'b' if self._std_varies else 'param'}"
        shift = self._misfit(data, errors)
        if offset not in trained or not 1e-5 < np.abs(shift).max() < np.inf:
            return False
        self.set_param_dict({offset: trained[offset] + shift}, strict=False)
        return True


@register
class DeterministicMLPRegressor(Regressor):
    """Predicts real-valued targets. It minimizes the mean squared error, by default with L-BFGS.

    Args:
        output_nonlinearity: The activation function of the output layer. By default there is none.
        normalize_outputs: Standardizes the targets. It has no effect if the network ends in a
            nonlinearity, since that would shift the range of the outputs.
        network: A network or its spec, to use instead of the default MLP.
    """

    _supersedes = {"network": (*MLP_OPTIONS, "output_nonlinearity")}  # noqa: RUF012

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        output_nonlinearity: Nonlinearity | None = None,
        normalize_outputs: Flag = True,
        network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        output = self._network("network", network, output_nonlinearity=output_nonlinearity)
        is_scaled = normalize_outputs and nonlinearity_of(output) is ops.identity
        self._complete([output], offsets=[output] if is_scaled else [], default=LbfgsOptimizer)

    @no_autograph
    def predict_sym(self, xs: Any, params: Array | None = None, **mode: Any) -> Array:
        """`predict` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        return self._predictions_sym(xs, params, mode)[0]

    def _losses(self, outputs: Outputs, ys: Array) -> Array:
        return ops.mean(ops.square(outputs[0] - ys), -1)
