"""Any graph of layers, as a model."""

from collections.abc import Mapping
from typing import Annotated, Any

from netspec.copies.serializable import Serializable
from netspec.core import plain
from netspec.core.errors import NetspecError, SpecError, expected
from netspec.core.imports import no_autograph
from netspec.core.kinds import Kind, Name, Seed, is_list
from netspec.core.registry import register
from netspec.engine.evaluate import Evaluation
from netspec.engine.graph import Graph
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.networks.blueprint import Blueprint
from netspec.networks.nodes import dump_nodes
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized


def _as_list(value: Any) -> list[Any]:
    return list(value) if is_list(value) else [value]


_LAYERS = Kind(_as_list, {"$ref": "#/$defs/layers"}, dump_nodes)
_OUTPUTS = Kind(_as_list, {"type": ["array", "string", "integer"]})


@register
class Network(LayersPowered, Serializable):
    """A graph of layers with its values.

    Args:
        layers: Layer specs, each fed by the one before unless its `incoming` says otherwise; or layer objects. If no
            input has a shape, the network is only a description, for the model that takes it to complete.
        outputs: The output layers or their names; by default, the last layer.
        name: Goes in front of each layer's name, as `name/layer`.
        seed: Makes the first values repeatable.
    """

    _read_layer: Any = None
    _described_only = False  # made from a nested spec, so its owner draws the values

    def __init__(
        self,
        layers: Annotated[Any, _LAYERS] = (),
        outputs: Annotated[Any, _OUTPUTS] | None = None,
        *,
        name: Name | None = None,
        seed: Seed | None = None,
    ) -> None:
        self.name, self._seed = name, seed
        objects = [layer for layer in (*(outputs or ()), *layers) if isinstance(layer, Layer)]
        graph = Graph(objects) if objects else self._graph
        if objects and all(isinstance(layer, Layer) for layer in layers):
            self._blueprint = Blueprint.of_graph(
                graph, [graph.find(key) for key in outputs or layers[-1:]]
            )
        else:
            self._blueprint = Blueprint(layers, outputs, self._read_layer)
        self._built = all(node["shape"] for node in self._blueprint.inputs)
        self._layers = self._blueprint.wire(f"{name}/" if name else "") if self._built else {}
        self._originals = graph.names
        if self._built:
            self._power([self._layers[name] for name in self._blueprint.outputs], seed, {}, {})
        else:
            Parameterized.__init__(self, seed)
        layers, outputs = self._blueprint.written, self._blueprint.written_outputs
        Serializable.quick_init(self, locals())

    @property
    def layers(self) -> list[Layer]:
        """Every layer, in the order of the flat vector."""
        return list(self._built_graph.layers)

    @property
    def input_layer(self) -> Layer:
        """The first input."""
        return self._built_graph.inputs[0]

    @property
    def output_layer(self) -> Layer:
        """The first output."""
        return self._built_graph.outputs[0]

    def predict(self, inputs: Any, *, initial_state: Any = None, resets: Any = None) -> Any:
        """The output for `[batch, ...]`, or for a dict of inputs by name. Several outputs come as a dict by name.

        A recurrent network takes `[batch, time, ...]`; see `get_output` for the other arguments.
        """
        return self._named(
            self.get_output(
                self._built_graph.outputs, inputs, initial_state=initial_state, resets=resets
            )
        )

    @no_autograph
    def predict_sym(self, inputs: Any, params: Array | None = None, **mode: Any) -> Any:
        """`predict` on tensors; see `get_output_sym` for `params` and the other arguments."""
        return self._named(self.get_output_sym(self._built_graph.outputs, inputs, params, **mode))

    def unroll(
        self, inputs: Any, initial_state: Any = None, resets: Any = None
    ) -> tuple[Any, dict[str, Array]]:
        """What `predict` gives, and the cells' last state, from which a later call can go on."""
        feeds = self._feeds(inputs)
        program = self._graph.program(self._built_graph.outputs, list(feeds))
        evaluation = Evaluation(program, self._values(NUMPY), NUMPY, initial_state, resets)
        return self._named(evaluation(list(feeds.values()))), evaluation.state

    def _named(self, outputs: list[Array]) -> Any:
        return (
            outputs[0]
            if len(outputs) == 1
            else dict(zip(self._blueprint.written_outputs, outputs, strict=True))
        )

    def _find_layer(self, key: Layer | str) -> Layer:
        name = (
            self._originals.get(key)
            if isinstance(key, Layer)
            else self._blueprint.resolved(str(key))
        )
        return self._layers[name] if name in self._layers else self._built_graph.find(key)

    @property
    def _built_graph(self) -> Graph:
        if not self._built:
            raise NetspecError(
                f"this {type(self).__name__} has no input shape, so it is only a description; "
                "give it one, or pass it to a policy, critic or regressor"
            )
        return self._graph

    @property
    def _param_layout(self) -> Layout:
        return self._built_graph.layout


def blueprint_of(network: Network) -> Blueprint:
    return network._blueprint


def given_by(network: Network) -> tuple[dict[str, Params] | None, int | None]:
    """What a nested network says of its values: those of each layer if it has any, and the seed to draw them from."""
    if not network._built or network._described_only:
        return None, network._seed
    values = network.get_param_dict()
    return {
        name: graph_of(network).params_of(layer, values) for name, layer in network._layers.items()
    }, None


def to_network(value: Any) -> Network:
    """A network from a network, its spec, a list of layers, or a user's own model of layers."""
    if isinstance(value, Network):
        return value
    if isinstance(value, LayersPowered):
        network = Network(outputs=graph_of(value).outputs)
        network.set_param_values(value.get_param_values())
        return network
    if isinstance(value, Mapping) and not issubclass(plain.class_of(value, object, Network), Layer):
        network = to_network(plain.build(value, LayersPowered, default=Network))
    elif is_list(value) or isinstance(value, Mapping | Layer):
        try:
            network = Network(value)
        except SpecError as error:  # the list stands alone, with no key `layers`
            error.path = error.path[1:]
            raise
        network._blueprint.field = ()
    else:
        raise expected("a network, its spec, or a list of layers", value)
    network._described_only = True
    return network


NetworkLike = Annotated[
    Any, Kind(to_network, {"$ref": "#/$defs/network"}, plain.dump_call, plain.as_call)
]
