"""One call of an optimizer: a problem on one batch, as plain functions of a NumPy vector.

An algorithm gets a `Step`, asks it for losses and gradients at any `theta`, and ends with
`step.accept(theta, ...)` or by raising `Rejected`. Throughout this package, `params` is the
target's whole vector in float32, and `theta` is the part that may move, in float64.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.optimizers.batch import Batch
from netspec.optimizers.problem import Problem
from netspec.optimizers.tensors.scalar import Scalar
from netspec.optimizers.tensors.traced import Traced
from netspec.params.parameterized import storage_of
from netspec.support.arrays import Floats

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class OptimizationResult:
    """The result of one call of `optimize`.

    Attributes:
        accepted: Whether the weights were updated. If not, they are exactly as before.
        reason: Why the update was accepted or rejected, in words.
        loss_before: The loss before the call.
        loss_after: The loss at the weights that the model has now.
        constraint: The constraint's value at those weights, or None without a constraint.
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


class Step:
    """The loss and the constraint on one batch, as functions of `theta`.

    Evaluating them never changes the target. All writes go through `write`, and `undo` takes them
    back.

    Attributes:
        params: The whole vector, whose entries outside theta every evaluation uses. It is the
            target's at the start; batch norms and hooks may replace it.
        theta: Where the step starts.
        parts: The batch in `num_slices` stretches of rows, as the loss takes them.
        loss_before: The loss at the start, once it has been measured.
        evaluations: How many times the loss has been computed.
        at_minimum: Whether the optimizer ran out of descent. None if it cannot tell.
    """

    def __init__(self, problem: Problem, batch: Batch, num_slices: int = 1) -> None:
        problem.traces.refresh()
        self.problem = problem
        self.batch = batch
        self.num_slices = num_slices
        self.params = problem.target.get_param_values()
        self.theta: Doubles = problem.selection.take(self.params).astype(np.float64)
        self.parts = batch.slices(num_slices)
        if not self.parts:
            raise NetspecError("the batch has no valid step")
        self.loss_before = math.nan
        self.evaluations = 0
        self.at_minimum: bool | None = None
        self._storage = storage_of(problem.target)
        self._params_at_start = self.params
        self._has_written = False

    def params_at(self, theta: Doubles) -> Floats:
        """A copy of `params` with this theta in it."""
        return self._put(theta, self.params.copy())

    def zero_padded(self, direction: Doubles) -> Floats:
        """A direction for theta as one for the whole vector, with zeros for what does not move."""
        return self._put(direction, np.zeros_like(self.params))

    def _put(self, theta: Doubles, whole: Floats) -> Floats:
        with np.errstate(over="ignore"):  # beyond float32 is infinite, which the callers refuse
            self.problem.selection.put(whole, theta)
        return whole

    def mean(self, function: Traced, parts: Sequence[Batch], *vectors: Any) -> list[Doubles]:
        """The mean of each of a function's results over the parts of all ranks, by sample count."""
        pooled = _pool([_Means(part.weight, function(part, *vectors)) for part in parts])
        ranks = self.problem.ranks
        if ranks.several:
            pooled = _pool([means for means in ranks.gather(pooled) if means.weight])
        return pooled.values

    def loss(self, theta: Doubles) -> float:
        """The loss on the whole batch."""
        self.evaluations += 1
        [value] = self.mean(self.problem.loss.value, self.parts, self.params_at(theta))
        return float(value)

    def loss_and_grad(
        self, theta: Doubles, parts: Sequence[Batch] | None = None
    ) -> tuple[float, Doubles]:
        """The loss and its gradient in theta, on the whole batch or on a minibatch's `parts`."""
        self.evaluations += 1
        if parts is None:
            parts = self.parts
        value, grad = self.mean(self.problem.loss.value_and_grad, parts, self.params_at(theta))
        return float(value), self.problem.selection.take(grad)

    def hvp(self, function: Scalar, parts: Sequence[Batch], theta: Doubles, v: Doubles) -> Doubles:
        """The Hessian in theta of the loss or the constraint, times `v`."""
        [product] = self.mean(function.hvp, parts, self.params_at(theta), self.zero_padded(v))
        return self.problem.selection.take(product)

    def constraint(self, theta: Doubles) -> float:
        """The constraint's value on the whole batch."""
        function = self.problem.constraint.value
        [value] = self.mean(function, self.constraint_parts, self.params_at(theta))
        return float(value)

    @functools.cached_property
    def constraint_parts(self) -> list[Batch]:
        """The whole batch as the constraint takes it."""
        return self.parts_for_constraint(self.batch)

    def parts_for_constraint(self, batch: Batch) -> list[Batch]:
        """A batch in slices. For a KL, each comes with the old distribution on its rows."""
        constraint = self.problem.constraint
        slices = batch.slices(self.num_slices)
        return [constraint.measured_from(part, self.params) for part in slices]

    def begin(self) -> Doubles:
        """Measures `loss_before` and gives the gradient. A NaN or zero one rejects the step."""
        self.loss_before, grad = self.loss_and_grad(self.theta)
        self.require_finite("loss", self.loss_before)
        self.require_finite("gradient", grad)
        if not grad.any():
            self.at_minimum = True
            raise Rejected("the gradient is zero")
        return grad

    def require_finite(self, what: str, value: float | Doubles) -> None:
        """Rejects the step for a NaN or an infinity, and names the input that has one, if any."""
        if np.isfinite(value).all():
            return
        reason = f"the {what} is not finite (NaN or infinite)"
        cause = self.batch.first_non_finite() or self._storage.layout.first_non_finite(self.params)
        raise Rejected(f"{reason}: {cause}" if cause else reason)

    def accept(
        self, theta: Doubles, reason: str, loss: float, constraint: float | None = None
    ) -> OptimizationResult:
        """Moves the target to theta, where the loss and the constraint have these values."""
        self.write(theta)
        return OptimizationResult(
            accepted=True,
            reason=reason,
            loss_before=self.loss_before,
            loss_after=loss,
            constraint=constraint,
            evaluations=self.evaluations,
        )

    def reject(self, reason: str) -> OptimizationResult:
        """Leaves the target as it was at the start."""
        self.undo()
        return OptimizationResult(
            accepted=False,
            reason=reason,
            loss_before=self.loss_before,
            loss_after=self.loss_before,
            constraint=self.constraint(self.theta) if self.problem.is_constrained else None,
            evaluations=self.evaluations,
        )

    def write(self, theta: Doubles) -> None:
        """Gives the target this theta, and the statistics of any batch norms in training mode."""
        params = self.params_at(theta)
        if not np.isfinite(params).all():
            raise Rejected("the new parameters are not finite")
        self._has_written = True
        moves_statistics = self.problem.batch_norms.in_training_mode
        layout = self._storage.layout if moves_statistics else self.problem.selection
        self._storage.write(layout.take(params), layout)

    def undo(self) -> None:
        """Gives the target the vector that it had at the start."""
        if self._has_written:
            self._storage.write(self._params_at_start, self._storage.layout)

    def reread_target(self) -> None:
        """Takes over what a user's hook has changed: the target's vector, and what the loss reads.

        Every rank goes on from the first one's vector.
        """
        self.params = self.problem.ranks.gather(self.problem.target.get_param_values())[0]
        self._storage.write(self.params, self._storage.layout)
        self.problem.traces.refresh()

    def adopt_batch_statistics(self) -> None:
        """Sets each batch norm in training mode to the whole batch's statistics, after `accept`."""
        batch_norms = self.problem.batch_norms
        if not batch_norms.in_training_mode:
            return
        theta = self.problem.selection.take(self.problem.target.get_param_values())
        batch_norms.reset()
        self.loss(theta)  # so that they report their moments
        self.params = batch_norms.set_to(self.params, batch_norms.moments(self.problem.ranks))
        self.write(theta)


class _Means(NamedTuple):
    """A function's results, each of which is a mean over `weight` samples."""

    weight: float
    values: list[Any]


def _pool(groups: Sequence[_Means]) -> _Means:
    """The means over the samples of all groups together, in float64."""
    if len(groups) == 1:
        [group] = groups
        return _Means(group.weight, [np.asarray(value, np.float64) for value in group.values])
    total = sum(group.weight for group in groups)
    shares = [group.weight / total for group in groups]
    means = []
    for values in zip(*(group.values for group in groups), strict=True):
        pairs = zip(shares, values, strict=True)
        with np.errstate(invalid="ignore"):  # opposite infinities give NaN, which is refused later
            mean = sum(share * np.asarray(value, np.float64) for share, value in pairs)
        means.append(np.asarray(mean))
    return _Means(total, means)
