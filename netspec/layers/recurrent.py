"""Recurrent cells: an initial state and one step."""

import functools
from collections.abc import Callable
from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Number, Size
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params, activation, method_on
from netspec.layers.initializers import ONES, ORTHOGONAL, XAVIER, ZEROS, Init, NormalInitializer
from netspec.layers.normalization import layer_normalized
from netspec.ops import Array

CellState = dict[str, Array]


class Cell(Layer):
    """A layer with a state: a dict of vectors. The container carries the state and does the unrolling."""

    def initial_state(self, params: Params) -> CellState:
        """The state at the start of an episode, with no batch axis."""
        raise NotImplementedError

    def forward(self, params: Params, x: Array, /) -> Array:
        """The part of a step that needs no state. It runs over all time steps at once."""
        return x

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        """The output and the next state, from what `forward` gave."""
        raise NotImplementedError


class _GatedCell(Cell):
    """Gates side by side, with one matrix for the input and one for the hidden state.

    Args:
        layer_normalization: Normalizes each of the two products, and an LSTM's cell on its way out (Ba et al., 2016).
    """

    broadcasts = True
    _gates: int
    _states: tuple[str, ...]

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        *,
        hidden_nonlinearity: Function | None = ops.tanh,
        W_x_init: Init = XAVIER,
        W_h_init: Init = ORTHOGONAL,
        b_init: Init = ZEROS,
        layer_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.num_units, self.output_shape = num_units, (None, num_units)
        self._axes, self._activate = len(self.input_shape) - 1, activation(hidden_nonlinearity)
        for name in self._states:
            self.add_param(name + "0", (num_units,), ZEROS, trainable=False, regularizable=False)
        width = self._gates * num_units
        self.add_param("W_x", (self.input_size, width), W_x_init, blocks=self._gates)
        self.add_param("W_h", (num_units, width), W_h_init, blocks=self._gates)
        self.add_param("b", (width,), b_init, blocks=self._gates, regularizable=False)
        self.layer_normalization = layer_normalization
        if layer_normalization:
            self.add_param("gain_x", (width,), ONES, regularizable=False)
            self.add_param("gain_h", (width,), ONES, regularizable=False)

    def initial_state(self, params: Params) -> CellState:
        return {name: params[name + "0"] for name in self._states}

    def forward(self, params: Params, x: Array, /) -> Array:
        x = ops.flatten(x, self._axes)
        if self.layer_normalization:
            return layer_normalized(ops.dense(x, params["W_x"])) * params["gain_x"] + params["b"]
        return ops.dense(x, params["W_x"], params["b"])

    def _from_hidden(self, params: Params, h: Array) -> Array:
        y = ops.dense(h, params["W_h"])
        return layer_normalized(y) * params["gain_h"] if self.layer_normalization else y


@register("gru")
class GRULayer(_GatedCell):
    """A gated recurrent unit (Cho et al., 2014), with gates in the order reset, update, candidate."""

    _gates, _states = 3, ("h",)

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        h, n = state["h"], self.num_units
        x_gates, x_candidate = ops.split(x, (2 * n, n))
        h_gates, h_candidate = ops.split(self._from_hidden(params, h), (2 * n, n))
        reset, update = ops.split(ops.sigmoid(x_gates + h_gates), (n, n))
        h = h + update * (self._activate(x_candidate + reset * h_candidate) - h)
        return h, {"h": h}


@register("lstm")
class LSTMLayer(_GatedCell):
    """A long short-term memory, with gates in the order input, forget, candidate, output.

    With `use_peepholes`, the three sigmoid gates also read the previous cell.
    """

    _gates, _states = 4, ("h", "c")

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        *,
        forget_bias: Number = 1.0,
        use_peepholes: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, num_units, **options)
        self.forget_bias, self.use_peepholes = forget_bias, use_peepholes
        if use_peepholes:
            for name in ("w_ci", "w_cf", "w_co"):
                self.add_param(name, (num_units,), NormalInitializer(std=0.1))
        if self.layer_normalization:
            self.add_param("gain_c", (num_units,), ONES, regularizable=False)
            self.add_param("b_c", (num_units,), ZEROS, regularizable=False)

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        c, n = state["c"], self.num_units
        i, f, candidate, o = ops.split(x + self._from_hidden(params, state["h"]), (n, n, n, n))
        if self.use_peepholes:
            i, f, o = i + params["w_ci"] * c, f + params["w_cf"] * c, o + params["w_co"] * c
        c = ops.sigmoid(f + self.forget_bias) * c + ops.sigmoid(i) * self._activate(candidate)
        shown = (
            layer_normalized(c) * params["gain_c"] + params["b_c"]
            if self.layer_normalization
            else c
        )
        h = ops.sigmoid(o) * self._activate(shown)
        return h, {"h": h, "c": c}


def cell_functions(cell: Cell, params: Params, backend: Any) -> list[Callable[..., Any]]:
    """Its `forward` and `step`, with its parameters."""
    return [
        functools.partial(method_on(backend, cell, name), params) for name in ("forward", "step")
    ]
