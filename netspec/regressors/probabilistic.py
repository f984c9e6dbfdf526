"""Regressors that predict a distribution, and so can fit within a trust region.

The promise is that a fit moves the predictions by a mean KL of at most `step_size`. Two things move
them, new statistics and the optimizer's step, and each is shortened until the promise holds.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Positive, Size, SomeSizes
from netspec.distributions.base import Distribution, Formulas, Info
from netspec.engine.signatures import Named, Signature
from netspec.ops import Array
from netspec.optimizers import MeanKL, OptimizationResult, Optimizer
from netspec.optimizers.base import at_minimum
from netspec.regressors.base import Regressor
from netspec.regressors.data import Data
from netspec.regressors.objective import Outputs, Rows, TrustRegion
from netspec.support.arrays import framework_of

_SHARES_TO_TRY = [0.7**n for n in range(20)] + [0.0]


class ProbabilisticRegressor(Regressor):
    """Predicts a distribution. Its loss is the negative log-likelihood.

    Args:
        use_trust_region: Limits how far each `fit` changes the predictions. To learn a fixed data
            set, pass False.
        step_size: That limit: the mean KL divergence over `xs`, from the predictions before a fit
            to those after it.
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
        self._use_trust_region = use_trust_region
        self._step_size = step_size

    @property
    def _family(self) -> Formulas:
        return Formulas(self.distribution)

    def dist_info(self, xs: Any) -> Info:
        """Computes the predicted distribution's parameters for `xs`, `[n, *input_shape]`.

        Returns:
            A dict of `[n, output_dim]` arrays: `mean` and `log_std` for a Gaussian regressor,
            `prob` and `logits` for a categorical one, or `p` and `logits` for a Bernoulli one.
        """
        return self._family.info(*self._predictions(xs))

    @no_autograph
    def dist_info_sym(self, xs: Any, params: Array | None = None, **mode: Any) -> Info:
        """`dist_info` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        return self._family.info(*self._predictions_sym(xs, params, mode))

    def sample_predict(self, xs: Any) -> Array:
        """Samples from the predicted distributions. The result is `[n, output_dim]`."""
        return self._like_targets(self._family.sample(self.dist_info(xs), self._random.generator))

    def predict(self, xs: Any) -> Array:
        """Returns the most likely outputs for `xs`, `[n, *input_shape]`, as `[n, output_dim]`.

        They are means for a Gaussian regressor, one-hot vectors for a categorical one, and 0 or 1
        for a Bernoulli one.
        """
        return super().predict(xs)

    def predict_log_likelihood(self, xs: Any, ys: Any) -> Array:
        """The log-likelihood of each target, `[n]`."""
        xs, ys = self._checked_data(xs, ys)
        return self.distribution.log_likelihood(ys.astype(np.float32), self.dist_info(xs))

    @no_autograph
    def log_likelihood_sym(
        self, xs: Any, ys: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`predict_log_likelihood` on tensors."""
        backend = framework_of(xs, ys, params, mode)
        xs = backend.floats(xs)
        ys = backend.floats(ys)
        if len(ys.shape) == 1 and self.output_dim == 1:
            ys = ys[:, None]
        return self.distribution.log_likelihood_sym(ys, self.dist_info_sym(xs, params, **mode))

    def _like_targets(self, samples: Array) -> Array:
        """The distribution's samples as `[n, output_dim]` rows."""
        return samples

    def _named(self, outputs: Outputs) -> Named:
        return self._named_result(self._family.info(*outputs))

    def _named_result(self, result: Info) -> Named:
        return {"prediction": self._like_targets(self._family.mode(result)), **result}

    def _signatures(self) -> dict[str, Signature]:
        first_key = self.distribution.dist_info_keys[0]
        return self._predict_signature((first_key, first_key), method="dist_info")

    # Fitting

    def _losses(self, outputs: Outputs, ys: Array) -> Array:
        return -self._family.log_likelihood(ys, self._family.info(*outputs))

    def _bounded_optimizer(self, is_first: bool) -> Optimizer | None:
        """The optimizer of a fit within the trust region; None if this fit is free."""
        return self._optimizer if self._use_trust_region else None

    def _converged(self, result: OptimizationResult, is_first: bool) -> bool | None:
        is_held_back = (result.constraint or 0) > self._step_size / 10
        if is_held_back:
            return False
        return at_minimum(self._bounded_optimizer(is_first) or self._optimizer)

    def _improve(
        self, data: Data, start: Outputs, is_first: bool
    ) -> tuple[OptimizationResult, Outputs]:
        optimizer = self._bounded_optimizer(is_first)
        if optimizer is None:
            return super()._improve(data, start, is_first)

        def move_statistics(share: float) -> None:
            if share:
                self._move_statistics(data.xs, data.ys, data.weights, share)

        # Where the outer layers cannot make up for new statistics, those spend some of the region.
        if not is_first:
            self._move_within(self._step_size / 4, move_statistics, data, start)

        old_values = self.get_param_values()
        result = self._optimize(optimizer, data, self._region_around(start))
        new_values = self.get_param_values()

        def take_step(share: float) -> None:
            self.set_param_values(new_values + (1 - share) * (old_values - new_values))

        # The optimizer saw standardized units, and maybe a subsample. The promise is about the
        # predictions themselves, so check it on those.
        kl, after = self._move_within(self._step_size, take_step, data, start)
        return replace(result, constraint=kl if result.accepted else 0.0), after

    def _move_within(
        self, bound: float, move: Callable[[float], None], data: Data, start: Outputs
    ) -> tuple[float, Outputs]:
        """Makes the largest of `move(1)`, `move(0.7)`, ... `move(0)` whose KL is within `bound`.

        The KL is from the predictions `start`. It gives that KL and the new predictions.
        """
        info = self._family.info
        values = self.get_param_values()
        for share in _SHARES_TO_TRY:
            self.set_param_values(values)
            move(share)
            after = self._predictions(data.xs)
            with np.errstate(all="ignore"):
                kl = float(data.mean(self.distribution.kl(info(*start), info(*after))))
            if kl <= bound:
                break
        return kl, after

    def _region_around(self, predictions: Outputs) -> TrustRegion:
        info = self._family.info

        def dist_info(params: Array, batch: Rows) -> Info:
            return info(*self._batch_outputs(params, batch))

        kl = MeanKL(dist_info, self.distribution, lambda batch: batch["old"])
        return TrustRegion(kl, self._step_size, center=info(*self._standardized(predictions)))
