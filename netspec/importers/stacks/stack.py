"""One network while it is laid out: its layers' specs, and their weights in netspec's layout."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.core.plain import Spec
from netspec.importers.guards import Unreadable
from netspec.importers.stacks.activations import Activation
from netspec.importers.stacks.tensors import Convolution, Linear, LSTMCell, Tensor, Tensors
from netspec.spaces import Space

# Those of the NatureCNN. Its numbers of filters come from the tensors, since they changed in 0.8.
_FILTER_SIZES = (8, 4, 3)
_STRIDES = (4, 2, 1)


class Weight(NamedTuple):
    """The value of one parameter. `source` names its module or tensor in the file, for messages."""

    source: str
    array: Tensor


def incoming_of(layer: Spec) -> list[str]:
    """The names under a layer's `incoming`, which may be one or a list."""
    incoming = layer.get("incoming", [])
    return [incoming] if isinstance(incoming, str) else list(incoming)


class Stack:
    """A list of layers that grows at its end. Each reads the one before, unless it has `incoming`.

    Attributes:
        layers: Their specs.
        weights: By the parameter's name within this network, such as "hidden_0/W".
    """

    def __init__(self) -> None:
        self.layers: list[Spec] = []
        self.weights: dict[str, Weight] = {}

    @property
    def last_name(self) -> str:
        """The name of the last layer."""
        return self.layers[-1]["name"]

    def add(self, layer_type: str, name: str, **options: Any) -> None:
        """Adds a layer. If it has parameters, `set_weights` must give their values."""
        self.layers.append({"type": layer_type, "name": name, **options})

    def set_weights(self, layer_name: str, source: str, **arrays: Tensor) -> None:
        """Records a layer's parameters, as in `W=array`. `source` is their module in the file."""
        for param, array in arrays.items():
            self.weights[f"{layer_name}/{param}"] = Weight(source, array)

    def drop_unread_layers(self) -> None:
        """Keeps only the last layer and those that it needs."""
        needed = {self.last_name}
        for previous, layer in reversed(list(itertools.pairwise(self.layers))):
            if layer["name"] in needed:
                needed.update(incoming_of(layer) or [previous["name"]])
        self.layers = [layer for layer in self.layers if layer["name"] in needed]

    def add_dense(self, name: str, linear: Linear, **options: Any) -> None:
        """Adds a dense layer with the weights of `linear`, transposed to `[inputs, units]`."""
        self.set_weights(name, linear.module, W=linear.weight.T)
        if linear.bias is None:
            options["b"] = None
        else:
            self.set_weights(name, linear.module, b=linear.bias)
        self.add("dense", name, num_units=linear.units, **options)

    def add_hidden(self, linears: list[Linear], activation: Activation) -> None:
        """Adds the hidden layers of an MLP, under the names that netspec's own MLP gives them."""
        for index, linear in enumerate(linears):
            self.add_dense(f"hidden_{index}", linear)
            self.activate(activation)

    def activate(self, activation: Activation) -> None:
        """Sets the last layer's `nonlinearity`, or else adds a layer that applies `activation`."""
        last = self.layers[-1]
        takes_nonlinearity = last["type"] != "dropout"
        if activation.own_layer is None and takes_nonlinearity:
            last["nonlinearity"] = activation.nonlinearity
        else:
            self.layers.append({**activation.as_layer(), "name": f"{self.last_name}_activation"})

    def add_lstm(self, cells: list[LSTMCell]) -> None:
        """Adds a layer for each cell. As in SB3, an episode starts from a state of zeros."""
        for index, cell in enumerate(cells):
            name = f"lstm_{index}"
            units = cell.hidden_weight.shape[1]
            self.add("lstm", name, num_units=units, forget_bias=0)
            self.set_weights(
                name,
                cell.module,
                W_x=cell.input_weight.T,
                W_h=cell.hidden_weight.T,
                b=cell.bias,
                h0=np.zeros(units),
                c0=np.zeros(units),
            )

    def add_nature_convolutions(
        self,
        prefix: str,
        image: Space,
        tensors: Tensors,
        modules: list[str],
        activation: Activation,
    ) -> None:
        """Adds the three convolutions of a NatureCNN. Their result has its channels last.

        Args:
            prefix: Starts the name of each layer.
            image: The space, channels first, of the flattened image that the last layer gives.
            modules: The names of the convolutions in `tensors`.
        """
        shape = getattr(image, "shape", ())
        if len(shape) != 3:
            raise Unreadable(f"{show(modules[0])} is of a CNN, but what it reads is no image")
        self.add("reshape", f"{prefix}image", shape=list(shape))
        self.add("dimshuffle", f"{prefix}channels_last", pattern=[0, 2, 3, 1])
        for index, module in enumerate(modules):
            self._add_convolution(
                f"{prefix}conv_{index}",
                tensors.convolution(module),
                filter_size=_FILTER_SIZES[index],
                stride=_STRIDES[index],
            )
            self.activate(activation)

    def _add_convolution(self, name: str, convolution: Convolution, **options: Any) -> None:
        self.add("conv2d", name, num_filters=len(convolution.weight), **options)
        kernel = convolution.weight.transpose(2, 3, 1, 0)  # [height, width, channels, filters]
        self.set_weights(name, convolution.module, W=kernel, b=convolution.bias)
