"""Minibatch gradient descent: its settings, its state, its hooks and its loop over epochs.

`descent` runs each epoch, `update_rules` turns a gradient into a step, and `stopping` says when to
end.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from netspec.copies import construction
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Flag, Forwarded, Function, NonNegative, Positive, Size
from netspec.core.plain import Spec, as_call, dump_call
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.batch import Batch
from netspec.optimizers.descent import Descent, with_seed
from netspec.optimizers.keras.given import GivenKeras, KerasOptimizer
from netspec.optimizers.keras.rule import KerasRule
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import Doubles, OptimizationResult, Rejected, Step
from netspec.optimizers.stopping import Stopping
from netspec.optimizers.update_rules import Adam, Position, Slots, Update, UpdateRule
from netspec.params.parameterized import Parameterized
from netspec.support.progress import progress


@register
class FirstOrderOptimizer(Optimizer):
    """Runs epochs of Adam, or of any Keras optimizer, on shuffled minibatches.

    The optimizer's state, such as Adam's moments, carries over between calls of `optimize`.

    Args:
        learning_rate: Adam's learning rate. `optimize(batch, step_size=...)` replaces it for one
            call.
        max_epochs: The maximum number of passes over the batch in one call.
        batch_size: The size of a minibatch. None uses the whole batch.
        tolerance: Stops early once the mean loss changes between epochs by at most this fraction of
            both the loss and its total change in this call. 0 never stops early.
        max_grad_norm: Clips each gradient to this global norm.
        weight_decay: Adds this times each `regularizable` weight to its gradient, after clipping.
        optimizer: A Keras optimizer, its name, or a dict such as `{type: SGD, momentum: 0.9}`. Only
            its settings are used, and they are read at each step. They include the `var_names` of
            `exclude_from_weight_decay`.
        callback: Called after each epoch with a dict of `itr`, `loss` and `params` (the vector
            being optimized). The model has been updated by then, and changes that the callback
            makes to it are kept. Return True to stop.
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
        self._learning_rate = learning_rate
        self._max_epochs = max_epochs
        self._batch_size = batch_size
        self._tolerance = tolerance
        self._max_grad_norm = max_grad_norm
        self._weight_decay = weight_decay
        self._keras = GivenKeras(optimizer) if optimizer else None
        self._callback: Any = callback
        self._verbose = verbose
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
            loss: If it has a third argument called `seed`, that is a new integer tensor for each
                minibatch, drawn from this optimizer's stream. Pass it on:
                `predict_sym(..., training=True, seed=seed)`.
            after_step: Called on each minibatch, with the target updated. A batch norm whose
                statistics it moves is not moved again.
        """
        super().update_opt(loss, target, leq_constraint, **options)
        self._after_step = after_step
        construction.tie(after_step)

    def _prepare_for(self, problem: Problem) -> None:
        """Makes the update for the problem's theta, with Keras's rule or the built-in Adam."""
        self._require_fitting_slots(problem)
        selection = problem.selection
        rule: UpdateRule = KerasRule(self._keras.settings(), selection) if self._keras else Adam()
        self._update = Update(rule, selection, self._max_grad_norm, self._weight_decay)

    def _require_fitting_slots(self, problem: Problem) -> None:
        """Raises if earlier steps left moments for parameters of other shapes."""
        shapes = _shapes_of(problem)
        if self._slots and shapes != self._shapes:
            raise NetspecError(
                f"this optimizer holds moments for the shapes {self._shapes}, not {shapes}; "
                "make a new one"
            )

    def _step(self, batch: Any) -> Step:
        step = super()._step(batch)
        if step.problem.takes_seed:
            # The whole batch always gets one seed, so that the losses before and after compare.
            step.parts = [with_seed(part, 0) for part in step.parts]
        return step

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        """Runs the epochs, and keeps their last slots only once their theta is accepted."""
        if step_size and self._keras:
            raise NetspecError(
                "step_size is for the built-in Adam; give a Keras optimizer a schedule instead"
            )
        self._require_fitting_slots(step.problem)
        start = self._resumed_position(step.theta, self._slots)
        step.loss_before = step.loss(step.theta)
        end, epochs = self._run_epochs(step, start, step_size or self._learning_rate)

        theta = self._update.rule.finish(end.theta, end.slots)
        loss = step.loss(theta)
        step.require_finite("loss", loss)
        # Only a gradient can have made theta infinite, so the message blames that.
        step.require_finite("gradient", theta)
        result = step.accept(theta, f"ran {epochs} epochs", loss)
        self._slots = end.slots
        self._shapes = _shapes_of(step.problem)
        return result

    def _resumed_position(self, theta: Doubles, slots: Slots) -> Position:
        """The position to go on from, under a Keras optimizer's present settings."""
        if self._keras and isinstance(self._update.rule, KerasRule):
            self._update.rule = self._update.rule.with_settings(self._keras.settings())
        return Position(theta, self._update.rule.start(theta, slots))

    def _run_epochs(self, step: Step, position: Position, rate: float) -> tuple[Position, int]:
        """Descends until there is a reason to stop. Gives where it ended, and the epochs' count."""
        descent = self._new_descent(step, rate)
        stopping = Stopping(self._tolerance, step.theta)
        had_gradient = self._weight_decay > 0
        with progress(self._max_epochs, self._verbose) as show_progress:
            for epoch in range(self._max_epochs):
                done = descent.epoch(position, functools.partial(_report, show_progress, epoch))
                had_gradient = had_gradient or done.had_gradient
                mean_loss = float(np.mean(done.losses))
                position, told_to_stop = self._run_callback(step, done.position, epoch, mean_loss)
                has_converged = stopping.stops_after(mean_loss, position.theta, self._is_steady())
                if told_to_stop or has_converged:
                    break
        if not had_gradient:
            step.at_minimum = True
            raise Rejected("the gradient is zero")
        step.at_minimum = has_converged or stopping.is_on_plateau()
        return position, epoch + 1

    def _new_descent(self, step: Step, rate: float) -> Descent:
        """The runner of this call's epochs, with this optimizer's settings and `after_step`."""
        after_step = functools.partial(self._run_after_step, step) if self._after_step else None
        return Descent(
            step,
            self._update,
            self._random,
            rate=rate,
            batch_size=self._batch_size or step.batch.size,
            max_epochs=self._max_epochs,
            after_step=after_step,
        )

    def _is_steady(self) -> bool:
        """Whether each gradient leads to a step, at one rate."""
        hook_may_set_the_rate = self._keras and (self._callback or self._after_step)
        return self._update.rule.steady and not hook_may_set_the_rate

    def _run_callback(
        self, step: Step, position: Position, epoch: int, loss: float
    ) -> tuple[Position, bool]:
        """Runs any `callback`. Gives the position after it, and whether it ends the call."""
        callback = self._callback
        if not callback:
            return position, False
        info = {"itr": epoch, "loss": loss, "params": position.theta.astype(np.float32)}
        position, answer = self._run_hook(step, position, lambda: callback(info))
        says_stop = isinstance(answer, bool | np.bool_) and answer
        return position, any(step.problem.ranks.gather(says_stop))

    def _run_after_step(self, step: Step, position: Position, minibatch: Batch | None) -> Position:
        """Runs `after_step`. A rank that had no minibatch only joins the others' exchange."""

        def hook() -> None:
            if self._after_step and minibatch is not None:
                self._after_step(minibatch.nest())

        position, _ = self._run_hook(step, position, hook)
        return position

    def _run_hook(
        self, step: Step, position: Position, hook: Callable[[], object]
    ) -> tuple[Position, object]:
        """Runs the user's code within a call. Gives the position after it, and its answer.

        The hook finds `position` in the target and in this optimizer, so it can write a checkpoint.
        What it changes in either becomes the new position.
        """
        step.write(position.theta)
        slots_before_call = self._slots
        shapes_before_call = self._shapes
        self._slots = position.slots
        self._shapes = _shapes_of(step.problem)
        try:
            answer = hook()
            slots = self._slots
        finally:  # the call may yet be rejected
            self._slots = slots_before_call
            self._shapes = shapes_before_call

        step.reread_target()
        theta = step.problem.selection.take(step.params)
        # The target holds float32. An entry that the hook left alone gets its float64 digits back.
        is_untouched = theta == position.theta.astype(np.float32)
        theta = np.where(is_untouched, position.theta, theta)
        return self._resumed_position(theta, slots), answer

    def to_spec(self) -> Spec:
        """As for any object, with a Keras optimizer's present settings."""
        present = {"optimizer": self._keras.settings()} if self._keras else {}
        return dump_call(as_call(self) | present)

    def _follow_changes(self, original: Any) -> None:
        if self._keras:
            self._keras.follow(original._keras)

    def _get_state(self) -> State:
        state = super()._get_state() | {"slots": list(self._slots), "shapes": self._shapes}
        keras_changes = self._keras.changes() if self._keras else {}
        if keras_changes:
            state["keras_changes"] = keras_changes
        return state

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "slots" in state:
            self._slots = list(state["slots"])
            self._shapes = state["shapes"]
        if self._keras and "keras_changes" in state:
            self._keras.restore(state["keras_changes"])

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Stored slots fit only the same class of Keras optimizer, or else the built-in Adam."""
        keras_settings = spec.get("optimizer") or {}
        return {"optimizer": keras_settings.get("type")}

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """A clone with another rule, or for other parameters, starts with no slots."""
        state = super()._state_for_clone(source, overridden)
        if "optimizer" in overridden:
            state.pop("keras_changes", None)
        if "optimizer" in overridden or "tags" in overridden:
            state["slots"] = []
        return state


def _shapes_of(problem: Problem) -> list[list[int]]:
    """The shapes of the parameters in theta, as a saved file can hold them."""
    return [list(record.shape) for record in problem.selection.records]


def _report(show: Callable[[float, str], None], epoch: int, share: float, loss: float) -> None:
    """Shows on the progress bar that this share of an epoch is done."""
    show(epoch + share, f"epoch {epoch + 1}, loss {loss:.4g}")
