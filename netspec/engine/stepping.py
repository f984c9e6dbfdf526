"""Running a subgraph one time step at a time.

A policy's actor keeps a `Stepper`, which looks everything up once, so that little lies between the
array operations. Signatures call `step`, the same thing as a pure function on any backend. Whole
batches and sequences go through `evaluate` instead.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.core.nests import map_leaves
from netspec.engine.episode_state import EpisodeState
from netspec.engine.graph import LayerCall, Subgraph, SubgraphCall
from netspec.layers.base import Layer, Params, bind_forward
from netspec.layers.recurrent import Cell, cell_functions
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import backend_of

_Step = Callable[..., Any]
"""A layer with its parameters: `(*inputs) -> output`, or a cell's `(x, state) -> output, state`."""

_Bind = Callable[[Params], _Step]
"""Gives one layer's `_Step` for some parameters."""

_Adapter = Callable[[_Bind, Params], _Step]
"""Fits a layer that does not declare `broadcasts` to other leading axes than it expects."""


class Stepper:
    """A subgraph bound to the parameters' values.

    The episode state passes through two attributes, so that a feed-forward step is spared it.

    Args:
        params_per_row: Whether each parameter has a leading axis, with values for each input row.

    Attributes:
        state: What the cells read. The caller sets it before a step.
        next_state: Where the cells write. The caller keeps it if the step succeeds.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        params: Params,
        params_per_row: bool = False,
        backend: Backend = NUMPY,
    ) -> None:
        self.state: Mapping[str, Array] = {}
        self.next_state: EpisodeState = {}
        self._subgraph = subgraph
        self._params = params
        self._params_per_row = params_per_row
        self._backend = backend

    @functools.cached_property
    def on_rows(self) -> SubgraphCall:
        """Takes a step on `[rows, ...]` inputs."""
        adapter = _row_by_row if self._params_per_row else None
        return self._subgraph.bind(self._params, functools.partial(self._layer_call, adapter))

    @functools.cached_property
    def on_one(self) -> SubgraphCall:
        """Takes a step on inputs with no batch axis, which saves NumPy's broadcasting."""
        return self._subgraph.bind(self._params, functools.partial(self._layer_call, _as_one_row))

    def _layer_call(self, adapter: _Adapter | None, layer: Layer, params: Params) -> LayerCall:
        bind = functools.partial(_bind, layer, self._backend)
        call = bind(params) if adapter is None or layer.broadcasts else adapter(bind, params)
        if self._backend.traces:
            call = functools.partial(_naming_the_layer, self._subgraph.graph.names[layer], call)
        if isinstance(layer, Cell):
            call = self._with_state(layer, params, call)
        return self._subgraph.guarded(layer, call, self._backend)

    def _with_state(self, cell: Cell, params: Params, cell_step: _Step) -> LayerCall:
        """`cell_step` as a call that reads its entries of `state`, and writes `next_state`."""
        graph = self._subgraph.graph
        names = [(key, graph.full_name(cell, key)) for key in cell.initial_state(params)]

        def call(x: Array) -> Array:
            cell_state = {}
            for key, full_name in names:  # a comprehension would be one more Python call
                cell_state[key] = self.state[full_name]
            output, cell_state = cell_step(x, cell_state)
            for key, full_name in names:
                self.next_state[full_name] = cell_state[key]
            return output

        return call


def step(
    subgraph: Subgraph, params: Params, inputs: Sequence[Array], state: Mapping[str, Array]
) -> tuple[list[Array], EpisodeState]:
    """One step on `[rows, ...]` inputs, in their framework: the outputs and the cells' state."""
    stepper = Stepper(subgraph, params, backend=backend_of(*inputs))
    stepper.state = state
    outputs = stepper.on_rows(*inputs)
    return outputs, stepper.next_state


def _bind(layer: Layer, backend: Backend, params: Params) -> _Step:
    if not isinstance(layer, Cell):
        return bind_forward(layer, params, backend)
    forward, advance = cell_functions(layer, params, backend)
    return lambda x, state: advance(forward(x), state)


def _naming_the_layer(name: str, call: _Step, *arguments: Any) -> Any:
    """Calls a layer while it is traced. If the tracer refuses it, the error says which layer."""
    try:
        return call(*arguments)
    except NetspecError as error:
        raise NetspecError(
            f"the layer {show(name)} cannot be exported or compiled: {error}"
        ) from error


def _as_one_row(bind: _Bind, params: Params) -> _Step:
    """For inputs with no batch axis: adds one for the layer, and takes it off the results."""
    on_rows = bind(params)

    def call(*inputs: Any) -> Any:
        rows = map_leaves(lambda x: x[None], inputs)
        return map_leaves(lambda y: y[0], on_rows(*rows))

    return call


def _row_by_row(bind: _Bind, params: Params) -> _Step:
    """For parameters with a row for each input row: runs the layer once for each row."""
    if not params:
        return bind(params)
    row_calls = []
    for values in zip(*params.values(), strict=True):
        row_params = dict(zip(params, values, strict=True))
        row_calls.append(_as_one_row(bind, row_params))

    def call(*inputs: Any) -> Any:
        results = []
        for row, row_call in enumerate(row_calls):
            row_inputs = map_leaves(operator.itemgetter(row), inputs)
            results.append(row_call(*row_inputs))
        return _stack(results)

    return call


def _stack(nests: list[Any]) -> Any:
    """Joins the rows' results: arrays, or a cell's `(output, state)` pairs."""
    if isinstance(nests[0], tuple):
        return tuple(_stack(list(parts)) for parts in zip(*nests, strict=True))
    if isinstance(nests[0], dict):
        return {key: np.stack([nest[key] for nest in nests]) for key in nests[0]}
    return np.stack(nests)
