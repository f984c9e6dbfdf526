"""The backtracking line search that keeps both constrained optimizers within their bound."""

import math

from netspec.optimizers.step import Doubles, OptimizationResult, Rejected, Step

_TINY_SHARE = 1e-3  # if this little of a full step gains nothing, the start counts as a minimum


def line_search(
    step: Step, full_step: Doubles, bound: float, ratio: float, tries: int
) -> OptimizationResult:
    """Shortens `full_step` by `ratio` until the loss falls and the constraint holds, and takes it.

    If none of the tries does both, it raises `Rejected` with the fault of the last.
    """
    for backtracks in range(tries):
        share = ratio**backtracks
        theta = step.theta + share * full_step
        loss = step.loss(theta)
        if not math.isfinite(loss):
            fault = "the loss was not finite"
        elif loss >= step.loss_before:
            fault = "the loss did not fall"
        else:
            constraint = step.constraint(theta)
            if constraint <= bound:
                reason = f"accepted after {backtracks} backtracks"
                return step.accept(theta, reason, loss, constraint)
            fault = f"the constraint was {constraint:.3g}, above its bound of {bound:.3g}"
    if share < _TINY_SHARE and step.loss_before <= loss < math.inf:
        step.at_minimum = True
    raise Rejected(f"the line search failed: at the shortest of {tries} steps, {fault}")
