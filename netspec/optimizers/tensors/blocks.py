"""Takes a block of up to 32 minibatch steps in one call into the framework.

For a small model, a call into TensorFlow or JAX costs more than the step itself. So `Descent`
stacks the minibatches of a block, and a compiled loop takes one step on each:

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

from netspec import ops
from netspec.ops import Array
from netspec.ops.transforms.base import Compiled, Spec, Tensors
from netspec.optimizers.batch import Batch, Rows
from netspec.optimizers.step import Step
from netspec.optimizers.update_rules import Position, Progress, Update

_MOST_STEPS = 32
# In multiplications, roughly. Ctrl-C and the progress bar wait for a block, so it must be brief.
_MOST_WORK = 1 << 28
_WORK_PER_INPUT = 64  # large inputs are images, whose convolutions use each weight many times
_STEPS_THAT_REPAY_COMPILING = 128


class _Form(enum.Enum):
    """The fastest way in which a loss's steps can run. Only TensorFlow has both kinds of loop."""

    SINGLE_STEPS = enum.auto()
    LOOP = enum.auto()
    XLA_LOOP = enum.auto()


class Blocks:
    """The loop around one traced loss and one update rule.

    Args:
        step: Any step on the problem, whose batch has the structure of those to come.
        value_and_grad: The loss and its gradient on one minibatch.
        batch_size: The rows in each minibatch.
        update: What the loop does with each gradient.
        max_epochs: The most that one call of the optimizer takes. XLA is for long calls only.
    """

    def __init__(
        self, step: Step, value_and_grad: Compiled, batch_size: int, update: Update, max_epochs: int
    ) -> None:
        self._transforms = step.problem.transforms
        self._value_and_grad = value_and_grad
        self._holds_sequences = step.problem.loss.value.holds_sequences(step.batch)
        self._selection = step.problem.selection
        self._param_count = step.params.size
        self._batch_size = batch_size
        self._update = update
        self._max_epochs = max_epochs
        self._form = self._fastest_form()
        self._plain_loop: Compiled | None = None
        self._xla_loop: Compiled | None = None

    def _fastest_form(self) -> _Form:
        """The form to try first, from the operations in the loss's trace."""
        if not self._value_and_grad.is_pure:  # a block that fails would repeat its side effects
            return _Form.SINGLE_STEPS
        if self._transforms.framework not in self._update.rule.frameworks:
            return _Form.SINGLE_STEPS
        if self._holds_sequences:  # XLA would compile again for each length
            return _Form.LOOP
        work = self._batch_size * self._param_count
        return _Form.XLA_LOOP if self._value_and_grad.suits_xla(work) else _Form.LOOP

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
        if self._form is _Form.SINGLE_STEPS:  # an earlier block of this epoch has failed
            return None
        transforms = self._transforms
        most_steps = self._max_epochs * (step.batch.size // self._batch_size)
        xla = self._form is _Form.XLA_LOOP and most_steps >= _STEPS_THAT_REPAY_COMPILING
        # XLA gets one shape, so a short block is filled up with minibatches that the loop skips.
        length = self.length(step.batch) if xla or transforms.needs_fixed_shapes else len(block)
        stacks = self._stacked(step.batch, block, seeds, length)
        values = [np.int32(len(block)), np.float64(rate), step.params, start.theta, *start.slots]
        arrays = [np.asarray(value) for value in values]
        try:
            loop = self._compiled_loop(arrays, length, xla)
            results = loop(*map(transforms.tensor, arrays + stacks))
            log, theta, *slots = map(transforms.to_numpy, results)
        except transforms.failures:
            # Only trying tells whether XLA has every operation, and whether the loop can be traced.
            self._form = _Form.LOOP if xla else _Form.SINGLE_STEPS
            return self.run(step, block, seeds, start, rate)
        return _progress_if_finite(Position(theta, slots), log[: len(block)])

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

    def _compiled_loop(self, arrays: list[NDArray[Any]], length: int, xla: bool) -> Compiled:
        """`_loop` for these arrays and then stacks of this length, traced at its first use."""
        if self._plain_loop is None:
            specs = [Spec(array.shape, array.dtype) for array in arrays]
            self._plain_loop = self._transforms.jit(self._loop, specs + self._stack_specs(length))
        if not xla:
            return self._plain_loop
        if self._xla_loop is None:
            self._xla_loop = self._plain_loop.under_xla()
        return self._xla_loop

    def _stack_specs(self, length: int) -> list[Spec]:
        """The spec of each stack. If it can, it leaves open the count of minibatches, and time."""
        count = length if self._transforms.needs_fixed_shapes else None
        _params, *inputs = self._value_and_grad.specs
        specs = []
        for shape, dtype in inputs:
            minibatch_shape = (self._batch_size, *shape[1:]) if shape else ()
            specs.append(Spec((count, *minibatch_shape), dtype))
        return specs

    def _loop(
        self, count: Array, rate: Array, params: Array, theta: Array, *rest: Array
    ) -> Tensors:
        """Steps on the first `count` minibatches. `rest` is the slots, and then the stacks.

        It gives a log, the last theta and the last slots. The log has a row for each step: the
        loss, and the gradient's squared norm.
        """
        backend = self._transforms.backend
        slot_count = len(rest) - len(self._value_and_grad.specs[1:])
        first_slots = rest[:slot_count]
        stacks = rest[slot_count:]
        step_numbers = np.arange(_MOST_STEPS, dtype=np.int32)[:, None]

        def take_step(i: Array, log: Array, theta: Array, *slots: Array) -> tuple[Array, ...]:
            loss, grad = self._loss_and_grad(params, theta, [stack[i] for stack in stacks])
            entry = ops.concat([loss[None], ops.sum(grad * grad)[None]])
            log = backend.where(i == step_numbers, entry, log)
            theta, next_slots = self._update(theta, grad, list(slots), rate)
            return i + 1, log, theta, *next_slots

        empty_log = backend.broadcast_to(ops.zeros_like(rate), (_MOST_STEPS, 2))
        start = (ops.zeros_like(count), empty_log, theta, *first_slots)
        _, *results = backend.while_loop(lambda i, *_: i < count, take_step, start)
        return results

    def _loss_and_grad(
        self, params: Array, theta: Array, minibatch: Tensors
    ) -> tuple[Array, Array]:
        """The loss and its gradient in theta, in float64. `params` gives the other entries."""
        backend = self._transforms.backend
        params = self._selection.merge(params, ops.cast(theta, "float32"), backend)
        loss, whole_grad = self._value_and_grad(params, *minibatch)
        grad = backend.concat([whole_grad[run] for run in self._selection.runs], 0)
        return ops.cast(loss, "float64"), ops.cast(grad, "float64")


def _progress_if_finite(end: Position, log: NDArray[Any]) -> Progress | None:
    """What a block did; None if a loss or a gradient in its log is not finite."""
    if not np.isfinite(log).all():
        return None
    losses, squared_gradient_norms = log.T
    return Progress(end, losses.tolist(), had_gradient=bool(squared_gradient_norms.any()))
