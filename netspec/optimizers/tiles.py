"""The Fisher product of a large batch, as a sum over tiles that stay in the processor's cache."""

import functools
from typing import Any

import numpy as np

from netspec.core.arrays import Floats
from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import KL, Product
from netspec.optimizers.xla import suits_xla, under_xla

ROWS = 256
_REPAYING_WORK = 1 << 24  # rows times parameters
_TOO_MANY_ROWS = 1 << 15  # to keep every activation


class Tiling:
    """Says which batches to take in tiles."""

    def __init__(self, kl: KL) -> None:
        self._dist_info, self._suits_xla = kl.dist_info, functools.cache(suits_xla)

    def suits(self, batch: Batch, params: Floats) -> bool:
        has_rows = any(leaf.ndim for leaf in batch.leaves.values()) and not self._dist_info.holds_sequences(batch)
        return has_rows and self._repays(batch, params) and self._keeps_rows_apart(batch, params)

    def _repays(self, batch: Batch, params: Floats) -> bool:
        """A tile's forward pass is made anew for each product. XLA makes up for that, as does sparing a huge batch."""
        # A middling model gets tiles for every batch, so that it compiles at its first step.
        is_much = params.size * max(batch.size, 16 * ROWS) >= _REPAYING_WORK
        return batch.size >= _TOO_MANY_ROWS or (
            is_much and self._suits_xla(self._dist_info.graph(batch, params), ROWS * params.size)
        )

    def _keeps_rows_apart(self, batch: Batch, params: Floats) -> bool:
        """Whether some rows give the same distributions without their neighbours. With batch statistics they do not."""
        third = min(batch.size // 3, 32)
        middle = slice(third, max(2 * third, 1))
        among, alone = (self._dist_info(batch.rows(rows), params) for rows in (slice(3 * third + 2), middle))
        return all(
            x.shape == among[key][middle].shape and np.allclose(among[key][middle], x, rtol=1e-4, atol=1e-5)
            for key, x in alone.items()
        )


def tiled_curvature(kl: KL, batch: Any, params: Array) -> Product:
    """What `kl.curvature` gives, within a graph. It makes a tile's forward pass anew for each product."""
    leaves = tf.nest.flatten(batch)
    places = [i for i, leaf in enumerate(leaves) if tf.is_tensor(leaf)]
    arrays = [i for i in places if leaves[i].shape.rank]
    size = tf.shape(leaves[arrays[0]])[0]
    rows = tf.reshape(tf.range(-(-size // ROWS) * ROWS), [-1, ROWS])
    shares = tf.gather(tf.pad(kl.shares(batch, size), [[0, ROWS]]), rows)  # what fills the last tile does not count
    tiles = {i: tf.gather(leaves[i], tf.minimum(rows, size - 1)) for i in arrays}

    def of_tile(params: Array, v: Array, share: Array, *tensors: Array) -> Array:
        own = dict(zip(places, tensors, strict=True))
        tile = tf.nest.pack_sequence_as(batch, [own.get(i, leaf) for i, leaf in enumerate(leaves)])
        return kl.fisher(tile, params, share)(v)

    def arguments(v: Array, k: Any) -> list[Array]:
        return [params, v, shares[k], *(tiles[i][k] if i in tiles else leaves[i] for i in places)]

    graph = traced(of_tile, *(tf.TensorSpec(x.shape, x.dtype) for x in arguments(params, 0)))
    if suits_xla(graph, ROWS * params.shape[0]):
        graph = under_xla(graph)

    def product(v: Array) -> Array:
        def add(k: Array, total: Array) -> tuple[Array, Array]:
            return k + 1, total + graph(*arguments(v, k))

        return tf.while_loop(lambda k, _: k * ROWS < size, add, (0, tf.zeros_like(v)), parallel_iterations=16)[1]

    return product
