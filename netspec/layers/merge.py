"""Layers with several inputs."""

import functools
import operator
from collections.abc import Sequence

from netspec import ops
from netspec.core.kinds import Forwarded, Integer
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
        shapes = {tuple(n for i, n in enumerate(layer.output_shape) if i != but_axis) for layer in self.incoming}
        if len(shapes) > 1 or len({len(layer.output_shape) for layer in self.incoming}) > 1:
            found = " and ".join(f"{x.output_shape}{f' from {x.name!r}' if x.name else ''}" for x in self.incoming)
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


@register("sum")
class ElemwiseSumLayer(_MergeLayer):
    """Adds inputs of one shape."""

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self._require_equal("equal shapes")

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return functools.reduce(operator.add, inputs)
