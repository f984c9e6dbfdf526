"""The trust-region step of TRPO (Schulman et al., 2015).

Near the start, the loss is linear with gradient g, and the constraint is the quadratic sᵀFs / 2 in
the step s. The best step within a bound δ is then

    s = -sqrt(2δ / xᵀFx) x,  where F x = g.

Conjugate gradients find x from products with F alone. A line search then shortens s until the true
loss and constraint allow it.
"""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.copies.descriptions import Value
from netspec.core.kinds import Flag, Forwarded, Fraction, NonNegative, Positive, Size
from netspec.core.plain import nested
from netspec.core.registry import register
from netspec.ops import Array
from netspec.optimizers.base import Optimizer
from netspec.optimizers.batch import Batch
from netspec.optimizers.line_search import line_search
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import Doubles, OptimizationResult, Rejected, Step
from netspec.optimizers.tensors.kl import KL
from netspec.optimizers.tensors.scalar import Product
from netspec.optimizers.tensors.tiles import TiledSolver, tiled_curvature
from netspec.optimizers.tensors.traced import Traced
from netspec.support.arrays import backend_of

_SOLVED = 1e-10  # the squared residual, for a right-hand side of length 1


class Solution(NamedTuple):
    """What conjugate gradients found for A x = b.

    Attributes:
        x: The solution.
        xAx: The curvature along it.
        pAp: The curvature along the last search direction. It is positive unless A is not positive
            definite.
    """

    x: Array
    xAx: Array
    pAp: Array


def conjugate_gradient(product: Product, b: Array, iterations: int) -> Solution:
    """Solves A x = b for a unit vector b, in NumPy or on tensors. `product(v)` gives A v.

    The letters are the textbook's: r is the residual b - A x, rr its squared norm, and p the search
    direction.
    """

    def goes_on(i: Array, x: Array, r: Array, p: Array, rr: Array, pAp: Array) -> Array:
        return (i < iterations) & (rr > _SOLVED) & (pAp > 0)

    def iterate(i: Array, x: Array, r: Array, p: Array, rr: Array, _: Array) -> tuple[Array, ...]:
        Ap = product(p)
        pAp = ops.sum(p * Ap)
        step_length = rr / pAp
        x = x + step_length * p
        r = r - step_length * Ap
        next_rr = ops.sum(r * r)
        p = r + next_rr / rr * p
        return i + 1, x, r, p, next_rr, pAp

    rr = ops.sum(b * b)
    start = (0, ops.zeros_like(b), b, b, rr, rr)  # for pAp, any positive number will do
    _, x, r, _, _, pAp = backend_of(b).while_loop(goes_on, iterate, start)
    Ax = b - r
    return Solution(x, ops.sum(x * Ax), pAp)


@register
class FiniteDifferenceHvp(Value):
    """Curvature products as differences of gradients, for a constraint with no second derivative.

    Args:
        base_eps: The length of the probing step, as a share of the parameters' norm. The default
            suits float32.
        symmetric: Probes on both sides, which takes twice as long and is far more exact.
    """

    def __init__(self, base_eps: Positive = 1e-3, symmetric: Flag = True) -> None:
        self.base_eps = base_eps
        self.symmetric = symmetric

    def product(self, gradient: Callable[[Doubles], Doubles], theta: Doubles) -> Product:
        """v -> H v at `theta`, for the function that has this `gradient`."""
        probe_length = self.base_eps * max(1.0, float(np.linalg.norm(theta)))
        at_theta = None if self.symmetric else gradient(theta)

        def multiply(v: Doubles) -> Doubles:
            eps = probe_length / np.linalg.norm(v)
            above = gradient(theta + eps * v)
            if at_theta is not None:
                return (above - at_theta) / eps
            below = gradient(theta - eps * v)
            return (above - below) / (2 * eps)

        return multiply


HvpApproach = Annotated[Any, nested(FiniteDifferenceHvp, "a FiniteDifferenceHvp")]


@register
class ConjugateGradientOptimizer(Optimizer):
    """Takes one natural-gradient step within a trust region, as in TRPO.

    It needs a `leq_constraint`. A line search starts at the constraint's bound, and shortens the
    step until the loss falls and the constraint holds.

    Args:
        cg_iters: The conjugate-gradient iterations for solving (F + reg_coeff·I) x = g, where F is
            the constraint's Hessian and g the loss's gradient.
        reg_coeff: The damping.
        backtrack_ratio: The factor by which the line search shortens the step.
        max_backtracks: How many step lengths the line search tries.
        subsample_factor: The fraction of the batch that is used for Hessian-vector products.
        hvp_approach: A `FiniteDifferenceHvp`. By default, Hessian-vector products are exact.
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
        hvp_approach: HvpApproach | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._cg_iters = cg_iters
        self._reg_coeff = reg_coeff
        self._backtrack_ratio = backtrack_ratio
        self._max_backtracks = max_backtracks
        self._subsample_factor = subsample_factor
        self._hvp_approach = hvp_approach

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        """Solves for the direction, scales it to the bound, and searches along it."""
        bound = step_size or step.problem.bound
        grad = step.begin()
        # The step's length comes from the bound, so the gradient's own does not matter.
        unit_grad = grad / np.linalg.norm(grad)
        if self._can_solve_in_one_call(step):
            solution = self._solve_in_one_call(step, unit_grad)
        else:
            solution = self._solve_in_numpy(step, unit_grad)
        if solution.pAp <= 0 or solution.xAx <= 0:
            raise Rejected(
                "the constraint has zero or negative curvature along the search direction"
            )
        if not np.isfinite(solution.x).all():
            raise Rejected("the constraint's curvature is not finite")
        full_step = -math.sqrt(2 * bound / solution.xAx) * solution.x
        return line_search(step, full_step, bound, self._backtrack_ratio, self._max_backtracks)

    def _can_solve_in_one_call(self, step: Step) -> bool:
        """Whether the whole solve can be one call, since no product needs Python."""
        needs_averaging = self._num_slices > 1 or step.problem.ranks.several
        return not needs_averaging and self._hvp_approach is None

    def _solve_in_one_call(self, step: Step, b: Doubles) -> Solution:
        """Solves for x in one call into the framework: whole, or in tiles for a huge batch."""
        batch = self._curvature_batch(step)
        mask = step.zero_padded(np.ones_like(b))
        vectors = (step.params, mask, step.zero_padded(b))
        results = self._tiled_solver.try_solve(batch, *vectors) if self._tiled_solver else None
        if results is None:
            [part] = _constraint_parts(step, batch)
            results = self._whole_solver(part, *vectors)
        x, xAx, pAp = (np.asarray(result, np.float64) for result in results)
        return Solution(step.problem.selection.take(x), xAx, pAp)

    def _solve_in_numpy(self, step: Step, b: Doubles) -> Solution:
        """Solves for x in NumPy, with each product averaged over slices and ranks."""
        constraint = step.problem.constraint
        parts = _constraint_parts(step, self._curvature_batch(step))

        def constraint_gradient(theta: Doubles) -> Doubles:
            _, grad = step.mean(constraint.value_and_grad, parts, step.params_at(theta))
            return step.problem.selection.take(grad)

        with np.errstate(all="ignore"):  # `_optimize` rejects a solution that is not finite
            if self._hvp_approach:
                product = self._hvp_approach.product(constraint_gradient, step.theta)
            else:
                product = functools.partial(step.hvp, constraint, parts, step.theta)
            return self._solve_damped(product, b)

    def _solve_damped(self, product: Product, b: Array) -> Solution:
        """Solves (F + reg_coeff·I) x = b, where `product(v)` gives F v."""
        return conjugate_gradient(lambda v: product(v) + self._reg_coeff * v, b, self._cg_iters)

    def _curvature_batch(self, step: Step) -> Batch:
        """The rows on which the curvature is measured: all, or a new random share of them."""
        if self._subsample_factor == 1:
            return step.batch
        return step.batch.subsample(self._subsample_factor, self._random.generator)

    def _prepare_for(self, problem: Problem) -> None:
        """Sets up the solvers that run as one call. Each is traced when it is first needed."""
        constraint = problem.constraint
        self._whole_solver = self._traced_solver(problem, constraint.curvature)
        self._tiled_solver = None
        if isinstance(constraint, KL) and problem.transforms.traces:
            curvature = functools.partial(tiled_curvature, constraint, problem.transforms)
            solver = self._traced_solver(problem, curvature)
            self._tiled_solver = TiledSolver(constraint, solver, problem.transforms)

    def _traced_solver(
        self, problem: Problem, curvature: Callable[[Any, Array], Product]
    ) -> Traced:
        """The solve on tensors, around the products that `curvature(batch, params)` gives.

        It works on whole vectors. `mask` is 1 for the entries of theta, and holds the rest at 0.
        """

        def solve(batch: Any, params: Array, mask: Array, b: Array) -> Solution:
            product = curvature(batch, params)

            def masked_product(v: Array) -> Array:
                # The network computes in float32, and the solver in float64, if that is at hand.
                return ops.cast(mask * product(ops.cast(v, "float32")), "float64")

            return self._solve_damped(masked_product, ops.cast(b, "float64"))

        return Traced(solve, problem.traces)

    def _trace_ahead(self, step: Step) -> None:
        """Also traces what the curvature products need. Tiles wait for the first huge batch."""
        super()._trace_ahead(step)
        constraint = step.problem.constraint
        part = step.constraint_parts[0]
        vector = step.params  # only its shape matters
        if self._can_solve_in_one_call(step):
            self._whole_solver.compiled(part, vector, vector, vector)
        elif self._hvp_approach:
            constraint.value_and_grad.compiled(part, vector)
        else:
            constraint.hvp.compiled(part, vector, vector)


def _constraint_parts(step: Step, batch: Batch) -> list[Batch]:
    """A batch as the constraint takes it. The step keeps those of its own for the line search."""
    return step.constraint_parts if batch is step.batch else step.parts_for_constraint(batch)
