"""Layers on vectors of features."""

import functools
import math
from collections.abc import Callable

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Fraction, Nonlinearity, Size
from netspec.core.registry import is_builtin, register
from netspec.layers.affine import AffineLayer
from netspec.layers.base import Incoming, Layer, Params, activation
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.ops import Array
from netspec.ops.backends.base import Backend


@register("dense")
class DenseLayer(AffineLayer):
    """A fully connected layer: nonlinearity(x W + b), where `W` is `[inputs, num_units]`.

    By default, the input is flattened and the output is `[batch, num_units]`.

    Args:
        num_leading_axes: How many axes, counting the batch axis, are not flattened. With 2, an
            input of `[batch, entities, features]` gives `[batch, entities, num_units]`, and all
            entities share the weights.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        nonlinearity: Nonlinearity | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        *,
        num_leading_axes: Size = 1,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        kept = self.input_shape[:num_leading_axes]
        flattened = self.input_shape[num_leading_axes:]
        if num_leading_axes > 1:
            if not flattened:
                raise self.error(
                    f"num_leading_axes, {num_leading_axes}, leaves no axis of the input, {kept}"
                )
            self.broadcasts = False
        self.num_units = num_units
        self.output_shape = (*kept, num_units)
        self._add_weights((math.prod(flattened), num_units), W, b, nonlinearity)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        flattened_axes = len(self.input_shape) - len(self.output_shape) + 1
        return ops.dense(ops.flatten(x, flattened_axes), W, b)

    def _bound(self, params: Params, backend: Backend) -> Callable[..., Array]:
        """Calls the backend directly if the layer is just x W + b on vectors, and a nonlinearity.

        Acting is mostly such layers, and this skips the dispatch of `ops` at each step.
        """
        overrides_linear = type(self)._linear is not DenseLayer._linear
        takes_vectors = len(self.input_shape) == 2
        if self.weight_normalization or overrides_linear or not takes_vectors:
            return super()._bound(params, backend)
        dense = backend.dense
        W = params["W"]
        b = params.get("b")
        activate = self._activate
        if activate is ops.identity:
            return lambda x: dense(x, W, b)
        if is_builtin(activate):  # the backend may have its own form, such as `tanh`
            activate = getattr(backend, activate.__name__, activate)
        return lambda x: activate(dense(x, W, b))


def is_affine(layer: Layer) -> bool:
    """Whether `layer` is exactly a `DenseLayer`, has just a `W` and a `b`, and gives vectors."""
    return (
        type(layer) is DenseLayer
        and layer._params.keys() == {"W", "b"}
        and len(layer.output_shape) == 2
    )


def is_linear(layer: Layer) -> bool:
    """Whether `layer` is a dense layer with no nonlinearity."""
    return isinstance(layer, DenseLayer) and layer._activate is ops.identity


@register("param")
class ParamLayer(Layer):
    """Outputs the same learned vector for every sample, such as a state-independent log std.

    The output is `[batch, num_units]`. The input only supplies the batch size.

    Args:
        param: The initializer of the vector.
        trainable: With False, the vector is frozen.
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        param: Init = ZEROS,
        trainable: Flag = True,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.num_units = num_units
        self.output_shape = (None, num_units)
        self.broadcasts = len(self.input_shape) == 2
        self.add_param("param", (num_units,), param, trainable=trainable)

    def forward(self, params: Params, x: Array, /) -> Array:
        if not self.broadcasts:  # rows with several axes
            x = ops.flatten(x, len(x.shape) - 1)
        return ops.broadcast_rows(params["param"], x)


@register("nonlinearity")
class NonlinearityLayer(Layer):
    """Applies an activation function.

    Args:
        nonlinearity: The function or its name, such as "tanh".
        slope: The slope of `leaky_relu` for negative inputs, which is 0.2 by default.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        nonlinearity: Nonlinearity | None = ops.relu,
        *,
        slope: Fraction | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        if slope is None:
            self._activate = activation(nonlinearity)
        elif nonlinearity is ops.leaky_relu:
            self._activate = functools.partial(ops.leaky_relu, slope=slope)
        else:
            raise self.error("slope is only for nonlinearity: leaky_relu")

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._activate(x)
