"""The trust-region step of TRPO (Schulman et al., 2015)."""

import math
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded, Fraction, NonNegative, Size
from netspec.core.registry import register
from netspec.ops import Array
from netspec.ops.loops import while_loop
from netspec.optimizers.base import OptimizationResult, Optimizer, Problem, Rejected, Step, is_recurrent
from netspec.optimizers.functions import Product
from netspec.optimizers.traced import Doubles, Traced


def conjugate_gradient(product: Product, b: Array, iterations: int) -> list[Array]:
    """Solves A x = b for a unit vector b, in NumPy or in a graph. Gives x, xᵀAx, and the last curvature pᵀAp met."""

    def go_on(i: Array, x: Array, r: Array, p: Array, rr: Array, curvature: Array) -> Array:
        return (i < iterations) & (rr > 1e-10) & (curvature > 0)

    def iterate(i: Array, x: Array, r: Array, p: Array, rr: Array, _: Array) -> tuple[Array, ...]:
        Ap = product(p)
        curvature = ops.sum(p * Ap)
        x, r = x + rr / curvature * p, r - rr / curvature * Ap
        next_rr = ops.sum(r * r)
        return i + 1, x, r, r + next_rr / rr * p, next_rr, curvature

    rr = ops.sum(b * b)
    _, x, r, _, _, curvature = while_loop(go_on, iterate, (0, ops.zeros_like(b), b, b, rr, rr))
    return [x, ops.sum(x * (b - r)), curvature]


@register
class ConjugateGradientOptimizer(Optimizer):
    """One natural-gradient step to the edge of a constraint, shortened until the loss falls and the constraint holds.

    Args:
        cg_iters: Iterations for solving (F + reg_coeff·I) x = g, where F is the constraint's curvature.
        reg_coeff: The damping.
        backtrack_ratio: Each trial step is this much of the one before.
        max_backtracks: How many steps to try.
    """

    _constrained = True

    def __init__(
        self,
        cg_iters: Size = 10,
        reg_coeff: NonNegative = 1e-5,
        *,
        backtrack_ratio: Fraction = 0.8,
        max_backtracks: Size = 15,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._cg_iters, self._reg_coeff = cg_iters, reg_coeff
        self._backtrack_ratio, self._max_backtracks = backtrack_ratio, max_backtracks

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        super()._attach(problem, leq_constraint)
        constraint: Any = problem.constraint

        def solve(batch: Any, params: Array, mask: Array, b: Array) -> list[Array]:
            curvature = constraint.curvature(batch, params)
            return self._solve(lambda v: ops.cast(mask * curvature(ops.cast(v)), "float64"), ops.cast(b, "float64"))

        self._solve_in_graph = Traced(solve, is_recurrent(problem.target))

    def _solve(self, curvature: Product, b: Array) -> list[Array]:
        return conjugate_gradient(lambda v: curvature(v) + self._reg_coeff * v, b, self._cg_iters)

    def _direction(self, step: Step, b: Doubles) -> list[Any]:
        """The whole solve is one graph, so the forward pass is made once for all the products."""
        zeros = np.zeros_like(step.params)
        mask, whole_b = step.whole(np.ones_like(b), zeros), step.whole(b, zeros)
        x, *rest = self._solve_in_graph(step.constraint_parts[0], step.params, mask, whole_b)
        return [step.problem.selection.take(x), *rest]

    def _optimize(self, step: Step, bound: float) -> OptimizationResult:
        grad = step.begin()
        x, xAx, curvature = self._direction(step, grad / np.linalg.norm(grad))
        if curvature <= 0 or xAx <= 0:
            raise Rejected("the constraint has zero or negative curvature along the search direction")
        if not np.isfinite(x).all():
            raise Rejected("the constraint's curvature is not finite")
        full_step = math.sqrt(2 * bound / xAx) * x
        for backtracks in range(self._max_backtracks):
            theta = step.theta - self._backtrack_ratio**backtracks * full_step
            loss = step.loss(theta)
            if not -math.inf < loss < step.loss_before:
                fault = "the loss did not fall" if math.isfinite(loss) else "the loss was not finite"
            elif not (constraint := step.constraint(theta)) <= bound:
                fault = f"the constraint was {constraint:.3g}, above its bound of {bound:.3g}"
            else:
                return step.accept(theta, f"accepted after {backtracks} backtracks", loss, constraint)
        raise Rejected(f"the line search failed: at the shortest of {self._max_backtracks} steps, {fault}")
