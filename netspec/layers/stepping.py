"""Running a program in NumPy one time step at a time, with as little as possible between the array operations."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.pickling import map_leaves
from netspec.layers.base import Layer, Params
from netspec.layers.evaluate import checked_forward
from netspec.layers.graph import Program
from netspec.layers.recurrent import Cell
from netspec.ops import Array

CellStates = dict[Any, Any]
"""The state of each cell, by the cell."""


class Stepper:
    """A program bound to views of the parameters.

    Attributes:
        on_rows: Runs on `[rows, ...]` inputs. With `per_row`, each parameter has that axis too.
        on_one: Runs on inputs with no batch axis, which saves NumPy's broadcasting.
        before: The state that the cells read. The caller sets it.
        after: The state that they wrote. The caller keeps it if all went well.
    """

    def __init__(self, program: Program, values: Params, per_row: bool = False) -> None:
        self.before: CellStates = {}
        self.after: CellStates = {}
        self._program, self._values = program, values
        self.on_rows = program.bind(values, functools.partial(self._call_for, _row_by_row if per_row else None))
        self.on_one = program.bind(values, functools.partial(self._call_for, _as_one_row))

    def initial_state(self) -> CellStates:
        graph = self._program.graph
        return {cell: cell.initial_state(graph.params_of(cell, self._values)) for cell in self._program.cells}

    def _call_for(self, adapt: Callable[..., Any] | None, layer: Layer, params: Params) -> Callable[..., Array]:
        bind = functools.partial(_bound_step if isinstance(layer, Cell) else checked_forward, layer)
        call = bind(params) if adapt is None or layer.broadcasts else adapt(bind, params)
        if not isinstance(layer, Cell):
            return call

        def step(x: Array) -> Array:
            y, self.after[layer] = call(x, self.before[layer])
            return y

        return step


def _bound_step(cell: Any, params: Params) -> Callable[..., Any]:
    return lambda x, state: cell.step(params, cell.forward(params, x), state)


def _as_one_row(bind: Callable[[Params], Any], params: Params) -> Callable[..., Any]:
    call = bind(params)
    return lambda *inputs: map_leaves(lambda y: y[0], call(*map_leaves(lambda x: x[None], inputs)))


def _row_by_row(bind: Callable[[Params], Any], params: Params) -> Callable[..., Any]:
    if not params:
        return bind(params)
    rows = zip(*params.values(), strict=True)
    calls = [_as_one_row(bind, dict(zip(params, row, strict=True))) for row in rows]

    def call(*inputs: Any) -> Any:
        return _stack([one(*map_leaves(lambda x, i=i: x[i], inputs)) for i, one in enumerate(calls)])  # type: ignore[misc]

    return call


def _stack(nests: list[Any]) -> Any:
    if isinstance(nests[0], tuple):
        return tuple(_stack(list(parts)) for parts in zip(*nests, strict=True))
    if isinstance(nests[0], dict):
        return {key: np.stack([nest[key] for nest in nests]) for key in nests[0]}
    return np.stack(nests)
