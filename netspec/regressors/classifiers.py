"""Regressors for classes and bits.

Both fit logits by their likelihood, with two optimizers: one for a free fit, which by default the
first is, and one for the trust-region steps after it.
"""

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.kinds import Flag, Forwarded, Nonlinearity, Size, SomeSizes
from netspec.core.registry import register
from netspec.distributions import Bernoulli, Categorical
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.optimizers import ConjugateGradientOptimizer, LbfgsOptimizer, Optimizer
from netspec.optimizers.base import OptimizerLike, has_loss, trace_ahead
from netspec.regressors.data import Data
from netspec.regressors.objective import Outputs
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
        no_initial_trust_region: With True, the first fit uses `optimizer` (by default L-BFGS) with
            no trust region. Only the later fits are limited by `step_size`.
        tr_optimizer: The optimizer for fits within the trust region; by default, a
            `ConjugateGradientOptimizer`.
        prob_network: A network or its spec, to use instead of the default MLP. It outputs logits.
            If it ends in a softmax (a sigmoid for Bernoulli), that function's input is used.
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
        self.distribution = self._kind(output_dim)
        self._first_is_free = no_initial_trust_region
        # A confident classifier's KL grows exponentially, far faster than its curvature says, so
        # the line search must backtrack further than usual.
        tr_optimizer = tr_optimizer or ConjugateGradientOptimizer(max_backtracks=50)
        self._tr_optimizer = self._own_optimizer(
            "tr_optimizer", tr_optimizer, ConjugateGradientOptimizer
        )
        logits = self._network("prob_network", prob_network, self._family.to_probabilities)
        self._complete([logits], offsets=[], default=LbfgsOptimizer)

    def _bounded_optimizer(self, is_first: bool) -> Optimizer | None:
        if not self._use_trust_region or (is_first and self._first_is_free):
            return None
        return self._tr_optimizer

    def _fit(self, data: Data) -> FitResult:
        """The first call also traces the trust-region step, so that later fits trace nothing."""
        if self._use_trust_region and not has_loss(self._tr_optimizer):
            region = self._region_around(self._predictions(data.xs))
            trace_ahead(
                self._tr_optimizer, self._attach_and_batch(self._tr_optimizer, data, region)
            )
        return super()._fit(data)

    def _expected(self, outputs: Outputs) -> Array:
        """The probabilities."""
        return self._family.info(*outputs)[self.distribution.dist_info_keys[0]]

    def _targets(self, ys: Array) -> Array:
        rows = super()._targets(ys)
        if rows.min() < 0 or rows.max() > 1:
            raise NetspecError(
                f"expected ys in [0, 1], found values from {rows.min():g} to {rows.max():g}"
            )
        return rows


@register
class CategoricalMLPRegressor(_Classifier):
    """A classifier for `output_dim` classes. `predict` returns one-hot vectors.

    The targets are class indices, `[n]`, or probabilities that sum to 1, `[n, output_dim]`.
    """

    _kind = Categorical
    _supersedes = _SUPERSEDES

    def __init__(self, input_shape: SomeSizes, output_dim: Size, **options: Forwarded) -> None:
        super().__init__(input_shape, output_dim, **options)

    def _targets(self, ys: Array) -> Array:
        are_class_indices = ys.size == len(ys) and (ys.ndim == 1 or self.output_dim > 1)
        if are_class_indices:
            return self._family.as_rows(ys.ravel(), 2)
        rows = super()._targets(ys)
        is_wrong = np.abs(rows.sum(1) - 1) > 1e-3
        if is_wrong.any():
            row = is_wrong.argmax()
            raise NetspecError(
                "expected class indices or rows that sum to 1, "
                f"but row {row} sums to {rows[row].sum():g}"
            )
        return rows

    def _like_targets(self, samples: Array) -> Array:
        return ops.one_hot(samples, self.output_dim)


@register
class BernoulliMLPRegressor(_Classifier):
    """A classifier for `output_dim` independent binary labels. `predict` returns 0 or 1 for each.

    The targets are `[n, output_dim]`, with values in [0, 1].
    """

    _kind = Bernoulli
    _supersedes = _SUPERSEDES

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        hidden_nonlinearity: Nonlinearity | None = ops.relu,
        **options: Forwarded,
    ) -> None:
        super().__init__(
            input_shape, output_dim, hidden_nonlinearity=hidden_nonlinearity, **options
        )
