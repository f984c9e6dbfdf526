"""Layers with several inputs."""

import functools
import operator
from collections.abc import Sequence
from typing import Annotated, Any

from netspec import ops
from netspec.core.kinds import Forwarded, Integer, one_of
from netspec.core.registry import register
from netspec.layers.base import Layer, Params
from netspec.ops import Array


class _MergeLayer(Layer):
    broadcasts = True

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        if not self.incoming:
            raise self.error("needs at least one incoming layer")

    def _require_equal(self, what: str, but_axis: int | None = None) -> None:
        shapes = {
            tuple(n for i, n in enumerate(layer.output_shape) if i != but_axis)
            for layer in self.incoming
        }
        if len(shapes) > 1 or len({len(layer.output_shape) for layer in self.incoming}) > 1:
            found = " and ".join(
                f"{x.output_shape}{f' from {x.name!r}' if x.name else ''}" for x in self.incoming
            )
            raise self.error(f"expected {what}, found {found}")


@register("concat")
class ConcatLayer(_MergeLayer):
    """Joins its inputs along `axis`, where 0 is the batch axis."""

    def __init__(self, incoming: Sequence[Layer], axis: Integer = -1, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        index = self.feature_axis(axis)
        self._require_equal(f"shapes that differ only along axis {index}", but_axis=index)
        length = sum(layer.output_shape[index] for layer in self.incoming)
        self.output_shape = (*self.input_shape[:index], length, *self.input_shape[index + 1 :])
        self._axis = index - len(self.input_shape)

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return ops.concat(inputs, self._axis)


class _ElementwiseLayer(_MergeLayer):
    _combine: Any

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self._require_equal("equal shapes")

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return functools.reduce(self._combine, inputs)


@register("sum")
class ElemwiseSumLayer(_ElementwiseLayer):
    """Adds inputs of one shape."""

    _combine = operator.add


@register("product")
class ElemwiseProductLayer(_ElementwiseLayer):
    """Multiplies inputs of one shape."""

    _combine = operator.mul


DUELING_MODE = one_of("mean", "max", "naive")


@register("dueling")
class DuelingLayer(_MergeLayer):
    """A state's value plus each action's advantage, less their `mean` or `max` (Wang et al., 2016), or as is (`naive`).

    Its incoming are the value, `(None, 1)`, and the advantages, `(None, n)`.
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
        self.output_shape, self._mode = shapes[1], mode

    def forward(self, params: Params, value: Array, advantages: Array, /) -> Array:
        return dueled(value, advantages, self._mode, -1)


def dueled(value: Array, advantages: Array, mode: str, axis: int) -> Array:
    """The actions lie along `axis`."""
    if mode != "naive":
        advantages = advantages - (ops.mean if mode == "mean" else ops.max)(
            advantages, axis, keepdims=True
        )
    return value + advantages
