"""Running a program on whole batches or sequences, in any framework."""

import functools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.engine.graph import Program
from netspec.engine.training import traced_loss
from netspec.layers.base import Layer, Params, bound, method_on, statistic_names
from netspec.layers.normalization import BatchNormLayer, batch_moments
from netspec.layers.recurrent import Cell, CellState, cell_functions
from netspec.ops import Array


@dataclass
class Evaluation:
    """One run of a program. Feed-forward layers see all rows and time steps at once; only the cells are scanned.

    Attributes:
        values: Every parameter by name.
        backend: Where to compute. The values are its arrays.
        initial_state: `[batch, size]` for each key of the cells' states; by default, that of an episode's start.
        resets: `[batch, time]`, true where a step is the first of an episode.
        valids: 0 for each row that a batch norm's statistics leave out, in the inputs' leading shape.
        visit: If given, is shown each layer's inputs first, and gives the parameters to run it with.
        state: After the run, the cells' last states.
    """

    program: Program
    values: Params
    backend: Any
    initial_state: Mapping[str, Array] | None = None
    resets: Array | None = None
    training: bool = False
    seed: Any = None
    valids: Array | None = None
    visit: Callable[..., Params] | None = None

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        program = self.program
        arrays = [self._checked(x, layer) for x, layer in zip(inputs, program.fed, strict=True)]
        self._leading = leading = self._leading_axes(arrays)
        self.state: dict[str, Array] = {}
        if (
            not program.cells
            and not program.graph.cells
            and (self.initial_state or self.resets is not None)
        ):
            raise NetspecError(
                "initial_state and resets are for recurrent models, and this one has no cell"
            )
        self._counted = self._counted_rows(leading) if self.training else None
        if program.cells:  # time first, so that a step's rows lie together
            arrays = [swap_leading(x) for x in arrays]
            leading = leading[::-1]
        if len(leading) != 1:
            rows = math.prod(leading)
            arrays = [
                ops.reshape(x, (rows, *fed.output_shape[1:]))
                for x, fed in zip(arrays, program.fed, strict=True)
            ]
        outputs = program.bind(self.values, self._call_for)(*arrays)
        if len(leading) != 1:
            outputs = [
                ops.reshape(y, leading + x.output_shape[1:])
                for y, x in zip(outputs, program.outputs, strict=True)
            ]
        if program.cells:
            outputs = [swap_leading(y) for y in outputs]
        return list(map(self.backend.owned, outputs))

    def _checked(self, x: Any, layer: Layer) -> Array:
        """`x` as float32, if its last axes are those of a row of `layer`."""
        name, row = self.program.graph.names[layer], layer.output_shape[1:]
        shape = tuple((x := self.backend.floats(x, repr(name))).shape)
        found = shape[len(shape) - len(row) :]
        if found == row:
            return x
        if len(shape) < len(row) or not _agree(found, row):
            raise NetspecError(
                f"expected {show(name)} with rows of shape {row}, found shape {shape}"
            )
        return self.backend.ensure_shape(x, shape[: -len(row)] + row)

    def _leading_axes(self, arrays: list[Array]) -> tuple[Any, ...]:
        pairs = list(zip(arrays, self.program.fed, strict=True))
        first, *others = [
            tuple(x.shape)[: len(x.shape) + 1 - len(layer.output_shape)] for x, layer in pairs
        ]
        if not all(_agree(first, other) for other in others):
            problem = "the inputs must have the same leading axes"
        elif self.program.cells and (len(first) != 2 or first[1] == 0):
            problem = "a recurrent model takes [batch, time, ...] with at least one step"
        else:
            return self.backend.shape(arrays[0])[: len(first)]
        shapes = (
            f"{show(self.program.graph.names[layer])} of shape {tuple(x.shape)}"
            for x, layer in pairs
        )
        raise NetspecError(f"{problem}, found {', '.join(shapes)}")

    def _counted_rows(self, leading: tuple[Any, ...]) -> Array | None:
        """Whether each row counts in a batch norm's statistics. None if all do."""
        if not any(isinstance(layer, BatchNormLayer) for layer in self.program.layers):
            return None
        if self.valids is not None:
            valids = self._per_row(self.valids, leading[1:], "valids")
        elif (loss := traced_loss(self.backend)) and loss.valids_for:
            valids = loss.valids_for(leading)
        else:
            return None
        return real_rows(self.program, valids)

    def _call_for(self, layer: Layer, params: Params) -> Callable[..., Array]:
        if self.backend.differentiates:
            constants = {
                name: self.backend.stop_gradient(params[name]) for name in statistic_names(layer)
            }
            params = {**params, **constants}
        if visit := self.visit:
            return lambda *inputs: self._bound(layer, visit(layer, params, *inputs))(*inputs)
        call = self._bound(layer, params)
        return (
            call if self.backend.differentiates else self.program.guarded(layer, call, self.backend)
        )

    def _bound(self, layer: Layer, params: Params) -> Callable[..., Array]:
        forward: Callable[..., Array]
        if self.training and type(layer).forward_training is BatchNormLayer.forward_training:
            forward = functools.partial(self._normalized_by_batch, layer, params)
        elif self.training and type(layer).forward_training is not Layer.forward_training:
            number = zlib.crc32(self.program.graph.names[layer].encode()) >> 1
            seed = None if self.seed is None else self.backend.fold_in(self.seed, number)
            forward = functools.partial(
                method_on(self.backend, layer, "forward_training"), params, seed
            )
        elif isinstance(layer, Cell):
            forward = cell_functions(layer, params, self.backend)[0]
        else:
            forward = bound(layer, params, self.backend)
        if isinstance(layer, Cell):
            return lambda *inputs: self._unroll(layer, params, forward(*inputs))
        return forward

    def _normalized_by_batch(self, layer: Layer, params: Params, x: Array) -> Array:
        found = batch_moments(x, self._counted)
        if (loss := traced_loss(self.backend)) and loss.report:
            rows = ops.shape(x)[0] if self._counted is None else ops.sum(ops.cast(self._counted))
            loss.report(self.program.graph, layer, found, rows)
        return bound(layer, {**params, **found}, self.backend)(x)

    def _unroll(self, cell: Cell, params: Params, x: Array) -> Array:
        batch, time = self._leading
        xs = [ops.reshape(x, (time, batch, *x.shape[1:]))]
        rows = ops.flatten(xs[0][0], len(x.shape) - 1)
        start = {
            key: ops.broadcast_rows(value, rows)
            for key, value in cell.initial_state(params).items()
        }
        if self.resets is not None:
            xs.append(swap_leading(self._per_row(self.resets, (time,), "resets"))[..., None] > 0)

        def step(state: CellState, x: Array, reset: Array | None = None) -> tuple[Array, CellState]:
            if reset is not None:
                state = {key: ops.where(reset, start[key], value) for key, value in state.items()}
            return advance(x, state)

        name, advance = (
            self.program.graph.names[cell],
            cell_functions(cell, params, self.backend)[1],
        )
        first = {key: self._given_state(f"{name}/{key}", value) for key, value in start.items()}
        outputs, last = self.backend.scan(step, tuple(xs), first)
        self.state.update(self.program.graph.full_names(cell, last))
        return ops.reshape(outputs, (time * batch, *cell.output_shape[1:]))

    def _given_state(self, key: str, default: Array) -> Array:
        given = self.initial_state
        if given is None or (isinstance(given, Mapping) and not given):
            return default
        if not isinstance(given, Mapping) or key not in given:
            found = f"the keys {list(given)}" if isinstance(given, Mapping) else show(given)
            raise NetspecError(
                f"initial_state must be a dict with {key!r}, as get_state gives it; found {found}"
            )
        state = self._per_row(given[key], (default.shape[-1],), f"initial_state[{key!r}]")
        return self.backend.ensure_shape(ops.reshape(state, ops.shape(default)), default.shape)

    def _per_row(self, x: Any, row: tuple[Any, ...], what: str) -> Array:
        x = self.backend.floats(x, what)
        wanted = tuple(n if isinstance(n, int) else None for n in (self._leading[0], *row))
        if not _agree(tuple(x.shape), wanted):
            raise NetspecError(f"expected {what} of shape {wanted}, found shape {tuple(x.shape)}")
        return x


def real_rows(program: Program, valids: Array) -> Array:
    """Whether each row is a real step, in the order in which the program's layers see rows."""
    return ops.reshape(swap_leading(valids) if program.cells else valids, (-1,)) > 0


def swap_leading(x: Array) -> Array:
    """Between `[batch, time, ...]` and `[time, batch, ...]`."""
    return ops.transpose(x, (1, 0, *range(2, len(x.shape))))


def _agree(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(
        m is None or n is None or m == n for m, n in zip(a, b, strict=True)
    )
