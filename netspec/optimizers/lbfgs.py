"""Two full-batch optimizers on scipy's L-BFGS: a plain one, and one that penalizes a constraint."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import require
from netspec.core.kinds import Forwarded, Positive, Size
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.line_search import line_search
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import Doubles, OptimizationResult, Rejected, Step
from netspec.optimizers.tensors.scalar import gradient_in_params
from netspec.optimizers.tensors.traced import Traced

_SMALL_LOSS = 1e-2  # below it, in value and in slope, the penalties shrink with the loss
_OUT_OF_ITERATIONS = 1  # scipy's `warnflag`


class _Point(NamedTuple):
    """One evaluation of what L-BFGS minimizes.

    Attributes:
        theta: Where it was made.
        objective: The loss, plus the penalty times the constraint if there is one.
        grad: The objective's gradient.
        loss: The loss alone.
        constraint: The constraint alone.
        is_minimum: Whether L-BFGS ran out of descent here, before it ran out of iterations.
    """

    theta: Doubles
    objective: float
    grad: Doubles
    loss: float
    constraint: float = 0.0
    is_minimum: bool = False


def _minimize(evaluate: Callable[[Doubles], _Point], start: _Point, iterations: int) -> _Point:
    """The best point that L-BFGS meets.

    scipy's own stops depend on the objective's units, so they are off: it goes on while it finds
    any descent. It sees the objective in units of the first gradient, to keep its sums in range.
    """
    _, exponent = math.frexp(np.linalg.norm(start.grad))
    unit = 2.0**exponent  # a power of two, so dividing by it rounds nothing
    above_the_start = (start.objective + abs(start.objective)) / unit + 1
    best = start
    all_finite = True

    def scaled_objective(theta: Doubles) -> tuple[float, Doubles]:
        """The value and gradient that scipy sees. It keeps the best point on the way."""
        nonlocal best, all_finite
        # scipy writes to its theta again, so a point needs a copy.
        point = start if np.array_equal(theta, start.theta) else evaluate(theta.copy())
        if not (math.isfinite(point.objective) and np.isfinite(point.grad).all()):
            all_finite = False
            # scipy gives up at a NaN, but steps back from a high value.
            return above_the_start, np.zeros_like(theta)
        if point.objective < best.objective:
            best = point
        return point.objective / unit, point.grad / unit

    lbfgs = require("scipy.optimize", "L-BFGS").fmin_l_bfgs_b
    _, _, details = lbfgs(scaled_objective, start.theta, maxiter=iterations, factr=0, pgtol=0)
    return best._replace(is_minimum=all_finite and details["warnflag"] != _OUT_OF_ITERATIONS)


@register
class LbfgsOptimizer(Optimizer):
    """Up to `max_opt_itr` iterations of L-BFGS, with no constraint."""

    def __init__(self, max_opt_itr: Size = 20, **options: Forwarded) -> None:
        super().__init__(**options)
        self._max_opt_itr = max_opt_itr

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        if step_size is not None:
            raise NetspecError("LbfgsOptimizer has no constraint, so step_size has no meaning")

        def evaluate(theta: Doubles) -> _Point:
            loss, grad = step.loss_and_grad(theta)
            return _Point(theta, objective=loss, grad=grad, loss=loss)

        grad = step.begin()
        start = _Point(step.theta, objective=step.loss_before, grad=grad, loss=step.loss_before)
        best = _minimize(evaluate, start, self._max_opt_itr)
        if best.is_minimum:
            step.at_minimum = True
        if not best.loss < step.loss_before:
            raise Rejected("the loss did not fall")
        return step.accept(best.theta, "the loss fell", best.loss)


class _Trial(NamedTuple):
    """A penalty, and the point that L-BFGS found with it."""

    penalty: float
    point: _Point


@register
class PenaltyLbfgsOptimizer(Optimizer):
    """Minimizes loss + penalty · constraint with L-BFGS, and adapts the penalty.

    It needs a `leq_constraint`. The penalty is doubled or halved until the solution is near the
    constraint's bound. A call never ends beyond the bound: if no penalty satisfies it, the last
    step is shortened until it does. If the loss and its gradient are both below 0.01, the penalties
    are scaled down to match.

    Args:
        max_opt_itr: The number of L-BFGS iterations for each penalty.
        initial_penalty: The first penalty of the first call. Later calls start from the last
            penalty.
        max_penalty_itr: How many penalties one call may try.
    """

    _constrained = True

    def __init__(
        self,
        max_opt_itr: Size = 20,
        *,
        initial_penalty: Positive = 1.0,
        min_penalty: Positive = 1e-2,
        max_penalty: Positive = 1e6,
        max_penalty_itr: Size = 10,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        if not min_penalty <= initial_penalty <= max_penalty:
            raise SpecError(
                f"expected a value in [{min_penalty}, {max_penalty}], found {initial_penalty}",
                ("initial_penalty",),
            )
        self._max_opt_itr = max_opt_itr
        self._max_penalty_itr = max_penalty_itr
        self._penalty = initial_penalty
        self._min_penalty = min_penalty
        self._max_penalty = max_penalty

    @property
    def penalty(self) -> float:
        """The penalty that the next call tries first."""
        return self._penalty

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        """Takes the last solution that met the bound, or else searches along the last of all."""
        bound = step_size or step.problem.bound
        slope = float(np.linalg.norm(step.begin()))
        # For a tiny loss, even the least penalty would hold the parameters still.
        unit = min(1.0, max(abs(step.loss_before), slope) / _SMALL_LOSS)
        trials, next_penalty = self._search_for_edge(step, bound, unit)

        feasible = [trial for trial in trials if trial.point.constraint <= bound]
        if feasible:
            penalty, point = feasible[-1]
            if point.loss < step.loss_before:
                reason = f"the constraint holds at a penalty of {penalty:g}"
                result = step.accept(point.theta, reason, point.loss, point.constraint)
                self._penalty = penalty
                return result
            if point.is_minimum:
                step.at_minimum = True

        # No penalty gave a lower loss within the bound, but a part of the last solution may.
        full_step = trials[-1].point.theta - step.theta
        result = line_search(step, full_step, bound, ratio=0.7, tries=30)
        self._penalty = next_penalty
        return result

    def _search_for_edge(self, step: Step, bound: float, unit: float) -> tuple[list[_Trial], float]:
        """Halves the penalty while the constraint holds, or doubles it until it does.

        Each penalty counts `unit` times in the objective. It gives all trials in their order, and
        the penalty at which the search stopped: the last one, or the next if the tries ran out.
        """
        trials: list[_Trial] = []
        penalty = self._penalty
        for _ in range(self._max_penalty_itr):
            point = self._minimize_penalized(step, unit * penalty)
            trials.append(_Trial(penalty, point))
            holds = point.constraint <= bound
            held_at_first = trials[0].point.constraint <= bound
            has_crossed_the_edge = holds != held_at_first
            # Halving the penalty about quadruples a KL, so from here it would only cross the edge.
            is_near_the_edge = holds and point.constraint > bound / 2
            next_penalty = self._within_limits(penalty / 2 if holds else penalty * 2)
            if has_crossed_the_edge or is_near_the_edge or next_penalty == penalty:
                break
            penalty = next_penalty
        return trials, penalty

    def _within_limits(self, penalty: float) -> float:
        return float(np.clip(penalty, self._min_penalty, self._max_penalty))

    def _minimize_penalized(self, step: Step, penalty: float) -> _Point:
        """Runs L-BFGS from the step's start on loss + penalty · constraint."""

        def evaluate(theta: Doubles) -> _Point:
            step.evaluations += 1
            arguments = (step.params_at(theta), np.array(penalty))
            loss, constraint, grad = step.mean(self._penalized, step.constraint_parts, *arguments)
            return _Point(
                theta,
                objective=float(loss + penalty * constraint),
                grad=step.problem.selection.take(grad),
                loss=float(loss),
                constraint=float(constraint),
            )

        return _minimize(evaluate, evaluate(step.theta), self._max_opt_itr)

    def _prepare_for(self, problem: Problem) -> None:
        def penalized(batch: Any, params: Array, penalty: Array) -> list[Array]:
            """The loss, the constraint, and the gradient of the objective, in one call."""

            def both(params: Array) -> list[Array]:
                loss = problem.loss.tensor(problem.constraint.users_batch(batch), params)
                return [loss, problem.constraint.tensor(batch, params)]

            values, pullback = problem.transforms.vjp(both, [params])
            one = ops.zeros_like(penalty) + 1
            return [*values, gradient_in_params(pullback([one, penalty]), "the loss")]

        self._penalized = Traced(penalized, problem.traces)

    def _trace_ahead(self, step: Step) -> None:
        super()._trace_ahead(step)
        self._penalized.compiled(step.constraint_parts[0], step.params, np.array(self._penalty))

    def _get_state(self) -> State:
        return super()._get_state() | {"penalty": self._penalty}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._penalty = self._within_limits(state.get("penalty", self._penalty))
