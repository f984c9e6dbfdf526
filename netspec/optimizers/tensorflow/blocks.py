"""Takes a block of up to 32 minibatch steps in one call into TensorFlow.

For a small model, a call into TensorFlow costs more than the step itself. So `Descent` stacks the
minibatches of a block, and a loop in the graph takes one step on each:

    for i in range(count):
        loss, gradient = loss_and_gradient(theta, minibatches[i])
        theta, slots = update(theta, gradient, slots, rate)

A block that meets an error or a NaN gives nothing. `Descent` then takes its steps again one by
one, so the messages are written only there.
"""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch, Rows
from netspec.optimizers.step import Step
from netspec.optimizers.tensorflow.traced import ConcreteFunction
from netspec.optimizers.tensorflow.xla import is_pure, suits_xla, under_xla
from netspec.optimizers.update_rules import Position, Progress, Slots, Update
from netspec.support.arrays import backend_named

_MOST_STEPS = 32
# In multiplications, roughly. Ctrl-C and the progress bar wait for a block, so it must be brief.
_MOST_WORK = 1 << 28
_WORK_PER_INPUT = 64  # large inputs are images, whose convolutions use each weight many times
_STEPS_THAT_REPAY_COMPILING = 128


class _Form(enum.Enum):
    """The fastest way in which a loss's steps can run."""

    SINGLE_STEPS = enum.auto()
    LOOP = enum.auto()
    XLA_LOOP = enum.auto()


class Blocks:
    """The loop around one traced loss and one update rule.

    Args:
        step: Any step on the problem, whose batch has the structure of those to come.
        batch_size: The rows in each minibatch.
        update: What the loop does with each gradient.
        max_epochs: The most that one call of the optimizer takes. XLA is for long calls only.
    """

    def __init__(self, step: Step, batch_size: int, update: Update, max_epochs: int) -> None:
        value_and_grad = step.problem.loss.value_and_grad
        self._value_and_grad = value_and_grad.graph(step.parts[0], step.params)
        self._holds_sequences = value_and_grad.holds_sequences(step.batch)
        self._selection = step.problem.selection
        self._param_count = step.params.size
        self._batch_size = batch_size
        self._update = update
        self._max_epochs = max_epochs
        self._form = self._fastest_form()
        self._plain_graph: ConcreteFunction | None = None
        self._xla_graph: ConcreteFunction | None = None

    def _fastest_form(self) -> _Form:
        """The form to try first, from the operations in the loss's graph."""
        if not is_pure(self._value_and_grad):  # a block that fails would repeat its side effects
            return _Form.SINGLE_STEPS
        if self._holds_sequences:  # XLA would compile again for each length
            return _Form.LOOP
        work = self._batch_size * self._param_count
        return _Form.XLA_LOOP if suits_xla(self._value_and_grad, work) else _Form.LOOP

    def length(self, batch: Batch) -> int:
        """How many minibatches of this batch one block may have."""
        if self._form is _Form.SINGLE_STEPS:
            return 1
        arrays = [leaf for leaf in batch.leaves.values() if leaf.ndim]
        time_steps = 1
        if self._holds_sequences:
            time_steps = max(array.shape[1] if array.ndim > 1 else 1 for array in arrays)
        inputs_per_row = sum(array[0].size for array in arrays)
        work_per_row = time_steps * self._param_count + _WORK_PER_INPUT * inputs_per_row
        affordable = _MOST_WORK // (self._batch_size * work_per_row)
        return max(1, min(affordable, _MOST_STEPS))

    def run(
        self, step: Step, block: Sequence[Rows], seeds: list[int], start: Position, rate: float
    ) -> Progress | None:
        """Takes one step on each minibatch of the block. Gives None if anything went wrong.

        Args:
            step: It gives the batch, and the entries of the vector that are not trained.
            block: The rows of each minibatch, `batch_size` of them.
            seeds: One for each minibatch, or none if the loss takes no seed.
            start: Where the first step starts.
            rate: The learning rate.
        """
        most_steps = self._max_epochs * (step.batch.size // self._batch_size)
        xla = self._form is _Form.XLA_LOOP and most_steps >= _STEPS_THAT_REPAY_COMPILING
        # XLA gets one shape, so a short block is filled up with minibatches that the loop skips.
        length = self.length(step.batch) if xla else len(block)
        stacks = self._stacked(step.batch, block, seeds, length)
        arguments = (
            tf.constant(len(block), tf.int64),
            tf.constant(rate, tf.float64),
            tf.constant(step.params),
            tf.constant(start.theta),
            [tf.constant(np.asarray(slot)) for slot in start.slots],
            [tf.constant(stack) for stack in stacks],
        )
        try:
            theta, slots, log = self._graph(arguments, xla)(*arguments)
        except (tf.errors.OpError, ValueError):
            # Only trying tells whether XLA has every operation, and whether the loop can be traced.
            self._form = _Form.LOOP if xla else _Form.SINGLE_STEPS
            return self.run(step, block, seeds, start, rate) if xla else None
        return _progress_if_finite(theta, slots, log.numpy()[: len(block)])

    def _stacked(
        self, batch: Batch, block: Sequence[Rows], seeds: list[int], length: int
    ) -> list[NDArray[Any]]:
        """Each input of the loss, for `length` minibatches along a new first axis.

        An array becomes `[length, batch_size, ...]`. A scalar, and the seed, become `[length]`.
        """
        rows = np.resize(np.asarray(block), (length, self._batch_size))
        leaves = batch.leaves.values()
        stacks = [leaf[rows] if leaf.ndim else np.full(length, leaf) for leaf in leaves]
        if seeds:
            stacks.append(np.resize(np.array(seeds, np.int64), length))
        return stacks

    def _graph(self, arguments: tuple[Any, ...], xla: bool) -> ConcreteFunction:
        """`_loop` for arguments like these, traced or compiled at its first use."""
        if self._plain_graph is None:
            # Only the stacks, which come last, change their shapes from call to call.
            fixed_specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments[:-1])
            self._plain_graph = traced(self._loop, *fixed_specs, self._stack_specs())
        if not xla:
            return self._plain_graph
        if self._xla_graph is None:
            self._xla_graph = under_xla(self._plain_graph)
        return self._xla_graph

    def _stack_specs(self) -> list[Any]:
        """The `tf.TensorSpec` of each stack, with any number of minibatches and of time steps."""
        (_params, *inputs), _ = self._value_and_grad.structured_input_signature
        specs = []
        for spec in inputs:
            minibatch_shape = [self._batch_size, *spec.shape[1:]] if spec.shape.rank else []
            specs.append(tf.TensorSpec([None, *minibatch_shape], spec.dtype))
        return specs

    def _loop(
        self,
        count: Array,
        rate: Array,
        params: Array,
        theta: Array,
        slots: Slots,
        stacks: list[Array],
    ) -> tuple[Array, Slots, Array]:
        """Steps on the first `count` minibatches of the stacks, within a graph.

        It gives the last theta and slots, and a log with a row for each step: the loss, and the
        gradient's squared norm.
        """

        def take_step(i: Array, theta: Array, slots: Slots, log: Array) -> tuple[Any, ...]:
            minibatch = [tf.gather(stack, i) for stack in stacks]
            loss, grad = self._loss_and_grad(params, theta, minibatch)
            log = tf.tensor_scatter_nd_update(log, [[i]], [[loss, tf.reduce_sum(grad * grad)]])
            theta, slots = self._update(theta, grad, slots, rate)
            return i + 1, theta, slots, log

        empty_log = tf.zeros([_MOST_STEPS, 2], tf.float64)
        start = (tf.zeros_like(count), theta, slots, empty_log)
        _, theta, slots, log = tf.while_loop(lambda i, *_: i < count, take_step, start)
        return theta, slots, log

    def _loss_and_grad(
        self, params: Array, theta: Array, minibatch: list[Array]
    ) -> tuple[Array, Array]:
        """The loss and its gradient in theta, in float64. `params` gives the other entries."""
        backend = backend_named("tensorflow")
        params = self._selection.merge(params, tf.cast(theta, tf.float32), backend)
        loss, whole_grad = self._value_and_grad(params, *minibatch)
        grad = tf.concat([whole_grad[run] for run in self._selection.runs], axis=0)
        return tf.cast(loss, tf.float64), tf.cast(grad, tf.float64)


def _progress_if_finite(theta: Array, slots: Slots, log: NDArray[Any]) -> Progress | None:
    """The loop's results in NumPy; None if a loss or a gradient in its log is not finite."""
    if not np.isfinite(log).all():
        return None
    losses, squared_gradient_norms = log.T
    end = Position(theta.numpy(), [slot.numpy() for slot in slots])
    return Progress(end, losses.tolist(), had_gradient=bool(squared_gradient_norms.any()))
