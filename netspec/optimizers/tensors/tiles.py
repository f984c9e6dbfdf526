"""The Fisher product of a huge batch, as a sum over tiles of rows that stay in the CPU's cache.

On the whole batch, the forward pass runs once and every product reads all its activations from
memory. A tile runs its forward pass again for each product, but keeps nothing, and its shape is
fixed, which suits XLA. That pays only once the batch is huge, and never in eager PyTorch.
`benchmarks/tiles.py` measures where.

`ConjugateGradientOptimizer` tries its `TiledSolver` first, and otherwise takes the batch whole.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec import ops
from netspec.ops import Array
from netspec.ops.transforms.base import Transforms
from netspec.optimizers.batch import Batch, flatten, rebuild
from netspec.optimizers.tensors.kl import KL
from netspec.optimizers.tensors.scalar import Product
from netspec.optimizers.tensors.traced import Traced
from netspec.support.arrays import Floats

_FEWEST_ROWS = 32_768
_ROWS_IN_A_TILE = 128
_TILES_COME_IN = 4  # their number is a multiple of this, as `sum_over` asks


class TiledSolver:
    """Runs a solver on tiled Fisher products, for the batches that this suits.

    Args:
        kl: The constraint.
        solver: The solver, traced around `tiled_curvature`.
    """

    def __init__(self, kl: KL, solver: Traced, transforms: Transforms) -> None:
        self._kl = kl
        self._solver = solver
        self._transforms = transforms
        self._has_failed = False

    def try_solve(
        self, batch: Batch, params: Floats, *vectors: Floats
    ) -> list[NDArray[Any]] | None:
        """The solver's results on the user's batch, or None if it must be taken whole."""
        if self._has_failed or batch.size < _FEWEST_ROWS or self._solver.holds_sequences(batch):
            return None
        failures: tuple[type[Exception], ...] = (ValueError, TypeError, LookupError)
        failures += self._transforms.failures
        try:
            if self._rows_are_independent(batch, params):
                return self._solver(_in_tiles(batch), params, *vectors)
        except failures:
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


def _in_tiles(batch: Batch) -> Batch:
    """The batch whose nest is `(the user's nest, shares)`, with a first axis of tiles.

    An array becomes `[tiles, rows, ...]`, and a scalar `[tiles]`. A row's share is what it counts
    for in the mean KL. The last tiles are filled up with copies of the last row, whose share is 0.
    """
    tile_count = _TILES_COME_IN * math.ceil(batch.size / (_TILES_COME_IN * _ROWS_IN_A_TILE))
    places = np.arange(tile_count * _ROWS_IN_A_TILE).reshape(tile_count, _ROWS_IN_A_TILE)
    rows = np.minimum(places, batch.size - 1)
    weights = np.ones(batch.size) if batch.valids is None else batch.valids
    shares = np.where(places == rows, weights[rows] / batch.weight, 0)
    stacks = [x[rows] if x.ndim else np.full(tile_count, x) for x in batch.leaves.values()]
    return Batch.of((rebuild(batch.structure, stacks), shares))


def tiled_curvature(kl: KL, transforms: Transforms, tiles: Any, params: Array) -> Product:
    """`v -> F v`, for the nest of a batch that `_in_tiles` made."""
    structure, stacks = flatten(tiles)

    def product(v: Array) -> Array:
        def of_tile(*tensors: Array) -> Array:
            batch, shares = rebuild(structure, tensors)
            return _product_of_tile(kl, batch, shares, params, v)

        return transforms.sum_over(of_tile, list(stacks.values()), like=v)

    return product


def _product_of_tile(kl: KL, batch: Any, shares: Array, params: Array, v: Array) -> Array:
    """One tile's term of F v."""

    def weighted_sum(kls: Array) -> Array:
        kl_of_each_row = ops.mean(ops.reshape(kls, (shares.shape[0], -1)), 1)
        return ops.sum(shares * kl_of_each_row)

    product = kl.fisher(batch, params, weighted_sum)
    return product(v)
