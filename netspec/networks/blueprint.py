"""A graph of layer specs, which can be checked with no input and then wired to any.

A `Network` wires its blueprint to inputs of its own. A policy, critic or regressor that takes the
network wires the same blueprint to its observations, so the two share no layer and no values.
"""

from collections.abc import Callable, Sequence
from typing import Any

from netspec.core import plain
from netspec.core.errors import FieldPath, SpecError, at, show
from netspec.core.kinds import each
from netspec.engine.graph import Graph, post_order
from netspec.layers import InputLayer, Layer
from netspec.networks.blocks import Expansion, full_name
from netspec.networks.nodes import (
    LayerSpec,
    Node,
    connect,
    count_layers,
    incoming_argument,
    read_layer_spec,
)
from netspec.specs import limits


class Blueprint:
    """Layer specs whose names, wiring and options are sound. Shapes are checked by `wire`.

    Args:
        layers: The user's list of layer specs.
        outputs: The names of the outputs; by default, the last layer.
        read: Turns one entry of `layers` into a `LayerSpec`.

    Attributes:
        written: The user's list of layers, checked. A block is one entry.
        written_outputs: The outputs' names as the user gave them, which may be those of blocks.
        nodes: The layers, with each block replaced by those that it stands for.
        outputs: The names of the nodes that are outputs.
        inputs: The nodes that are inputs.
        list_path: Where the list stands in the user's spec, for errors. None if netspec wrote it.
    """

    def __init__(
        self,
        layers: Sequence[Any],
        outputs: Sequence[Any] | None,
        read: Callable[[Any], LayerSpec] = read_layer_spec,
    ) -> None:
        self.list_path: FieldPath | None = ("layers",)
        with at("layers"):
            self.written = _read_all(layers, read)
            positions = list(range(len(self.written)))
            if not any(spec["type"] is InputLayer for spec in self.written):
                self.written.insert(0, _implied_input(self.written))
                positions.insert(0, 0)  # an error about that input points at the first entry
            connect(self.written, positions)
            self._expansion = Expansion(self.written, positions)
        self.nodes = list(self._expansion.nodes.values())
        self.inputs = [node for node in self.nodes if node.cls is InputLayer]
        self.written_outputs = self._read_outputs(outputs)
        self.outputs = tuple(map(self.node_name, self.written_outputs))
        self._order = self._checked_order()

    @staticmethod
    def of_graph(graph: Graph, outputs: Sequence[Layer]) -> "Blueprint":
        """Describes a graph of `Layer` objects as a blueprint, by their constructors' arguments."""
        specs = []
        for layer in graph.layers:
            spec = plain.as_call(layer) | {"name": graph.names[layer]}
            if layer.incoming:
                spec.pop(incoming_argument(type(layer)), None)
                spec["incoming"] = [graph.names[source] for source in layer.incoming]
            specs.append(spec)
        return Blueprint(specs, [graph.names[layer] for layer in outputs])

    def node(self, name: str) -> Node:
        return self._expansion.nodes[name]

    def node_name(self, name: str) -> str:
        """Turns a block's name into the name of its output node. Any other name stays as it is."""
        return self._expansion.node_name(name)

    def wire(
        self, prefix: str, source: Callable[[Node], Layer] | None = None, **output_options: Any
    ) -> dict[str, Layer]:
        """Makes a new `Layer` for each node, and gives them by the nodes' names.

        Args:
            prefix: Goes in front of each layer's name.
            source: Gives the layer that stands in for an input. By default it is an `InputLayer`.
            output_options: Override the options of the same names in each output layer.
        """
        layers: dict[str, Layer] = {}
        for node in self._order:
            with at(*self._path_of(node)):
                if node.cls is not InputLayer:
                    incoming = [layers[name] for name in node.incoming]
                    options = node.options | {"name": prefix + node.name}
                    if node.name in self.outputs:
                        options |= output_options
                    layer = node.cls(incoming[0] if len(incoming) == 1 else incoming, **options)
                elif source:
                    layer = source(node)
                else:
                    layer = InputLayer(node.shape, prefix + node.name)
            layers[node.name] = layer
        return layers

    def _read_outputs(self, outputs: Sequence[Any] | None) -> tuple[str, ...]:
        """The outputs' names, checked against the user's list. By default, its last layer's."""
        scope = {spec["name"]: spec["name"] for spec in self.written}
        with at("outputs"):
            return each(lambda name: full_name(name, scope), outputs or [self.written[-1]["name"]])

    def _checked_order(self) -> list[Node]:
        """Each node after those that feed it. Raises for a cycle, or a layer that feeds nothing."""
        nodes = self._expansion.nodes

        def incoming(name: str) -> list[str]:
            return nodes[name].incoming

        try:
            post_order(nodes, incoming)  # from every node, to find a cycle that no output reaches
        except SpecError as cycle:
            on_cycle = nodes[str(cycle.path[0])]  # `post_order` puts a node's name in the path
            raise SpecError(cycle.problem, self._path_of(on_cycle)) from None
        order = post_order(self.outputs, incoming)
        if len(order) < len(nodes):
            used = set(order)
            last_unused = next(node for node in reversed(self.nodes) if node.name not in used)
            raise SpecError(
                f"the layer {show(last_unused.name)} feeds nothing; "
                "remove it, name it as an incoming, or add it to outputs",
                self._path_of(last_unused),
            )
        return [nodes[name] for name in order]

    def _path_of(self, node: Node) -> FieldPath:
        """Where the user's spec has the node."""
        return () if self.list_path is None else (*self.list_path, *node.position)


def _read_all(layers: Sequence[Any], read: Callable[[Any], LayerSpec]) -> list[LayerSpec]:
    """Reads each entry. Raises if there is none, or if they expand to too many layers."""
    if len(layers) > limits.LAYERS:
        raise limits.too_many_layers()
    specs = list(each(read, layers))
    if not count_layers(specs):
        raise SpecError("expected at least one layer")
    return specs


def _implied_input(specs: Sequence[LayerSpec]) -> LayerSpec:
    """The input of a list that has none. It is called `input`, unless that name is taken."""
    is_taken = any(spec["name"] == "input" for spec in specs)
    return {"type": InputLayer, "name": None if is_taken else "input", "shape": None}
