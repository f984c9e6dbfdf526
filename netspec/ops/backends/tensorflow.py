"""TensorFlow. Lengths may be unknown in a graph, and loops stay loops there."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.core.imports import tf
from netspec.ops.backends.base import (
    SEEDS,
    Array,
    Backend,
    Carry,
    Pair,
    seed_pair,
    transposed_window,
)


class TensorFlow(Backend):
    name = "TensorFlow"

    def __init__(self) -> None:
        table = {
            tf: "broadcast_to cast ensure_shape matmul reshape stop_gradient transpose where while_loop zeros_like",
            tf.math: "abs cos erf exp log log1p maximum minimum round sigmoid sin softplus sqrt square tanh",
            tf.nn: "elu log_softmax relu softmax",
        }
        vars(self).update(
            {
                name: getattr(module, name)
                for module, names in table.items()
                for name in names.split()
            }
        )
        vars(self).update(
            {name: getattr(tf, f"reduce_{name}") for name in ("max", "mean", "min", "sum")}
        )

    def floats(self, x: Any, what: str = "") -> Array:
        return tf.cast(
            x if tf.is_tensor(x) else tf.convert_to_tensor(x, dtype_hint=tf.float32), tf.float32
        )

    def constant(self, value: Any, like: Array) -> Array:
        return value if tf.is_tensor(value) else np.asarray(value, like.dtype.as_numpy_dtype)

    def shape(self, x: Array) -> tuple[Any, ...]:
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
        return (
            y if b is None else tf.nn.bias_add(y, b)
        )  # a fifth faster than `+`, which broadcasts in general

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
        within = (indices >= 0) & (indices < tf.shape(table, tf.int64)[0])
        factor = tf.cast(tf.where(within, 1.0, np.nan), table.dtype)
        return rows * factor[(..., *[None] * (len(table.shape) - 1))]

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        return tf.nn.conv2d(x, W, [1, *stride, 1], pad)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        row = (*transposed_window(x, W, stride, pad)[0], W.shape[2])
        y = tf.nn.conv2d_transpose(x, W, (self.shape(x)[0], *row), [1, *stride, 1], pad)
        return tf.ensure_shape(y, (x.shape[0], *row))

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return tf.nn.max_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return tf.nn.avg_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)

    def random_normal(self, like: Array, source: Any) -> Array:
        shape = tf.shape(like)
        return (
            tf.random.normal(shape)
            if source is None
            else tf.random.stateless_normal(shape, _pair(source))
        )

    def random_uniform(self, like: Array, source: Any) -> Array:
        shape = tf.shape(like)
        return (
            tf.random.uniform(shape)
            if source is None
            else tf.random.stateless_uniform(shape, _pair(source))
        )

    def fold_in(self, seed: Any, number: int) -> Any:
        return tf.random.fold_in(_pair(seed), number)

    def scan(
        self, step: Callable[..., tuple[Array, Carry]], xs: Sequence[Array], state: Carry
    ) -> tuple[Array, Carry]:
        length = self.shape(xs[0])[0]
        inputs = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in xs]

        def body(t: Array, collected: Any, before: Carry) -> tuple[Array, Any, Carry]:
            output, after = step(before, *(x.read(t) for x in inputs))
            after = {key: tf.ensure_shape(after[key], value.shape) for key, value in before.items()}
            return t + 1, collected.write(t, output), after

        start = (0, tf.TensorArray(tf.float32, length), state)
        _, collected, state = tf.while_loop(
            lambda t, *_: t < length, body, start, maximum_iterations=length
        )
        return collected.stack(), state


def _pair(seed: Any) -> Array:
    """The two integers that the stateless generators take."""
    if not tf.is_tensor(seed):
        return tf.constant(np.array(seed_pair(seed), np.uint64).view(np.int64))
    pair = tf.cast(seed, tf.int64)
    if pair.shape.rank and not pair.shape.is_compatible_with([2]):
        with at("seed"):
            raise expected(SEEDS, seed)
    return pair if pair.shape.rank else tf.stack([pair, tf.zeros_like(pair)])


BACKEND = TensorFlow()
