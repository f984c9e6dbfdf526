"""Many minibatches in one call into TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.step import Step
from netspec.optimizers.tensorflow.traced import Doubles
from netspec.optimizers.tensorflow.xla import is_pure, suits_xla, under_xla
from netspec.optimizers.update_rules import Slots
from netspec.support.arrays import backend_named

Update = Callable[[Array, Array, Slots, Array], tuple[Array, Slots]]
"""`(theta, gradient, slots, learning rate) -> (theta, slots)`."""

_MOST_STEPS = 32
_MOST_WORK = (
    1 << 28
)  # a block must end within a moment, since Ctrl-C and the progress bar wait for it
_REPAYING_STEPS = 128


class Descent(NamedTuple):
    """Where some steps have led.

    Attributes:
        log: For each of them, the loss and the gradient's squared norm.
    """

    theta: Doubles
    slots: Slots
    log: Doubles


class Blocks:
    """A loop around the traced loss, for minibatches of `size` rows from batches of one structure."""

    def __init__(self, step: Step, size: int, update: Update) -> None:
        function = step.problem.loss.value_and_grad
        self._loss, self._sequences = (
            function.graph(step.parts[0], step.params),
            function.holds_sequences(step.batch),
        )
        self._size, self._selection, self._update = size, step.problem.selection, update
        self._loops = is_pure(self._loss)
        self._compiles = not self._sequences and suits_xla(self._loss, size * step.params.size)
        self._plain = self._compiled = None

    def length(self, step: Step) -> int:
        """How many minibatches one call takes."""
        leaves = [leaf for leaf in step.batch.leaves.values() if leaf.ndim]
        time = (
            max(leaf.shape[1] if leaf.ndim > 1 else 1 for leaf in leaves) if self._sequences else 1
        )
        work = self._size * (time * step.params.size + 64 * sum(leaf[0].size for leaf in leaves))
        return max(1, min(_MOST_WORK // work, _MOST_STEPS)) if self._loops else 1

    def run(
        self,
        step: Step,
        block: Sequence[NDArray[Any]],
        seeds: list[int],
        start: Descent,
        rate: float,
        epochs: int,
    ) -> Descent | None:
        """The steps on these rows. None if anything went wrong: single steps will then say what, or do without this.

        Args:
            seeds: One for each minibatch, or none.
            epochs: The most that this call of the optimizer may take.
        """
        xla = self._compiles and epochs * (step.batch.size // self._size) >= _REPAYING_STEPS
        rows = np.resize(
            block, (self.length(step) if xla else len(block), self._size)
        )  # XLA gets one shape
        leaves = [
            leaf[rows] if leaf.ndim else np.full(len(rows), leaf)
            for leaf in step.batch.leaves.values()
        ]
        if seeds:
            leaves.append(np.resize(np.array(seeds, np.int64), len(rows)))
        fixed = [np.int64(len(block)), np.float64(rate), step.params, start.theta, *start.slots]
        tensors = [tf.constant(np.asarray(array)) for array in fixed + leaves]
        try:
            log, theta, *slots = (
                x.numpy() for x in self._graph(tensors[: len(fixed)], xla)(*tensors)
            )
        except (tf.errors.OpError, ValueError):  # only trying tells whether XLA has every operation
            self._compiles, self._loops = False, xla
            return self.run(step, block, seeds, start, rate, epochs) if xla else None
        return Descent(theta, slots, log[: len(block)]) if np.isfinite(log).all() else None

    def _graph(self, fixed: list[Any], xla: bool) -> Any:
        if self._plain is None:
            signature = [tf.TensorSpec(x.shape, x.dtype) for x in fixed]
            for leaf in self._loss.structured_input_signature[0][1:]:
                shape = [self._size, *leaf.shape[1:]] if leaf.shape.rank else []
                signature.append(tf.TensorSpec([None, *shape], leaf.dtype))
            self._plain = traced(
                lambda *x: self._loop(x[: len(fixed)], x[len(fixed) :]), *signature
            )
        if xla and self._compiled is None:
            self._compiled = under_xla(self._plain)
        return self._compiled if xla else self._plain

    def _loop(self, fixed: Sequence[Array], leaves: Sequence[Array]) -> list[Array]:
        (count, rate, params, theta, *slots), selection = fixed, self._selection

        def descend(
            i: Array, log: Array, theta: Array, slots: Slots
        ) -> tuple[Array, Array, Array, Slots]:
            whole = selection.merge(params, tf.cast(theta, tf.float32), backend_named("tensorflow"))
            loss, grad = self._loss(whole, *(tf.gather(leaf, i) for leaf in leaves))
            grad = tf.cast(tf.concat([grad[run] for run in selection.runs], 0), tf.float64)
            log = tf.tensor_scatter_nd_update(
                log, [[i]], [[tf.cast(loss, tf.float64), tf.reduce_sum(grad * grad)]]
            )
            return i + 1, log, *self._update(theta, grad, slots, rate)

        start = (tf.zeros_like(count), tf.zeros([_MOST_STEPS, 2], tf.float64), theta, slots)
        _, log, theta, slots = tf.while_loop(lambda i, *_: i < count, descend, start)
        return [log, theta, *slots]
