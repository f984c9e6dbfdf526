"""A model that wires several networks into one graph with one vector: the base of policies, critics and regressors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from netspec.core.errors import SpecError, at
from netspec.core.kinds import Name, Seed
from netspec.core.serializable import Serializable
from netspec.layers import DenseLayer, FlattenLayer, Layer, LayersPowered, ReshapeLayer
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.blueprint import Node
from netspec.networks.network import Network
from netspec.networks.stacks import INITIALIZERS

Source = Layer | Callable[[Node], Layer]
"""What feeds a nested network: one layer, or a layer for each of its inputs."""


class Assembled(LayersPowered, Serializable):
    """A subclass's constructor calls `_attach` for each network, and then `_finish`.

    Args:
        name: A label; it is not part of the parameters' names.
        seed: Makes the first values and all random draws repeatable.
        hidden_W_init: With the other three, the initializers of the layers that the model makes itself.
    """

    def __init__(
        self,
        *,
        name: Name | None = None,
        seed: Seed | None = None,
        hidden_W_init: Init = XAVIER,
        hidden_b_init: Init = ZEROS,
        output_W_init: Init = XAVIER,
        output_b_init: Init = ZEROS,
    ) -> None:
        self.name, self._seed = name, seed
        self._inits = dict(zip(INITIALIZERS, (hidden_W_init, hidden_b_init, output_W_init, output_b_init), strict=True))
        self._own_seeds: dict[Layer, int] = {}
        self._given_values: dict[str, dict[str, Any]] = {}

    def _attach(self, role: str, network: Network, source: Source, size: int | None = None, link: Any = None) -> Layer:
        """Wires a copy of `network`, the argument called `role`, to `source`, and gives its output.

        `size` is the width that the output must have. A final nonlinearity that is `link`, such as the
        softmax of a network that should give logits, is left out.
        """
        blueprint, prefix = network._blueprint, f"{network.name or role}/"
        with at(role) if self._init_arguments.get(role) is not None else at():
            if len(blueprint.outputs) != 1:
                raise SpecError(f"expected one output, found {list(blueprint.outputs)}", ("outputs",))
            if isinstance(source, Layer) and len(blueprint.inputs) != 1:
                raise SpecError(f"expected one input, found {[node['name'] for node in blueprint.inputs]}")
            last = blueprint.node(blueprint.outputs[0])
            override = {"nonlinearity": None} if link and last.get("nonlinearity") is link else {}
            feed = source if callable(source) else lambda node: in_shape(source, node)
            layers = blueprint.wire(prefix, feed, **override)
            output = layers[last["name"]]
            if size is not None and output.output_shape != (None, size):
                raise SpecError(f"expected an output of shape {(None, size)}, found {output.output_shape}")
        own = {name: layer for name, layer in layers.items() if "incoming" in blueprint.node(name)}
        if network._built and not network._described_only:
            values = network.get_param_dict()
            self._given_values[role] = {
                f"{prefix}{name}/{key}": value
                for name in own
                for key, value in network._graph.params_of(network._layers[name], values).items()
            }
        elif network._seed is not None:
            self._own_seeds |= dict.fromkeys(own.values(), network._seed)
        return output

    def _linear(self, incoming: Layer, size: int, name: str, **options: Any) -> Layer:
        """An extra output layer."""
        inits = {"W": self._inits["output_W_init"], "b": self._inits["output_b_init"]}
        return DenseLayer(incoming, size, name=name, **(inits | options))

    def _finish(self, outputs: Sequence[Layer]) -> None:
        self._power(outputs, self._seed, self._own_seeds)
        for values in self._given_values.values():
            self.set_param_dict(values, strict=False)
        self._given_params = {role: list(values) for role, values in self._given_values.items()}
        del self._given_values


def in_shape(source: Layer, node: Node, natural: tuple[int, ...] | None = None) -> Layer:
    """`source` in the shape that an input declares, or else in its `natural` one."""
    found = source.output_shape[1:]
    wanted = node["shape"][1:] if node["shape"] else found if natural is None else natural
    if math.prod(wanted) != math.prod(found):
        raise SpecError(f"the input {node['name']!r} declares rows of shape {wanted}, but is fed {natural or found}")
    return source if wanted == found or not wanted else ReshapeLayer(source, wanted)


def as_vector(layer: Layer) -> Layer:
    return layer if len(layer.output_shape) == 2 else FlattenLayer(layer)


def last_hidden(output: Layer) -> Layer:
    """What feeds the dense layer that makes `output`; `output` itself if no single one does."""
    layer = output
    while not isinstance(layer, DenseLayer) and len(layer.incoming) == 1 and layer.input_shape == layer.output_shape:
        layer = layer.incoming[0]
    return layer.incoming[0] if isinstance(layer, DenseLayer) else output
