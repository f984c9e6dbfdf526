"""A batch's `valids`, for the batch norms that a loss runs on its rows."""

from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import tf
from netspec.ops import Array


def valids_for(valids: Array, own_functions: int, leading: tuple[Any, ...]) -> Array:
    """`valids` for inputs of this leading shape, within a graph. All count if they are other rows.

    `own_functions` is how many `tf.function`s the optimizer has put around this call of the loss.
    """
    if _functions_within(valids.graph) > own_functions:  # its trace would outlive this `valids`
        raise NetspecError(
            "a batch norm in a tf.function that the loss calls cannot see the batch's valids; "
            "pass valids= beside training=True, or remove that decorator"
        )
    if len(leading) < len(valids.shape):  # the loss has joined axes
        kept = tf.unstack(tf.shape(valids))[: len(leading) - 1]
        valids = tf.reshape(valids, [*kept, -1])
    rank = len(valids.shape)
    fits = tf.reduce_all(tf.shape(valids) == tf.stack(leading[:rank]))
    widened = valids[(..., *[None] * (len(leading) - rank))]
    ones = tf.ones(leading)
    return tf.cond(fits, lambda: ones * widened, lambda: ones)


def _functions_within(outer: Any) -> int:
    """How many `tf.function`s lie between the graph `outer` and the one being traced."""
    graph = tf.compat.v1.get_default_graph()
    count = 0
    while graph is not outer and hasattr(graph, "outer_graph"):
        count += not graph.is_control_flow_graph
        graph = graph.outer_graph
    return count
