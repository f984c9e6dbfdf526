"""What a model learns from the PyTorch module that is calling it, and tells it.

A module calls its model's `*_sym` method. That may be a user's own, so nothing can be passed
through it. The module leaves a `ModuleCall` here instead, and every evaluation of the model's graph
within takes its values and its mode from that.
"""

import contextlib
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from netspec.engine.graph import Graph
from netspec.layers.base import Layer, Params
from netspec.ops import Array
from netspec.ops.backends.base import Backend

_CURRENT: ContextVar["ModuleCall | None"] = ContextVar("module_call", default=None)


class BatchMoments(NamedTuple):
    """The `mean` and `variance` that a batch norm found, and over how many rows."""

    moments: Params
    rows: Array


@dataclass(frozen=True)
class ModuleCall:
    """One forward pass of a module.

    Attributes:
        values: The module's tensors, by their parameters' full names.
        training: The module's own mode.
        training_layers: The layers that run in training mode.
        seen: What each batch norm among them found, the first time that it ran.
    """

    graph: Graph
    values: Params
    training: bool
    training_layers: Collection[Layer]
    seen: dict[Layer, BatchMoments] = field(default_factory=dict)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Within this context, `module_call_on` gives this one."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def module_call_on(graph: Graph, backend: Backend) -> ModuleCall | None:
    """The forward pass that an evaluation of `graph` in `backend` is a part of, if any."""
    call = _CURRENT.get() if backend.name == "PyTorch" else None
    return call if call and call.graph is graph else None
