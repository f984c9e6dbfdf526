"""Regressors that predict a distribution, and so can fit within a trust region."""

from dataclasses import replace
from typing import Any

import numpy as np

from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Positive, Size, SomeSizes
from netspec.distributions.base import Distribution, Formulas, Info
from netspec.engine.signatures import Named
from netspec.ops import Array
from netspec.optimizers import MeanKL, OptimizationResult, Optimizer
from netspec.optimizers.base import at_minimum
from netspec.regressors.base import Regressor
from netspec.regressors.data import Data
from netspec.support.arrays import framework_of


class ProbabilisticRegressor(Regressor):
    """Predicts a distribution. Its loss is the negative log-likelihood.

    Args:
        use_trust_region: Keeps the mean KL over `xs`, from the predictions before a fit to those after, in bounds.
        step_size: That bound.
    """

    distribution: Distribution

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        use_trust_region: Flag = True,
        step_size: Positive = 0.01,
        **options: Forwarded,
    ) -> None:
        super().__init__(input_shape, output_dim, **options)
        self._use_trust_region, self._step_size = use_trust_region, step_size

    def dist_info(self, xs: Any) -> Info:
        """The predicted distribution, as `[n, output_dim]` arrays."""
        return self._family.info(*self._predictions(xs))

    @no_autograph
    def dist_info_sym(self, xs: Any, params: Array | None = None, **mode: Any) -> Info:
        """`dist_info` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        return self._family.info(*self._predictions_sym(xs, params, mode))

    def sample_predict(self, xs: Any) -> Array:
        """One draw from each predicted distribution, in the form that `predict` gives."""
        return self._like_targets(self._family.sample(self.dist_info(xs), self._random.generator))

    def predict(self, xs: Any) -> Array:
        """The most likely output, `[n, output_dim]`: a mean, a one-hot row, or bits."""
        return super().predict(xs)

    def _named(self, outputs: list[Array]) -> Named:
        info = self._family.info(*outputs)
        return {"prediction": self._like_targets(self._family.mode(info)), **info}

    @property
    def _family(self) -> Formulas:
        return Formulas(self.distribution)

    def predict_log_likelihood(self, xs: Any, ys: Any) -> Array:
        """The log-likelihood of each target, `[n]`."""
        xs, ys = self._data(xs, ys)
        return self.distribution.log_likelihood(ys.astype(np.float32), self.dist_info(xs))

    @no_autograph
    def log_likelihood_sym(
        self, xs: Any, ys: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`predict_log_likelihood` on tensors."""
        xs, ys = map(framework_of(xs, ys, params, mode).floats, (xs, ys))
        is_column = len(ys.shape) == 1 and self.output_dim == 1
        return self.distribution.log_likelihood_sym(
            ys[:, None] if is_column else ys, self.dist_info_sym(xs, params, **mode)
        )

    def _like_targets(self, samples: Array) -> Array:
        return samples

    def _losses(self, outputs: list[Array], ys: Array) -> Array:
        return -self._family.log_likelihood(ys, self._family.info(*outputs))

    def _bounded_optimizer(self, first: bool) -> Optimizer | None:
        return self._optimizer if self._use_trust_region else None

    def _converged(self, result: OptimizationResult, first: bool) -> bool | None:
        is_held_back = (result.constraint or 0) > self._step_size / 10
        return (
            False if is_held_back else at_minimum(self._bounded_optimizer(first) or self._optimizer)
        )

    def _region_around(self, predictions: list[Array]) -> dict[str, Any]:
        """The optimizer's `constraint`, and the entry of its batch that this reads."""
        info = self._family.info
        kl = MeanKL(
            lambda *args: info(*self._batch_outputs(*args)),
            self.distribution,
            lambda batch: batch["old"],
        )
        return {"constraint": (kl, self._step_size), "old": info(*self._standardized(predictions))}

    def _improve(
        self, data: Data, before: list[Array], first: bool
    ) -> tuple[OptimizationResult, list[Array]]:
        optimizer, distribution, info = (
            self._bounded_optimizer(first),
            self.distribution,
            self._family.info,
        )
        if optimizer is None:
            return super()._improve(data, before, first)

        def within(bound: float, move: Any) -> tuple[float, list[Array]]:
            """Makes the largest of `move(1)`, `move(0.7)`, ... `move(0)` that keeps the predictions within `bound`."""
            start = self.get_param_values()
            for share in [0.7**n for n in range(20)] + [0.0]:
                self.set_param_values(start)
                move(share)
                after = self._predictions(data.xs)
                with np.errstate(all="ignore"):
                    kl = float(data.mean(distribution.kl(info(*before), info(*after))))
                if kl <= bound:
                    break
            return kl, after

        if not first:  # where the outer layers cannot make up for new statistics, those spend some of the region
            within(
                self._step_size / 4,
                lambda share: self._move_statistics(*data, share) if share else None,
            )
        start = self.get_param_values()
        result = self._optimize(optimizer, data, **self._region_around(before))
        # The optimizer saw standardized units, and maybe a subsample. The promise is about the predictions themselves.
        end = self.get_param_values()
        constraint, after = within(
            self._step_size, lambda share: self.set_param_values(end + (1 - share) * (start - end))
        )
        return replace(result, constraint=constraint if result.accepted else 0.0), after
