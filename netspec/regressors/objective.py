"""What a regressor hands to its optimizer: a weighted loss, a batch, and maybe a trust region."""

from collections.abc import Callable
from typing import Any, NamedTuple

from netspec import ops
from netspec.distributions.base import Info
from netspec.engine.powered import LayersPowered
from netspec.ops import Array
from netspec.optimizers import FirstOrderOptimizer, MeanKL, Optimizer

Outputs = list[Array]
"""A regressor's outputs, `[n, output_dim]` each: a value, logits, or a mean and a log std."""

Rows = dict[str, Any]
"""An optimizer's batch. A subclass may add entries for its own objective.

    xs, ys                  the inputs and targets, in standardized units
    weights or valids       each row's weight; see `weights_key`
    old                     the `center` of the trust region, if there is one
"""


class TrustRegion(NamedTuple):
    """Keeps the mean KL from the distributions at `center` within `step_size`."""

    kl: MeanKL
    step_size: float
    center: Info  # in standardized units


def weights_key(optimizer: Optimizer) -> str:
    """The batch's key for the weights of its rows.

    Optimizers weight their slices and the KL by `valids`, and the loss then divides by their mean.
    In a minibatch that division would bias the gradient, so there the weights have another name.
    """
    return "weights" if isinstance(optimizer, FirstOrderOptimizer) else "valids"


def attach_loss(
    optimizer: Optimizer,
    regressor: LayersPowered,
    row_objectives: Callable[..., Array],
    region: TrustRegion | None,
) -> None:
    """Makes `optimizer` minimize the weighted mean of `row_objectives(params, batch, **mode)`.

    Only minibatch descent runs in training mode. The other optimizers need a loss that stays the
    same between evaluations.
    """

    def minibatch_loss(params: Array, batch: Rows, seed: Array) -> Array:
        return ops.mean(batch["weights"] * row_objectives(params, batch, training=True, seed=seed))

    def whole_batch_loss(params: Array, batch: Rows) -> Array:
        weights = batch["valids"] / ops.mean(batch["valids"])
        return ops.mean(weights * row_objectives(params, batch))

    if isinstance(optimizer, FirstOrderOptimizer):
        optimizer.update_opt(minibatch_loss, regressor)
    else:
        constraint = (region.kl, region.step_size) if region else None
        optimizer.update_opt(whole_batch_loss, regressor, constraint)
