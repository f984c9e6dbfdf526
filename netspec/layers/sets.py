"""Layers on sets, `[batch, entities, features]`.

Sets of several sizes are padded to one. A second input may then be a mask, with 1 for each entity
that is there and 0 for padding. These layers replace the padding with `where`, and do not multiply
it by 0, so that not even a NaN in it reaches their output.
"""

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
_NO_SCORE = -1e30  # not -inf, which would make the softmax NaN if every entity is masked
_REDUCTIONS = {"max": ops.max, "mean": ops.mean, "sum": ops.sum}


class SetLayer(Layer):
    """A layer that takes a set, and maybe its mask."""

    def __init__(self, incoming: Layer | Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        shapes = [layer.output_shape for layer in self.incoming]
        if len(shapes) not in (1, 2) or len(shapes[0]) != 3:
            found = " and ".join(map(str, shapes)) or "nothing"
            raise self.error(
                f"expected a set, (None, entities, features), and at most a mask, found {found}"
            )
        mask_shape = shapes[0][:2]
        if len(shapes) == 2 and shapes[1] not in (mask_shape, (*mask_shape, 1)):
            raise self.error(
                f"expected a mask of shape {mask_shape}, an entry for each entity, "
                f"found {shapes[1]}"
            )

    def _present(self, mask: Array) -> Array:
        """The mask as booleans, `[batch, entities, 1]`. Raises unless it holds only 0 and 1."""
        is_binary = (mask == 0) | (mask == 1)
        if not backend_of(mask).holds(is_binary):
            wrong = mask[~is_binary][0]
            raise self.error(
                f"expected a mask of 0 and 1, which is not normalized, found {wrong:g}"
            )
        if len(mask.shape) == 2:
            mask = mask[..., None]
        return mask > 0


@register("attention")
class AttentionLayer(SetLayer):
    """Multi-head self-attention over a set of entities (Vaswani et al., 2017).

    The output has the shape of the input. Each head computes softmax(q kᵀ / √size) v, where size is
    `features / num_heads`.

    Args:
        incoming: The set, `[batch, entities, features]`, and optionally a mask,
            `[batch, entities]`, with 1 for an entity and 0 for padding. Padding is ignored, and its
            output is 0.
        num_heads: The number of heads, which must divide `features`.
        W: The initializer of the projections to queries, keys and values.
        W_out: The initializer of the output projection, which mixes the heads.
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
        self.num_heads = num_heads
        width = self.input_shape[2]
        if width % num_heads:
            raise self.error(f"num_heads, {num_heads}, does not divide the input's width, {width}")
        self.add_param("W", (width, 3 * width), W, blocks=3)
        self.add_param("b", (3 * width,), ZEROS, regularizable=False)
        self.add_param("W_out", (width, width), W_out)
        self.add_param("b_out", (width,), ZEROS, regularizable=False)

    def forward(self, params: Params, x: Array, mask: Array | None = None, /) -> Array:
        if mask is None:
            return self._attention_output(params, x, present=None)
        present = self._present(mask)
        y = self._attention_output(params, ops.where(present, x, 0.0), present)
        return ops.where(present, y, 0.0)

    def _attention_output(self, params: Params, x: Array, present: Array | None) -> Array:
        """The attention itself. An entity for which `present` is false gets no weight."""
        _, entities, width = self.input_shape
        size = width // self.num_heads
        projected = ops.split(ops.dense(x, params["W"], params["b"]), [width] * 3)
        by_head = (-1, entities, self.num_heads, size)
        queries, keys, values = (ops.reshape(part, by_head) for part in projected)
        queries = ops.transpose(queries * size**-0.5, (0, 2, 1, 3))  # [batch, head, entity, size]
        keys = ops.transpose(keys, (0, 2, 3, 1))  # [batch, head, size, entity]
        values = ops.transpose(values, (0, 2, 1, 3))  # [batch, head, entity, size]
        scores = ops.matmul(queries, keys)  # [batch, head, entity that reads, entity that is read]
        if present is not None:
            scores = ops.where(ops.reshape(present, (-1, 1, 1, entities)), scores, _NO_SCORE)
        heads = ops.matmul(ops.softmax(scores), values)
        side_by_side = ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), (-1, entities, width))
        return ops.dense(side_by_side, params["W_out"], params["b_out"])


@register("reduce")
class ReduceLayer(SetLayer):
    """Pools a set of entities into one vector, `[batch, features]`.

    Args:
        incoming: The set, `[batch, entities, features]`, and optionally a mask,
            `[batch, entities]`, with 1 for an entity and 0 for padding. Padding is ignored, and an
            empty set gives 0.
        mode: "max", "mean" or "sum".
    """

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        mode: Annotated[str, one_of(*_REDUCTIONS)] = "mean",
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.mode = mode
        self.output_shape = (None, self.input_shape[2])

    def forward(self, params: Params, x: Array, mask: Array | None = None, /) -> Array:
        if mask is None:
            return _REDUCTIONS[self.mode](x, axis=1)
        present = self._present(mask)
        count = ops.sum(ops.cast(present), axis=1)
        if self.mode == "max":
            largest = ops.max(ops.where(present, x, _LOWEST), axis=1)
            return ops.where(count > 0, largest, 0.0)
        total = ops.sum(ops.where(present, x, 0.0), axis=1)
        return total if self.mode == "sum" else total / ops.maximum(count, 1.0)
