"""Recurrent cells: an initial state and one step.

The engine carries the state, resets it and unrolls over time. It calls a cell's `forward` once for
a whole sequence, so that the inputs of all time steps go through one matrix product, and then
`step` for each of them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Nonlinearity, Number, Size
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params, activation, method_on
from netspec.layers.initializers import ONES, ORTHOGONAL, XAVIER, ZEROS, Init, NormalInitializer
from netspec.layers.normalization import layer_normalized
from netspec.ops import Array
from netspec.ops.backends.base import Backend

CellState = dict[str, Array]


class Cell(Layer):
    """The base class of recurrent layers. A subclass defines `initial_state` and `step`.

    The hidden state is a dict of vectors. The model that contains the cell carries it from step to
    step, resets it between episodes, and unrolls the cell over sequences.
    """

    def initial_state(self, params: Params) -> CellState:
        """Returns the hidden state at the start of an episode: a dict of `[size]` arrays."""
        raise NotImplementedError

    def forward(self, params: Params, x: Array, /) -> Array:
        """Prepares the input of `step`, for all time steps at once. By default it returns `x`.

        Override it to speed up work that needs no hidden state, such as the product x W.
        """
        return x

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        """Runs one time step, and returns `(output, next_state)`.

        `x` is the result of `forward` for this step, and `state` is a dict of `[batch, size]`
        arrays with the keys of `initial_state`.
        """
        raise NotImplementedError


class _GatedCell(Cell):
    """Gates side by side, with one matrix for the input and one for the hidden state.

    Args:
        num_units: The size of the hidden state, and of the output.
        W_x_init: The initializer of the input's weights, applied to each gate separately.
        W_h_init: The same for the hidden state's weights.
        b_init: The same for the bias.
        layer_normalization: Applies layer normalization to x W_x and to h W_h, and in an LSTM also
            to the cell state that the output is computed from (Ba et al., 2016).
        hidden_bias: Adds a second bias, `b_h`, to h W_h, as PyTorch does.
    """

    broadcasts = True
    _gates: int  # how many gates lie side by side
    _states: tuple[str, ...]  # the keys of the state; `h` starts at the parameter `h0`

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        *,
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        W_x_init: Init = XAVIER,
        W_h_init: Init = ORTHOGONAL,
        b_init: Init = ZEROS,
        layer_normalization: Flag = False,
        hidden_bias: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.num_units = num_units
        self.output_shape = (None, num_units)
        self.layer_normalization = layer_normalization
        self._row_axes = len(self.input_shape) - 1
        self._activate = activation(hidden_nonlinearity)
        for name in self._states:
            self.add_param(name + "0", (num_units,), ZEROS, trainable=False, regularizable=False)
        width = self._gates * num_units
        self.add_param("W_x", (self.input_size, width), W_x_init, blocks=self._gates)
        self.add_param("W_h", (num_units, width), W_h_init, blocks=self._gates)
        self.add_param("b", (width,), b_init, blocks=self._gates, regularizable=False)
        if hidden_bias:
            self.add_param("b_h", (width,), ZEROS, regularizable=False)
        if layer_normalization:
            self.add_param("gain_x", (width,), ONES, regularizable=False)
            self.add_param("gain_h", (width,), ONES, regularizable=False)

    def initial_state(self, params: Params) -> CellState:
        return {name: params[name + "0"] for name in self._states}

    def forward(self, params: Params, x: Array, /) -> Array:
        x = ops.flatten(x, self._row_axes)
        if self.layer_normalization:
            return layer_normalized(ops.dense(x, params["W_x"])) * params["gain_x"] + params["b"]
        return ops.dense(x, params["W_x"], params["b"])

    def _from_hidden(self, params: Params, h: Array) -> Array:
        """h W_h: what the hidden state adds to each gate. `forward` gives what the input adds."""
        y = ops.dense(h, params["W_h"])
        if self.layer_normalization:
            y = layer_normalized(y) * params["gain_h"]
        return y + params["b_h"] if "b_h" in params else y


@register("gru")
class GRULayer(_GatedCell):
    """A gated recurrent unit (Cho et al., 2014), with gates in the order reset, update, candidate.

    With f the hidden nonlinearity, a step is

        r = σ(x Wxr + h Whr + br)
        u = σ(x Wxu + h Whu + bu)
        h' = (1 - u) h + u f(x Wxc + r (h Whc) + bc)

    Args:
        reset_after: False applies r before the product, as (r h) Whc. That is ONNX's default.
    """

    _gates = 3
    _states = ("h",)

    def __init__(
        self, incoming: Incoming, num_units: Size, *, reset_after: Flag = True, **options: Forwarded
    ) -> None:
        super().__init__(incoming, num_units, **options)
        self.reset_after = reset_after

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        h = state["h"]
        n = self.num_units
        # The first two gates stay together, so that one sigmoid serves both.
        x_gates, x_candidate = ops.split(x, (2 * n, n))
        h_gates, h_candidate = ops.split(self._from_hidden(params, h), (2 * n, n))
        reset, update = ops.split(ops.sigmoid(x_gates + h_gates), (n, n))
        if self.reset_after:
            remembered = reset * h_candidate
        else:
            remembered = self._from_hidden(params, reset * h)[..., 2 * n :]
        candidate = self._activate(x_candidate + remembered)
        h = h + update * (candidate - h)
        return h, {"h": h}


@register("lstm")
class LSTMLayer(_GatedCell):
    """A long short-term memory, with gates in the order input, forget, candidate, output.

    x W_x + h W_h + b is split into those four parts. With f the hidden nonlinearity, a step is

        c' = σ(forget + forget_bias) c + σ(input) f(candidate)
        h' = σ(output) f(c')

    With `use_peepholes`, the three sigmoid gates also read the previous cell state, c.
    """

    _gates = 4
    _states = ("h", "c")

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
        self.forget_bias = forget_bias
        self.use_peepholes = use_peepholes
        if use_peepholes:
            for name in ("w_ci", "w_cf", "w_co"):
                self.add_param(name, (num_units,), NormalInitializer(std=0.1))
        if self.layer_normalization:
            self.add_param("gain_c", (num_units,), ONES, regularizable=False)
            self.add_param("b_c", (num_units,), ZEROS, regularizable=False)

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        c = state["c"]
        n = self.num_units
        gates = x + self._from_hidden(params, state["h"])
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, (n, n, n, n))
        if self.use_peepholes:
            input_gate = input_gate + params["w_ci"] * c
            forget_gate = forget_gate + params["w_cf"] * c
            output_gate = output_gate + params["w_co"] * c
        kept = ops.sigmoid(forget_gate + self.forget_bias) * c
        c = kept + ops.sigmoid(input_gate) * self._activate(candidate)
        outgoing = c
        if self.layer_normalization:
            outgoing = layer_normalized(c) * params["gain_c"] + params["b_c"]
        h = ops.sigmoid(output_gate) * self._activate(outgoing)
        return h, {"h": h, "c": c}


class BoundCell(NamedTuple):
    """A cell's two methods, with its parameters filled in."""

    forward: Callable[..., Array]
    step: Callable[[Array, CellState], tuple[Array, CellState]]


def cell_functions(cell: Cell, params: Params, backend: Backend) -> BoundCell:
    """The cell's `forward` and `step` on a backend, as functions of their inputs alone."""
    return BoundCell(
        forward=functools.partial(method_on(backend, cell, "forward"), params),
        step=functools.partial(method_on(backend, cell, "step"), params),
    )
