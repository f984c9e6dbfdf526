"""A problem, one step on it, and the result."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, expected
from netspec.core.kinds import to_tags
from netspec.core.nests import leaves
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import Loss, Scalar, UserFunction
from netspec.optimizers.tensorflow.batch_norms import BatchNorms
from netspec.optimizers.tensorflow.traced import Doubles, Traced, average
from netspec.optimizers.watching.traces import Traces
from netspec.params.joint import members_of
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized, storage_of
from netspec.spaces import Space
from netspec.spaces.flattened import Order, differ, order_in, order_of
from netspec.support.arrays import Floats
from netspec.support.ranks import Ranks


@dataclass(frozen=True)
class OptimizationResult:
    """What one call of `optimize` did.

    Attributes:
        accepted: Whether the parameters moved. If not, they are as they were, bit for bit.
        reason: Why the step was taken or refused, in words.
        loss_before: The loss at the start.
        loss_after: The loss at the parameters that the target now has.
        constraint: The constraint's value there; None without a constraint.
        evaluations: How many times the loss was computed.
    """

    accepted: bool
    reason: str
    loss_before: float
    loss_after: float
    constraint: float | None
    evaluations: int


class Rejected(Exception):
    """Ends a step with nothing changed. The message is the result's `reason`."""


@dataclass
class Problem:
    """What `update_opt` attaches."""

    target: Parameterized
    selection: Layout
    loss: Scalar
    takes_seed: bool
    traces: Traces
    batch_norms: BatchNorms
    constraint: Scalar | None = None
    bound: float = math.inf
    ranks: Ranks = field(default_factory=Ranks)


class Step:
    """One call's view of a problem: functions of `theta` on one batch. Only `write` and `accept` touch the target.

    Attributes:
        at_minimum: Whether the optimizer ran out of descent. None if it cannot tell.
    """

    def __init__(self, problem: Problem, batch: Batch, num_slices: int = 1) -> None:
        problem.traces.refresh()
        self.problem = problem
        self.batch = batch
        self._num_slices = num_slices
        self.params = self._start = problem.target.get_param_values()
        self._written = False
        self.theta: Doubles = problem.selection.take(self.params).astype(np.float64)
        self.parts = batch.slices(num_slices)
        if not self.parts:
            raise NetspecError("the batch has no valid step")
        self.loss_before, self.evaluations = math.nan, 0
        self.at_minimum: bool | None = None
        self._constraint_parts: list[Batch] | None = None

    def whole(self, theta: Doubles, rest: Floats | None = None) -> Floats:
        """The whole vector with `theta` in it; the other entries are the start's, or those of `rest`."""
        whole = (self.params if rest is None else rest).copy()
        with np.errstate(over="ignore"):
            self.problem.selection.put(whole, theta)
        return whole

    def mean(self, traced: Traced, parts: Sequence[Batch], *vectors: Any) -> list[Doubles]:
        """The mean of each of the function's results over the parts, and over all ranks, weighted by their samples."""
        own = average([(part.weight, traced(part, *vectors)) for part in parts])
        ranks = self.problem.ranks
        return (
            average([share for share in ranks.gather(own) if share[0]]) if ranks.several else own
        )[1]

    def loss(self, theta: Doubles) -> float:
        self.evaluations += 1
        return float(self.mean(self.problem.loss.value, self.parts, self.whole(theta))[0])

    def loss_and_grad(
        self, theta: Doubles, parts: Sequence[Batch] | None = None
    ) -> tuple[float, Doubles]:
        self.evaluations += 1
        value, grad = self.mean(
            self.problem.loss.value_and_grad,
            self.parts if parts is None else parts,
            self.whole(theta),
        )
        return float(value), self.problem.selection.take(grad)

    def begin(self) -> Doubles:
        """Measures the start, and gives the gradient there if a step can follow it."""
        self.loss_before, grad = self.loss_and_grad(self.theta)
        self.require_finite(self.loss_before, grad)
        if not grad.any():
            self.at_minimum = True
            raise Rejected("the gradient is zero")
        return grad

    def require_finite(self, loss: float, grad: Doubles) -> None:
        for what, value in (("loss", loss), ("gradient", grad)):
            if not np.isfinite(value).all():
                cause = self.batch.non_finite() or storage_of(
                    self.problem.target
                ).layout.first_non_finite(self.params)
                raise Rejected(f"the {what} is not finite (NaN or infinite){cause and ': '}{cause}")

    def for_constraint(self, batch: Batch) -> list[Batch]:
        function = self.problem.constraint
        return (
            [function.measured_from(part, self.params) for part in batch.slices(self._num_slices)]
            if function
            else []
        )

    @property
    def constraint_parts(self) -> list[Batch]:
        if self._constraint_parts is None:
            self._constraint_parts = self.for_constraint(self.batch)
        return self._constraint_parts

    def constraint(self, theta: Doubles) -> float:
        function = self.problem.constraint
        return (
            float(self.mean(function.value, self.constraint_parts, self.whole(theta))[0])
            if function
            else 0.0
        )

    def accept(
        self, theta: Doubles, reason: str, loss: float, constraint: float | None = None
    ) -> OptimizationResult:
        result = OptimizationResult(
            True, reason, self.loss_before, loss, constraint, self.evaluations
        )
        self.write(theta)
        return result

    def write(self, theta: Doubles) -> None:
        whole = self.whole(theta)
        if not np.isfinite(whole).all():
            raise Rejected("the new parameters are not finite")
        self._written = True
        storage = storage_of(self.problem.target)
        written = (
            storage.layout if self.problem.batch_norms.in_training_mode else self.problem.selection
        )
        storage.write(written.take(whole), written)

    def adopt_batch_statistics(self) -> None:
        """After a step on the whole batch, gives each batch norm in training mode that batch's statistics."""
        norms = self.problem.batch_norms
        if not norms.in_training_mode:
            return
        theta = self.problem.selection.take(self.problem.target.get_param_values())
        norms.reset()
        self.loss(theta)
        self.params = norms.set_to(self.params, norms.moments(self.problem.ranks))
        self.write(theta)

    def undo(self) -> None:
        if self._written:
            storage_of(self.problem.target).write(
                self._start, storage_of(self.problem.target).layout
            )

    def line_search(
        self, full_step: Doubles, bound: float, ratio: float, tries: int
    ) -> OptimizationResult:
        """Shortens `full_step` by `ratio` until the loss falls and the constraint holds, and takes it."""
        for backtracks in range(tries):
            theta = self.theta + ratio**backtracks * full_step
            loss = self.loss(theta)
            if not -math.inf < loss < self.loss_before:
                fault = (
                    "the loss did not fall" if math.isfinite(loss) else "the loss was not finite"
                )
            elif not (constraint := self.constraint(theta)) <= bound:
                fault = f"the constraint was {constraint:.3g}, above its bound of {bound:.3g}"
            else:
                return self.accept(
                    theta, f"accepted after {backtracks} backtracks", loss, constraint
                )
        if ratio**backtracks < 1e-3 and self.loss_before <= loss < math.inf:
            self.at_minimum = True
        raise Rejected(f"the line search failed: at the shortest of {tries} steps, {fault}")

    def reject(self, reason: str) -> OptimizationResult:
        constraint = self.constraint(self.theta) if self.problem.constraint else None
        return OptimizationResult(
            False, reason, self.loss_before, self.loss_before, constraint, self.evaluations
        )


def make_problem(target: Any, loss: Loss, tags: Any, may_take_seed: bool = False) -> Problem:
    if not isinstance(target, Parameterized):
        raise expected("a model as the target", target)
    selection = storage_of(target).layout.trainable(to_tags(tags or {}))
    if not selection.size:
        raise NetspecError(
            f"the target has no trainable parameter{f' with the tags {tags}' if tags else ''}"
        )
    function = UserFunction(loss, "the loss", may_take_seed)
    traces = Traces(target)
    traces.watch(function.function)
    batch_norms = BatchNorms(target)
    scalar = Scalar(functools.partial(function, report=batch_norms.report), "the loss", traces)
    return Problem(target, selection, scalar, function.takes_seed, traces, batch_norms)


def batch_for(target: Parameterized, nest: Any) -> Batch:
    """The user's batch. Its tensors will carry no order of a Dict's parts, so that is checked here."""
    for order in filter(None, map(order_in, leaves(nest))):
        for model in members_of(target):
            _require_order(model, order)
    return Batch.of(nest)


def _require_order(model: Parameterized, given: Order) -> None:
    for name in ("observation_space", "action_space"):
        space = getattr(model, name, None)
        if isinstance(space, Space) and differ(given, order_of(space)):
            raise NetspecError(
                f"the batch has a Dict's parts in the order {list(dict(given))}, but the {name} of "
                f"the {type(model).__name__} has {list(dict(order_of(space)))}; build models and "
                "buffers from one env_spec, or use buffer.clone(env_spec=model.env_spec)"
            )
