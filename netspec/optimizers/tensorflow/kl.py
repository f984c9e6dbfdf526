"""A `MeanKL` constraint as graphs, with the Fisher matrix as its curvature."""

import functools
from collections.abc import Callable
from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import tf
from netspec.distributions import DiagonalGaussian
from netspec.distributions.base import Distribution, Info
from netspec.ops import Array
from netspec.optimizers.batch import Batch, valids_in
from netspec.optimizers.tensorflow.scalar import Product, Scalar, gradient
from netspec.optimizers.tensorflow.traced import Traced
from netspec.optimizers.tensorflow.user_function import UserFunction
from netspec.optimizers.watching.traces import Traces

Average = Callable[[Array], Array]
"""Reduces the KL of each sample to one scalar."""


class KL(Scalar):
    """The mean of KL(old ‖ new) over a batch, as a function of the new distribution's `params`.

    The old distribution is data. So the batch that its graphs take is a pair, which `measured_from`
    makes: the user's batch, and the old distribution's values on it.

    Attributes:
        dist_info: `(batch, params) -> {name: values}` in NumPy, on the user's batch alone.
    """

    def __init__(
        self,
        dist_info: UserFunction,
        distribution: Distribution,
        old_dist_info: Callable[[Any], Info] | None,
        traces: Traces,
    ) -> None:
        super().__init__(self._mean_kl, "the KL", traces)
        self._dist_info_sym = dist_info
        self._distribution = distribution
        self._old_dist_info = old_dist_info
        self.dist_info = Traced(lambda batch, params: dict(dist_info(params, batch)), traces)

    def measured_from(self, batch: Batch, params: Array) -> Batch:
        if self._old_dist_info:
            return batch.paired_with(self._old_dist_info(batch.nest()))
        return batch.paired_with(self.dist_info(batch, params))

    def users_batch(self, batch: Any) -> Any:
        users_batch, _ = batch
        return users_batch

    def _mean_kl(self, params: Array, pair: tuple[Any, Info]) -> Array:
        """The constraint's value within a graph, on a batch that `measured_from` made."""
        batch, old = pair
        new = self._dist_info_sym(params, batch)
        return _mean_over(batch, self._distribution.kl_sym(old, new))

    def curvature(self, batch: Any, params: Array) -> Product:
        users_batch = self.users_batch(batch)
        return self.fisher(users_batch, params, functools.partial(_mean_over, users_batch))

    def fisher(self, batch: Any, params: Array, average: Average) -> Product:
        """`v -> F v`, for the Fisher matrix F of the distributions on the user's batch."""
        info = self._dist_info_sym(params, batch)
        return _FisherProduct(self._distribution, info, params, average)


def _mean_over(batch: Any, kl: Array) -> Array:
    """The mean of each sample's KL, weighted by the batch's `valids` if it has them."""
    valids = valids_in(batch)
    if valids is None:
        return tf.reduce_mean(kl)
    valids = tf.cast(valids, tf.float32)
    if not valids.shape.is_compatible_with(kl.shape):
        raise NetspecError(f"valids has shape {valids.shape}, but the KL has shape {kl.shape}")
    return tf.reduce_sum(kl * valids) / tf.reduce_sum(valids)


class _FisherProduct:
    """`v -> JᵀMJv`, within a graph. That is the KL's Hessian where old and new are equal.

    J is the Jacobian of the distribution's values (`info`: a mean and a log std, say) in `params`.
    M is the Hessian of the KL in those values. So no second derivative of the network is needed.

    Jv is a forward-mode derivative, which two backward passes give: Jᵀu is linear in u, so its
    gradient in u, along v, is Jv. That also works through a recurrent scan.

    All that does not depend on v is computed by the constructor, and so outside the solver's loop.
    """

    def __init__(
        self, distribution: Distribution, info: Info, params: Array, average: Average
    ) -> None:
        self._info = info
        self._params = params

        # The KL between two copies of the values, cut off from the network.
        old = {key: tf.stop_gradient(value) for key, value in info.items()}
        self._new = {key: tf.identity(value) for key, value in old.items()}
        kl = average(distribution.kl_sym(old, self._new))
        self._kl_gradients = _gradients_by_key(kl, self._new)

        self._u = {key: tf.zeros_like(info[key]) for key in self._kl_gradients}
        self._jacobian_transposed_u = self._times_jacobian_transposed(self._u)

        # A diagonal Gaussian's M is diagonal, so one product with ones finds all of it.
        self._diagonal: Info = {}
        if isinstance(distribution, DiagonalGaussian):
            ones = {key: tf.ones_like(u) for key, u in self._u.items()}
            self._diagonal = self._times_kl_hessian(ones)

    def __call__(self, v: Array) -> Array:
        """F v, from the right: J v, then M times that, then Jᵀ times that."""
        jv = _gradients_by_key(self._jacobian_transposed_u, self._u, v)
        if self._diagonal:
            mjv = {key: self._diagonal[key] * jv[key] for key in jv}
        else:
            mjv = self._times_kl_hessian(jv)
        return self._times_jacobian_transposed(mjv)

    def _times_kl_hessian(self, vectors: Info) -> Info:
        """M times a vector that has the keys and shapes of the distribution's values."""
        kl_gradients = [self._kl_gradients[key] for key in vectors]
        values = [self._new[key] for key in vectors]
        products = tf.gradients(kl_gradients, values, list(vectors.values()))
        return dict(zip(vectors, products, strict=True))

    def _times_jacobian_transposed(self, vectors: Info) -> Array:
        """Jᵀ times such a vector: one backward pass through the network."""
        values = [self._info[key] for key in vectors]
        return gradient(values, self._params, "dist_info", list(vectors.values()))


def _gradients_by_key(output: Array, inputs: Info, cotangent: Array | None = None) -> Info:
    """The gradient of `output` in each of the inputs that it depends on."""
    gradients = tf.gradients(output, list(inputs.values()), cotangent)
    return {key: grad for key, grad in zip(inputs, gradients, strict=True) if grad is not None}
