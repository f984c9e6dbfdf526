"""Gives a batch's `valids` to the batch norms that a loss runs, so that padding does not count.

`UserFunction` leaves `valids_for` where a batch norm in training mode finds it. The loss may have
reshaped its inputs on the way there, so `valids` must be brought to their shape.
"""

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.ops import Array
from netspec.ops.backends.base import Length
from netspec.ops.transforms.base import Transforms


def valids_for(transforms: Transforms, valids: Array, leading: tuple[Length, ...]) -> Array:
    """The weight of each of a batch norm's inputs.

    For `valids` of shape `[rows, time]`, `leading` may be `[rows, time]`, `[rows * time]` or
    `[rows, time, height, width]`. Inputs of any other shape are not the batch's rows, so they all
    get a weight of 1.

    Args:
        valids: The batch's.
        leading: The shape of the inputs without their channels, and so that of the result.
    """
    if transforms.is_in_users_trace(valids):  # it would keep this `valids` for later batches
        raise NetspecError(
            "a batch norm in a tf.function that the loss calls cannot see the batch's valids; "
            "pass valids= beside training=True, or remove that decorator"
        )
    if len(leading) < valids.ndim:  # the loss has joined axes
        kept_axes = ops.shape(valids)[: len(leading) - 1]
        valids = ops.reshape(valids, (*kept_axes, -1))
    are_the_same_rows = True
    for ours, theirs in zip(ops.shape(valids), leading, strict=False):
        are_the_same_rows &= ours == theirs
    new_axes = [None] * (len(leading) - valids.ndim)
    broadcastable = valids[(..., *new_axes)]
    backend = transforms.backend
    ones = backend.broadcast_to(backend.floats(1.0), leading)
    return transforms.cond(are_the_same_rows, lambda: ones * broadcastable, lambda: ones)
