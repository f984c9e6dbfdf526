"""Regressors for classes and bits."""

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.kinds import Flag, Forwarded, Function, Size, SomeSizes
from netspec.core.registry import register
from netspec.distributions import Bernoulli, Categorical
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.optimizers import ConjugateGradientOptimizer, LbfgsOptimizer, Optimizer
from netspec.optimizers.base import OptimizerLike, has_loss, trace_ahead
from netspec.regressors.data import Data
from netspec.regressors.probabilistic import ProbabilisticRegressor
from netspec.regressors.result import FitResult

_SUPERSEDES = {
    "use_trust_region": ("step_size", "no_initial_trust_region", "tr_optimizer"),
    "no_initial_trust_region": ("optimizer",),
    "prob_network": MLP_OPTIONS,
}


class _Classifier(ProbabilisticRegressor):
    """Fits logits by their likelihood.

    Args:
        no_initial_trust_region: Leaves the first fit free, to `optimizer`. Later ones are trust-region steps.
        tr_optimizer: Takes the trust-region steps; by default, a `ConjugateGradientOptimizer`.
        prob_network: Takes the place of the MLP. It gives logits; a final softmax (or sigmoid) is stepped over.
    """

    _kind: type[Categorical | Bernoulli]

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        no_initial_trust_region: Flag = True,
        tr_optimizer: OptimizerLike | None = None,
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        self.distribution, self._first_is_free = self._kind(output_dim), no_initial_trust_region
        # A confident classifier's KL grows exponentially, far faster than its curvature says, so backtrack further.
        tr_optimizer = tr_optimizer or ConjugateGradientOptimizer(max_backtracks=50)
        self._tr_optimizer = self._own("tr_optimizer", tr_optimizer, ConjugateGradientOptimizer)
        self._complete(
            [self._network("prob_network", prob_network, self._family.link)], None, LbfgsOptimizer
        )

    def _bounded_optimizer(self, first: bool) -> Optimizer | None:
        return (
            self._tr_optimizer
            if self._use_trust_region and not (first and self._first_is_free)
            else None
        )

    def _fit(self, data: Data) -> FitResult:
        if self._use_trust_region and not has_loss(
            later := self._tr_optimizer
        ):  # so that later fits trace nothing
            trace_ahead(
                later,
                self._batch_for(later, data, **self._region_around(self._predictions(data.xs))),
            )
        return super()._fit(data)

    def _expected(self, outputs: list[Array]) -> Array:
        return self._named(outputs)[self.distribution.dist_info_keys[0]]

    def _targets(self, ys: Array) -> Array:
        rows = super()._targets(ys)
        if rows.min() < 0 or rows.max() > 1:
            raise NetspecError(
                f"expected ys in [0, 1], found values from {rows.min():g} to {rows.max():g}"
            )
        return rows


@register
class CategoricalMLPRegressor(_Classifier):
    """Predicts one of `output_dim` classes, as a one-hot row. Targets are class indices, or rows that sum to 1."""

    _kind, _supersedes = Categorical, _SUPERSEDES

    def __init__(self, input_shape: SomeSizes, output_dim: Size, **options: Forwarded) -> None:
        super().__init__(input_shape, output_dim, **options)

    def _targets(self, ys: Array) -> Array:
        if ys.size == len(ys) and (ys.ndim == 1 or self.output_dim > 1):
            return self._family.as_rows(ys.ravel(), 2)
        rows = super()._targets(ys)
        if (wrong := np.abs(rows.sum(1) - 1) > 1e-3).any():
            row = wrong.argmax()
            raise NetspecError(
                f"expected class indices or rows that sum to 1, but row {row} sums to {rows[row].sum():g}"
            )
        return rows

    def _like_targets(self, samples: Array) -> Array:
        return ops.one_hot(samples, self.output_dim)


@register
class BernoulliMLPRegressor(_Classifier):
    """Predicts `output_dim` independent bits."""

    _kind, _supersedes = Bernoulli, _SUPERSEDES

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        hidden_nonlinearity: Function | None = ops.relu,
        **options: Forwarded,
    ) -> None:
        super().__init__(
            input_shape, output_dim, hidden_nonlinearity=hidden_nonlinearity, **options
        )
