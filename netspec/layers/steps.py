"""Recurrent cells whose state is an input and an output, as in ONNX and in `torch.nn`.

The engine carries the state of a `gru` or `lstm` layer from one time step of an episode to the
next. These layers carry nothing: each row brings a short sequence and the state before it.
"""

from collections.abc import Sequence
from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Size
from netspec.core.registry import register
from netspec.layers.base import InputLayer, Layer, Params, declared_params
from netspec.layers.recurrent import GRULayer, LSTMLayer
from netspec.ops import Array

_MOST_STEPS = 1_000  # each is written out in a trace


class _Steps(Layer):
    """Runs a subclass's cell along the first feature axis."""

    _states: tuple[str, ...]

    def _adopt_cell(self, cell_class: type[GRULayer | LSTMLayer], **cell_options: Any) -> None:
        """Makes the cell whose formulas this layer runs, and declares its weights."""
        num_units = cell_options["num_units"]
        sequence, *states = (layer.output_shape for layer in self.incoming)
        if len(sequence) != 3 or states not in ([], [(None, num_units)] * len(self._states)):
            raise self.error(
                f"expected sequences, (None, steps, features), and then nothing or the state "
                f"{' and '.join(self._states)} of (None, {num_units}); found {[sequence, *states]}"
            )
        if sequence[1] > _MOST_STEPS:
            raise self.error(f"{sequence[1]:,} steps are above the limit of {_MOST_STEPS:,}")
        self._cell = cell_class(InputLayer((None, sequence[2])), **cell_options)
        self.output_shape = (None, sequence[1], len(self._states) * num_units)
        for name, param in declared_params(self._cell).items():
            if "trainable" in param.tags:  # the others are the state at an episode's start
                tags = {"regularizable": "regularizable" in param.tags}
                self.add_param(name, param.shape, param.initializer, blocks=param.blocks, **tags)

    def forward(self, params: Params, x: Array, /, *first_state: Array) -> Array:
        from_inputs = self._cell.forward(params, x)
        zeros = ops.zeros_like(from_inputs[:, 0, : self._cell.num_units])
        state = dict(zip(self._states, first_state or [zeros] * len(self._states), strict=True))
        history = []
        for step in range(self.input_shape[1]):
            _, state = self._cell.step(params, from_inputs[:, step], state)
            history.append(ops.concat([state[key] for key in self._states])[:, None])
        return ops.concat(history, 1)


@register("gru_steps")
class GRUStepsLayer(_Steps):
    """Runs a GRU over a sequence inside each sample, as `torch.nn.GRU` does.

    Unlike `GRULayer`, it remembers nothing between calls. The output is the hidden state after each
    step, `[batch, steps, num_units]`. `hidden_bias` and `reset_after` are as for `GRULayer`.

    Args:
        incoming: The sequences, `[batch, steps, features]`, and optionally the initial hidden
            state, `[batch, num_units]`, which is otherwise 0.
    """

    _states = ("h",)

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        num_units: Size,
        *,
        hidden_bias: Flag = False,
        reset_after: Flag = True,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._adopt_cell(
            GRULayer, num_units=num_units, hidden_bias=hidden_bias, reset_after=reset_after
        )


@register("lstm_steps")
class LSTMStepsLayer(_Steps):
    """Runs an LSTM over a sequence inside each sample, as `torch.nn.LSTM` does.

    Unlike `LSTMLayer`, it remembers nothing between calls, and has no `forget_bias`. The output is
    `h` and `c` after each step, concatenated: `[batch, steps, 2 * num_units]`.

    Args:
        incoming: The sequences, `[batch, steps, features]`, and optionally the initial `h` and `c`,
            each `[batch, num_units]`, which are otherwise 0.
    """

    _states = ("h", "c")

    def __init__(
        self, incoming: Layer | Sequence[Layer], num_units: Size, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self._adopt_cell(LSTMLayer, num_units=num_units, forget_bias=0.0)
