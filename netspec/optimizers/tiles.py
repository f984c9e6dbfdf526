"""The Fisher product of a large batch, as a sum over tiles that stay in the processor's cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.arrays import Floats
from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import KL, Product
from netspec.optimizers.xla import suits_xla

_ROWS = 128
_TILES_A_CALL = 4  # each call into XLA has a fixed cost, and the cores share the calls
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
        is_much = params.size * max(batch.size, 4096) >= _REPAYING_WORK
        return batch.size >= _TOO_MANY_ROWS or (
            is_much and self._suits_xla(self._dist_info.graph(batch, params), _ROWS * params.size)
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
    scalars = {i: x for i, x in enumerate(leaves) if tf.is_tensor(x) and not x.shape.rank}
    arrays = {i: x for i, x in enumerate(leaves) if tf.is_tensor(x) and x.shape.rank}

    def of_tile(v: Array, params: Array, *tensors: Array) -> Array:
        own = dict(zip([*scalars, *arrays], tensors[:-1], strict=True))
        tile = tf.nest.pack_sequence_as(batch, [own.get(i, leaf) for i, leaf in enumerate(leaves)])
        return kl.fisher(tile, params, tensors[-1])(v)

    size, fixed = tf.shape(next(iter(arrays.values())))[0], [params, *scalars.values()]
    rows_a_call = _TILES_A_CALL * _ROWS
    rows = tf.reshape(tf.range(-(-size // rows_a_call) * rows_a_call), [-1, _TILES_A_CALL, _ROWS])
    tiles = [tf.gather(x, tf.minimum(rows, size - 1)) for x in arrays.values()]
    tiles.append(tf.gather(tf.pad(kl.shares(batch, size), [[0, rows_a_call]]), rows))  # the filling does not count

    def signature(axis: int) -> list[Any]:
        return [tf.TensorSpec(x.shape, x.dtype) for x in (params, *fixed)] + [
            tf.TensorSpec(x.shape[axis:], x.dtype) for x in tiles
        ]

    one, count = traced(of_tile, *signature(2)), 1 + len(fixed)
    xla = suits_xla(one, _ROWS * params.shape[0])
    several = traced(lambda *x: _sum(one, x[:count], x[count:]), *signature(1), xla=xla)
    return lambda v: _sum(several, [v, *fixed], tiles)


def _sum(function: Callable[..., Array], shared: Sequence[Array], stacks: Sequence[Array]) -> Array:
    """Of `function(*shared, *items)`, over the first axis of the stacks. It has the shape of the first argument."""

    def add(k: Array, total: Array) -> tuple[Array, Array]:
        return k + 1, total + function(*shared, *(tf.gather(stack, k) for stack in stacks))

    count, start = tf.shape(stacks[0])[0], (0, tf.zeros_like(shared[0]))
    return tf.while_loop(lambda k, _: k < count, add, start, parallel_iterations=16)[1]
