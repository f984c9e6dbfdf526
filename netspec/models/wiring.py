"""The one builder of a policy's, critic's or regressor's graph.

A model's constructor adds its own layers with `linear`, and whole networks with `attach`. That
makes new layers from a network's blueprint, so no two models share a layer or its values. At the
end, `finish` gives what `LayersPowered._power` needs to make the graph and its vector.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, get_args

from netspec.core.errors import NetspecError, SpecError, at
from netspec.core.kinds import Name, Seed, Tags, mapping_of
from netspec.engine.param_tags import ParamTags
from netspec.layers import DenseLayer, FlattenLayer, Layer, ReshapeLayer
from netspec.layers.base import Params
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.blueprint import Blueprint
from netspec.networks.network import Network, blueprint_of, first_values_of
from netspec.networks.nodes import Node
from netspec.networks.stacks import INITIALIZERS

Source = Layer | Callable[[Node], Layer]
"""What feeds a nested network: one layer, or a layer for each of its inputs."""

_PARAM_TAGS = mapping_of(get_args(Tags)[1], "a mapping of patterns to tags")


class Handover(NamedTuple):
    """The arguments of `LayersPowered._power`, in order."""

    outputs: Sequence[Layer]
    seed: int | None
    own_seeds: dict[Layer, int]  # for the layers of a network that has a seed of its own
    given: dict[str, Params]  # by argument: the values that a network brought, by their full names
    param_tags: ParamTags | None


@dataclass(kw_only=True)
class Wiring:
    """Joins networks and layers into one graph. Its fields are options of every such model.

    Args:
        name: A label. It is not part of the parameters' names.
        seed: Makes the initial weights and all sampling reproducible.
        param_tags: Sets tags on the parameters whose names match an `fnmatch` pattern. For example,
            `{"feature_network/*": {"trainable": False}}` freezes the feature network. Later
            patterns win.
        hidden_W_init: The initializer of the hidden layers' weights. Like the next three, it
            applies to the layers that the model makes itself, not to a network that you pass.
        hidden_b_init: The initializer of the hidden layers' biases.
        output_W_init: The initializer of the output layer's weights.
        output_b_init: The initializer of the output layer's bias.
    """

    name: Name | None = None
    seed: Seed | None = None
    param_tags: Annotated[ParamTags, _PARAM_TAGS] | None = None
    hidden_W_init: Init = XAVIER
    hidden_b_init: Init = ZEROS
    output_W_init: Init = XAVIER
    output_b_init: Init = ZEROS

    def __post_init__(self) -> None:
        self._made: list[Network] = []  # by `stack`
        self._own_seeds: dict[Layer, int] = {}
        self._given: dict[str, Params] = {}
        self._finished = False
        self.std_layers: list[Layer] = []  # those whose output `init_std` sets

    def stack(self, kind: Callable[..., Network], size: int, **options: Any) -> Network:
        """A stock network, such as an `MLP`, with `size` outputs and the model's initializers."""
        initializers = {name: getattr(self, name) for name in INITIALIZERS}
        network = kind(size, **(initializers | options))
        self._made.append(network)
        return network

    def linear(self, incoming: Layer, size: int, name: str, **options: Any) -> Layer:
        """A dense layer with the model's initializers for outputs."""
        initializers: dict[str, Any] = {"W": self.output_W_init, "b": self.output_b_init}
        return DenseLayer(incoming, size, name=name, **(initializers | options))

    def attach(
        self,
        role: str,
        network: Network,
        source: Source,
        size: int | None = None,
        link: object = None,
    ) -> Layer:
        """Wires a copy of `network`, the argument called `role`, to `source`, and gives its output.

        `size` is the width that the output must have. A final nonlinearity that is `link`, such as
        the softmax of a network that should give logits, is left out.
        """
        blueprint = blueprint_of(network)
        prefix = f"{network.name or role}/"
        # An error names the argument only if the user gave that network.
        with at() if network in self._made else at(role):
            layers = _wired(blueprint, prefix, source, link)
            output = layers[blueprint.outputs[0]]
            if size is not None and output.output_shape != (None, size):
                raise SpecError(
                    f"expected an output of shape {(None, size)}, found {output.output_shape}"
                )

        # The copy starts from the network's values if it has any, or else from its seed.
        made = {name: layer for name, layer in layers.items() if not blueprint.node(name).is_input}
        first = first_values_of(network)
        if first.values is not None:
            given: dict[str, Any] = {}
            for name in made:
                given |= {f"{prefix}{name}/{key}": x for key, x in first.values[name].items()}
            self._given[role] = given
        elif first.seed is not None:
            self._own_seeds |= dict.fromkeys(made.values(), first.seed)
        return output

    def finish(self, outputs: Sequence[Layer]) -> Handover:
        """Ends the wiring, and lets go of the networks and their values."""
        if self._finished:
            raise NetspecError(
                "this model's graph is complete already; a constructor hands it over once"
            )
        handover = Handover(outputs, self.seed, self._own_seeds, self._given, self.param_tags)
        self._given = {}
        self._made = []
        self._finished = True
        return handover


def _wired(blueprint: Blueprint, prefix: str, source: Source, link: object) -> dict[str, Layer]:
    """New layers, by their nodes' names, for a network with one output. See `Wiring.attach`."""
    if len(blueprint.outputs) != 1:
        raise SpecError(f"expected one output, found {list(blueprint.outputs)}", ("outputs",))
    if isinstance(source, Layer):
        if len(blueprint.inputs) != 1:
            raise SpecError(f"expected one input, found {[node.name for node in blueprint.inputs]}")
        source = functools.partial(in_shape, source)
    last = blueprint.node(blueprint.outputs[0])
    if link and last.options.get("nonlinearity") is link:
        return blueprint.wire(prefix, source, nonlinearity=None)
    return blueprint.wire(prefix, source)


def in_shape(source: Layer, node: Node, natural: tuple[int, ...] | None = None) -> Layer:
    """`source`, reshaped to the rows that the input `node` declares, or else to `natural` ones."""
    found = source.output_shape[1:]
    wanted = found if natural is None else natural
    if node.shape:
        wanted = node.shape[1:]
    if math.prod(wanted) != math.prod(found):
        raise SpecError(
            f"the input {node.name!r} declares rows of shape {wanted}, "
            f"but is fed {natural or found}"
        )
    return source if wanted == found or not wanted else ReshapeLayer(source, wanted)


def as_vector(layer: Layer) -> Layer:
    return layer if len(layer.output_shape) == 2 else FlattenLayer(layer)


def last_hidden(output: Layer) -> Layer:
    """The input of the dense layer that makes `output`; `output` itself if no single one does.

    It looks back through layers that keep the shape, such as a final nonlinearity.
    """
    layer = output
    while not isinstance(layer, DenseLayer):
        if len(layer.incoming) != 1 or layer.input_shape != layer.output_shape:
            return output
        layer = layer.incoming[0]
    return layer.incoming[0]
