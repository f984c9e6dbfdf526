"""The Fisher product of a huge batch, as a sum over tiles of rows that stay in the CPU's cache.

On the whole batch, the forward pass runs once and every product reads all its activations from
memory. A tile of 128 rows runs its forward pass again for each product, but keeps nothing, and XLA
can compile it since its shape is fixed. That pays only once the batch is huge.
`benchmarks/tiles.py` measures where.

`ConjugateGradientOptimizer` tries its `TiledSolver` first, and otherwise takes the batch whole.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch, valids_in
from netspec.optimizers.tensorflow.kl import KL
from netspec.optimizers.tensorflow.scalar import Product
from netspec.optimizers.tensorflow.traced import ConcreteFunction, Traced
from netspec.optimizers.tensorflow.xla import suits_xla
from netspec.support.arrays import Floats

_FEWEST_ROWS = 32_768
_ROWS_IN_A_TILE = 128
_TILES_IN_A_GROUP = 4  # a group is one call into XLA, which has a fixed cost
_ROWS_IN_A_GROUP = _TILES_IN_A_GROUP * _ROWS_IN_A_TILE


class TiledSolver:
    """Runs a solver on tiled Fisher products, for the batches that this suits.

    Args:
        kl: The constraint.
        solver: The solver, traced around `tiled_curvature`.
    """

    def __init__(self, kl: KL, solver: Traced) -> None:
        self._kl = kl
        self._solver = solver
        self._has_failed = False

    def try_solve(
        self, batch: Batch, params: Floats, *vectors: Floats
    ) -> list[NDArray[Any]] | None:
        """The solver's results on the user's batch, or None if it must be taken whole."""
        if self._has_failed or batch.size < _FEWEST_ROWS or self._solver.holds_sequences(batch):
            return None
        try:
            if self._rows_are_independent(batch, params):
                return self._solver(batch, params, *vectors)
        except (ValueError, TypeError, LookupError, tf.errors.OpError):
            # The user's function needs the whole batch's shape, or XLA lacks one of its operations.
            self._has_failed = True
        return None

    def _rows_are_independent(self, batch: Batch, params: Floats) -> bool:
        """Whether a few rows give the same distributions alone as they do in the whole batch.

        They do not if the user's function mixes rows, as it does to center them on their mean.
        """
        # An output layer of zeros would hide any difference.
        nudged = params + np.float32(0.01) * np.cos(np.arange(params.size, dtype=np.float32))
        in_batch = self._kl.dist_info(batch, nudged)
        # Two samples, since one may hold the row by whose maximum the function scales the others.
        spread = np.linspace(0, batch.size - 1, 16).astype(int)
        for rows in (spread[::2], spread[1::2]):
            alone = self._kl.dist_info(batch.rows(rows), nudged)
            if not all(_agree(in_batch[key][rows], alone[key]) for key in alone):
                return False
        return True


def _agree(a: Floats, b: Floats) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5)


def tiled_curvature(kl: KL, batch: Any, params: Array) -> Product:
    """`v -> F v` for the user's nest of tensors, within a graph.

    Each tensor is cut into the shape `[groups, tiles, rows, ...]`. The product of the batch is a
    sum over groups, and that of a group, which XLA compiles if it can, is a sum over its tiles.
    """
    tensors = [leaf for leaf in tf.nest.flatten(batch) if tf.is_tensor(leaf)]
    row_count = next(tf.shape(tensor)[0] for tensor in tensors if tensor.shape.rank)
    rows = _rows_of_tiles(row_count)

    # The last group is filled up with copies of the last row, whose share of the mean is zero.
    shares = tf.pad(_shares_of_rows(batch, row_count), [[0, _ROWS_IN_A_GROUP]])
    tiled = [tf.gather(shares, rows)]
    tiled += [_in_tiles(tensor, tf.minimum(rows, row_count - 1)) for tensor in tensors]

    vector = tf.TensorSpec(params.shape)
    tile_specs = [tf.TensorSpec(tensor.shape[2:], tensor.dtype) for tensor in tiled]
    group_specs = [tf.TensorSpec(tensor.shape[1:], tensor.dtype) for tensor in tiled]
    of_tile = traced(functools.partial(_product_of_tile, kl, batch), vector, vector, tile_specs)
    xla = suits_xla(of_tile, _ROWS_IN_A_TILE * params.shape[0])
    of_group = traced(_summed(of_tile), vector, vector, group_specs, xla=xla)
    of_batch = _summed(of_group)
    return lambda v: of_batch(v, params, tiled)


def _rows_of_tiles(row_count: Array) -> Array:
    """0, 1, 2, ... in the shape `[groups, tiles, rows]`, with enough groups for that many rows."""
    groups = (row_count + _ROWS_IN_A_GROUP - 1) // _ROWS_IN_A_GROUP
    rows = tf.range(groups * _ROWS_IN_A_GROUP)
    return tf.reshape(rows, [-1, _TILES_IN_A_GROUP, _ROWS_IN_A_TILE])


def _shares_of_rows(batch: Any, row_count: Array) -> Array:
    """What each row counts for in the mean KL. The shares sum to 1."""
    weights = valids_in(batch)
    if weights is None:
        weights = tf.ones([row_count])
    return weights / tf.reduce_sum(weights)


def _in_tiles(tensor: Array, rows: Array) -> Array:
    """A leaf of the batch with the leading axes `[groups, tiles]`. A scalar is repeated."""
    if tensor.shape.rank:
        return tf.gather(tensor, rows)
    return tf.fill([tf.shape(rows)[0], _TILES_IN_A_GROUP], tensor)


def _product_of_tile(kl: KL, batch: Any, v: Array, params: Array, tile: Sequence[Array]) -> Array:
    """One tile's term of F v.

    `tile` has its rows' shares, and then its part of each tensor in the nest `batch`.
    """
    shares, *tensors = tile
    remaining = iter(tensors)

    def part_in_tile(leaf: Any) -> Any:
        return next(remaining) if tf.is_tensor(leaf) else leaf

    def weighted_sum(kls: Array) -> Array:
        kl_of_each_row = tf.reduce_mean(tf.reshape(kls, [_ROWS_IN_A_TILE, -1]), axis=1)
        return tf.reduce_sum(shares * kl_of_each_row)

    product = kl.fisher(tf.nest.map_structure(part_in_tile, batch), params, weighted_sum)
    return product(v)


def _summed(product: ConcreteFunction) -> Callable[[Array, Array, Sequence[Array]], Array]:
    """`product(v, params, tensors)` as a sum over one more leading axis of the tensors."""

    def total_product(v: Array, params: Array, stacks: Sequence[Array]) -> Array:
        count = tf.shape(stacks[0])[0]

        def add_term(index: Array, total: Array) -> tuple[Array, Array]:
            tensors = [tf.gather(stack, index) for stack in stacks]
            return index + 1, total + product(v, params, tensors)

        start = (0, tf.zeros_like(v))
        # Iterations that run side by side put all cores to work.
        _, total = tf.while_loop(lambda i, _: i < count, add_term, start, parallel_iterations=16)
        return total

    return total_product
