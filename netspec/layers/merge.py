"""Layers with several inputs."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Annotated

from netspec import ops
from netspec.core.kinds import Forwarded, Integer, one_of
from netspec.core.registry import register
from netspec.layers.base import Layer, OutputShape, Params
from netspec.ops import Array


class _MergeLayer(Layer):
    """A layer with one or more incoming layers."""

    broadcasts = True

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        if not self.incoming:
            raise self.error("needs at least one incoming layer")

    def _require_equal_shapes(self, what: str, except_axis: int | None = None) -> None:
        """Raises "expected <what>" unless the incoming shapes agree, apart from `except_axis`."""

        def compared(shape: OutputShape) -> OutputShape:
            return tuple("any" if axis == except_axis else n for axis, n in enumerate(shape))

        if len({compared(layer.output_shape) for layer in self.incoming}) > 1:
            found = " and ".join(map(_shape_and_name, self.incoming))
            raise self.error(f"expected {what}, found {found}")


def _shape_and_name(layer: Layer) -> str:
    return f"{layer.output_shape} from {layer.name!r}" if layer.name else str(layer.output_shape)


@register("concat")
class ConcatLayer(_MergeLayer):
    """Concatenates its inputs along `axis`. The first axis after the batch axis is 1."""

    def __init__(self, incoming: Sequence[Layer], axis: Integer = -1, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        index = self.feature_axis(axis)
        self._require_equal_shapes(f"shapes that differ only along axis {index}", except_axis=index)
        length = sum(layer.output_shape[index] for layer in self.incoming)
        self.output_shape = (*self.input_shape[:index], length, *self.input_shape[index + 1 :])
        self._axis = index - len(self.input_shape)  # from the end, so it needs no batch axis

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return ops.concat(inputs, self._axis)


class _ElementwiseLayer(_MergeLayer):
    """Joins inputs of one shape, from first to last, with a subclass's `_combine`."""

    _combine: Callable[[Array, Array], Array]

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self._require_equal_shapes("equal shapes")

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return functools.reduce(self._combine, inputs)


@register("sum")
class ElemwiseSumLayer(_ElementwiseLayer):
    """Adds its inputs element by element. They must have the same shape."""

    _combine = staticmethod(operator.add)


@register("product")
class ElemwiseProductLayer(_ElementwiseLayer):
    """Multiplies its inputs element by element. They must have the same shape."""

    _combine = staticmethod(operator.mul)


DUELING_MODE = one_of("mean", "max", "naive")


@register("dueling")
class DuelingLayer(_MergeLayer):
    """Computes Q-values, `[batch, n]`, as a state's value plus advantages (Wang et al., 2016).

    Args:
        incoming: Two layers: the value, `[batch, 1]`, and the advantages, `[batch, n]`.
        mode: What to subtract from the advantages: their "mean", their "max", or nothing ("naive").
    """

    def __init__(
        self,
        incoming: Sequence[Layer],
        mode: Annotated[str, DUELING_MODE] = "mean",
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        shapes = [layer.output_shape for layer in self.incoming]
        if len(shapes) != 2 or shapes[0] != (None, 1) or len(shapes[1]) != 2:
            raise self.error(
                f"expected a value of shape (None, 1) and advantages of (None, n), found {shapes}"
            )
        self.output_shape = shapes[1]
        self._mode = mode

    def forward(self, params: Params, value: Array, advantages: Array, /) -> Array:
        return dueled(value, advantages, self._mode, axis=-1)


def dueled(value: Array, advantages: Array, mode: str, axis: int) -> Array:
    """The formula of `DuelingLayer`, for advantages whose actions lie along `axis`."""
    if mode == "mean":
        advantages = advantages - ops.mean(advantages, axis, keepdims=True)
    elif mode == "max":
        advantages = advantages - ops.max(advantages, axis, keepdims=True)
    return value + advantages
