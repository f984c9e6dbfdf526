"""Running a subgraph on whole batches or sequences, in any framework.

This serves `predict`, `dist_info` and every `*_sym` method. Acting goes through `stepping` instead.

A layer knows one batch axis only. So the inputs' leading axes are merged into one axis of rows, and
split again in the outputs. A feed-forward layer thus sees all time steps at once. Only the cells
are scanned over time, and for them the rows are in time-major order:

    [batch, time, features] -> [time * batch, features] -> the layers -> [batch, time, size]
"""

import functools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.engine.episode_state import EpisodeState
from netspec.engine.graph import LayerCall, Subgraph
from netspec.engine.input_shapes import Lengths, checked_input, leading_axes, shapes_agree
from netspec.engine.module_call import BatchMoments, ModuleCall
from netspec.engine.training import traced_loss
from netspec.layers.base import (
    Layer,
    Params,
    bind_forward,
    has_training_mode,
    method_on,
    one_member,
    statistic_names,
)
from netspec.layers.history import History
from netspec.layers.normalization import BatchNormLayer, batch_moments
from netspec.layers.recurrent import Cell, CellState, cell_functions
from netspec.ops import Array
from netspec.ops.arrays import swap_leading
from netspec.ops.backends.base import Backend


@dataclass
class Evaluation:
    """One run of a subgraph. Call it with an array for each fed layer, to get one for each output.

    Attributes:
        values: Every parameter by its full name.
        backend: Where to compute. The values are its arrays.
        initial_state: The cells' entries of the episode state before the first step, as
            `[batch, size]`; by default, those of an episode's start.
        resets: `[batch, time]`, true where a step is the first of an episode.
        training: Whether dropout applies, and batch norms use the batch's own statistics.
        seed: The source of randomness in training mode, as for `get_output_sym`.
        valids: 0 for each row that a batch norm's statistics leave out, in the leading shape.
        visit: If given, `visit(layer, params, *inputs)` is called before each layer runs, and
            returns the parameters to run it with.
        module_call: The call of a PyTorch module that this run is a part of, if any.
        state: After the run, the cells' entries of the episode state after the last step.
    """

    subgraph: Subgraph
    values: Params
    backend: Backend
    initial_state: Mapping[str, Array] | None = None
    resets: Array | None = None
    training: bool = False
    seed: Any = None
    valids: Array | None = None
    visit: Callable[..., Params] | None = None
    module_call: ModuleCall | None = None

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        subgraph = self.subgraph
        arrays = [
            checked_input(subgraph, layer, given, self.backend)
            for layer, given in zip(subgraph.fed, inputs, strict=True)
        ]
        self._leading = leading_axes(subgraph, arrays, self.backend)
        if not subgraph.graph.cells and (self.initial_state or self.resets is not None):
            raise NetspecError(
                "initial_state and resets are for recurrent models, and this one has no cell"
            )
        self.state: EpisodeState = {}
        self._counted_rows = self._rows_for_batch_norms() if self.training else None

        run = subgraph.bind(self.values, self._layer_call)
        if len(self._leading) == 1:
            outputs = run(*arrays)
        else:
            outputs = self._split_rows(run(*self._merge_rows(arrays)))
        return list(map(self.backend.owned, outputs))

    def _merge_rows(self, arrays: list[Array]) -> list[Array]:
        """The fed arrays with their leading axes merged into one."""
        if self.subgraph.cells:  # time first, so that a step's rows lie together
            arrays = [swap_leading(array) for array in arrays]
        rows = math.prod(self._leading)
        return [
            ops.reshape(array, (rows, *layer.output_shape[1:]))
            for layer, array in zip(self.subgraph.fed, arrays, strict=True)
        ]

    def _split_rows(self, outputs: list[Array]) -> list[Array]:
        """The outputs with the leading axes that the inputs came with."""
        leading = self._leading[::-1] if self.subgraph.cells else self._leading
        outputs = [
            ops.reshape(output, leading + layer.output_shape[1:])
            for layer, output in zip(self.subgraph.outputs, outputs, strict=True)
        ]
        return [swap_leading(output) for output in outputs] if self.subgraph.cells else outputs

    def _layer_call(self, layer: Layer, params: Params) -> LayerCall:
        """How `layer` runs in this evaluation, with all that goes around it."""
        backend = self.backend
        if backend.differentiates:  # statistics are measured, not learned, so they get no gradient
            statistics = statistic_names(layer)
            params = {**params, **{key: backend.stop_gradient(params[key]) for key in statistics}}
        if self.visit:
            return functools.partial(self._visit_and_run, self.visit, layer, params)
        call = self._bind(layer, params)
        return call if backend.differentiates else self.subgraph.guarded(layer, call, backend)

    def _visit_and_run(
        self, visit: Callable[..., Params], layer: Layer, params: Params, *inputs: Array
    ) -> Array:
        call = self._bind(layer, visit(layer, params, *inputs))
        return call(*inputs)

    def _bind(self, layer: Layer, params: Params) -> LayerCall:
        """The layer's `forward` for the present mode. A cell's is followed by its scan."""
        if self.training and self._is_training(layer):
            forward = self._training_forward(layer, params)
        elif isinstance(layer, Cell):
            forward, _ = cell_functions(layer, params, self.backend)
        else:
            forward = bind_forward(layer, params, self.backend)
        if isinstance(layer, Cell):
            return lambda *inputs: self._unroll(layer, params, forward(*inputs))
        return forward

    # Training mode

    def _is_training(self, layer: Layer) -> bool:
        """In a PyTorch module, each layer has a mode of its own."""
        call = self.module_call
        return layer in call.training_layers if call else has_training_mode(layer)

    def _training_forward(self, layer: Layer, params: Params) -> LayerCall:
        if type(one_member(layer)).forward_training is BatchNormLayer.forward_training:
            return functools.partial(self._normalize_by_batch, layer, params)
        seed = None
        if self.seed is not None:  # each layer draws from a seed of its own, made from its name
            layer_number = zlib.crc32(self.subgraph.graph.names[layer].encode()) >> 1
            seed = self.backend.fold_in(self.seed, layer_number)
        return functools.partial(method_on(self.backend, layer, "forward_training"), params, seed)

    def _rows_for_batch_norms(self) -> Array | None:
        """Whether each row counts in a batch norm's statistics. None if all do."""
        layers = map(one_member, self.subgraph.layers)
        if not any(isinstance(layer, BatchNormLayer) for layer in layers):
            return None
        if self.valids is not None:
            valids = self._per_batch_entry(self.valids, self._leading[1:], "valids")
            return real_rows(self.subgraph, valids)
        loss = traced_loss(self.backend)
        if loss and loss.valids_for:
            return real_rows(self.subgraph, loss.valids_for(self._leading))
        return None

    def _normalize_by_batch(self, layer: Layer, params: Params, x: Array) -> Array:
        """Runs a batch norm with the moments of `x`, and reports those to whoever trains it."""
        counted = self._counted_rows
        moments = batch_moments(layer, x, counted)
        rows = ops.shape(x)[0] if counted is None else ops.sum(ops.cast(counted))
        loss = traced_loss(self.backend)
        if self.module_call:
            self.module_call.seen.setdefault(layer, BatchMoments(moments, rows))
        elif loss and loss.report:
            loss.report(self.subgraph.graph, layer, moments, rows)
        return bind_forward(layer, {**params, **moments}, self.backend)(x)

    # Cells

    def _unroll(self, cell: Cell, params: Params, x: Array) -> Array:
        """Scans a cell's `step` over time. `x`, from its `forward`, has `time * batch` rows."""
        batch, time = self._leading
        steps = ops.reshape(x, (time, batch, *x.shape[1:]))
        first_step = ops.flatten(steps[0], len(x.shape) - 1)
        start = {
            key: ops.broadcast_rows(value, first_step)
            for key, value in cell.initial_state(params).items()
        }
        resets = None
        if self.resets is not None:
            given = self._per_batch_entry(self.resets, (time,), "resets")
            resets = swap_leading(given)[..., None] > 0
        _, advance = cell_functions(cell, params, self.backend)

        def step(state: CellState, x: Array, reset: Array | None = None) -> tuple[Array, CellState]:
            if reset is not None:
                state = {key: ops.where(reset, start[key], value) for key, value in state.items()}
            return advance(x, state)

        graph = self.subgraph.graph
        first_state = {
            key: self._initial_entry(graph.full_name(cell, key), default)
            for key, default in start.items()
        }
        if isinstance(cell, History):  # which needs no loop over time
            outputs, last_state = cell.unroll(steps, resets, first_state)
        else:
            scanned = (steps,) if resets is None else (steps, resets)
            outputs, last_state = self.backend.scan(step, scanned, first_state)
        self.state.update(graph.full_names(cell, last_state))
        return ops.reshape(outputs, (time * batch, *cell.output_shape[1:]))

    def _initial_entry(self, name: str, default: Array) -> Array:
        """The entry `name` of `initial_state`, or `default` if the caller gave no state."""
        given = self.initial_state
        if given is None or (isinstance(given, Mapping) and not given):
            return default
        if not isinstance(given, Mapping) or name not in given:
            found = f"the keys {list(given)}" if isinstance(given, Mapping) else show(given)
            raise NetspecError(
                f"initial_state must be a dict with {name!r}, as get_state gives it; found {found}"
            )
        entry = self._per_batch_entry(given[name], (default.shape[-1],), f"initial_state[{name!r}]")
        return self.backend.ensure_shape(ops.reshape(entry, ops.shape(default)), default.shape)

    def _per_batch_entry(self, given: Any, other_axes: Lengths, what: str) -> Array:
        """The argument called `what` as float32, if it has the shape `[batch, *other_axes]`."""
        array = self.backend.floats(given, what)
        shape = tuple(array.shape)
        wanted = tuple(n if isinstance(n, int) else None for n in (self._leading[0], *other_axes))
        if not shapes_agree(shape, wanted):
            raise NetspecError(f"expected {what} of shape {wanted}, found shape {shape}")
        return array


def real_rows(subgraph: Subgraph, valids: Array) -> Array:
    """Whether each row is a real step and no padding, in the order that the layers see rows in."""
    return ops.reshape(swap_leading(valids) if subgraph.cells else valids, (-1,)) > 0
