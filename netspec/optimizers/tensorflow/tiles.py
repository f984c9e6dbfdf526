"""The Fisher product of a large batch, as a sum over tiles that stay in the processor's cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import KL, Product
from netspec.optimizers.tensorflow.xla import suits_xla
from netspec.optimizers.watching.traces import Traces
from netspec.support.arrays import Floats

_ROWS = 128
_TILES_A_CALL = 4  # each call into XLA has a fixed cost, and the cores share the calls
_REPAYING_WORK = 1 << 24  # rows times parameters
_TOO_MANY_ROWS = 1 << 15  # to keep every activation


class Tiling:
    """Says which batches to take in tiles, and gives their curvature."""

    def __init__(self, kl: KL, traces: Traces) -> None:
        self._kl = kl
        self._traces = traces

    def _suits_xla(self, graph: Any, work: int) -> bool:
        return self._traces.cached((suits_xla, graph, work), lambda: suits_xla(graph, work))

    def suits(self, batch: Batch, params: Floats) -> bool:
        if not any(
            leaf.ndim for leaf in batch.leaves.values()
        ) or self._kl.dist_info.holds_sequences(batch):
            return False
        self._tile_graph(
            batch.rebuild(batch.tensors), params.size
        )  # now, so that a larger batch traces no user's code
        return self._repays(batch, params) and self._keeps_rows_apart(batch, params)

    def _repays(self, batch: Batch, params: Floats) -> bool:
        """A tile's forward pass is made anew for each product. XLA makes up for that, as does sparing a huge batch."""
        # A middling model gets tiles for every batch, so that it compiles at its first step.
        is_much = params.size * max(batch.size, 4096) >= _REPAYING_WORK
        return batch.size >= _TOO_MANY_ROWS or (
            is_much
            and self._suits_xla(self._kl.dist_info.graph(batch, params), _ROWS * params.size)
        )

    def _keeps_rows_apart(self, batch: Batch, params: Floats) -> bool:
        """Whether a few rows give the same distributions alone as in the batch. With batch statistics they do not."""
        nudged = params + np.float32(0.01) * np.cos(
            np.arange(params.size, dtype=np.float32)
        )  # zeros would hide that
        whole = self._kl.dist_info(batch, nudged)
        spread = np.linspace(0, batch.size - 1, 16).astype(int)
        return all(
            x.shape == whole[key][rows].shape
            and np.allclose(whole[key][rows], x, rtol=1e-4, atol=1e-5)
            for rows in (spread[::2], spread[1::2])  # only one of them can hold the batch's extreme
            for key, x in self._kl.dist_info(batch.rows(rows), nudged).items()
        )

    def _tile_graph(self, batch: Any, size: int) -> Any:
        """`(v, params, *scalars, *arrays, shares) -> product` for one tile of a nest of tensors like `batch`."""
        leaves = tf.nest.flatten(batch)
        scalars, arrays = _tensors_in(leaves)
        specs = {i: tf.TensorSpec([], x.dtype) for i, x in scalars.items()}
        specs |= {i: tf.TensorSpec([_ROWS, *x.shape[1:]], x.dtype) for i, x in arrays.items()}

        def with_tensors(tensors: Any) -> Any:
            own = dict(zip(specs, tensors, strict=True))
            return tf.nest.pack_sequence_as(
                batch, [own.get(i, leaf) for i, leaf in enumerate(leaves)]
            )

        def product(v: Array, params: Array, *tensors: Array) -> Array:
            return self._kl.fisher(with_tensors(tensors[:-1]), params, tensors[-1])(v)

        vector = tf.TensorSpec([size])
        signature = [vector, vector, *specs.values(), tf.TensorSpec([_ROWS])]
        key = (self, repr(with_tensors(specs.values())))
        return self._traces.traced(key, lambda: traced(product, *signature))

    def curvature(self, batch: Any, params: Array) -> Product:
        """What the KL's `curvature` gives, within a graph."""
        scalars, arrays = (list(x.values()) for x in _tensors_in(tf.nest.flatten(batch)))
        size, rows_a_call = tf.shape(arrays[0])[0], _TILES_A_CALL * _ROWS
        rows = tf.reshape(
            tf.range(-(-size // rows_a_call) * rows_a_call), [-1, _TILES_A_CALL, _ROWS]
        )
        tiles = [tf.gather(x, tf.minimum(rows, size - 1)) for x in arrays]
        shares = tf.pad(
            self._kl.shares(batch, size), [[0, rows_a_call]]
        )  # the filling does not count
        tiles.append(tf.gather(shares, rows))

        one, count = self._tile_graph(batch, params.shape[0]), 2 + len(scalars)
        signature = [tf.TensorSpec(x.shape, x.dtype) for x in (params, params, *scalars)]
        signature += [tf.TensorSpec(x.shape[1:], x.dtype) for x in tiles]
        xla = self._suits_xla(one, _ROWS * params.shape[0])
        several = traced(lambda *x: _sum(one, x[:count], x[count:]), *signature, xla=xla)
        return lambda v: _sum(several, [v, params, *scalars], tiles)


def _tensors_in(leaves: Sequence[Any]) -> tuple[dict[int, Array], dict[int, Array]]:
    """The scalars and the arrays, by position."""
    tensors = {i: x for i, x in enumerate(leaves) if tf.is_tensor(x)}
    return {i: x for i, x in tensors.items() if not x.shape.rank}, {
        i: x for i, x in tensors.items() if x.shape.rank
    }


def _sum(function: Callable[..., Array], shared: Sequence[Array], stacks: Sequence[Array]) -> Array:
    """Of `function(*shared, *items)`, over the first axis of the stacks. It has the shape of the first argument."""

    def add(k: Array, total: Array) -> tuple[Array, Array]:
        return k + 1, total + function(*shared, *(tf.gather(stack, k) for stack in stacks))

    count, start = tf.shape(stacks[0])[0], (0, tf.zeros_like(shared[0]))
    return tf.while_loop(lambda k, _: k < count, add, start, parallel_iterations=16)[1]
