"""A graph as a flat list of layer specs, which can be checked with no input and then wired to any."""

from collections.abc import Callable, Sequence
from typing import Any

from netspec.core import plain
from netspec.core.errors import FieldPath, SpecError, at, expected, show, unknown
from netspec.core.kinds import each, is_list, means_none, to_name
from netspec.engine.graph import Graph, fill_names, post_order
from netspec.layers import InputLayer, Layer
from netspec.specs import limits

Node = dict[str, Any]
"""A layer's class under `type`, its `name`, the names of its `incoming`, and its other arguments, checked."""

_WIRING = ("incoming", "name")


class Blueprint:
    """Layer specs whose names, wiring and options are known to be sound. Shapes are checked by `wire`."""

    def __init__(self, layers: Sequence[Any], outputs: Sequence[Any] | None, read: Any = None) -> None:
        self.field: FieldPath | None = ("layers",)  # where the list stands in the user's spec, if it does
        with at("layers"):
            if len(layers) > limits.LAYERS:
                raise limits.too_many_layers()
            self.nodes = list(each(read or _read, layers))
            self._position = list(range(len(self.nodes)))  # in the user's list, for errors
            if not self.nodes:
                raise SpecError("expected at least one layer")
            self._connect()
        with at("outputs"):
            self.outputs = each(self._known, outputs or [self.nodes[-1]["name"]])
        self._order = self._sorted()
        self.inputs = [node for node in self.nodes if node["type"] is InputLayer]

    @staticmethod
    def of_graph(graph: Graph, outputs: Sequence[Layer]) -> "Blueprint":
        names = graph.names
        nodes = [plain.as_call(layer) | {"name": names[layer]} for layer in graph.layers]
        for node, layer in zip(nodes, graph.layers, strict=True):
            if layer.incoming:
                node.pop(_incoming_argument(type(layer)), None)
                node["incoming"] = [names[source] for source in layer.incoming]
        return Blueprint(nodes, [names[layer] for layer in outputs])

    def _connect(self) -> None:
        """Names every layer, and feeds each from the one before unless it says otherwise."""
        nodes = self.nodes
        if all(node["type"] is not InputLayer for node in nodes):
            taken = any(node["name"] == "input" for node in nodes)
            nodes.insert(0, {"type": InputLayer, "name": None if taken else "input", "shape": None})
            self._position.insert(0, 0)
        self._index: dict[str, int] = {}
        for index, name in enumerate(fill_names([(node["type"], node["name"]) for node in nodes])):
            if self._index.setdefault(name, index) != index:
                raise SpecError(f"two layers are named {show(name)}", (self._position[index], "name"))
            nodes[index]["name"] = name
        for index, node in enumerate(nodes):
            if node["type"] is not InputLayer:
                with at(self._position[index], "incoming"):
                    if not node["incoming"] and index == 0:
                        raise SpecError(f"the first layer, {show(node['name'])}, must be an input or name its incoming")
                    node["incoming"] = [self._known(name) for name in node["incoming"]] or [nodes[index - 1]["name"]]

    def _known(self, name: Any) -> str:
        if to_name(name) not in self._index:
            raise SpecError(unknown("layer", name, self._index))
        return to_name(name)

    def _sorted(self) -> list[str]:
        def incoming(name: str) -> Any:
            return self.nodes[self._index[name]].get("incoming", ())

        try:
            post_order(self._index, incoming)
        except SpecError as error:  # a cycle, with the name of a layer on it
            raise SpecError(error.problem, self.path_of(str(error.path[0]))) from None
        order = post_order(self.outputs, incoming)
        for name in sorted(self._index.keys() - set(order), key=self._index.__getitem__)[-1:]:
            problem = f"the layer {show(name)} feeds nothing; remove it, name it as an incoming, or add it to outputs"
            raise SpecError(problem, self.path_of(name))
        return order

    def path_of(self, name: str) -> FieldPath:
        return () if self.field is None else (*self.field, self._position[self._index[name]])

    def wire(self, prefix: str, source: Callable[[Node], Layer] | None = None, **last: Any) -> dict[str, Layer]:
        """Makes the layers, by their names here. `source` stands in for each input; `last` overrides the outputs'."""
        layers: dict[str, Layer] = {}
        for name in self._order:
            node = self.nodes[self._index[name]]
            cls, arguments = node["type"], {key: value for key, value in node.items() if key not in ("type", *_WIRING)}
            with at(*self.path_of(name)):
                if cls is InputLayer:
                    layers[name] = source(node) if source else InputLayer(node["shape"], prefix + name)
                    continue
                incoming = [layers[other] for other in node["incoming"]]
                arguments |= {"name": prefix + name, **(last if name in self.outputs else {})}
                layers[name] = cls(incoming[0] if len(incoming) == 1 else incoming, **arguments)
        return layers

    def node(self, name: str) -> Node:
        return self.nodes[self._index[name]]


def as_made(node: Node) -> Node:
    """Reads a node that netspec wrote from checked options, to be fed by the one before."""
    return node if node["type"] is InputLayer else {**node, "incoming": []}


def _incoming_argument(cls: type) -> str:
    return next(iter(plain.signature_of(cls).parameters), "incoming")


def _read(spec: Any) -> Node:
    if isinstance(spec, str):
        spec = {"type": spec}
    cls = plain.class_of(spec, Layer)
    signature = plain.signature_of(cls)
    if "name" not in signature.parameters and not signature.var_keyword:
        raise SpecError(f"{cls.__name__} must take `name` (or **options) and pass it to Layer to be part of a Network")
    wiring = ("name",) if cls is InputLayer else (*_WIRING, _incoming_argument(cls))
    _, options = plain.read_call(spec, Layer, without=wiring)
    with at("name"):
        node = {"type": cls, "name": None if means_none(spec.get("name")) else to_name(spec["name"])}
    if cls is not InputLayer:
        incoming = spec.get("incoming")
        if isinstance(incoming, Layer):
            raise expected("a layer's name", incoming, "give all the layers as objects, or all as specs")
        with at("incoming"):
            node["incoming"] = (
                [] if means_none(incoming) else each(to_name, incoming if is_list(incoming) else [incoming])
            )
    return node | options


def dump_nodes(nodes: Sequence[Node]) -> list[plain.Spec]:
    def dump(node: Node) -> plain.Spec:
        spec = plain.dump_call({key: value for key, value in node.items() if key not in _WIRING})
        wiring = {"name": node["name"]}
        if "incoming" in node:
            wiring["incoming"] = node["incoming"][0] if len(node["incoming"]) == 1 else list(node["incoming"])
        return {"type": spec["type"], **wiring, **spec}

    return list(each(dump, nodes))
