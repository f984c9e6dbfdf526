"""The trust-region step of TRPO (Schulman et al., 2015)."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.descriptions import Value
from netspec.core.imports import tf
from netspec.core.kinds import Flag, Forwarded, Fraction, NonNegative, Positive, Size
from netspec.core.plain import nested
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import KL, Product
from netspec.optimizers.step import OptimizationResult, Problem, Rejected, Step
from netspec.optimizers.tensorflow.tiles import Tiling
from netspec.optimizers.tensorflow.traced import Doubles, Traced
from netspec.support.arrays import backend_of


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
    _, x, r, _, _, curvature = backend_of(b).while_loop(
        go_on, iterate, (0, ops.zeros_like(b), b, b, rr, rr)
    )
    return [x, ops.sum(x * (b - r)), curvature]


@register
class FiniteDifferenceHvp(Value):
    """Curvature products as differences of gradients, for a constraint that has no second derivative.

    Args:
        base_eps: The length of the probing step, as a share of the parameters' norm. The default suits float32.
        symmetric: Probes on both sides, which takes twice as long and is far more exact.
    """

    def __init__(self, base_eps: Positive = 1e-3, symmetric: Flag = True) -> None:
        self.base_eps, self.symmetric = base_eps, symmetric

    def product(self, gradient: Callable[[Doubles], Doubles], theta: Doubles) -> Product:
        """v -> H v at `theta`, for the function that has this `gradient`."""
        length = self.base_eps * max(1.0, float(np.linalg.norm(theta)))
        here = None if self.symmetric else gradient(theta)

        def multiply(v: Doubles) -> Doubles:
            eps = length / np.linalg.norm(v)
            above = gradient(theta + eps * v)
            return (
                (above - gradient(theta - eps * v)) / (2 * eps)
                if here is None
                else (above - here) / eps
            )

        return multiply


@register
class ConjugateGradientOptimizer(Optimizer):
    """One natural-gradient step to the edge of a constraint, shortened until the loss falls and the constraint holds.

    Args:
        cg_iters: Iterations for solving (F + reg_coeff·I) x = g, where F is the constraint's curvature.
        reg_coeff: The damping.
        backtrack_ratio: Each trial step is this much of the one before.
        max_backtracks: How many steps to try.
        subsample_factor: The share of the batch's rows on which the curvature is measured.
        hvp_approach: A `FiniteDifferenceHvp`; by default, curvature products are exact.
    """

    _constrained = True

    def __init__(
        self,
        cg_iters: Size = 10,
        reg_coeff: NonNegative = 1e-5,
        *,
        backtrack_ratio: Fraction = 0.8,
        max_backtracks: Size = 15,
        subsample_factor: Fraction = 1.0,
        hvp_approach: Annotated[Any, nested(FiniteDifferenceHvp, "a FiniteDifferenceHvp")]
        | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._cg_iters, self._reg_coeff = cg_iters, reg_coeff
        self._backtrack_ratio, self._max_backtracks = backtrack_ratio, max_backtracks
        self._subsample_factor, self._hvp_approach = subsample_factor, hvp_approach

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        super()._attach(problem, leq_constraint)
        constraint: Any = problem.constraint

        def solver(curvature_of: Callable[[Any, Array], Product]) -> Traced:
            def solve(batch: Any, params: Array, mask: Array, b: Array) -> list[Array]:
                curvature = curvature_of(batch, params)
                return self._solve(
                    lambda v: ops.cast(mask * curvature(ops.cast(v)), "float64"),
                    ops.cast(b, "float64"),
                )

            return Traced(solve, problem.traces)

        self._solve_whole = solver(constraint.curvature)
        self._tiling = None
        if isinstance(constraint, KL):
            self._tiling = tiling = Tiling(constraint, problem.traces)
            self._solve_tiled = solver(lambda pair, params: tiling.curvature(pair[0], params))

    def _solve(self, curvature: Product, b: Array) -> list[Array]:
        return conjugate_gradient(lambda v: curvature(v) + self._reg_coeff * v, b, self._cg_iters)

    def _direction(self, step: Step, b: Doubles) -> list[Any]:
        parts, zeros = self._curvature_parts(step), np.zeros_like(step.params)
        constraint: Any = step.problem.constraint
        if self._is_one_graph(step):
            arguments = (
                parts[0],
                step.params,
                step.whole(np.ones_like(b), zeros),
                step.whole(b, zeros),
            )
            x, *rest = self._with_solver(step, lambda solve: solve(*arguments))
            return [step.problem.selection.take(x), *rest]

        def gradient(theta: Doubles) -> Doubles:
            return step.problem.selection.take(
                step.mean(constraint.value_and_grad, parts, step.whole(theta))[1]
            )

        def exact(v: Doubles) -> Doubles:
            return step.problem.selection.take(
                step.mean(constraint.hvp, parts, step.params, step.whole(v, zeros))[0]
            )

        with np.errstate(all="ignore"):
            return self._solve(
                self._hvp_approach.product(gradient, step.theta) if self._hvp_approach else exact, b
            )

    def _is_one_graph(self, step: Step) -> bool:
        return (
            self._num_slices == 1 and self._hvp_approach is None and not step.problem.ranks.several
        )

    def _with_solver(self, step: Step, use: Callable[[Traced], Any]) -> Any:
        try:
            if self._tiling and self._tiling.suits(step.batch, step.params):
                return use(self._solve_tiled)
        except (ValueError, TypeError, LookupError, tf.errors.OpError):
            self._tiling = (
                None  # the function needs the whole batch, or XLA lacks one of its operations
            )
        return use(self._solve_whole)

    def _trace_ahead(self, step: Step) -> None:
        super()._trace_ahead(step)
        constraint: Any = step.problem.constraint
        part, params = step.constraint_parts[0], step.params
        if self._is_one_graph(step):
            self._with_solver(step, lambda solve: solve.graph(part, params, params, params))
        elif self._hvp_approach:
            constraint.value_and_grad.graph(part, params)
        else:
            constraint.hvp.graph(part, params, params)

    def _curvature_parts(self, step: Step) -> list[Batch]:
        if self._subsample_factor == 1:
            return step.constraint_parts
        return step.for_constraint(
            step.batch.subsample(self._subsample_factor, self._random.generator)
        )

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        grad, bound = step.begin(), step_size or step.problem.bound
        x, xAx, curvature = self._direction(step, grad / np.linalg.norm(grad))
        if curvature <= 0 or xAx <= 0:
            raise Rejected(
                "the constraint has zero or negative curvature along the search direction"
            )
        if not np.isfinite(x).all():
            raise Rejected("the constraint's curvature is not finite")
        return step.line_search(
            -math.sqrt(2 * bound / xAx) * x, bound, self._backtrack_ratio, self._max_backtracks
        )
