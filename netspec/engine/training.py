"""What a model in training mode learns from the optimizer whose loss calls it, and tells it.

A loss is the user's function, so nothing can be passed through it. While an optimizer traces one,
it leaves a `TracedLoss` here. Batch norms take the batch's padding from that, and report their
statistics to it.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import tf
from netspec.engine.graph import Graph
from netspec.layers.base import Layer, Params
from netspec.ops import Array

Report = Callable[[Graph, Layer, Params, Array], None]
"""Takes a model's graph, a batch norm in it, the moments that it found, and over how many rows."""

_CURRENT: ContextVar["TracedLoss | None"] = ContextVar("traced_loss", default=None)


@dataclass(frozen=True)
class TracedLoss:
    """One call of a loss or a constraint, in a TensorFlow graph.

    Attributes:
        valids: Its batch's, if that has any.
        report: None if the statistics are not wanted.
        depth: How many `tf.function`s the optimizer has put around this one call.
    """

    valids: Array | None
    report: Report | None
    depth: int = 0

    def valids_for(self, leading: tuple[Any, ...]) -> Array:
        """`valids` for inputs of this leading shape. All count if they are not the batch's rows."""
        valids: Any = self.valids
        if _functions_within(valids.graph) > self.depth:  # its trace would outlive this `valids`
            raise NetspecError(
                "a batch norm in a tf.function that the loss calls cannot see the batch's valids; "
                "pass valids= beside training=True, or remove that decorator"
            )
        if len(leading) == 1 or len(leading) < len(valids.shape):  # the loss has joined axes
            valids = tf.reshape(valids, [*tf.unstack(tf.shape(valids))[: len(leading) - 1], -1])
        rank = len(valids.shape)
        fits = tf.reduce_all(tf.shape(valids) == tf.stack(leading[:rank]))
        ones = tf.ones(leading)
        return tf.cond(fits, lambda: ones * valids[(..., *[None] * (len(leading) - rank))], lambda: ones)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def _functions_within(outer: Any) -> int:
    """How many `tf.function`s lie between the graph `outer` and the one being traced."""
    graph = tf.compat.v1.get_default_graph()
    count = 0
    while graph is not outer and hasattr(graph, "outer_graph"):
        count += not graph.is_control_flow_graph
        graph = graph.outer_graph
    return count


def traced_loss(backend: Any) -> TracedLoss | None:
    """The loss that the caller, which computes in `backend`, is a part of."""
    return _CURRENT.get() if backend.name == "TensorFlow" else None
