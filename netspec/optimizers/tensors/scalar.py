"""A loss or a constraint with its derivatives: its gradient, and products with its Hessian."""

import functools
from collections.abc import Callable
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.tensors.traced import Traced
from netspec.optimizers.watching.traces import Traces

Product = Callable[[Array], Array]
"""`v -> A v`, for a matrix A that is never formed."""


def gradient_in_params(gradients: list[Array | None], what: str) -> Array:
    """The one gradient in the list. It raises if the user's function, `what`, has none."""
    [gradient] = gradients
    if gradient is None:
        raise NetspecError(
            f"{what} does not depend on params; "
            "pass params=params to each *_sym method that it calls"
        )
    return gradient


class Scalar:
    """A `function(params, batch)` that gives a scalar, and its derivatives in `params`.

    The attributes take a `Batch` and NumPy vectors, and give lists of NumPy arrays. The methods
    `tensor` and `curvature` take and give tensors, as parts of a larger traced function.

    Attributes:
        value: `(batch, params) -> [value]`.
        value_and_grad: `(batch, params) -> [value, gradient]`.
        hvp: `(batch, params, v) -> [Hessian times v]`.
    """

    def __init__(self, function: Callable[[Array, Any], Array], what: str, traces: Traces) -> None:
        self._function = function
        self._what = what
        self._transforms = traces.transforms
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
        backend = self._transforms.backend
        result = self._function(params, batch)
        if not self._transforms.is_tensor(result):
            raise NetspecError(
                f"{self._what} must return a scalar tensor that depends on params, "
                f"found {show(result)}; this optimizer computes in {backend.name}"
            )
        result = backend.floats(result, self._what)
        if result.ndim:  # it is None where a TensorFlow graph does not know it
            raise NetspecError(
                f"{self._what} must return a scalar, found shape {tuple(result.shape)}; "
                "take its mean"
            )
        return backend.reshape(result, ())

    def curvature(self, batch: Any, params: Array) -> Product:
        """`v -> H v`, for the Hessian H at `params`.

        The gradient is computed here, and so only once if a loop calls the product many times.
        """

        def gradient(params: Array) -> list[Array | None]:
            _, grad = self._value_and_grad(batch, params)
            return [grad]

        times_hessian = self._transforms.hvp(gradient, [params])
        return lambda v: times_hessian([v])[0]

    def _value(self, batch: Any, params: Array) -> list[Array]:
        return [self.tensor(batch, params)]

    def _value_and_grad(self, batch: Any, params: Array) -> list[Array]:
        of_params = functools.partial(self.tensor, batch)
        value, gradients = self._transforms.value_and_grad(of_params, [params])
        return [value, gradient_in_params(gradients, self._what)]

    def _hvp(self, batch: Any, params: Array, v: Array) -> list[Array]:
        product = self.curvature(batch, params)
        return [product(v)]
