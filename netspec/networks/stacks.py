"""The usual networks: some hidden layers in a row, then a dense output."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.kinds import Flag, Forwarded, Function, Number, Size, Sizes, SomeSizes, tuple_of
from netspec.core.registry import register
from netspec.layers import BatchNormLayer, Conv2DLayer, DenseLayer, GRULayer, InputLayer, LSTMLayer
from netspec.layers.conv import PAD, PAIR
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.network import Network
from netspec.networks.nodes import Node, as_made

INITIALIZERS = ("hidden_W_init", "hidden_b_init", "output_W_init", "output_b_init")
MLP_OPTIONS = ("hidden_sizes", "hidden_nonlinearity", *INITIALIZERS)
STACK_SUPERSEDES = {"hidden_dims": ("hidden_dim",)}


class _Stack(Network):
    """A subclass gives the hidden layers.

    Args:
        output_dim: The number of outputs.
        input_shape: The shape of one input, without the batch axis. A nested network may leave it to its owner.
    """

    _read_layer = staticmethod(as_made)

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
        first = {
            "type": InputLayer,
            "name": "input",
            "shape": (None, *input_shape) if input_shape else None,
        }
        self._output = {
            "num_units": output_dim,
            "nonlinearity": output_nonlinearity,
            "W": output_W_init,
            "b": output_b_init,
        }
        try:
            super().__init__(
                [first, *self._stacked(hidden_nonlinearity, hidden_W_init, hidden_b_init)],
                **options,
            )
        except SpecError as error:  # the user wrote no list of layers for the path to lead into
            error.path = ()
            raise
        self._blueprint.field = None

    def _stacked(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        """The layers after the input, from the hidden layers' options."""
        raise NotImplementedError

    def _last(self, **options: Any) -> Node:
        return {"type": DenseLayer, "name": "output", **self._output, **options}


@register
class MLP(_Stack):
    """Dense layers `hidden_0`, `hidden_1`, ... and `output`.

    Args:
        batch_normalization: Normalizes the input, and each hidden layer before its nonlinearity, in place of its bias.
        weight_normalization: Applies to every layer.
    """

    _supersedes = {"batch_normalization": ("hidden_b_init",)}  # noqa: RUF012
    _convolutions: Sequence[Node] = ()

    def __init__(
        self,
        output_dim: Size,
        *,
        hidden_sizes: Sizes = (32, 32),
        batch_normalization: Flag = False,
        weight_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        self._sizes, self._batch_norm, self._weight_norm = (
            hidden_sizes,
            batch_normalization,
            weight_normalization,
        )
        super().__init__(output_dim, **options)

    def _stacked(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        dense = [
            {"type": DenseLayer, "name": f"hidden_{i}", "num_units": size}
            for i, size in enumerate(self._sizes)
        ]
        nodes: list[Node] = (
            [{"type": BatchNormLayer, "name": "input_bn"}] if self._batch_norm else []
        )
        for node in (*self._convolutions, *dense):
            node = node | {"W": W, "weight_normalization": self._weight_norm}
            if self._batch_norm:
                nodes += [
                    node | {"b": None},
                    {
                        "type": BatchNormLayer,
                        "name": f"{node['name']}_bn",
                        "nonlinearity": nonlinearity,
                    },
                ]
            else:
                nodes.append(node | {"b": b, "nonlinearity": nonlinearity})
        return [*nodes, self._last(weight_normalization=self._weight_norm)]


Pairs = Annotated[Any, tuple_of(PAIR)]
Pads = Annotated[Any, tuple_of(PAD)]


@register
class ConvNetwork(MLP):
    """Convolutions `conv_hidden_0`, ..., then an MLP.

    Args:
        conv_filters: The number of filters in each convolution.
        conv_filter_sizes: With `conv_strides` and `conv_pads`: one entry for each convolution, or one for all.
    """

    _supersedes = MLP._supersedes

    def __init__(
        self,
        output_dim: Size,
        *,
        conv_filters: SomeSizes,
        conv_filter_sizes: Pairs,
        conv_strides: Pairs = ((1, 1),),
        conv_pads: Pads = ("VALID",),
        hidden_sizes: Sizes = (),
        hidden_nonlinearity: Function | None = ops.relu,
        **options: Forwarded,
    ) -> None:
        lists = {
            "conv_filter_sizes": conv_filter_sizes,
            "conv_strides": conv_strides,
            "conv_pads": conv_pads,
        }
        for name, items in lists.items():
            if len(items) not in (1, len(conv_filters)):
                raise SpecError(
                    f"expected 1 entry or {len(conv_filters)}, as in conv_filters; found {len(items)}",
                    (name,),
                )
        self._convolutions = [
            {
                "type": Conv2DLayer,
                "name": f"conv_hidden_{i}",
                "num_filters": n,
                "filter_size": size,
                "stride": stride,
                "pad": pad,
            }
            for i, (n, size, stride, pad) in enumerate(
                zip(conv_filters, *map(itertools.cycle, lists.values()), strict=False)
            )
        ]
        super().__init__(
            output_dim,
            hidden_sizes=hidden_sizes,
            hidden_nonlinearity=hidden_nonlinearity,
            **options,
        )


class _CellStack(_Stack):
    """Cells in a row.

    Args:
        hidden_dim: The cell's size.
        hidden_dims: The sizes of a stack of cells.
        hidden_W_init: Is for the weights on a cell's input.
    """

    _cell: Node

    def __init__(
        self,
        output_dim: Size,
        *,
        hidden_dim: Size = 32,
        hidden_dims: SomeSizes | None = None,
        layer_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        self._sizes = hidden_dims or (hidden_dim,)
        self._cell |= {"layer_normalization": layer_normalization}
        super().__init__(output_dim, **options)

    def _stacked(self, nonlinearity: Any, W: Any, b: Any) -> list[Node]:
        cell = self._cell | {"hidden_nonlinearity": nonlinearity, "W_x_init": W, "b_init": b}
        names = (
            [cell["name"]]
            if len(self._sizes) == 1
            else [f"{cell['name']}_{i}" for i in range(len(self._sizes))]
        )
        return [
            *(
                cell | {"name": name, "num_units": n}
                for name, n in zip(names, self._sizes, strict=True)
            ),
            self._last(),
        ]


@register
class GRUNetwork(_CellStack):
    """A GRU, or a stack of them, and `output`. It takes `[batch, time, ...]`."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, output_dim: Size, **options: Forwarded) -> None:
        self._cell = {"type": GRULayer, "name": "gru"}
        super().__init__(output_dim, **options)


@register
class LSTMNetwork(_CellStack):
    """An LSTM, or a stack of them, and `output`. It takes `[batch, time, ...]`."""

    _supersedes = STACK_SUPERSEDES

    def __init__(
        self,
        output_dim: Size,
        *,
        forget_bias: Number = 1.0,
        use_peepholes: Flag = False,
        **options: Forwarded,
    ) -> None:
        self._cell = {
            "type": LSTMLayer,
            "name": "lstm",
            "forget_bias": forget_bias,
            "use_peepholes": use_peepholes,
        }
        super().__init__(output_dim, **options)
