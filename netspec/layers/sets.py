"""Layers on sets: `[batch, entities, features]`, with an optional 0/1 mask of the entities that are there."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded, Size, one_of
from netspec.core.registry import register
from netspec.layers.base import Layer, Params
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.ops import Array
from netspec.support.arrays import backend_of

_LOWEST = np.finfo(np.float32).min  # as a Python float, NumPy 1 would widen the result to float64
_NO_SCORE = -1e30  # finite, so that a softmax over nothing else is too
REDUCE_MODE = one_of("max", "mean", "sum")


class SetLayer(Layer):
    def __init__(self, incoming: Layer | Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        shapes = [layer.output_shape for layer in self.incoming]
        if len(shapes) not in (1, 2) or len(shapes[0]) != 3:
            found = " and ".join(map(str, shapes)) or "nothing"
            raise self.error(
                f"expected a set, (None, entities, features), and at most a mask, found {found}"
            )
        if shapes[1:] and shapes[1] not in (wanted := shapes[0][:2], (*wanted, 1)):
            raise self.error(
                f"expected a mask of shape {wanted}, an entry for each entity, found {shapes[1]}"
            )

    def _present(self, mask: Array) -> Array:
        """The mask as booleans, `[batch, entities, 1]`."""
        if not backend_of(mask).holds(binary := (mask == 0) | (mask == 1)):
            raise self.error(
                f"expected a mask of 0 and 1, which is not normalized, found {mask[~binary][0]:g}"
            )
        return (mask if len(mask.shape) == 3 else mask[..., None]) > 0


@register("attention")
class AttentionLayer(SetLayer):
    """Multi-head self-attention among the entities, as wide as its input (Vaswani et al., 2017).

    A second incoming is a 0/1 mask, `(None, entities)`. A masked entity is never read, and its output is 0.
    `W` holds the maps to queries, keys and values side by side.
    """

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        num_heads: Size = 1,
        *,
        W: Init = XAVIER,
        W_out: Init = XAVIER,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.num_heads, width = num_heads, self.input_shape[2]
        if width % num_heads:
            raise self.error(f"num_heads, {num_heads}, does not divide the input's width, {width}")
        self.add_param("W", (width, 3 * width), W, blocks=3)
        self.add_param("b", (3 * width,), ZEROS, regularizable=False)
        self.add_param("W_out", (width, width), W_out)
        self.add_param("b_out", (width,), ZEROS, regularizable=False)

    def forward(self, params: Params, x: Array, mask: Array | None = None, /) -> Array:
        _, count, width = self.input_shape
        size = width // self.num_heads
        if mask is not None:
            x = ops.where(present := self._present(mask), x, 0.0)
        q, k, v = (
            ops.reshape(part, (-1, count, self.num_heads, size))
            for part in ops.split(ops.dense(x, params["W"], params["b"]), [width] * 3)
        )
        scores = ops.matmul(
            ops.transpose(q * size**-0.5, (0, 2, 1, 3)), ops.transpose(k, (0, 2, 3, 1))
        )
        if mask is not None:
            scores = ops.where(ops.reshape(present, (-1, 1, 1, count)), scores, _NO_SCORE)
        heads = ops.matmul(ops.softmax(scores), ops.transpose(v, (0, 2, 1, 3)))
        joined = ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), (-1, count, width))
        y = ops.dense(joined, params["W_out"], params["b_out"])
        return y if mask is None else ops.where(present, y, 0.0)


@register("reduce")
class ReduceLayer(SetLayer):
    """The `max`, `mean` or `sum` of each feature over the entities.

    A second incoming is a 0/1 mask, `(None, entities)`. A masked entity does not count, and an empty set gives 0.
    """

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        mode: Annotated[str, REDUCE_MODE] = "mean",
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.mode, self.output_shape = mode, (None, self.input_shape[2])

    def forward(self, params: Params, x: Array, mask: Array | None = None, /) -> Array:
        if mask is None:
            return getattr(ops, self.mode)(x, 1)
        count = ops.sum(ops.cast(present := self._present(mask)), 1)
        if self.mode == "max":
            return ops.where(count > 0, ops.max(ops.where(present, x, _LOWEST), 1), 0.0)
        total = ops.sum(ops.where(present, x, 0.0), 1)
        return total if self.mode == "sum" else total / ops.maximum(count, 1.0)
