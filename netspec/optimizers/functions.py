"""A loss or a constraint with its derivatives, as graphs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from netspec.core.errors import NetspecError, expected, show
from netspec.core.imports import tf
from netspec.distributions import DiagonalGaussian
from netspec.distributions.base import Distribution, Info
from netspec.engine.training import Report, TracedLoss
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.tensorflow.padding import valids_for
from netspec.optimizers.tensorflow.traced import Traced
from netspec.optimizers.watching.traces import Traces

Loss = Callable[[Array, Any], Array]
Product = Callable[[Array], Array]


class UserFunction:
    """A user's `function(params, batch)`, to be called within a graph.

    Attributes:
        function: It, without a `tf.function` of its own, whose traces would keep old values.
        takes_seed: Whether its batch is a pair of the user's batch and a `seed` to pass by name.
    """

    def __init__(self, function: Any, what: str, may_take_seed: bool = False) -> None:
        if not callable(function):
            raise NetspecError(
                f"expected {what} to be a function of (params, batch), found {show(function)}"
            )
        self.function = getattr(function, "python_function", function)
        signature = inspect.signature(function)
        self.takes_seed = may_take_seed and "seed" in list(signature.parameters)[2:]
        try:
            signature.bind("params", "batch", **({"seed": 0} if self.takes_seed else {}))
        except TypeError:
            found = f"{getattr(function, '__name__', '')}{signature}"
            raise NetspecError(
                f"expected {what} to be a function of (params, batch), found {found}"
            ) from None

    def __call__(self, params: Array, batch: Any, report: Report | None = None) -> Any:
        """AutoGraph, which is slow, converts the function only if it needs that."""
        named = {}
        if self.takes_seed:
            batch, named["seed"] = batch
        try:
            with _context(batch, report, own_functions=0).active():
                return self.function(params, batch, **named)
        except tf.errors.OperatorNotAllowedInGraphError:
            with _context(batch, report, own_functions=1).active():
                return tf.function(self.function)(params, batch, **named)


def _context(batch: Any, report: Report | None, own_functions: int) -> TracedLoss:
    valids: Any = batch.get("valids") if isinstance(batch, Mapping) else None
    if not tf.is_tensor(valids) or not valids.shape.rank:
        return TracedLoss(None, report)
    return TracedLoss(functools.partial(valids_for, valids, own_functions), report)


def gradient(y: Any, x: Array, what: str, seed: Any = None) -> Array:
    (result,) = tf.gradients(y, x, seed)
    if result is None:
        raise NetspecError(
            f"{what} does not depend on params; pass params=params to each *_sym method that it calls"
        )
    return tf.ensure_shape(tf.convert_to_tensor(result), x.shape)


class Scalar:
    """`function(params, batch) -> scalar`. Each attribute is called with `(batch, params)`."""

    def __init__(self, function: Loss, what: str, traces: Traces) -> None:
        self._function = function
        self._what = what
        self.value = Traced(lambda batch, params: [self.tensor(batch, params)], traces)
        self.value_and_grad = Traced(self._value_and_grad, traces)
        self.hvp = Traced(lambda batch, params, v: [self.curvature(batch, params)(v)], traces)

    def original(self, measured: Any) -> Any:
        """The user's batch, from what `measured_from` made of it."""
        return measured

    def measured_from(self, batch: Batch, params: Array) -> Batch:
        """The batch to pass to this function during a step that starts at `params`."""
        return batch

    def tensor(self, batch: Any, params: Array) -> Array:
        result = self._function(params, batch)
        if not tf.is_tensor(result):
            raise NetspecError(
                f"{self._what} must return a scalar tensor that depends on params, found {show(result)}"
            )
        if result.shape.rank not in (0, None):
            raise NetspecError(
                f"{self._what} must return a scalar, found shape {result.shape}; take its mean"
            )
        return tf.cast(tf.reshape(result, []), tf.float32)

    def _value_and_grad(self, batch: Any, params: Array) -> list[Array]:
        value = self.tensor(batch, params)
        return [value, gradient(value, params, self._what)]

    def curvature(self, batch: Any, params: Array) -> Product:
        """v -> H v, within a graph. What does not depend on v is computed once, outside any loop around the product."""
        _, grad = self._value_and_grad(batch, params)
        return lambda v: tf.ensure_shape(
            tf.convert_to_tensor(tf.gradients(grad, params, v, unconnected_gradients="zero")[0]),
            params.shape,
        )


class MeanKL:
    """The constraint KL(old ‖ new), averaged over a batch and weighted by its `valids`, if it has them.

    Args:
        dist_info: `dist_info(params, batch)` gives the distribution's values as tensors.
        distribution: Their family, such as `policy.distribution`.
        old_dist_info: `old_dist_info(batch)` gives the old distribution. By default, it is that of the parameters at
            the step's start.
    """

    def __init__(
        self,
        dist_info: Callable[[Array, Any], Info],
        distribution: Distribution,
        old_dist_info: Callable[[Any], Info] | None = None,
    ) -> None:
        if not hasattr(distribution, "kl_sym"):
            raise expected("a distribution, such as policy.distribution", distribution)
        self._dist_info = UserFunction(dist_info, "dist_info")
        self._distribution = distribution
        self._old = old_dist_info

    def _mean(self, batch: Any, old: Info, new: Info) -> Array:
        kl = self._distribution.kl_sym(old, new)
        if not isinstance(batch, Mapping) or "valids" not in batch:
            return tf.reduce_mean(kl)
        valids = tf.cast(batch["valids"], tf.float32)
        if not valids.shape.is_compatible_with(kl.shape):
            raise NetspecError(f"valids has shape {valids.shape}, but the KL has shape {kl.shape}")
        return tf.reduce_sum(kl * valids) / tf.reduce_sum(valids)


class KL(Scalar):
    """A `MeanKL` as a function of `params` and the pair of a batch and its old distribution."""

    def __init__(self, kl: MeanKL, traces: Traces) -> None:
        def mean_kl(params: Array, pair: Any) -> Array:
            batch, old = pair
            return kl._mean(batch, old, kl._dist_info(params, batch))

        super().__init__(mean_kl, "the KL", traces)
        self._kl = kl
        self.dist_info = Traced(lambda batch, params: dict(kl._dist_info(params, batch)), traces)
        traces.watch(kl._dist_info.function)
        traces.watch(kl._distribution.kl_sym)

    def original(self, measured: Any) -> Any:
        return measured[0]

    def measured_from(self, batch: Batch, params: Array) -> Batch:
        return batch.beside(
            self._kl._old(batch.nest()) if self._kl._old else self.dist_info(batch, params)
        )

    def curvature(self, batch: Any, params: Array) -> Product:
        return self.fisher(batch[0], params)

    def shares(self, batch: Any, size: Array) -> Array:
        """What each row counts for in the mean."""
        weights = (
            batch["valids"] if isinstance(batch, Mapping) and "valids" in batch else tf.ones([size])
        )
        return weights / tf.reduce_sum(weights)

    def fisher(self, batch: Any, params: Array, shares: Array | None = None) -> Product:
        """v -> JᵀMJv, where J is the Jacobian of the distribution's values and M is the KL's Hessian in them.

        With `shares`, the batch is a part of a larger one.
        """
        info = self._kl._dist_info(params, batch)
        old = {key: tf.stop_gradient(value) for key, value in info.items()}
        new = {key: tf.identity(value) for key, value in old.items()}
        if shares is None:
            kl = self._kl._mean(batch, old, new)
        else:
            each = self._kl._distribution.kl_sym(old, new)
            kl = tf.reduce_sum(shares * tf.reduce_mean(tf.reshape(each, [shares.shape[0], -1]), 1))
        slopes = dict(zip(new, tf.gradients(kl, list(new.values())), strict=True))
        # Jᵀu is linear in u, so its gradient in u along v is Jv: forward mode from two backward passes.
        u = {key: tf.zeros_like(info[key]) for key in info if slopes[key] is not None}
        pulled = gradient([info[key] for key in u], params, "dist_info", list(u.values()))

        def bend(directions: Info) -> list[Array]:
            return tf.gradients(
                [slopes[key] for key in directions],
                [new[key] for key in directions],
                list(directions.values()),
            )

        diagonal = isinstance(
            self._kl._distribution, DiagonalGaussian
        )  # so it is found once, not in each product
        weights = (
            dict(zip(u, bend({key: tf.ones_like(x) for key, x in u.items()}), strict=True))
            if diagonal
            else {}
        )

        def product(v: Array) -> Array:
            pairs = zip(u, tf.gradients(pulled, list(u.values()), v), strict=True)
            pushed = {key: jv for key, jv in pairs if jv is not None}
            bent = [weights[key] * jv for key, jv in pushed.items()] if diagonal else bend(pushed)
            return gradient([info[key] for key in pushed], params, "dist_info", bent)

        return product


def constraint_function(constraint: MeanKL | Loss, traces: Traces) -> Scalar:
    if isinstance(constraint, MeanKL):
        return KL(constraint, traces)
    function = UserFunction(constraint, "the constraint")
    traces.watch(function.function)
    return Scalar(function, "the constraint", traces)
