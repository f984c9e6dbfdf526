"""What a model in training mode learns from the optimizer whose loss calls it, and tells it.

A loss is the user's function, so nothing can be passed through it. While an optimizer traces one,
it leaves a `TracedLoss` here. Batch norms take the batch's padding from that, and report their
statistics to it. A group's member learns from it whose vector the loss was given.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.engine.graph import Graph
from netspec.layers.base import Layer, Params
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.params.layout import Layout
from netspec.params.views import MemberLayout
from netspec.support.arrays import backend_of

Report = Callable[[Graph, Layer, Params, Array], None]
"""Takes a model's graph, a batch norm in it, the moments that it found, and over how many rows."""

_CURRENT: ContextVar["TracedLoss | None"] = ContextVar("traced_loss", default=None)


@dataclass(frozen=True)
class TracedLoss:
    """One call of a loss or a constraint.

    Attributes:
        backend: That of the tensors which the optimizer gave it.
        trained: The layout of each model that the optimizer's target is made of.
        valids_for: Takes the leading shape of a model's inputs, and gives the batch's `valids` in
            that shape. It is None if the batch has no padding.
        report: Each batch norm calls it with its moments. It is None if they are not wanted.
    """

    backend: Backend
    trained: Sequence[Layout]
    valids_for: Callable[[tuple[Any, ...]], Array] | None
    report: Report | None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Within this context, `traced_loss` gives this one."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def traced_loss(backend: Backend) -> TracedLoss | None:
    """The loss that an optimizer is tracing now, if work in `backend` is a part of it."""
    loss = _CURRENT.get()
    return loss if loss and loss.backend.name == backend.name else None


def refuse_another_members_vector(layout: Layout, params: Array, backend: Backend) -> None:
    """Raises if a loss that has one member's vector gives it to the member with this `layout`.

    A target or a twin critic could not tell by the length, and would read it as its own values.
    """
    loss = traced_loss(backend)
    if not loss or not isinstance(layout, MemberLayout) or layout in loss.trained:
        return
    if not backend_of(params).differentiates or params.shape == (layout.group.size,):
        return
    for trained in loss.trained:
        if layout.is_beside(trained):
            raise NetspecError(
                f"this optimizer's params is the vector of {show(trained.name)} alone, which "
                f"{show(layout.name)} cannot read; call {show(layout.name)} without params, or "
                f"train the group, as in update_opt(loss, group, tags={show(trained.name)})"
            )
