"""The functions that a user gives to `update_opt`: a loss, and a constraint such as `MeanKL`."""

from collections.abc import Callable
from typing import Any

from netspec.core.errors import expected
from netspec.distributions.base import Distribution, Info
from netspec.ops import Array
from netspec.optimizers.tensors.kl import KL
from netspec.optimizers.tensors.scalar import Scalar
from netspec.optimizers.tensors.user_function import UserFunction, require_signature
from netspec.optimizers.watching.traces import Traces

Loss = Callable[[Array, Any], Array]
"""`loss(params, batch)`, which gives a scalar tensor."""


class MeanKL:
    """A trust-region constraint: KL(old ‖ new), averaged over a batch.

    Pass it to `update_opt` as `leq_constraint=(MeanKL(dist_info, policy.distribution),
    0.01)`. If the batch has `valids`, the mean is weighted by them.

    Args:
        dist_info: A function `dist_info(params, batch)` that returns the distribution's parameters
            as tensors, usually by calling `policy.dist_info_sym`.
        distribution: A `Distribution`, such as `policy.distribution`.
        old_dist_info: A function `old_dist_info(batch)` that returns the old distribution's
            parameters. By default, they are computed from the weights before the update.
    """

    def __init__(
        self,
        dist_info: Callable[[Array, Any], Info],
        distribution: Distribution,
        old_dist_info: Callable[[Any], Info] | None = None,
    ) -> None:
        if not hasattr(distribution, "kl_sym"):
            raise expected("a distribution, such as policy.distribution", distribution)
        require_signature(dist_info, "dist_info")
        # A pickle holds these three under their names.
        self._dist_info = dist_info
        self._distribution = distribution
        self._old = old_dist_info


def constraint_function(constraint: MeanKL | Loss, traces: Traces) -> Scalar:
    """A user's constraint with its derivatives. From now on, `traces` watches what it reads."""
    if isinstance(constraint, MeanKL):
        dist_info = UserFunction(constraint._dist_info, "dist_info", traces)
        distribution = constraint._distribution
        traces.watch(dist_info.function)
        traces.watch(distribution.kl_sym)
        return KL(dist_info, distribution, constraint._old, traces)
    function = UserFunction(constraint, "the constraint", traces)
    traces.watch(function.function)
    return Scalar(function, "the constraint", traces)
