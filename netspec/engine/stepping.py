"""Running a program one time step at a time, with as little as possible between the array operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.core.nests import map_leaves
from netspec.engine.graph import Program
from netspec.layers.base import Layer, Params, bound
from netspec.layers.recurrent import Cell, cell_functions
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import backend_of

CellStates = dict[Any, Any]
"""The state of each cell, by the cell."""


class Stepper:
    """A program bound to the parameters' values. With `per_row`, each of them has a row for each row of the inputs.

    Attributes:
        before: The state that the cells read. The caller sets it.
        after: The state that they wrote. The caller keeps it if all went well.
    """

    def __init__(
        self, program: Program, values: Params, per_row: bool = False, backend: Any = NUMPY
    ) -> None:
        self.before: CellStates = {}
        self.after: CellStates = {}
        self._program, self._values, self._per_row, self._backend = (
            program,
            values,
            per_row,
            backend,
        )

    @functools.cached_property
    def on_rows(self) -> Callable[..., list[Array]]:
        """Runs on `[rows, ...]` inputs."""
        return self._program.bind(
            self._values, functools.partial(self._call_for, self._per_row and _row_by_row)
        )

    @functools.cached_property
    def on_one(self) -> Callable[..., list[Array]]:
        """Runs on inputs with no batch axis, which saves NumPy's broadcasting."""
        return self._program.bind(self._values, functools.partial(self._call_for, _as_one_row))

    def initial_state(self) -> CellStates:
        graph = self._program.graph
        return {
            cell: cell.initial_state(graph.params_of(cell, self._values))
            for cell in self._program.cells
        }

    def _call_for(self, adapt: Any, layer: Layer, params: Params) -> Callable[..., Array]:
        bind = functools.partial(
            _bound_step if isinstance(layer, Cell) else bound, layer, backend=self._backend
        )
        call = bind(params) if not adapt or layer.broadcasts else adapt(bind, params)
        if self._backend.traces:
            call = functools.partial(_naming, self._program.graph.names[layer], call)
        if not isinstance(layer, Cell):
            return self._program.guarded(layer, call, self._backend)

        def run(x: Array) -> Array:
            y, self.after[layer] = call(x, self.before[layer])
            return y

        return self._program.guarded(layer, run, self._backend)


def step(
    program: Program, values: Params, inputs: Sequence[Array], state: Params
) -> tuple[list[Array], dict[str, Array]]:
    """One step as a pure function, in any framework: the outputs and the cells' next state, by full name."""
    graph, stepper = program.graph, Stepper(program, values, backend=backend_of(*inputs))
    for cell, start in stepper.initial_state().items():
        stepper.before[cell] = {
            key: state[name] for key, name in zip(start, graph.full_names(cell, start), strict=True)
        }
    outputs = stepper.on_rows(*inputs)
    return outputs, {
        k: x
        for cell, after in stepper.after.items()
        for k, x in graph.full_names(cell, after).items()
    }


def _naming(name: str, call: Callable[..., Any], *args: Any) -> Any:
    try:
        return call(*args)
    except NetspecError as error:
        raise NetspecError(
            f"the layer {show(name)} cannot be exported or compiled: {error}"
        ) from error


def _bound_step(cell: Any, params: Params, backend: Any) -> Callable[..., Any]:
    forward, advance = cell_functions(cell, params, backend)
    return lambda x, state: advance(forward(x), state)


def _as_one_row(bind: Callable[[Params], Any], params: Params) -> Callable[..., Any]:
    call = bind(params)
    return lambda *inputs: map_leaves(lambda y: y[0], call(*map_leaves(lambda x: x[None], inputs)))


def _row_by_row(bind: Callable[[Params], Any], params: Params) -> Callable[..., Any]:
    if not params:
        return bind(params)
    rows = zip(*params.values(), strict=True)
    calls = [_as_one_row(bind, dict(zip(params, row, strict=True))) for row in rows]

    def call(*inputs: Any) -> Any:
        return _stack(
            [one(*map_leaves(lambda x, i=i: x[i], inputs)) for i, one in enumerate(calls)]
        )  # type: ignore[misc]

    return call


def _stack(nests: list[Any]) -> Any:
    if isinstance(nests[0], tuple):
        return tuple(_stack(list(parts)) for parts in zip(*nests, strict=True))
    if isinstance(nests[0], dict):
        return {key: np.stack([nest[key] for nest in nests]) for key in nests[0]}
    return np.stack(nests)
