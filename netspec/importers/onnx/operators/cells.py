"""GRU and LSTM, whose state stays an input and an output.

ONNX gives each weight a first axis for the directions, and stacks the gates along the next.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.importers.onnx.drafts import Draft
from netspec.importers.onnx.tensors import (
    NotCovered,
    Tensor,
    Value,
    as_tensor,
    concat,
    known,
    pieces,
    require_few_layers,
    tensor_among,
)

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Cell:
    """One of the two kinds of cell, as an entry of the table.

    Args:
        gates: For each of netspec's gates in turn, its place among ONNX's and its sign.
        activations: ONNX's defaults, which are the only ones taken.
    """

    def __init__(self, kind: str, gates: Sequence[tuple[int, int]], activations: list[str]) -> None:
        self._kind = kind
        self._gates = gates
        self._activations = activations

    def __call__(
        self,
        X: Value,
        W: Value,
        R: Value,
        B: Value = None,
        lengths: Value = None,
        h: Value = None,
        c: Value = None,
        peepholes: Value = None,
        *,
        hidden_size: int,
        direction: str,
        layout: int,
        activations: list[str] | None,
        linear_before_reset: int | None,
    ) -> list[Tensor]:
        """Gives `h` after each step, and then each state after the last."""
        states = [h] if self._kind == "gru_steps" else [h, c]
        if layout:  # the sequences come first
            X, *states = (x if x is None else x.transpose([1, 0, 2]) for x in (X, *states))
        backwards = _BACKWARD[direction]
        if activations and activations != self._activations * len(backwards):
            raise NotCovered(f"the activations {activations}")
        if lengths is not None and (known(lengths, "lengths") != X.shape[0]).any():
            raise NotCovered("sequences that end early")
        if peepholes is not None and known(peepholes, "peepholes").any():
            raise NotCovered("peepholes")
        require_few_layers(X.shape[1])

        X = tensor_among(X, *states)
        results = []
        for place, is_backward in enumerate(backwards):
            own = [None if a is None else known(a, "weights")[place] for a in (W, R, B)]
            first = [None if x is None else x.take([place], 0) for x in states]
            layer = self._layer(bool(linear_before_reset), *own)
            results.append(_run(layer, X, first, is_backward))

        # Each is `[steps, directions, sequences, units]`.
        outputs = [concat(parts, 1) for parts in zip(*results, strict=True)]
        if layout:
            return [y.transpose([2, 0, 1, 3]) for y in outputs]
        return outputs

    def _layer(self, reset_after: bool, W: Value, R: Value, B: Value) -> Draft:
        """The layer of one direction, which has no incoming yet."""
        options: dict[str, Any] = {"num_units": R.shape[1]}
        from_input, from_hidden = np.split(np.zeros(2 * len(W)) if B is None else B, 2)
        weights = {"W_x": W, "W_h": R, "b": from_input + from_hidden}
        if self._kind == "gru_steps":
            options |= {"reset_after": reset_after, "hidden_bias": reset_after}
            if reset_after:  # the reset gate scales the second bias, so the two cannot be summed
                weights |= {"b": from_input, "b_h": from_hidden}
        weights = {name: self._in_our_order(array.T) for name, array in weights.items()}
        return Draft(self._kind, [], (), options, weights)

    def _in_our_order(self, array: Value) -> Value:
        places, signs = np.array(self._gates).T
        by_gate = array.reshape(*array.shape[:-1], len(places), -1)
        return (by_gate[..., places, :] * signs[:, None].astype(array.dtype)).reshape(array.shape)


def _run(layer: Draft, X: Tensor, first: Sequence[Value], is_backward: bool) -> list[Tensor]:
    """`h` at each step and each last state, as `[steps, 1, sequences, units]`.

    `X` is `[steps, sequences, features]`, and each first state `[1, sequences, units]` or None.
    """
    steps, _, features = X.shape
    units = layer.options["num_units"]
    in_order = np.arange(steps)[:: -1 if is_backward else 1]
    starts_at_zero = all(x is None or (not isinstance(x, Tensor) and not x.any()) for x in first)
    row = (steps, len(first) * units)
    runs = []
    for index, sequence in enumerate(pieces(X.take(in_order, 0), 1)):
        incoming = [sequence.layer(row=(steps, features))]
        for x in [] if starts_at_zero else first:
            state = np.zeros(units) if x is None else x.take([index], 1)
            incoming.append(as_tensor(state, X).layer(row=(units,)))
        draft = Draft(layer.type, incoming, row, layer.options, layer.weights)
        runs.append(Tensor.of(draft, (steps, 1, 1, row[1])))
    joined = concat(runs, 2)
    states = [joined.take(place * units + np.arange(units), 3) for place in range(len(first))]
    return [states[0].take(in_order, 0), *(state.take([steps - 1], 0) for state in states)]


TABLE: dict[str, Callable[..., Value]] = {
    # ONNX has update, reset, candidate. Its update gate keeps the old state, where ours lets go.
    "GRU": _Cell("gru_steps", [(1, 1), (0, -1), (2, 1)], ["Sigmoid", "Tanh"]),
    # ONNX has input, output, forget, candidate.
    "LSTM": _Cell("lstm_steps", [(0, 1), (2, 1), (3, 1), (1, 1)], ["Sigmoid", "Tanh", "Tanh"]),
}
