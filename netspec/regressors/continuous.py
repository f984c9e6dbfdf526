"""Regressors for real targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.imports import no_autograph
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Fraction,
    Function,
    Positive,
    Size,
    Sizes,
    SomeSizes,
    to_tags,
)
from netspec.core.plain import as_call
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
from netspec.regressors.probabilistic import ProbabilisticRegressor

_MIN_STD = (
    1e-6  # without a floor, a target that is met exactly would have a likelihood with no maximum
)
# How much a trust-region step favours the mean. The KL of moving a mean grows as 1/σ², so σ had better shrink last.
_MEAN_FIRST = 10.0


@register
class GaussianMLPRegressor(ProbabilisticRegressor):
    """Predicts a mean and a standard deviation. It fits by penalty L-BFGS, or by L-BFGS without the trust region.

    The mean is fitted by squared error, over each target's variance, and the standard deviation by the likelihood of
    the mean's errors. The likelihood alone would weight each output by 1/σ², so that easy ones starve the others.

    Args:
        normalize_outputs: Standardizes the targets by the statistics of the latest fit. `init_std` is in those units.
        adaptive_std: Gives the standard deviation an MLP of `std_hidden_sizes` and `std_nonlinearity`, which is by
            default the mean's.
        std_share_network: Makes it a second output on the mean's last hidden layer.
        subsample_factor: The share of the rows that the optimizer sees.
        mean_network: Takes the place of the MLP.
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
        std_nonlinearity: Function | None = None,
        subsample_factor: Fraction = 1.0,
        mean_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        self.distribution, self._subsample_factor = DiagonalGaussian(output_dim), subsample_factor
        mean = self._network("mean_network", mean_network)
        own = {
            "hidden_sizes": std_hidden_sizes,
            "hidden_nonlinearity": std_nonlinearity or self._mlp["hidden_nonlinearity"],
        }
        raw = raw_std(
            self._wiring,
            mean,
            self._l_features,
            initial=std_to_raw(init_std, softplus=False),
            learn=learn_std,
            shared=std_share_network,
            adaptive=own if adaptive_std else None,
        )
        default = PenaltyLbfgsOptimizer if self._use_trust_region else LbfgsOptimizer
        self._l_raw_std, self._std_varies = raw, adaptive_std or std_share_network
        outputs = [mean, LogStd(raw, _MIN_STD, softplus=False)]
        self._complete(outputs, [mean, raw] if normalize_outputs else None, default)

    def _objective(self, outputs: list[Array], batch: Any) -> Array:
        """The std sees the `errors` at the solve's start: they are data, so value and gradient agree for L-BFGS."""
        (mean, log_std), errors = outputs, batch["errors"]
        squares = ops.sum(batch["precision"] * ops.square(mean - batch["ys"]), -1) / 2
        return squares + batch["std_weight"] * self._losses([0 * errors, log_std], errors)

    def _optimize(
        self, optimizer: Optimizer, data: Data, constraint: Any = None, **more: Any
    ) -> OptimizationResult:
        ys, optimize = self._standardized([data.ys])[0], super()._optimize
        squared = data.mean(np.square(errors := self._errors(data)))
        # By its variance alone, an output that is far off would starve the others.
        precision = 1 / np.maximum(data.statistics(ys, constant_std=1)["std"] ** 2, squared)
        if (
            constraint
        ):  # a std that is too narrow must not wait, so there the weight is the likelihood's, 1/σ²
            misfit = np.minimum(
                self._misfit(data, errors), 20
            )  # so that the weight stays within float32
            precision = np.where(
                misfit > 0.1, np.exp(2 * misfit) / squared, _MEAN_FIRST * precision
            )
        more["precision"] = precision = precision * self._row_weights(data)

        def solve(errors: Array, std_weight: float) -> OptimizationResult:
            return optimize(
                optimizer, data, constraint, errors=errors, std_weight=std_weight, **more
            )

        if constraint:
            return solve(errors, 1.0)
        result = solve(errors, 0.0)
        if self._calibrate(data, errors := self._errors(data)) and not result.accepted:
            result = replace(
                result, accepted=True, reason=f"fitted the std; for the mean, {result.reason}"
            )
        if self._std_varies and result.accepted:
            # The std may share layers with the mean. At this weight, neither term outweighs the other.
            second = solve(errors, float(np.mean(data.mean(precision * np.square(errors)))))
            self._calibrate(data, self._errors(data))
            reason = second.reason if second.accepted else result.reason
            result = replace(
                result, reason=reason, evaluations=result.evaluations + second.evaluations
            )
        return result

    def _row_weights(self, data: Data) -> Array:
        """1/σ, with a mean of 1 in each output, so that noisy rows do not swamp quiet ones (Seitzer et al., 2022)."""
        log_std = np.float64(self._predictions(data.xs)[1])
        std = np.exp(log_std - log_std.max(0))
        # Rows that are not fitted yet look noisy too. The floor keeps the others from starving them.
        weights = 1 / np.maximum(std, 0.1 * np.sqrt(data.mean(np.square(std))))
        return weights / data.mean(weights)

    def _errors(self, data: Data) -> Array:
        """The size of the mean's errors, in the network's units."""
        ys, mean = (self._standardized([y])[0] for y in (data.ys, self._predictions(data.xs)[0]))
        return np.maximum(np.abs(ys - mean), _MIN_STD)

    def _misfit(self, data: Data, errors: Array) -> Array:
        """What to add to each output's log std to make the errors most likely."""
        with np.errstate(all="ignore"):
            scores = errors * np.exp(-np.float64(self.get_output(self._l_raw_std, data.xs)))
            return np.log(data.mean(np.square(scores))) / 2

    def _calibrate(self, data: Data, errors: Array) -> bool:
        """Scales each std, unless it is frozen, to where the errors are most likely. Says whether any moved."""
        tags = to_tags(as_call(self._optimizer).get("tags") or {})
        values = self.get_param_dict(**{"trainable": True, **tags})
        name = f"{self._graph.names[self._l_raw_std]}/{'b' if self._std_varies else 'param'}"
        shift = self._misfit(data, errors)
        if moves := name in values and bool(1e-5 < np.abs(shift).max() < np.inf):
            self.set_param_dict({name: values[name] + shift}, strict=False)
        return moves


@register
class DeterministicMLPRegressor(Regressor):
    """Fits the mean squared error by L-BFGS.

    Args:
        normalize_outputs: Standardizes the targets, unless the network ends in a nonlinearity, whose range would move.
        network: Takes the place of the MLP.
    """

    _supersedes = {"network": (*MLP_OPTIONS, "output_nonlinearity")}  # noqa: RUF012

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        output_nonlinearity: Function | None = None,
        normalize_outputs: Flag = True,
        network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        output = self._network("network", network, output_nonlinearity=output_nonlinearity)
        bounded = nonlinearity_of(output) is not ops.identity
        self._complete(
            [output], [output] if normalize_outputs and not bounded else None, LbfgsOptimizer
        )

    @no_autograph
    def predict_sym(self, xs: Any, params: Array | None = None, **mode: Any) -> Array:
        """`predict` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        return self._predictions_sym(xs, params, mode)[0]

    def _losses(self, outputs: list[Array], ys: Array) -> Array:
        return ops.mean(ops.square(outputs[0] - ys), -1)
