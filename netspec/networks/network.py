"""`Network`: any graph of layers, as a model.

A network whose inputs have shapes is *built*: it has layers and values, and can predict. One
without is only a description, which a policy, critic or regressor completes. Those take any
`NetworkLike`, and ask `blueprint_of` for its layers and `first_values_of` for its values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from netspec.copies.serializable import Serializable
from netspec.core import plain
from netspec.core.errors import NetspecError, SpecError, expected
from netspec.core.imports import no_autograph
from netspec.core.kinds import Kind, Name, Seed, is_list
from netspec.core.registry import register
from netspec.engine.evaluate import Evaluation
from netspec.engine.graph import Graph
from netspec.engine.overrides import overrides
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import Layer
from netspec.layers.base import Params, declared_params
from netspec.networks.blueprint import Blueprint
from netspec.networks.nodes import dump_layer_specs, read_layer_spec
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized

N = TypeVar("N", bound="Network")


def _as_list(value: Any) -> list[Any]:
    return list(value) if is_list(value) else [value]


LayerList = Annotated[Any, Kind(_as_list, {"$ref": "#/$defs/layers"}, dump_layer_specs)]
OutputList = Annotated[Any, Kind(_as_list, {"type": ["array", "string", "integer"]})]


@register
class Network(LayersPowered, Serializable):
    """A graph of layers with its weights.

    ```python
    network = netspec.Network(
        [
            {"type": "input", "shape": [None, 4]},
            {"type": "dense", "num_units": 32, "nonlinearity": "relu"},
            {"type": "dense", "num_units": 2},
        ]
    )
    network.predict(np.zeros((5, 4)))  # [5, 2]
    ```

    Args:
        layers: A list of layer specs or `Layer` objects. Each spec is fed by the one before it,
            unless it has an `incoming`. If no input has a shape, the network has no weights yet,
            and the model that you pass it to supplies the shape.
        outputs: The output layers, or their names. The default is the last layer.
        name: A prefix for the layers' names, as in `name/layer`.
        seed: Makes the initial weights reproducible.
    """

    _read_layer = staticmethod(read_layer_spec)
    _described_only = False  # True if made from a spec in a model, which then draws the values
    _predict_in_c: Callable[..., Any] | None = None  # all of `predict` in one call, if it can be

    def __init__(
        self,
        layers: LayerList = (),
        outputs: OutputList | None = None,
        *,
        name: Name | None = None,
        seed: Seed | None = None,
    ) -> None:
        self.name = name
        self._seed = seed
        # The name of each layer object that was given. The network makes layers of its own, but
        # methods such as `get_output` still take the given ones.
        self._originals: Mapping[Layer, str] = {}
        self._blueprint = self._read_blueprint(layers, outputs)
        self._layers: dict[str, Layer] = {}
        self._built = all(node.shape for node in self._blueprint.inputs)
        if self._built:
            self._layers = self._blueprint.wire(f"{name}/" if name else "")
            self._power([self._layers[key] for key in self._blueprint.outputs], seed, {}, {})
        else:
            Parameterized.__init__(self, seed)
        # `quick_init` records the arguments from `locals()`. Specs and pickles must hold the
        # checked layer specs, even if objects were given.
        layers = self._blueprint.written
        outputs = self._blueprint.written_outputs
        Serializable.quick_init(self, locals())

    def _read_blueprint(self, layers: Sequence[Any], outputs: Sequence[Any] | None) -> Blueprint:
        """Makes the blueprint, from layer specs or layer objects. Objects also set `_originals`."""
        objects = [layer for layer in (*(outputs or ()), *layers) if isinstance(layer, Layer)]
        if objects:
            graph = Graph(objects)
            self._originals = graph.names
            if all(isinstance(layer, Layer) for layer in layers):
                output_layers = [graph.find(key) for key in outputs or layers[-1:]]
                return Blueprint.of_graph(graph, output_layers)
        return Blueprint(layers, outputs, self._read_layer)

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
        """Computes the network's output in NumPy, or a dict by name if it has several outputs.

        Args:
            inputs: A `[batch, ...]` array, or a dict of them by input name. A recurrent network
                takes `[batch, time, ...]`.
            initial_state: A recurrent network's hidden state before the first step.
            resets: `[batch, time]`, true where a step is the first of an episode.
        """
        is_plain_call = initial_state is None and resets is None
        if self._predict_in_c and is_plain_call and not self._storage.stale:
            output = self._predict_in_c(inputs, None)
            if output is not None:
                return output
        return self._predict_by_layers(inputs, initial_state=initial_state, resets=resets)

    def _predict_by_layers(self, inputs: Any, **mode: Any) -> Any:
        return self._one_or_dict(self.get_output(self._built_graph.outputs, inputs, **mode))

    def compile(self: N) -> N:
        """Makes `predict` run through generated C, as `Policy.compile` does. It returns `self`."""
        from netspec.ship.native.subgraphs import compile_outputs

        [compiled] = compile_outputs(self, self._built_graph.outputs)
        self._predict_in_c = compiled.whole_step if self._predicts_its_rows() else None
        return self

    def _predicts_its_rows(self) -> bool:
        """Whether `predict` gives just what the layers do."""
        return not overrides(self, "get_output")

    @no_autograph
    def predict_sym(self, inputs: Any, params: Array | None = None, **mode: Any) -> Any:
        """`predict` on tensors; see `get_output_sym` for `params` and the other arguments."""
        tensors = self.get_output_sym(self._built_graph.outputs, inputs, params, **mode)
        return self._one_or_dict(tensors)

    def unroll(
        self, inputs: Any, initial_state: Any = None, resets: Any = None
    ) -> tuple[Any, dict[str, Array]]:
        """Returns `(output, final_state)`: the result of `predict`, and the last hidden state.

        Pass `final_state` as the `initial_state` of the next call to continue the sequences.
        """
        feeds = self._feeds(inputs)
        subgraph = self._graph.subgraph(self._built_graph.outputs, list(feeds))
        evaluation = Evaluation(subgraph, self._values(NUMPY), NUMPY, initial_state, resets)
        arrays = evaluation(list(feeds.values()))
        return self._one_or_dict(arrays), evaluation.state

    def _one_or_dict(self, outputs: list[Array]) -> Array | dict[str, Array]:
        """A single output as it is, or several by the names that the user gave as `outputs`."""
        if len(outputs) == 1:
            return outputs[0]
        return dict(zip(self._blueprint.written_outputs, outputs, strict=True))

    def _find_layer(self, key: Layer | str) -> Layer:
        """Finds a layer by its name or its object.

        The key may also be a block's name, a name without the network's prefix, or a layer object
        that the constructor was given.
        """
        if isinstance(key, Layer):
            name = self._originals.get(key)
        else:
            name = self._blueprint.node_name(str(key))
        return self._layers[name] if name in self._layers else self._built_graph.find(key)

    @property
    def _built_graph(self) -> Graph:
        """The graph of layers. Raises if the network is only a description."""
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


def as_predicted(network: Network, outputs: list[Array]) -> Array | dict[str, Array]:
    """The outputs of the network's graph, in the form that `predict` gives."""
    return network._one_or_dict(outputs)


class FirstValues(NamedTuple):
    """Where a nested network's parameters start, in the model that takes it.

    Attributes:
        values: The parameters of each layer by its node's name, if the network has values.
        seed: Otherwise the seed to draw them from, if it has one. If not, the model's is used.
    """

    values: dict[str, Params] | None
    seed: int | None


def first_values_of(network: Network) -> FirstValues:
    """The values or the seed that `network` brings to a model that takes it."""
    if not network._built or network._described_only:
        return FirstValues(values=None, seed=network._seed)
    graph = graph_of(network)
    values = network.get_param_dict()
    by_node: dict[str, Params] = {}
    for name, layer in network._layers.items():
        by_node[name] = {own: values[graph.full_name(layer, own)] for own in declared_params(layer)}
    return FirstValues(values=by_node, seed=None)


def to_network(value: Any) -> Network:
    """A network from a network, its spec, a list of layers, or a user's own model of layers."""
    if isinstance(value, Network):
        return value
    if isinstance(value, LayersPowered):
        network = Network(outputs=graph_of(value).outputs)
        network.set_param_values(value.get_param_values())
        return network
    # A mapping is the spec of a whole network, unless its `type` names a single layer.
    if isinstance(value, Mapping) and not issubclass(plain.class_of(value, object, Network), Layer):
        network = to_network(plain.build(value, LayersPowered, default=Network))
    elif is_list(value) or isinstance(value, Mapping | Layer):
        network = _from_bare_layers(value)
    else:
        raise expected("a network, its spec, or a list of layers", value)
    network._described_only = True
    return network


def _from_bare_layers(layers: Any) -> Network:
    """A network from a layer or a list of them. Paths in errors leave out the key `layers`."""
    try:
        network = Network(layers)
    except SpecError as error:
        error.path = error.path[1:]
        raise
    network._blueprint.list_path = ()
    return network


def _dump_network(call: plain.Spec | str) -> plain.Spec | str:
    """In a group's record of a member, a shared network is its name."""
    return call if isinstance(call, str) else plain.dump_call(call)


NetworkLike = Annotated[
    Any, Kind(to_network, {"$ref": "#/$defs/network"}, _dump_network, plain.as_call)
]
"""Annotates an argument that takes whatever `to_network` does."""
