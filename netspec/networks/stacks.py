"""The usual networks: some hidden layers in a row, then a dense output."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Number, Size, Sizes, SomeSizes
from netspec.core.registry import register
from netspec.layers import DenseLayer, GRULayer, InputLayer, LSTMLayer
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.blueprint import Node
from netspec.networks.network import Network

INITIALIZERS = ("hidden_W_init", "hidden_b_init", "output_W_init", "output_b_init")


class _Stack(Network):
    """A subclass gives the hidden layers.

    Args:
        output_dim: The number of outputs.
        input_shape: The shape of one input, without the batch axis. A nested network may leave it to its owner.
    """

    def __init__(
        self,
        output_dim: Size,
        *,
        input_shape: SomeSizes | None = None,
        hidden_nonlinearity: Function | None = ops.tanh,
        output_nonlinearity: Function | None = None,
        hidden_W_init: Init = XAVIER,
        hidden_b_init: Init = ZEROS,
        output_W_init: Init = XAVIER,
        output_b_init: Init = ZEROS,
        **options: Forwarded,
    ) -> None:
        first = {"type": InputLayer, "name": "input", "shape": (None, *input_shape) if input_shape else None}
        last = self._dense("output", output_dim, output_nonlinearity, output_W_init, output_b_init)
        super().__init__([first, *self._hidden(hidden_nonlinearity, hidden_W_init, hidden_b_init), last], **options)

    def _hidden(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        raise NotImplementedError

    def _dense(self, name: str, size: int, nonlinearity: Any, W: Any, b: Any) -> Node:
        return {"type": DenseLayer, "name": name, "num_units": size, "nonlinearity": nonlinearity, "W": W, "b": b}


@register
class MLP(_Stack):
    """Dense layers `hidden_0`, `hidden_1`, ... and `output`."""

    def __init__(self, output_dim: Size, *, hidden_sizes: Sizes = (32, 32), **options: Forwarded) -> None:
        self._sizes = hidden_sizes
        super().__init__(output_dim, **options)

    def _hidden(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        return [self._dense(f"hidden_{i}", size, nonlinearity, W, b) for i, size in enumerate(self._sizes)]


class _CellStack(_Stack):
    """Cells of `hidden_dim` units, or a stack of `hidden_dims`. The hidden initializers are for input weights."""

    _supersedes = {"hidden_dims": ("hidden_dim",)}  # noqa: RUF012
    _cell: Node

    def __init__(
        self, output_dim: Size, *, hidden_dim: Size = 32, hidden_dims: SomeSizes | None = None, **options: Forwarded
    ) -> None:
        self._sizes = hidden_dims or (hidden_dim,)
        super().__init__(output_dim, **options)

    def _hidden(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        cell = self._cell | {"hidden_nonlinearity": nonlinearity, "W_x_init": W, "b_init": b}
        names = [cell["name"]] if len(self._sizes) == 1 else [f"{cell['name']}_{i}" for i in range(len(self._sizes))]
        return [cell | {"name": name, "num_units": size} for name, size in zip(names, self._sizes, strict=True)]


@register
class GRUNetwork(_CellStack):
    """A GRU, or a stack of them, and `output`. It takes `[batch, time, ...]`."""

    def __init__(self, output_dim: Size, **options: Forwarded) -> None:
        self._cell = {"type": GRULayer, "name": "gru"}
        super().__init__(output_dim, **options)


@register
class LSTMNetwork(_CellStack):
    """An LSTM, or a stack of them, and `output`. It takes `[batch, time, ...]`."""

    def __init__(
        self, output_dim: Size, *, forget_bias: Number = 1.0, use_peepholes: Flag = False, **options: Forwarded
    ) -> None:
        self._cell = {"type": LSTMLayer, "name": "lstm", "forget_bias": forget_bias, "use_peepholes": use_peepholes}
        super().__init__(output_dim, **options)
