"""What all optimizers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from netspec.core.blas import one_blas_thread
from netspec.core.errors import NetspecError, at, expected
from netspec.core.kinds import POSITIVE, Seed, Size, Tags, to_tags
from netspec.core.layout import Floats, Layout
from netspec.core.parameterized import Parameterized
from netspec.core.plain import as_call, dump_call, nested
from netspec.core.seeded import Seeded
from netspec.core.serializable import Serializable
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import Loss, MeanKL, Scalar, constraint_function
from netspec.optimizers.ranks import Ranks
from netspec.optimizers.traced import Doubles, Traced, average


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
    constraint: Scalar | None = None
    bound: float = math.inf
    traced: bool = False
    ranks: Ranks = field(default_factory=Ranks)


class Step:
    """One call's view of a problem: functions of `theta` on one batch. Only `write` and `accept` touch the target."""

    def __init__(self, problem: Problem, batch: Batch, num_slices: int = 1) -> None:
        self.problem, self.batch, self._num_slices = problem, batch, num_slices
        self.params = self._start = problem.target.get_param_values()
        self._written = False
        self.theta: Doubles = problem.selection.take(self.params).astype(np.float64)
        self.parts = batch.slices(num_slices)
        if not self.parts:
            raise NetspecError("the batch has no valid step")
        self.loss_before, self.evaluations = math.nan, 0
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
        return (average([share for share in ranks.gather(own) if share[0]]) if ranks.several else own)[1]

    def loss(self, theta: Doubles) -> float:
        self.evaluations += 1
        return float(self.mean(self.problem.loss.value, self.parts, self.whole(theta))[0])

    def loss_and_grad(self, theta: Doubles, parts: Sequence[Batch] | None = None) -> tuple[float, Doubles]:
        self.evaluations += 1
        value, grad = self.mean(
            self.problem.loss.value_and_grad, self.parts if parts is None else parts, self.whole(theta)
        )
        return float(value), self.problem.selection.take(grad)

    def begin(self) -> Doubles:
        """Measures the start, and gives the gradient there if a step can follow it."""
        self.loss_before, grad = self.loss_and_grad(self.theta)
        self.require_finite(self.loss_before, grad)
        if not grad.any():
            raise Rejected("the gradient is zero")
        return grad

    def require_finite(self, loss: float, grad: Doubles) -> None:
        for what, value in (("loss", loss), ("gradient", grad)):
            if not np.isfinite(value).all():
                cause = self.batch.non_finite() or self.problem.target._param_layout.first_non_finite(self.params)
                raise Rejected(f"the {what} is not finite (NaN or infinite){cause and ': '}{cause}")

    def for_constraint(self, batch: Batch) -> list[Batch]:
        function = self.problem.constraint
        return (
            [function.measured_from(part, self.params) for part in batch.slices(self._num_slices)] if function else []
        )

    @property
    def constraint_parts(self) -> list[Batch]:
        if self._constraint_parts is None:
            self._constraint_parts = self.for_constraint(self.batch)
        return self._constraint_parts

    def constraint(self, theta: Doubles) -> float:
        function = self.problem.constraint
        return float(self.mean(function.value, self.constraint_parts, self.whole(theta))[0]) if function else 0.0

    def accept(self, theta: Doubles, reason: str, loss: float, constraint: float | None = None) -> OptimizationResult:
        result = OptimizationResult(True, reason, self.loss_before, loss, constraint, self.evaluations)
        self.write(theta)
        return result

    def write(self, theta: Doubles) -> None:
        whole = self.whole(theta)
        if not np.isfinite(whole).all():
            raise Rejected("the new parameters are not finite")
        self._written = True
        self.problem.target._write_params(self.problem.selection.take(whole), self.problem.selection)

    def undo(self) -> None:
        if self._written:
            self.problem.target._write_params(self._start, self.problem.target._param_layout)

    def line_search(self, full_step: Doubles, bound: float, ratio: float, tries: int) -> OptimizationResult:
        """Shortens `full_step` by `ratio` until the loss falls and the constraint holds, and takes it."""
        for backtracks in range(tries):
            theta = self.theta + ratio**backtracks * full_step
            loss = self.loss(theta)
            if not -math.inf < loss < self.loss_before:
                fault = "the loss did not fall" if math.isfinite(loss) else "the loss was not finite"
            elif not (constraint := self.constraint(theta)) <= bound:
                fault = f"the constraint was {constraint:.3g}, above its bound of {bound:.3g}"
            else:
                return self.accept(theta, f"accepted after {backtracks} backtracks", loss, constraint)
        raise Rejected(f"the line search failed: at the shortest of {tries} steps, {fault}")

    def reject(self, reason: str) -> OptimizationResult:
        constraint = self.constraint(self.theta) if self.problem.constraint else None
        return OptimizationResult(False, reason, self.loss_before, self.loss_before, constraint, self.evaluations)


class Optimizer(Seeded, Serializable):
    """Minimizes `loss(params, batch)` over a model's trainable parameters.

    A pickle holds the settings and the state, but not the loss or the target: `update_opt` attaches those again.

    Args:
        tags: Narrows the trainable parameters, as in `get_param_values`: `{"value": False}`, or a list of tags.
        num_slices: Computes over a whole batch in this many stretches of rows, to bound memory. The loss must be a
            mean over rows, or over `valids`.
        seed: Makes subsamples and minibatches repeatable.
    """

    _constrained = False

    def __init__(self, *, tags: Tags | None = None, num_slices: Size = 1, seed: Seed | None = None) -> None:
        Seeded.__init__(self, seed)
        self._tags, self._num_slices = tags, num_slices
        self._attached: Problem | None = None

    def update_opt(
        self,
        loss: Loss,
        target: Parameterized,
        leq_constraint: tuple[MeanKL | Loss, float] | None = None,
        *,
        tags: Tags | None = None,
        comm: Any = None,
    ) -> None:
        """Attaches the problem, and keeps the optimizer's state.

        Args:
            loss: `loss(params, batch)` gives a scalar tensor; `params` is the target's whole vector. It is traced, so
                whatever changes between calls belongs in the batch.
            target: The model.
            leq_constraint: A `MeanKL`, or a function like the loss, and its upper bound.
            tags: Takes the place of the constructor's.
            comm: An mpi4py communicator. Every rank takes the first one's values now, and must then call `optimize`
                together, each on its own batch. Losses, gradients and curvature are averaged by sample count.
        """
        problem = make_problem(target, loss, self._tags if tags is None else tags)
        problem.ranks = Ranks(comm)
        self._attach(problem, leq_constraint)
        if problem.ranks.several:
            target.set_param_values(problem.ranks.gather(target.get_param_values())[0])

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        if self._constrained:
            if not isinstance(leq_constraint, tuple | list) or len(leq_constraint) != 2:
                raise expected(f"leq_constraint=(constraint, bound) for {type(self).__name__}", leq_constraint)
            problem.constraint = constraint_function(leq_constraint[0], is_recurrent(problem.target))
            with at("leq_constraint", 1):
                problem.bound = POSITIVE.convert(leq_constraint[1])
        elif leq_constraint is not None:
            raise NetspecError(
                f"{type(self).__name__} takes no constraint; use ConjugateGradientOptimizer or PenaltyLbfgsOptimizer"
            )
        self._attached = problem

    def optimize(self, batch: Any, step_size: float | None = None) -> OptimizationResult:
        """Moves the target, or says why not. `step_size` takes the place of the constraint's bound for this call.

        `batch` is a nest of arrays with one leading axis, and scalars. An error or Ctrl-C changes nothing.
        """
        ranks, state, step = self._problem.ranks, self._get_state(), None
        try:
            step = self._step(batch)
            with at("step_size"):
                step_size = None if step_size is None else POSITIVE.convert(step_size)
            with one_blas_thread():
                result = self._attempt(step, step_size)
            ranks.gather(None)  # no rank keeps its step unless all do
        except BaseException as error:  # Ctrl-C too
            if step:
                step.undo()
            self._set_state(state)
            ranks.fail(error)
            raise
        return result

    def _attempt(self, step: Step, step_size: float | None) -> OptimizationResult:
        if self._constrained and not step.problem.traced:  # what a line search needs, so that none traces later
            step.mean(step.problem.loss.value, step.parts, step.params)
            step.constraint(step.theta)
            step.problem.traced = True
        try:
            return self._optimize(step, step_size)
        except Rejected as rejection:
            step.undo()
            return step.reject(str(rejection))

    def loss(self, batch: Any) -> float:
        """The loss at the target's present values."""
        step = self._step(batch)
        return step.loss(step.theta)

    @property
    def _problem(self) -> Problem:
        if self._attached is None:
            raise NetspecError("call update_opt(loss=..., target=...) first; a copy or pickle holds neither")
        return self._attached

    def _step(self, batch: Any) -> Step:
        return Step(self._problem, Batch.of(batch), self._num_slices)

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        raise NotImplementedError


def is_recurrent(target: Parameterized) -> bool:
    return bool(getattr(target, "recurrent", False))


def make_problem(target: Any, loss: Loss, tags: Any) -> Problem:
    if not isinstance(target, Parameterized):
        raise expected("a model as the target", target)
    selection = target._param_layout.trainable(to_tags(tags or {}))
    if not selection.size:
        raise NetspecError(f"the target has no trainable parameter{f' with the tags {tags}' if tags else ''}")
    return Problem(target, selection, Scalar(loss, "the loss", is_recurrent(target)))


OPTIMIZER = nested(Optimizer, "an optimizer")
OptimizerLike = Annotated[Any, replace(OPTIMIZER, dump=dump_call, record=as_call)]
