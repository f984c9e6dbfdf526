"""The one builder of a policy's, critic's or regressor's graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from netspec.core.errors import NetspecError, SpecError, at
from netspec.core.kinds import Name, Seed, Tags, mapping_of
from netspec.engine.param_tags import ParamTags
from netspec.layers import DenseLayer, FlattenLayer, Layer, ReshapeLayer
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.networks.network import Network, blueprint_of, given_by
from netspec.networks.nodes import Node
from netspec.networks.stacks import INITIALIZERS

Source = Layer | Callable[[Node], Layer]
"""What feeds a nested network: one layer, or a layer for each of its inputs."""

_PARAM_TAGS = mapping_of(get_args(Tags)[1], "a mapping of patterns to tags")


@dataclass(kw_only=True)
class Wiring:
    """Joins networks and layers into one graph with one vector. Its fields are options of every such model.

    Args:
        name: A label; it is not part of the parameters' names.
        seed: Makes the first values and all random draws repeatable.
        param_tags: Sets the tags of the parameters whose names match each `fnmatch` pattern, as in
            `{"feature_network/*": {"trainable": False}}`. Later patterns win.
        hidden_W_init: With the other three, the initializers of the layers that the model makes itself.
    """

    name: Name | None = None
    seed: Seed | None = None
    param_tags: Annotated[ParamTags, _PARAM_TAGS] | None = None
    hidden_W_init: Init = XAVIER
    hidden_b_init: Init = ZEROS
    output_W_init: Init = XAVIER
    output_b_init: Init = ZEROS

    def __post_init__(self) -> None:
        self._made: list[Network] = []
        self._own_seeds: dict[Layer, int] = {}
        self._given: dict[str, dict[str, Any]] = {}
        self._finished = False
        self.std_layers: list[Layer] = []  # those whose output `init_std` sets

    def stack(self, kind: Callable[..., Network], size: int, **options: Any) -> Network:
        """The description of one of the usual networks, with the model's initializers."""
        self._made.append(
            kind(size, **({name: getattr(self, name) for name in INITIALIZERS} | options))
        )
        return self._made[-1]

    def linear(self, incoming: Layer, size: int, name: str, **options: Any) -> Layer:
        """An output layer."""
        return DenseLayer(
            incoming,
            size,
            name=name,
            **({"W": self.output_W_init, "b": self.output_b_init} | options),
        )

    def attach(
        self, role: str, network: Network, source: Source, size: int | None = None, link: Any = None
    ) -> Layer:
        """Wires a copy of `network`, the argument called `role`, to `source`, and gives its output.

        `size` is the width that the output must have. A final nonlinearity that is `link`, such as the
        softmax of a network that should give logits, is left out.
        """
        blueprint, prefix = blueprint_of(network), f"{network.name or role}/"
        with at() if network in self._made else at(role):
            if len(blueprint.outputs) != 1:
                raise SpecError(
                    f"expected one output, found {list(blueprint.outputs)}", ("outputs",)
                )
            if isinstance(source, Layer) and len(blueprint.inputs) != 1:
                raise SpecError(
                    f"expected one input, found {[node.name for node in blueprint.inputs]}"
                )
            last = blueprint.node(blueprint.outputs[0])
            override = (
                {"nonlinearity": None} if link and last.options.get("nonlinearity") is link else {}
            )
            feed = source if callable(source) else lambda node: in_shape(source, node)
            layers = blueprint.wire(prefix, feed, **override)
            output = layers[last.name]
            if size is not None and output.output_shape != (None, size):
                raise SpecError(
                    f"expected an output of shape {(None, size)}, found {output.output_shape}"
                )
        own = {name: layer for name, layer in layers.items() if not blueprint.node(name).is_input}
        values, seed = given_by(network)
        if values is not None:
            self._given[role] = {
                f"{prefix}{name}/{key}": x for name in own for key, x in values[name].items()
            }
        elif seed is not None:
            self._own_seeds |= dict.fromkeys(own.values(), seed)
        return output

    def finish(self, outputs: Sequence[Layer]) -> tuple[Any, ...]:
        """Hands the graph over, as the arguments of `LayersPowered._power`."""
        if self._finished:
            raise NetspecError(
                "this model's graph is complete already; a constructor hands it over once"
            )
        given, self._given, self._made, self._finished = self._given, {}, [], True
        return outputs, self.seed, self._own_seeds, given, self.param_tags


def in_shape(source: Layer, node: Node, natural: tuple[int, ...] | None = None) -> Layer:
    """`source` in the shape that an input declares, or else in its `natural` one."""
    found = source.output_shape[1:]
    wanted = node.shape[1:] if node.shape else found if natural is None else natural
    if math.prod(wanted) != math.prod(found):
        raise SpecError(
            f"the input {node.name!r} declares rows of shape {wanted}, but is fed {natural or found}"
        )
    return source if wanted == found or not wanted else ReshapeLayer(source, wanted)


def as_vector(layer: Layer) -> Layer:
    return layer if len(layer.output_shape) == 2 else FlattenLayer(layer)


def last_hidden(output: Layer) -> Layer:
    """What feeds the dense layer that makes `output`; `output` itself if no single one does."""
    layer = output
    while (
        not isinstance(layer, DenseLayer)
        and len(layer.incoming) == 1
        and layer.input_shape == layer.output_shape
    ):
        layer = layer.incoming[0]
    return layer.incoming[0] if isinstance(layer, DenseLayer) else output
