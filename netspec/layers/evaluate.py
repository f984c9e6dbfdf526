"""Running a program on whole batches or sequences, in NumPy or in TensorFlow."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.core.imports import tf
from netspec.core.layout import as_floats
from netspec.layers.base import Layer, Params, checked_output
from netspec.layers.graph import Program
from netspec.layers.recurrent import Cell, CellState
from netspec.ops import Array
from netspec.ops.arrays import to_tensor
from netspec.ops.loops import scan
from netspec.ops.noise import seed_pair


def checked_forward(layer: Layer, params: Params) -> Callable[..., Array]:
    """`layer.forward` with its parameters. A user's layer is held to its `output_shape`, and may use TensorFlow."""
    if type(layer).forward.__module__.startswith("netspec.") or isinstance(layer, Cell):
        return layer._bound(params)

    def forward(*inputs: Array) -> Array:
        y = checked_output(layer, layer.forward(params, *inputs))
        return np.asarray(y, np.float32) if ops.is_numpy(*inputs) else y

    return forward


@dataclass
class Evaluation:
    """One run of a program. Feed-forward layers see all rows and time steps at once; only the cells are scanned.

    Attributes:
        values: Every parameter by name.
        symbolic: Whether to compute in TensorFlow.
        initial_state: `[batch, size]` for each key of the cells' states; by default, that of an episode's start.
        resets: `[batch, time]`, true where a step is the first of an episode.
        visit: If given, is shown each layer's inputs first, and gives the parameters to run it with.
        state: After the run, the cells' last states.
    """

    program: Program
    values: Params
    symbolic: bool
    initial_state: Mapping[str, Array] | None = None
    resets: Array | None = None
    training: bool = False
    seed: Any = None
    visit: Callable[..., Params] | None = None

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        program, names = self.program, self.program.graph.names
        arrays = [
            self._checked(x, x_layer.output_shape[1:], show(names[x_layer]))
            for x, x_layer in zip(inputs, program.fed, strict=True)
        ]
        self._leading = leading = self._leading_axes(arrays)
        self.state: dict[str, Array] = {}
        if not program.cells and not program.graph.cells and (self.initial_state or self.resets is not None):
            raise NetspecError("initial_state and resets are for recurrent models, and this one has no cell")
        if program.cells:  # time first, so that a step's rows lie together
            arrays = [_swap(x) for x in arrays]
            leading = leading[::-1]
        if len(leading) != 1:
            rows = math.prod(leading)
            arrays = [ops.reshape(x, (rows, *fed.output_shape[1:])) for x, fed in zip(arrays, program.fed, strict=True)]
        outputs = program.bind(self.values, self._call_for)(*arrays)
        if len(leading) != 1:
            outputs = [
                ops.reshape(y, leading + x.output_shape[1:]) for y, x in zip(outputs, program.outputs, strict=True)
            ]
        if program.cells:
            outputs = [_swap(y) for y in outputs]
        return outputs if self.symbolic else [np.array(y, order="C") for y in outputs]

    def _checked(self, x: Any, row: tuple[Any, ...], what: str) -> Array:
        """`x` as float32, if its last axes are `row`."""
        x = to_tensor(x) if self.symbolic else as_floats(x, what)
        leading = len(x.shape) - len(row)
        if leading < 0 or any(n is not None and n != m for n, m in zip(x.shape[leading:], row, strict=True)):
            raise NetspecError(f"expected {what} with rows of shape {row}, found shape {tuple(x.shape)}")
        return x if None not in tuple(x.shape[leading:]) else tf.ensure_shape(x, (*x.shape[:leading], *row))

    def _leading_axes(self, arrays: list[Array]) -> tuple[Any, ...]:
        fed, names = self.program.fed, self.program.graph.names
        found = [
            tuple(x.shape[: len(x.shape) + 1 - len(layer.output_shape)]) for x, layer in zip(arrays, fed, strict=True)
        ]
        shapes = ", ".join(
            f"{show(names[layer])} of shape {tuple(x.shape)}" for x, layer in zip(arrays, fed, strict=True)
        )
        if not all(_agree(found[0], other) for other in found):
            raise NetspecError(f"the inputs must have the same leading axes, found {shapes}")
        if self.program.cells and (len(found[0]) != 2 or found[0][1] == 0):
            raise NetspecError(f"a recurrent model takes [batch, time, ...] with at least one step, found {shapes}")
        return ops.shape(arrays[0])[: len(found[0])]

    def _call_for(self, layer: Layer, params: Params) -> Callable[..., Array]:
        def call(*inputs: Array) -> Array:
            own = self.visit(layer, params, *inputs) if self.visit else params
            if self.training and type(layer).forward_training is not Layer.forward_training:
                y = layer.forward_training(own, self._seed_for(layer), *inputs)
            else:
                y = checked_forward(layer, own)(*inputs)
            return self._unroll(layer, own, y) if isinstance(layer, Cell) else y

        return call

    def _seed_for(self, layer: Layer) -> Any:
        if self.seed is None:
            return None
        return tf.random.fold_in(seed_pair(self.seed), zlib.crc32(self.program.graph.names[layer].encode()) >> 1)

    def _unroll(self, cell: Cell, params: Params, x: Array) -> Array:
        batch, time = self._leading
        xs = [ops.reshape(x, (time, batch, *x.shape[1:]))]
        rows = ops.flatten(xs[0][0], len(x.shape) - 1)
        start = {key: ops.broadcast_rows(value, rows) for key, value in cell.initial_state(params).items()}
        if self.resets is not None:
            xs.append(_swap(self._per_row(self.resets, (time,), "resets"))[..., None] > 0)

        def step(state: CellState, x: Array, reset: Array | None = None) -> tuple[Array, CellState]:
            if reset is not None:
                state = {key: ops.where(reset, start[key], value) for key, value in state.items()}
            return cell.step(params, x, state)

        name = self.program.graph.names[cell]
        first = {key: self._given_state(f"{name}/{key}", value) for key, value in start.items()}
        outputs, last = scan(step, tuple(xs), first)
        self.state.update(self.program.graph.full_names(cell, last))
        return ops.reshape(outputs, (time * batch, *cell.output_shape[1:]))

    def _given_state(self, key: str, default: Array) -> Array:
        given = self.initial_state
        if given is None or (isinstance(given, Mapping) and not given):
            return default
        if not isinstance(given, Mapping) or key not in given:
            found = f"the keys {list(given)}" if isinstance(given, Mapping) else show(given)
            raise NetspecError(f"initial_state must be a dict with {key!r}, as get_state gives it; found {found}")
        state = self._per_row(given[key], (default.shape[-1],), f"initial_state[{key!r}]")
        return tf.ensure_shape(tf.reshape(state, ops.shape(default)), default.shape) if self.symbolic else state

    def _per_row(self, x: Any, row: tuple[Any, ...], what: str) -> Array:
        x = to_tensor(x) if self.symbolic else as_floats(x, what)
        wanted = tuple(n if isinstance(n, int) else None for n in (self._leading[0], *row))
        if not _agree(tuple(x.shape), wanted):
            raise NetspecError(f"expected {what} of shape {wanted}, found shape {tuple(x.shape)}")
        return x


def _swap(x: Array) -> Array:
    return ops.transpose(x, (1, 0, *range(2, len(x.shape))))


def _agree(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b, strict=True))
