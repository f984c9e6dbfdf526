"""Minibatch gradient descent."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from netspec import ops
from netspec.copies import construction
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Flag, Forwarded, Function, NonNegative, Positive, Size
from netspec.core.plain import Spec, as_call, dump_call
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.batch import Batch
from netspec.optimizers.keras.given import GivenKeras, KerasOptimizer
from netspec.optimizers.step import OptimizationResult, Problem, Rejected, Step
from netspec.optimizers.stopping import Stopping
from netspec.optimizers.tensorflow.blocks import Blocks, Descent
from netspec.optimizers.tensorflow.traced import Doubles
from netspec.optimizers.update_rules import Adam, KerasRule, Slots
from netspec.params.parameterized import Parameterized, storage_of
from netspec.support.progress import progress


@register
class FirstOrderOptimizer(Optimizer):
    """Epochs of Adam, or of any Keras optimizer, on shuffled minibatches. Its moments carry over between calls.

    Args:
        learning_rate: Adam's. `optimize(batch, step_size=...)` takes its place for one call.
        max_epochs: The most passes over the batch in one call.
        batch_size: The rows in a minibatch; None for all.
        tolerance: Stops once an epoch's mean loss differs from the one before by no more than this
            share of the loss, and of how far the loss has come in this call. 0 never stops.
        max_grad_norm: Scales each gradient down to this global norm.
        weight_decay: Adds this times each `regularizable` weight to its gradient, after clipping.
        optimizer: A Keras optimizer, its name, or a mapping such as `{type: SGD, momentum: 0.9}`. Only its settings
            are used, as they are at each step; among them the `var_names` of `exclude_from_weight_decay`.
        callback: Called after each epoch, with the target updated, on a dict of `itr`, `loss` and `params` (theta).
            If it returns True, the call ends there. What it changes in the target stays.
        verbose: Shows progress on a terminal once a call has run for two seconds.
    """

    _supersedes = {"optimizer": ("learning_rate",)}  # noqa: RUF012
    _takes_minibatches = True

    def __init__(
        self,
        *,
        learning_rate: Positive = 1e-3,
        max_epochs: Size = 1000,
        batch_size: Size | None = 32,
        tolerance: NonNegative = 1e-6,
        max_grad_norm: Positive | None = None,
        weight_decay: NonNegative = 0.0,
        optimizer: KerasOptimizer | None = None,
        callback: Function | None = None,
        verbose: Flag = True,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._learning_rate, self._max_epochs, self._batch_size = (
            learning_rate,
            max_epochs,
            batch_size,
        )
        self._tolerance, self._max_grad_norm, self._weight_decay = (
            tolerance,
            max_grad_norm,
            weight_decay,
        )
        self._keras = GivenKeras(optimizer) if optimizer else None
        self._verbose = verbose
        self._callback: Any = callback
        self._slots: Slots = []
        self._shapes: list[list[int]] = []  # of the parameters that the slots belong to

    def update_opt(
        self,
        loss: Callable[..., Array],
        target: Parameterized,
        leq_constraint: Any = None,
        *,
        after_step: Callable[[Any], object] | None = None,
        **options: Any,
    ) -> None:
        """As `Optimizer.update_opt`, with two additions.

        Args:
            loss: If it has a third argument called `seed`, that is a new integer tensor for each minibatch, drawn from
                this optimizer's stream. Pass it on: `predict_sym(..., training=True, seed=seed)`.
            after_step: Called on each minibatch, with the target updated. A batch norm whose statistics
                it moves is not moved again.
        """
        super().update_opt(loss, target, leq_constraint, **options)
        self._after_step = after_step
        construction.tie(after_step)

    def _step(self, batch: Any) -> Step:
        step = super()._step(batch)
        step.parts = self._with_seed(step.parts, 0)  # so that the losses before and after compare
        return step

    def _with_seed(self, parts: list[Batch], seed: int | None = None) -> list[Batch]:
        if not self._problem.takes_seed:
            return parts
        return [part.beside(np.int64(self._new_seed() if seed is None else seed)) for part in parts]

    def _new_seed(self) -> int:
        return int(self._random.generator.integers(2**63))

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        records = problem.selection.records
        self._require_fitting_slots(problem)
        rule = KerasRule(self._keras.settings(), problem.selection) if self._keras else Adam()
        super()._attach(problem, leq_constraint)
        self._rule: Adam | KerasRule = rule
        self._decayed = np.repeat(
            ["regularizable" in r.tags for r in records], [r.size for r in records]
        )

    def _require_fitting_slots(self, problem: Problem) -> list[list[int]]:
        shapes = _shapes_of(problem)
        if self._slots and shapes != self._shapes:
            raise NetspecError(
                f"this optimizer holds moments for the shapes {self._shapes}, not {shapes}; make a new one"
            )
        return shapes

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        if step_size and self._keras:
            raise NetspecError(
                "step_size is for the built-in Adam; give a Keras optimizer a schedule instead"
            )
        shapes = self._require_fitting_slots(step.problem)
        rate = step_size or self._learning_rate
        position = Descent(
            step.theta, self._slots_to_go_on(step.theta, self._slots), np.empty((0, 2))
        )
        stopping = Stopping(self._tolerance, step.theta)
        moved = self._weight_decay > 0
        step.loss_before = step.loss(position.theta)
        with progress(self._max_epochs, self._verbose) as report:
            for epoch in range(self._max_epochs):
                losses: list[float] = []
                minibatches = self._minibatches(step)
                for position in self._descend(step, minibatches, position, rate):  # noqa: B020
                    moved = moved or bool(position.log[:, 1].any())
                    losses += position.log[:, 0].tolist()
                    report(
                        epoch + len(losses) / len(minibatches),
                        f"epoch {epoch + 1}, loss {losses[-1]:.4g}",
                    )
                loss = float(np.mean(losses))
                position, stops = self._run_callback(step, position, epoch, loss)
                step.at_minimum = stopping.is_reached(loss, position.theta, self._is_steady())
                if stops or step.at_minimum:
                    break
        if not moved:
            step.at_minimum = True
            raise Rejected("the gradient is zero")
        step.at_minimum = step.at_minimum or stopping.is_on_plateau()
        theta = self._rule.finish(position.theta, position.slots)
        loss = step.loss(theta)
        step.require_finite(loss, theta)
        result = step.accept(theta, f"ran {epoch + 1} epochs", loss)
        self._slots = position.slots
        self._shapes = shapes
        return result

    def _is_steady(self) -> bool:
        """Whether each gradient leads to a step, at one rate. A hook may set a Keras optimizer's."""
        return self._rule.steady and not (self._keras and (self._callback or self._after_step))

    def _slots_to_go_on(self, theta: Doubles, slots: Slots) -> Slots:
        """The rule and its slots take the Keras optimizer's present settings."""
        if self._keras and isinstance(self._rule, KerasRule):
            self._rule = self._rule.with_settings(self._keras.settings())
        return self._rule.start(theta, slots)

    def _minibatches(self, step: Step) -> list[Any]:
        """The rows of each minibatch that is not all padding. None: this rank has fewer, and sits one out."""
        batch, size = step.batch, self._batch_size or step.batch.size
        rows: list[Any] = [slice(None)]
        if size < batch.size:
            order = self._random.generator.permutation(batch.size)
            rows = [
                index
                for index in np.split(order, range(size, batch.size, size))
                if batch.valids is None or batch.valids[index].any()
            ]
        return rows + [None] * (max(step.problem.ranks.gather(len(rows))) - len(rows))

    def _descend(
        self, step: Step, minibatches: list[Any], position: Descent, rate: float
    ) -> Iterator[Descent]:
        """One epoch. Full minibatches share calls, unless something must happen in Python between them."""
        alone = (
            len(minibatches) < 3
            or self._after_step
            or self._num_slices > 1
            or step.problem.ranks.several
        )
        length, done = 1 if alone else self._loop(step).length(step), 0
        while done < len(minibatches):
            block = minibatches[done : done + length]
            if len(block) > 1 and len(block[-1]) < len(block[0]):  # the last one is short
                block.pop()
            if len(block) > 1 and (reached := self._steps_in_graph(step, block, position, rate)):
                yield (position := reached)
            else:
                for rows in block:
                    yield (position := self._single_step(step, rows, position, rate))
            done += len(block)

    def _loop(self, step: Step) -> Blocks:
        graph = step.problem.loss.value_and_grad.graph(step.parts[0], step.params)
        key = (Blocks, graph, self._rule)
        return step.problem.traces.cached(
            key, lambda: Blocks(step, self._batch_size or 0, self._update)
        )

    def _steps_in_graph(
        self, step: Step, block: list[Any], position: Descent, rate: float
    ) -> Descent | None:
        bits = self._random.generator.bit_generator
        state, seeds = bits.state, [self._new_seed() for _ in block if step.problem.takes_seed]
        if reached := self._loop(step).run(step, block, seeds, position, rate, self._max_epochs):
            step.evaluations += len(block)
        else:
            bits.state = state
        return reached

    def _single_step(self, step: Step, rows: Any, position: Descent, rate: float) -> Descent:
        minibatch = None if rows is None else step.batch.rows(rows)
        parts = minibatch.slices(self._num_slices) if minibatch else []
        norms = step.problem.batch_norms
        norms.reset()
        loss, grad = step.loss_and_grad(position.theta, self._with_seed(parts))
        step.require_finite(loss, grad)
        moments = norms.moments(step.problem.ranks)
        theta, slots = self._update(position.theta, grad, position.slots, rate)
        position = Descent(theta, slots, np.array([[loss, grad @ grad]]))
        before_hook = step.params
        if after_step := self._after_step:
            position, _ = self._run_hook(
                step, position, lambda: minibatch and after_step(minibatch.nest())
            )
        if moments:
            step.params = norms.moved(step.params, moments, before_hook)
        return position

    def _run_hook(
        self, step: Step, position: Descent, hook: Callable[[], Any]
    ) -> tuple[Descent, Any]:
        """The user's code sees the target and this optimizer as they are now, and its changes stay."""
        step.write(position.theta)
        stored = self._slots, self._shapes
        self._slots, self._shapes = position.slots, _shapes_of(step.problem)
        try:
            answer = hook()
            slots = self._slots
        finally:
            self._slots, self._shapes = stored
        storage = storage_of(step.problem.target)
        step.params = step.problem.ranks.gather(step.problem.target.get_param_values())[0]
        storage.write(step.params, storage.layout)
        step.problem.traces.refresh()
        theta = step.problem.selection.take(step.params)
        unchanged = theta == position.theta.astype(np.float32)  # and so keeps its other digits
        theta = np.where(unchanged, position.theta, theta)
        return Descent(theta, self._slots_to_go_on(theta, slots), position.log), answer

    def _update(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        if self._max_grad_norm:
            grad = grad * (
                self._max_grad_norm
                / ops.maximum(ops.sqrt(ops.sum(grad * grad)), self._max_grad_norm)
            )
        if self._weight_decay:
            grad = grad + theta * (self._weight_decay * self._decayed)
        return self._rule(theta, grad, slots, rate)

    def _run_callback(
        self, step: Step, position: Descent, epoch: int, loss: float
    ) -> tuple[Descent, bool]:
        """Gives the position after it, and whether it ends the call."""
        if not self._callback:
            return position, False
        info = {"itr": epoch, "loss": loss, "params": position.theta.astype(np.float32)}
        position, answer = self._run_hook(step, position, lambda: self._callback(info))
        return position, any(
            step.problem.ranks.gather(isinstance(answer, bool | np.bool_) and answer)
        )

    def to_spec(self) -> Spec:
        """As for any object, with a Keras optimizer's present settings."""
        present = {"optimizer": self._keras.settings()} if self._keras else {}
        return dump_call(as_call(self) | present)

    def _follow(self, original: Any) -> None:
        if self._keras:
            self._keras.follow(original._keras)

    def _get_state(self) -> State:
        state = super()._get_state() | {"slots": list(self._slots), "shapes": self._shapes}
        if self._keras and (changes := self._keras.changes()):
            state["keras_changes"] = changes
        return state

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "slots" in state:
            self._slots, self._shapes = list(state["slots"]), state["shapes"]
        if self._keras and "keras_changes" in state:
            self._keras.restore(state["keras_changes"])

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {"optimizer": (spec.get("optimizer") or {}).get("type")}

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if "optimizer" in overridden:
            state.pop("keras_changes", None)
        return state | {"slots": []} if {"optimizer", "tags"} & set(overridden) else state


def _shapes_of(problem: Problem) -> list[list[int]]:
    return [list(record.shape) for record in problem.selection.records]
