"""The usual networks: some hidden layers in a row, then a dense output.

Each class only writes a list of layer specs from its options. `Network` does the rest.
"""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Nonlinearity,
    Number,
    Size,
    Sizes,
    SomeSizes,
    tuple_of,
)
from netspec.core.registry import register
from netspec.layers import BatchNormLayer, Conv2DLayer, DenseLayer, GRULayer, InputLayer, LSTMLayer
from netspec.layers.conv import PAD, PAIR
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.network import Network
from netspec.networks.nodes import LayerSpec

T = TypeVar("T")

# Options that policies, critics and regressors take too, and pass on to the stacks that they make.
INITIALIZERS = ("hidden_W_init", "hidden_b_init", "output_W_init", "output_b_init")
MLP_OPTIONS = ("hidden_sizes", "hidden_nonlinearity", *INITIALIZERS)
STACK_SUPERSEDES = {"hidden_dims": ("hidden_dim",)}

Pairs = Annotated[Any, tuple_of(PAIR)]
Pads = Annotated[Any, tuple_of(PAD)]


class _Stack(Network):
    """An input, the hidden layers that a subclass gives, and a dense output.

    Args:
        output_dim: The number of outputs.
        input_shape: The shape of one input, without the batch axis. A nested network may leave it
            to its owner.
    """

    def __init__(
        self,
        output_dim: Size,
        *,
        input_shape: SomeSizes | None = None,
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        output_nonlinearity: Nonlinearity | None = None,
        hidden_W_init: Init = XAVIER,
        hidden_b_init: Init = ZEROS,
        output_W_init: Init = XAVIER,
        output_b_init: Init = ZEROS,
        **options: Forwarded,
    ) -> None:
        shape = (None, *input_shape) if input_shape else None
        first = {"type": InputLayer, "name": "input", "shape": shape}
        hidden = self._hidden_specs(hidden_nonlinearity, hidden_W_init, hidden_b_init)
        last = {
            "type": DenseLayer,
            "name": "output",
            "num_units": output_dim,
            "nonlinearity": output_nonlinearity,
            "W": output_W_init,
            "b": output_b_init,
            **self._more_output_options(),
        }
        # The user wrote no list of layers, so no error's path may lead into one, now or later.
        try:
            super().__init__([first, *hidden, last], **options)
        except SpecError as error:
            error.path = ()
            raise
        self._blueprint.list_path = None

    def _hidden_specs(self, nonlinearity: Nonlinearity | None, W: Init, b: Init) -> list[LayerSpec]:
        """The layers between the input and the output."""
        raise NotImplementedError

    def _more_output_options(self) -> dict[str, Any]:
        """What a subclass adds to the spec of the output layer."""
        return {}

    @staticmethod
    def _read_layer(spec: LayerSpec) -> LayerSpec:
        """Replaces `read_layer_spec`, whose checks the constructor's arguments have passed.

        An empty `incoming` means the layer before.
        """
        return spec if spec["type"] is InputLayer else {**spec, "incoming": []}


@register
class MLP(_Stack):
    """A multilayer perceptron, with dense layers named `hidden_0`, `hidden_1`, ... and `output`.

    Args:
        hidden_sizes: The width of each hidden layer.
        batch_normalization: Applies batch normalization to the input, and to each hidden layer
            before its activation, in place of its bias.
        weight_normalization: Applies weight normalization to every layer.
    """

    _supersedes = {"batch_normalization": ("hidden_b_init",)}  # noqa: RUF012
    _convolutions: Sequence[LayerSpec] = ()  # they come before the dense layers

    def __init__(
        self,
        output_dim: Size,
        *,
        hidden_sizes: Sizes = (32, 32),
        batch_normalization: Flag = False,
        weight_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        self._sizes = hidden_sizes
        self._batch_norm = batch_normalization
        self._weight_norm = weight_normalization
        super().__init__(output_dim, **options)

    def _hidden_specs(self, nonlinearity: Nonlinearity | None, W: Init, b: Init) -> list[LayerSpec]:
        """The convolutions and the dense layers, each followed by a batch norm if that is on."""
        dense_layers = [
            {"type": DenseLayer, "name": f"hidden_{i}", "num_units": size}
            for i, size in enumerate(self._sizes)
        ]
        specs: list[LayerSpec] = []
        if self._batch_norm:
            specs.append({"type": BatchNormLayer, "name": "input_bn"})
        for layer in (*self._convolutions, *dense_layers):
            weighted = layer | {"W": W, "weight_normalization": self._weight_norm}
            if self._batch_norm:
                name = f"{layer['name']}_bn"
                specs.append(weighted | {"b": None})
                specs.append({"type": BatchNormLayer, "name": name, "nonlinearity": nonlinearity})
            else:
                specs.append(weighted | {"b": b, "nonlinearity": nonlinearity})
        return specs

    def _more_output_options(self) -> dict[str, Any]:
        return {"weight_normalization": self._weight_norm}


@register
class ConvNetwork(MLP):
    """Convolutions `conv_hidden_0`, ..., then an MLP.

    Args:
        conv_filters: The number of filters in each convolution.
        conv_filter_sizes: With `conv_strides` and `conv_pads`: one entry for each convolution, or
            one for all.
    """

    _supersedes = MLP._supersedes  # a class does not inherit these rules

    def __init__(
        self,
        output_dim: Size,
        *,
        conv_filters: SomeSizes,
        conv_filter_sizes: Pairs,
        conv_strides: Pairs = ((1, 1),),
        conv_pads: Pads = ("VALID",),
        hidden_sizes: Sizes = (),
        hidden_nonlinearity: Nonlinearity | None = ops.relu,
        **options: Forwarded,
    ) -> None:
        count = len(conv_filters)
        sizes = _for_each_convolution(conv_filter_sizes, count, "conv_filter_sizes")
        strides = _for_each_convolution(conv_strides, count, "conv_strides")
        pads = _for_each_convolution(conv_pads, count, "conv_pads")
        self._convolutions = [
            {
                "type": Conv2DLayer,
                "name": f"conv_hidden_{i}",
                "num_filters": conv_filters[i],
                "filter_size": sizes[i],
                "stride": strides[i],
                "pad": pads[i],
            }
            for i in range(count)
        ]
        super().__init__(
            output_dim,
            hidden_sizes=hidden_sizes,
            hidden_nonlinearity=hidden_nonlinearity,
            **options,
        )


def _for_each_convolution(entries: Sequence[T], count: int, option: str) -> Sequence[T]:
    """`count` entries, from an option that gives either that many or one for all."""
    if len(entries) == 1:
        return [entries[0]] * count
    if len(entries) != count:
        problem = f"expected 1 entry or {count}, as in conv_filters; found {len(entries)}"
        raise SpecError(problem, (option,))
    return entries


class _CellStack(_Stack):
    """Recurrent cells in a row.

    Args:
        hidden_dim: The cell's size.
        hidden_dims: The sizes of a stack of cells.
        hidden_W_init: Is for the weights on a cell's input.
    """

    _cell: LayerSpec  # the cell's type, name and options, which a subclass sets before `__init__`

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

    def _hidden_specs(self, nonlinearity: Nonlinearity | None, W: Init, b: Init) -> list[LayerSpec]:
        """One cell is called `gru` or `lstm`, and several `gru_0`, `gru_1` and so on."""
        cell = self._cell | {"hidden_nonlinearity": nonlinearity, "W_x_init": W, "b_init": b}
        if len(self._sizes) == 1:
            return [cell | {"num_units": self._sizes[0]}]
        return [
            cell | {"name": f"{cell['name']}_{i}", "num_units": size}
            for i, size in enumerate(self._sizes)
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
