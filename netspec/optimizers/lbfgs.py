"""Full-batch optimizers on scipy's L-BFGS."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import require
from netspec.core.kinds import Forwarded, Positive, Size
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.functions import gradient
from netspec.optimizers.step import OptimizationResult, Problem, Rejected, Step
from netspec.optimizers.tensorflow.traced import Doubles, Traced

_SMALL_LOSS = 1e-2  # below it, in value and in slope, the penalties shrink with the loss


class _Point(NamedTuple):
    objective: float
    grad: Doubles
    theta: Doubles
    loss: float
    constraint: float = 0.0
    is_minimum: bool = False  # whether L-BFGS ran out of descent before it ran out of iterations


def _minimize(evaluate: Callable[[Doubles], _Point], start: _Point, iterations: int) -> _Point:
    """The best point that L-BFGS meets.

    scipy's own stops depend on the objective's units, so they are off: it goes on while it finds any
    descent. It also sees the objective in units of the first gradient, to keep its arithmetic in range.
    """
    best = start
    finite = True
    unit = 2.0 ** math.frexp(np.linalg.norm(start.grad))[1]  # a power of two, so nothing is rounded

    def function(theta: Doubles) -> tuple[float, Doubles]:
        nonlocal best, finite
        point = start if np.array_equal(theta, start.theta) else evaluate(theta.copy())
        if not (math.isfinite(point.objective) and np.isfinite(point.grad).all()):
            finite = False
            # scipy gives up at a NaN, but steps back from a high value.
            return (start.objective + abs(start.objective)) / unit + 1, np.zeros_like(theta)
        best = min(best, point, key=lambda p: p.objective)
        return point.objective / unit, point.grad / unit

    scipy = require("scipy.optimize", "L-BFGS")
    outcome = scipy.fmin_l_bfgs_b(function, start.theta, maxiter=iterations, factr=0, pgtol=0)[2]
    return best._replace(is_minimum=finite and outcome["warnflag"] != 1)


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
            return _Point(loss, grad, theta, loss)

        grad = step.begin()
        best = _minimize(
            evaluate,
            _Point(step.loss_before, grad, step.theta, step.loss_before),
            self._max_opt_itr,
        )
        step.at_minimum = best.is_minimum or None
        if not best.loss < step.loss_before:
            raise Rejected("the loss did not fall")
        return step.accept(best.theta, "the loss fell", best.loss)


@register
class PenaltyLbfgsOptimizer(Optimizer):
    """L-BFGS on loss + penalty · constraint, with the penalty doubled or halved to find the constraint's edge.

    It never ends beyond the bound: if no penalty meets it, the last solution is shortened until it does.
    For a loss whose value and slope are below 0.01, the penalties count in units that much smaller.

    Args:
        max_opt_itr: L-BFGS iterations for each penalty.
        initial_penalty: The first call's first penalty. Later calls start from the last.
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
        self._max_opt_itr, self._max_penalty_itr = max_opt_itr, max_penalty_itr
        self._penalty, self._limits = initial_penalty, (min_penalty, max_penalty)

    @property
    def penalty(self) -> float:
        """What the next call tries first."""
        return self._penalty

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        super()._attach(problem, leq_constraint)
        constraint: Any = problem.constraint

        def penalized(batch: Any, params: Array, penalty: Array) -> list[Array]:
            loss, value = (
                problem.loss.tensor(constraint.original(batch), params),
                constraint.tensor(batch, params),
            )
            return [loss, value, gradient(loss + penalty * value, params, "the loss")]

        self._penalized = Traced(penalized, problem.traces)

    def _trace_ahead(self, step: Step) -> None:
        super()._trace_ahead(step)
        self._penalized.graph(step.constraint_parts[0], step.params, np.array(self._penalty))

    def _solve(self, step: Step, penalty: float) -> _Point:
        def evaluate(theta: Doubles) -> _Point:
            step.evaluations += 1
            loss, value, grad = step.mean(
                self._penalized, step.constraint_parts, step.whole(theta), np.array(penalty)
            )
            return _Point(
                float(loss + penalty * value),
                step.problem.selection.take(grad),
                theta,
                float(loss),
                float(value),
            )

        return _minimize(evaluate, evaluate(step.theta), self._max_opt_itr)

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        slope = float(np.linalg.norm(step.begin()))
        unit = min(1.0, max(abs(step.loss_before), slope) / _SMALL_LOSS)
        bound, penalty, factor, feasible = (
            step_size or step.problem.bound,
            self._penalty,
            None,
            None,
        )
        for _ in range(self._max_penalty_itr):
            point = self._solve(step, unit * penalty)
            holds = point.constraint <= bound
            if holds:
                feasible = point, penalty
            factor = factor or (0.5 if holds else 2.0)
            following = float(np.clip(penalty * factor, *self._limits))
            # Halving the penalty about quadruples a KL, so from over half the bound it would only cross the edge.
            if (
                holds == (factor > 1)
                or following == penalty
                or (holds and point.constraint > bound / 2)
            ):
                break
            penalty = following
        if feasible is None or not feasible[0].loss < step.loss_before:
            step.at_minimum = (feasible is not None and feasible[0].is_minimum) or None
            result = step.line_search(point.theta - step.theta, bound, ratio=0.7, tries=30)
        else:
            point, penalty = feasible
            result = step.accept(
                point.theta,
                f"the constraint holds at a penalty of {penalty:g}",
                point.loss,
                point.constraint,
            )
        self._penalty = penalty
        return result

    def _get_state(self) -> State:
        return super()._get_state() | {"penalty": self._penalty}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._penalty = float(np.clip(state.get("penalty", self._penalty), *self._limits))
