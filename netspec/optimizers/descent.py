"""One epoch of `FirstOrderOptimizer`: shuffle the rows, and take a step on each minibatch.

Full minibatches go in blocks to a compiled loop (`tensors/blocks.py`). A step is taken
alone, in Python, where something must happen between steps: a hook, slices, MPI, or a batch norm in
training mode. Both ways give the same steps, up to rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netspec.optimizers.batch import ALL_ROWS, Batch, Rows
from netspec.optimizers.step import Step
from netspec.optimizers.tensors.blocks import Blocks
from netspec.optimizers.update_rules import Position, Progress, Update
from netspec.support.seeded import Stream

Minibatch = Rows | None
"""A minibatch's rows. None on an MPI rank that has run out of them, and joins a step with none."""

AfterStep = Callable[[Position, Batch | None], Position]
"""Runs the user's hook on the minibatch of a step, and gives the position to go on from."""

_FEWEST_MINIBATCHES_FOR_BLOCKS = 3


class Descent:
    """The epochs of one call.

    Args:
        step: The problem on the whole batch.
        update: What is done with each gradient.
        random: The optimizer's stream, for the order of the rows and the loss's seeds.
        rate: The learning rate.
        batch_size: The rows in a minibatch.
        max_epochs: The most epochs that will be asked for.
        after_step: Called after each step, if given.
    """

    def __init__(
        self,
        step: Step,
        update: Update,
        random: Stream,
        *,
        rate: float,
        batch_size: int,
        max_epochs: int,
        after_step: AfterStep | None,
    ) -> None:
        self._step = step
        self._problem = step.problem
        self._update = update
        self._random = random
        self._rate = rate
        self._batch_size = batch_size
        self._max_epochs = max_epochs
        self._after_step = after_step

    def epoch(self, position: Position, report: Callable[[float, float], None]) -> Progress:
        """One pass over the batch. `report` gets the share that is done, and the latest loss."""
        minibatches = self._shuffled_minibatches()
        losses: list[float] = []
        had_gradient = False
        for progress in self._take_steps(minibatches, position):
            position = progress.position
            losses += progress.losses
            had_gradient = had_gradient or progress.had_gradient
            report(len(losses) / len(minibatches), losses[-1])
        return Progress(position, losses, had_gradient)

    def _shuffled_minibatches(self) -> list[Minibatch]:
        """The minibatches that are not all padding. Only the last may be short.

        Every rank gets as many as the one with the most.
        """
        batch = self._step.batch
        size = self._batch_size
        minibatches: list[Minibatch] = []
        if size >= batch.size:
            minibatches.append(ALL_ROWS)
        else:
            order = self._random.generator.permutation(batch.size)
            for start in range(0, batch.size, size):
                rows = order[start : start + size]
                if batch.valids is None or batch.valids[rows].any():
                    minibatches.append(rows)
        most = max(self._problem.ranks.gather(len(minibatches)))
        return minibatches + [None] * (most - len(minibatches))

    def _take_steps(self, minibatches: list[Minibatch], position: Position) -> Iterator[Progress]:
        """Steps on each minibatch in turn. It yields after each block, and each single step."""
        for block in self._in_blocks(minibatches):
            progress = self._try_block(block, position) if len(block) > 1 else None
            if progress:
                position = progress.position
                yield progress
                continue
            for rows in block:
                progress = self._single_step(rows, position)
                position = progress.position
                yield progress

    def _in_blocks(self, minibatches: list[Any]) -> list[list[Any]]:
        """Cuts the minibatches into blocks that share a call. A short one is alone in its block.

        So is each, if Python must run between the steps.
        """
        step = self._step
        needs_python = self._after_step or step.num_slices > 1 or self._problem.ranks.several
        if needs_python or len(minibatches) < _FEWEST_MINIBATCHES_FOR_BLOCKS:
            return [[rows] for rows in minibatches]
        full = [rows for rows in minibatches if len(rows) == self._batch_size]
        short = minibatches[len(full) :]
        length = self._blocks().length(step.batch)
        blocks = [full[start : start + length] for start in range(0, len(full), length)]
        return [*blocks, short] if short else blocks

    def _blocks(self) -> Blocks:
        """The loop for the loss's present trace and the present rule. Later calls share it."""
        step = self._step
        minibatch = step.parts[0].rows(slice(self._batch_size))
        value_and_grad = self._problem.loss.value_and_grad.compiled(minibatch, step.params)
        return self._problem.traces.cached(
            ("blocks", value_and_grad, self._update.rule),
            lambda: Blocks(step, value_and_grad, self._batch_size, self._update, self._max_epochs),
        )

    def _try_block(self, block: Sequence[Rows], position: Position) -> Progress | None:
        """The block's steps in one call. None if that failed, and so changed nothing."""
        bit_generator = self._random.generator.bit_generator
        state_before_seeds = bit_generator.state
        seeds = [self._new_seed() for _ in block] if self._problem.takes_seed else []
        progress = self._blocks().run(self._step, block, seeds, position, self._rate)
        if progress:
            self._step.evaluations += len(block)
        else:
            bit_generator.state = state_before_seeds  # single steps will draw the same seeds
        return progress

    def _single_step(self, rows: Minibatch, position: Position) -> Progress:
        """One step in Python: the gradient, the update, the hook, and the batch norms."""
        step = self._step
        batch_norms = self._problem.batch_norms
        minibatch = None if rows is None else step.batch.rows(rows)

        batch_norms.reset()
        loss, grad = step.loss_and_grad(position.theta, self._parts_of(minibatch))
        step.require_finite("loss", loss)
        step.require_finite("gradient", grad)
        moments = batch_norms.moments(self._problem.ranks)

        theta, slots = self._update(position.theta, grad, position.slots, self._rate)
        position = Position(theta, slots)
        params_before_hook = step.params
        if self._after_step:
            position = self._after_step(position, minibatch)
        if moments:
            step.params = batch_norms.moved_toward(step.params, moments, params_before_hook)
        return Progress(position, [loss], had_gradient=bool(grad.any()))

    def _parts_of(self, minibatch: Batch | None) -> list[Batch]:
        """A minibatch as the loss takes it: in slices, each with a new seed if it takes one."""
        if minibatch is None:
            return []
        parts = minibatch.slices(self._step.num_slices)
        if not self._problem.takes_seed:
            return parts
        return [with_seed(part, self._new_seed()) for part in parts]

    def _new_seed(self) -> int:
        return int(self._random.generator.integers(2**63)) % self._problem.transforms.seed_count


def with_seed(batch: Batch, seed: int) -> Batch:
    """The batch for a loss that takes a `seed`."""
    return batch.paired_with(np.int64(seed))
