"""A `MeanKL` constraint on tensors, with the Fisher matrix as its curvature."""

import functools
from collections.abc import Callable
from typing import Any

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.distributions import DiagonalGaussian
from netspec.distributions.base import Distribution, Info
from netspec.engine.input_shapes import shapes_agree
from netspec.ops import Array
from netspec.ops.transforms.base import LinearMap, Tensors
from netspec.optimizers.batch import Batch, valids_in
from netspec.optimizers.tensors.scalar import Product, Scalar, gradient_in_params
from netspec.optimizers.tensors.traced import Traced
from netspec.optimizers.tensors.user_function import UserFunction
from netspec.optimizers.watching.traces import Traces
from netspec.support.arrays import default_backend

Average = Callable[[Array], Array]
"""Reduces the KL of each sample to one scalar."""


class KL(Scalar):
    """The mean of KL(old ‖ new) over a batch, as a function of the new distribution's `params`.

    The old distribution is data. So the batch that its functions take is a pair, which
    `measured_from` makes: the user's batch, and the old distribution's values on it.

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
        self._users_dist_info = dist_info
        self._distribution = distribution
        self._old_dist_info = old_dist_info
        self.dist_info = Traced(self._dist_info_sym, traces)

    def measured_from(self, batch: Batch, params: Array) -> Batch:
        if not self._old_dist_info:
            return batch.paired_with(self.dist_info(batch, params))
        with default_backend(self._transforms.backend):
            return batch.paired_with(self._old_dist_info(batch.nest()))

    def users_batch(self, batch: Any) -> Any:
        users_batch, _ = batch
        return users_batch

    def curvature(self, batch: Any, params: Array) -> Product:
        users_batch = self.users_batch(batch)
        return self.fisher(users_batch, params, functools.partial(_mean_over, users_batch))

    def fisher(self, batch: Any, params: Array, average: Average) -> Product:
        """`v -> F v` on the user's batch, for the Fisher matrix F = JᵀMJ.

        F is the KL's Hessian where old and new are equal. J is the Jacobian of the distribution's
        values (a mean and a log std, say) in `params`, and M is the Hessian of the KL in those
        values. So no second derivative of the network is needed.

        All that does not depend on v is computed here, and so outside the solver's loop.
        """
        keys: list[str] = []

        def values_at(params: Array) -> Tensors:
            info = self._dist_info_sym(batch, params)
            keys[:] = info
            return list(info.values())

        values, pullback = self._transforms.vjp(values_at, [params])
        times_j = self._transforms.jvp(pullback, [params], values)
        times_m = self._kl_hessian(dict(zip(keys, values, strict=True)), average)
        return lambda v: gradient_in_params(pullback(times_m(times_j([v]))), "dist_info")

    def _kl_hessian(self, info: Info, average: Average) -> LinearMap:
        """M, as a map on lists of tensors like the values of `info`."""
        old = {key: ops.stop_gradient(value) for key, value in info.items()}

        def kl_from_old(*values: Array) -> Array:
            new = dict(zip(old, values, strict=True))
            return average(self._distribution.kl_sym(old, new))

        def gradient(*values: Array) -> list[Array | None]:
            _, gradients = self._transforms.value_and_grad(kl_from_old, list(values))
            return gradients

        times_m = self._transforms.hvp(gradient, list(old.values()))
        if not isinstance(self._distribution, DiagonalGaussian):
            return times_m
        # A diagonal Gaussian's M is diagonal, so one product with ones finds all of it.
        diagonal = times_m([ops.zeros_like(value) + 1 for value in old.values()])
        return lambda vs: [entries * v for entries, v in zip(diagonal, vs, strict=True)]

    def _dist_info_sym(self, batch: Any, params: Array) -> Info:
        """The user's `dist_info`, with each value as a tensor, even a constant one."""
        info = self._users_dist_info(params, batch)
        return {key: self._transforms.backend.floats(info[key], key) for key in info}

    def _mean_kl(self, params: Array, pair: tuple[Any, Info]) -> Array:
        """The constraint's value, on a batch that `measured_from` made."""
        batch, old = pair
        new = self._dist_info_sym(batch, params)
        return _mean_over(batch, self._distribution.kl_sym(old, new))


def _mean_over(batch: Any, kl: Array) -> Array:
    """The mean of each sample's KL, weighted by the batch's `valids` if it has them."""
    valids = valids_in(batch)
    if valids is None:
        return ops.mean(kl)
    if kl.ndim is not None and not shapes_agree(tuple(valids.shape), tuple(kl.shape)):
        raise NetspecError(
            f"valids has shape {tuple(valids.shape)}, but the KL has shape {tuple(kl.shape)}"
        )
    return ops.sum(kl * valids) / ops.sum(valids)
