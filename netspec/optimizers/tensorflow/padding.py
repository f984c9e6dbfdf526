"""Gives a batch's `valids` to the batch norms that a loss runs, so that padding does not count.

`UserFunction` leaves `valids_for` where a batch norm in training mode finds it. The loss may have
reshaped its inputs on the way there, so `valids` must be brought to their shape.
"""

from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import tf
from netspec.ops import Array


def valids_for(valids: Array, own_functions: int, leading: tuple[Any, ...]) -> Array:
    """The weight of each of a batch norm's inputs, within a graph.

    For `valids` of shape `[rows, time]`, `leading` may be `[rows, time]`, `[rows * time]` or
    `[rows, time, height, width]`. Inputs of any other shape are not the batch's rows, so they all
    get a weight of 1.

    Args:
        valids: The batch's.
        own_functions: How many `tf.function`s the optimizer has put around this call of the loss.
        leading: The shape of the inputs without their channels, and so that of the result.
    """
    # A `tf.function` of the user's would keep its trace, and this `valids`, for later batches.
    if _functions_within(valids.graph) > own_functions:
        raise NetspecError(
            "a batch norm in a tf.function that the loss calls cannot see the batch's valids; "
            "pass valids= beside training=True, or remove that decorator"
        )
    if len(leading) < len(valids.shape):  # the loss has joined axes
        kept_axes = tf.unstack(tf.shape(valids))[: len(leading) - 1]
        valids = tf.reshape(valids, [*kept_axes, -1])
    rank = len(valids.shape)
    are_the_same_rows = tf.reduce_all(tf.shape(valids) == tf.stack(leading[:rank]))
    new_axes = [None] * (len(leading) - rank)
    broadcastable = valids[(..., *new_axes)]
    ones = tf.ones(leading)
    return tf.cond(are_the_same_rows, lambda: ones * broadcastable, lambda: ones)


def _functions_within(outer_graph: Any) -> int:
    """How many `tf.function`s lie between that `tf.Graph` and the one that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    count = 0
    while graph is not outer_graph and hasattr(graph, "outer_graph"):
        if not graph.is_control_flow_graph:
            count += 1
        graph = graph.outer_graph
    return count
