"""A graph as a flat list of layer specs, which can be checked with no input and then wired to any."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netspec.core import plain
from netspec.core.errors import FieldPath, SpecError, at, expected, show, unknown
from netspec.core.kinds import each, to_name
from netspec.engine.graph import Graph, post_order
from netspec.layers import ElemwiseSumLayer, InputLayer, Layer
from netspec.networks.nodes import (
    BLOCK_INPUT,
    WIRING,
    BlockLayer,
    Node,
    connect,
    count_layers,
    incoming_argument,
    read_node,
)
from netspec.specs import limits


class Blueprint:
    """Layer specs whose names, wiring and options are known to be sound. Shapes are checked by `wire`.

    Attributes:
        written: With `written_outputs`, the user's list, in which a block is one node.
        nodes: With `outputs`, the same with each block replaced by its layers, named `<block>/<repeat>/<layer>`.
        block_outputs: The name of the layer that gives each block's output.
    """

    def __init__(
        self, layers: Sequence[Any], outputs: Sequence[Any] | None, read: Any = None
    ) -> None:
        self.field: FieldPath | None = (
            "layers",
        )  # where the list stands in the user's spec, if it does
        self.nodes: list[Node] = []
        self.block_outputs: dict[str, str] = {}
        self._index: dict[str, int] = {}
        self._position: dict[str, FieldPath] = {}  # in the user's list, for errors
        with at("layers"):
            if len(layers) > limits.LAYERS:
                raise limits.too_many_layers()
            self.written = written = list(each(read or read_node, layers))
            if not count_layers(written):
                raise SpecError("expected at least one layer")
            positions = list(range(len(written)))
            if all(node["type"] is not InputLayer for node in written):
                taken = any(node["name"] == "input" for node in written)
                written.insert(
                    0, {"type": InputLayer, "name": None if taken else "input", "shape": None}
                )
                positions.insert(0, 0)
            connect(written, positions)
            names = {node["name"]: node["name"] for node in written}
            for node, position in zip(written, positions, strict=True):
                self._add(node, (position,), ChainMap(names), {})
        for node in self.nodes:  # only now, since a layer may name a later block
            if "incoming" in node:
                node["incoming"] = list(map(self.resolved, node["incoming"]))
        with at("outputs"):
            self.written_outputs = each(
                lambda name: _known(name, names), outputs or [written[-1]["name"]]
            )
        self.outputs = tuple(map(self.resolved, self.written_outputs))
        self._order = self._sorted()
        self.inputs = [node for node in self.nodes if node["type"] is InputLayer]

    @staticmethod
    def of_graph(graph: Graph, outputs: Sequence[Layer]) -> "Blueprint":
        names = graph.names
        nodes = [plain.as_call(layer) | {"name": names[layer]} for layer in graph.layers]
        for node, layer in zip(nodes, graph.layers, strict=True):
            if layer.incoming:
                node.pop(incoming_argument(type(layer)), None)
                node["incoming"] = [names[source] for source in layer.incoming]
        return Blueprint(nodes, [names[layer] for layer in outputs])

    def _add(
        self, node: Node, path: FieldPath, scope: ChainMap[str, str], tags: dict[str, Any]
    ) -> None:
        """Adds a node, or a block's. `scope` has the full name of each that it can see, and `tags` are its blocks'."""
        node = node | {"name": (name := scope[node["name"]])}
        if name in self._position:
            raise SpecError(f"two layers are named {show(name)}", (*path, "name"))
        self._position[name] = path
        if "incoming" in node:
            with at(*path, "incoming"):
                node["incoming"] = [_known(other, scope) for other in node["incoming"]]
        if tags:
            node["tags"] = tags | (node.get("tags") or {})
        if node["type"] is BlockLayer:
            self._expand(node, path, scope)
        else:
            self._index[name] = len(self.nodes)
            self.nodes.append(node)

    def _expand(self, block: Node, path: FieldPath, scope: ChainMap[str, str]) -> None:
        with at(*path, "incoming"):
            if len(block["incoming"]) != 1:
                raise expected(
                    "one layer",
                    block["incoming"],
                    "a block's layers can name others, such as a mask",
                )
        [source] = block["incoming"]
        for repeat in range(block["repeat"]):
            prefix = f"{block['name']}/{repeat}"
            own = {node["name"]: f"{prefix}/{node['name']}" for node in block["layers"]}
            inner = scope.new_child(own | {BLOCK_INPUT: source})
            for index, node in enumerate(block["layers"]):
                self._add(node, (*path, "layers", index), inner, block.get("tags") or {})
            ends = [source, own[block["layers"][-1]["name"]]]
            source = prefix if block["residual"] else ends[1]
            if block["residual"]:
                total = {"type": ElemwiseSumLayer, "name": prefix, "incoming": ends}
                self._add(
                    total,
                    (*path, "residual"),
                    ChainMap({name: name for name in (prefix, *ends)}),
                    {},
                )
        self.block_outputs[block["name"]] = self.resolved(source)

    def resolved(self, name: str) -> str:
        """The name of the layer that a layer's or a block's name stands for."""
        return self.block_outputs.get(name, name)

    def _sorted(self) -> list[str]:
        def incoming(name: str) -> Any:
            return self.nodes[self._index[name]].get("incoming", ())

        try:
            post_order(self._index, incoming)
        except SpecError as error:  # a cycle, with the name of a layer on it
            raise SpecError(error.problem, self.path_of(str(error.path[0]))) from None
        order = post_order(self.outputs, incoming)
        if unused := self._index.keys() - set(order):
            name = max(unused, key=self._index.__getitem__)
            problem = f"the layer {show(name)} feeds nothing; remove it, name it as an incoming, or add it to outputs"
            raise SpecError(problem, self.path_of(name))
        return order

    def path_of(self, name: str) -> FieldPath:
        return () if self.field is None else (*self.field, *self._position[name])

    def wire(
        self, prefix: str, source: Callable[[Node], Layer] | None = None, **last: Any
    ) -> dict[str, Layer]:
        """Makes the layers, by their names here. `source` stands in for each input; `last` overrides the outputs'."""
        layers: dict[str, Layer] = {}
        for name in self._order:
            node = self.nodes[self._index[name]]
            cls, arguments = (
                node["type"],
                {key: value for key, value in node.items() if key not in ("type", *WIRING)},
            )
            with at(*self.path_of(name)):
                if cls is InputLayer:
                    layers[name] = (
                        source(node) if source else InputLayer(node["shape"], prefix + name)
                    )
                    continue
                incoming = [layers[other] for other in node["incoming"]]
                arguments |= {"name": prefix + name, **(last if name in self.outputs else {})}
                layers[name] = cls(incoming[0] if len(incoming) == 1 else incoming, **arguments)
        return layers

    def node(self, name: str) -> Node:
        return self.nodes[self._index[name]]


def _known(name: Any, scope: Mapping[str, str]) -> str:
    if to_name(name) not in scope:
        raise SpecError(unknown("layer", name, scope))
    return scope[to_name(name)]
