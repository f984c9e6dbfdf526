"""A loss or a constraint as graphs: its value, its gradient, and products with its Hessian."""

from collections.abc import Callable
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.core.imports import tf
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.tensorflow.traced import Traced
from netspec.optimizers.watching.traces import Traces

Product = Callable[[Array], Array]
"""`v -> A v`, for a matrix A that is never formed."""


def gradient(
    outputs: Array | list[Array], params: Array, what: str, cotangents: list[Array] | None = None
) -> Array:
    """The gradient of a scalar in `params`, within a graph.

    With `cotangents`, one for each of several outputs, it is the vector-Jacobian product. `what`
    names the user's function, for the error if that does not depend on `params`.
    """
    [result] = tf.gradients(outputs, params, cotangents)
    if result is None:
        raise NetspecError(
            f"{what} does not depend on params; "
            "pass params=params to each *_sym method that it calls"
        )
    return _dense_like(params, result)


def _dense_like(params: Array, grad: Array) -> Array:
    """A gradient as a plain tensor of known shape. That of a `gather` comes in sparse form."""
    return tf.ensure_shape(tf.convert_to_tensor(grad), params.shape)


class Scalar:
    """A `function(params, batch)` that gives a scalar, and its derivatives in `params`.

    The attributes take a `Batch` and NumPy vectors, and give lists of NumPy arrays. The methods
    `tensor` and `curvature` take and give symbolic tensors, as parts of a larger graph.

    Attributes:
        value: `(batch, params) -> [value]`.
        value_and_grad: `(batch, params) -> [value, gradient]`.
        hvp: `(batch, params, v) -> [Hessian times v]`.
    """

    def __init__(self, function: Callable[[Array, Any], Array], what: str, traces: Traces) -> None:
        self._function = function
        self._what = what
        self.value = Traced(self._value, traces)
        self.value_and_grad = Traced(self._value_and_grad, traces)
        self.hvp = Traced(self._hvp, traces)

    def measured_from(self, batch: Batch, params: Array) -> Batch:
        """The batch to call this function with, during a step that starts at `params`.

        It is the user's own. A `KL` adds the distribution from which it measures.
        """
        return batch

    def users_batch(self, batch: Any) -> Any:
        """The user's nest, from that of a batch that `measured_from` made."""
        return batch

    def tensor(self, batch: Any, params: Array) -> Array:
        """The function's value, as a float32 tensor of shape `[]`."""
        result = self._function(params, batch)
        if not tf.is_tensor(result):
            raise NetspecError(
                f"{self._what} must return a scalar tensor that depends on params, "
                f"found {show(result)}"
            )
        if result.shape.rank not in (0, None):
            raise NetspecError(
                f"{self._what} must return a scalar, found shape {result.shape}; take its mean"
            )
        return tf.cast(tf.reshape(result, []), tf.float32)

    def curvature(self, batch: Any, params: Array) -> Product:
        """`v -> H v`, for the Hessian H at `params`.

        The gradient is computed here, and so only once if a loop calls the product many times.
        """
        _, grad = self._value_and_grad(batch, params)

        def product(v: Array) -> Array:
            [result] = tf.gradients(grad, params, v, unconnected_gradients="zero")
            return _dense_like(params, result)

        return product

    def _value(self, batch: Any, params: Array) -> list[Array]:
        return [self.tensor(batch, params)]

    def _value_and_grad(self, batch: Any, params: Array) -> list[Array]:
        value = self.tensor(batch, params)
        return [value, gradient(value, params, self._what)]

    def _hvp(self, batch: Any, params: Array, v: Array) -> list[Array]:
        product = self.curvature(batch, params)
        return [product(v)]
