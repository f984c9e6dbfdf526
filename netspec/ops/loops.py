"""Loops that stay loops in a TensorFlow graph, whatever their length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.imports import tf
from netspec.ops.arrays import Array, is_numpy, shape

Carry = dict[str, Array]


def scan(step: Callable[..., tuple[Array, Carry]], xs: tuple[Array, ...], state: Carry) -> tuple[Array, Carry]:
    """Runs `output, state = step(state, *x)` along the first axis of `xs`. Gives the outputs and the last state."""
    if is_numpy(*xs, *state.values()):
        outputs = []
        for x in zip(*xs, strict=True):
            output, state = step(state, *x)
            outputs.append(output)
        return np.stack(outputs), state

    length = shape(xs[0])[0]
    inputs = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in xs]

    def body(t: Array, collected: Any, before: Carry) -> tuple[Array, Any, Carry]:
        output, after = step(before, *(x.read(t) for x in inputs))
        return t + 1, collected.write(t, output), {k: tf.ensure_shape(after[k], v.shape) for k, v in before.items()}

    start = (0, tf.TensorArray(tf.float32, length), state)
    _, collected, state = tf.while_loop(lambda t, *_: t < length, body, start, maximum_iterations=length)
    return collected.stack(), state


def while_loop(condition: Callable[..., Array], body: Callable[..., Any], start: tuple[Array, ...]) -> Any:
    """Repeats `values = body(*values)` while `condition(*values)` holds."""
    if not is_numpy(*start):
        return tf.while_loop(condition, body, start)
    while condition(*start):
        start = body(*start)
    return start
