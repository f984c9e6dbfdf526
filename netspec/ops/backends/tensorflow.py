"""TensorFlow's backend.

Inside a `tf.function`, the length of the batch or time axis may be unknown. So `shape` may give
tensors, and `scan` stays a loop in the graph.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.core.imports import tf
from netspec.ops.backends.base import (
    SEEDS,
    Array,
    Backend,
    Carry,
    Length,
    Pair,
    ScanStep,
    Source,
    seed_pair,
    transposed_window,
)


class TensorFlow(Backend):
    name = "TensorFlow"

    cast = staticmethod(tf.cast)
    stop_gradient = staticmethod(tf.stop_gradient)
    abs = staticmethod(tf.math.abs)
    atan = staticmethod(tf.math.atan)
    cos = staticmethod(tf.math.cos)
    erf = staticmethod(tf.math.erf)
    exp = staticmethod(tf.math.exp)
    log = staticmethod(tf.math.log)
    log1p = staticmethod(tf.math.log1p)
    round = staticmethod(tf.math.round)
    sin = staticmethod(tf.math.sin)
    sqrt = staticmethod(tf.math.sqrt)
    square = staticmethod(tf.math.square)
    tanh = staticmethod(tf.math.tanh)
    maximum = staticmethod(tf.math.maximum)
    minimum = staticmethod(tf.math.minimum)
    where = staticmethod(tf.where)
    sum = staticmethod(tf.reduce_sum)
    mean = staticmethod(tf.reduce_mean)
    max = staticmethod(tf.reduce_max)
    min = staticmethod(tf.reduce_min)
    matmul = staticmethod(tf.matmul)
    broadcast_to = staticmethod(tf.broadcast_to)
    ensure_shape = staticmethod(tf.ensure_shape)
    reshape = staticmethod(tf.reshape)
    transpose = staticmethod(tf.transpose)
    zeros_like = staticmethod(tf.zeros_like)
    relu = staticmethod(tf.nn.relu)
    sigmoid = staticmethod(tf.math.sigmoid)
    softplus = staticmethod(tf.math.softplus)
    elu = staticmethod(tf.nn.elu)
    softmax = staticmethod(tf.nn.softmax)
    log_softmax = staticmethod(tf.nn.log_softmax)
    while_loop = staticmethod(tf.while_loop)

    def floats(self, x: Any, what: str = "") -> Array:
        tensor = x if tf.is_tensor(x) else tf.convert_to_tensor(x, dtype_hint=tf.float32)
        return tf.cast(tensor, tf.float32)

    def constant(self, value: Array, like: Array) -> Array:
        return value if tf.is_tensor(value) else np.asarray(value, like.dtype.as_numpy_dtype)

    def shape(self, x: Array) -> tuple[Length, ...]:
        return tuple(tf.shape(x)[axis] if n is None else n for axis, n in enumerate(x.shape))

    def argmax(self, x: Array) -> Array:
        return tf.argmax(x, -1)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return tf.concat(list(arrays), axis)

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return tf.split(x, list(sizes), -1)

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        return tf.broadcast_to(value, (*self.shape(like)[:-1], value.shape[-1]))

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        y = tf.matmul(x, W)
        # `bias_add` is a fifth faster than `+`, which must be ready for any broadcast.
        return y if b is None else tf.nn.bias_add(y, b)

    def one_hot(self, indices: Array, n: int) -> Array:
        return tf.one_hot(tf.cast(indices, tf.int64), n)

    def gather(self, table: Array, indices: Array) -> Array:
        """An index out of range raises. XLA and a GPU cannot raise, so there it gives NaN."""
        # Reshaping makes the gradient dense, as second derivatives and Keras's optimizers want it.
        table = tf.reshape(table, tf.shape(table))
        indices = tf.cast(indices, tf.int64)
        rows = tf.gather(table, indices)
        if not table.dtype.is_floating:
            return rows
        in_range = (indices >= 0) & (indices < tf.shape(table, tf.int64)[0])
        one_or_nan = tf.cast(tf.where(in_range, 1.0, np.nan), table.dtype)
        row_axes = [tf.newaxis] * (len(table.shape) - 1)
        return rows * one_or_nan[(..., *row_axes)]

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        return tf.nn.conv2d(x, W, [1, *stride, 1], pad)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        (height, width), _ = transposed_window(x, W, stride, pad)
        image = (height, width, W.shape[2])
        y = tf.nn.conv2d_transpose(x, W, (self.shape(x)[0], *image), [1, *stride, 1], pad)
        return tf.ensure_shape(y, (x.shape[0], *image))

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return tf.nn.max_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return tf.nn.avg_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)

    def random_normal(self, like: Array, source: Source) -> Array:
        if source is None:
            return tf.random.normal(tf.shape(like))
        return tf.random.stateless_normal(tf.shape(like), _stateless_seed(source))

    def random_uniform(self, like: Array, source: Source) -> Array:
        if source is None:
            return tf.random.uniform(tf.shape(like))
        return tf.random.stateless_uniform(tf.shape(like), _stateless_seed(source))

    def fold_in(self, seed: Source, number: int) -> Source:
        return tf.random.fold_in(_stateless_seed(seed), number)

    def scan(self, step: ScanStep, xs: Sequence[Array], state: Carry) -> tuple[Array, Carry]:
        """A `tf.while_loop` over the time step `t`, the outputs so far, and the state."""
        length = self.shape(xs[0])[0]
        inputs = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in xs]

        def advance(t: Array, outputs: Any, before: Carry) -> tuple[Array, Any, Carry]:
            output, after = step(before, *(x.read(t) for x in inputs))
            # A loop's variables must keep their static shapes.
            after = {key: tf.ensure_shape(after[key], before[key].shape) for key in before}
            return t + 1, outputs.write(t, output), after

        start = (0, tf.TensorArray(tf.float32, length), state)
        _, outputs, state = tf.while_loop(
            lambda t, *_: t < length, advance, start, maximum_iterations=length
        )
        return outputs.stack(), state


def _stateless_seed(seed: Source) -> Array:
    """A seed as the two int64 that the stateless generators take. `n` stands for `(n, 0)`."""
    if not tf.is_tensor(seed):
        return tf.constant(np.array(seed_pair(seed), np.uint64).view(np.int64))
    integers = tf.cast(seed, tf.int64)
    if not integers.shape.rank:  # a scalar, or a tensor whose rank the graph does not know
        return tf.stack([integers, tf.zeros_like(integers)])
    if not integers.shape.is_compatible_with([2]):
        with at("seed"):
            raise expected(SEEDS, seed)
    return integers


BACKEND = TensorFlow()
