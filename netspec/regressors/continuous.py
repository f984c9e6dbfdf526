"""Regressors for real targets."""

from typing import Any

from netspec import ops
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Fraction, Function, Positive, Size, Sizes, SomeSizes
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian
from netspec.layers.base import nonlinearity_of
from netspec.models.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS
from netspec.ops import Array
from netspec.optimizers import LbfgsOptimizer, PenaltyLbfgsOptimizer
from netspec.regressors.base import Regressor
from netspec.regressors.probabilistic import ProbabilisticRegressor

MLP_OPTIONS = ("hidden_sizes", "hidden_nonlinearity", *INITIALIZERS)


@register
class GaussianMLPRegressor(ProbabilisticRegressor):
    """Predicts a mean and a standard deviation. It fits by penalty L-BFGS, or by L-BFGS without the trust region.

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
        # Without a floor, a target that is met exactly would have a likelihood with no maximum.
        self._complete([mean, LogStd(raw, 1e-6, softplus=False)], [mean, raw] if normalize_outputs else None, default)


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
        self._complete([output], [output] if normalize_outputs and not bounded else None, LbfgsOptimizer)

    @no_autograph
    def predict_sym(self, xs: Any, params: Array | None = None, **mode: Any) -> Array:
        """`predict` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        return self._predictions_sym(xs, params, mode)[0]

    def _loss(self, outputs: list[Array], ys: Array) -> Array:
        return ops.mean(ops.square(outputs[0] - ys))
