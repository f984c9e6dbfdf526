"""Layer specs as checked mappings, and back. A block holds a list of them."""

from collections.abc import Sequence
from typing import Annotated, Any

from netspec.core import plain
from netspec.core.errors import SpecError, at, expected, show
from netspec.core.kinds import Flag, Forwarded, Kind, Size, each, is_list, means_none, to_name
from netspec.core.registry import register
from netspec.engine.graph import fill_names
from netspec.layers import InputLayer, Layer
from netspec.layers.base import Incoming
from netspec.specs import limits

Node = dict[str, Any]
"""A layer's class under `type`, its `name`, the names of its `incoming`, and its other arguments, checked."""

WIRING = ("incoming", "name")
BLOCK_INPUT = "input"
"""Inside a block, the name of what feeds the repeat."""


def as_made(node: Node) -> Node:
    """Reads a node that netspec wrote from checked options, to be fed by the one before."""
    return node if node["type"] is InputLayer else {**node, "incoming": []}


def incoming_argument(cls: type) -> str:
    return next(iter(plain.signature_of(cls).parameters), "incoming")


def read_node(spec: Any) -> Node:
    if isinstance(spec, str):
        spec = {"type": spec}
    cls = plain.class_of(spec, Layer)
    signature = plain.signature_of(cls)
    if "name" not in signature.parameters and not signature.var_keyword:
        raise SpecError(
            f"{cls.__name__} must take `name` (or **options) and pass it to Layer to be part of a Network"
        )
    wiring = ("name",) if cls is InputLayer else (*WIRING, incoming_argument(cls))
    _, options = plain.read_call(spec, Layer, without=wiring)
    with at("name"):
        node = {
            "type": cls,
            "name": None if means_none(spec.get("name")) else to_name(spec["name"]),
        }
    if cls is not InputLayer:
        incoming = spec.get("incoming")
        if isinstance(incoming, Layer):
            raise expected(
                "a layer's name", incoming, "give all the layers as objects, or all as specs"
            )
        with at("incoming"):
            node["incoming"] = (
                []
                if means_none(incoming)
                else each(to_name, incoming if is_list(incoming) else [incoming])
            )
    return node | options


def dump_nodes(nodes: Sequence[Node]) -> list[plain.Spec]:
    def dump(node: Node) -> plain.Spec:
        spec = plain.dump_call({key: value for key, value in node.items() if key not in WIRING})
        wiring = {"name": node["name"]}
        if "incoming" in node:
            wiring["incoming"] = (
                node["incoming"][0] if len(node["incoming"]) == 1 else list(node["incoming"])
            )
        return {"type": spec["type"], **wiring, **spec}

    return list(each(dump, nodes))


def connect(nodes: Sequence[Node], positions: Sequence[int], first: str | None = None) -> None:
    """Names every node, and feeds each from the one before unless it says otherwise. `first` feeds the first."""
    taken, before = {first}, first
    for node, position, name in zip(
        nodes, positions, fill_names([(x["type"], x["name"]) for x in nodes]), strict=True
    ):
        if name in taken:
            raise SpecError(f"two layers are named {show(name)}", (position, "name"))
        if node["type"] is not InputLayer:
            if not node["incoming"] and before is None:
                problem = f"the first layer, {show(name)}, must be an input or name its incoming"
                raise SpecError(problem, (position, "incoming"))
            node["incoming"] = list(node["incoming"]) or [before]
        node["name"] = before = name
        taken.add(name)


def count_layers(nodes: Sequence[Node]) -> int:
    """How many layers the nodes expand to, found without expanding them. It raises above the limit."""
    total = 0
    for index, node in enumerate(nodes):
        with at(index):
            total += (
                node["repeat"] * (count_layers(node["layers"]) + node["residual"])
                if node["type"] is BlockLayer
                else 1
            )
            if total > limits.LAYERS:
                raise limits.too_many_layers()
    return total


def _to_body(value: Any) -> list[Node]:
    if not is_list(value) or not len(value):
        raise expected("a list of at least one layer", value)
    if len(value) > limits.LAYERS:
        raise limits.too_many_layers()
    limits.check_extent(value)
    nodes = list(each(read_node, value))
    for index, node in enumerate(nodes):
        if node["type"] is InputLayer:
            raise SpecError(
                f"a block holds no input layer; what feeds it is called {BLOCK_INPUT!r} there",
                (index,),
            )
    count_layers(nodes)
    connect(nodes, range(len(nodes)), BLOCK_INPUT)
    return nodes


_BODY = Kind(_to_body, {"$ref": "#/$defs/layers"}, dump_nodes)


@register("block")
class BlockLayer(Layer):
    """`layers`, `repeat` times in a row, each time with its own weights. With `residual`, each repeat adds its input.

    It is only ever a spec: a network makes the layers that it stands for.
    """

    def __init__(
        self,
        incoming: Incoming,
        layers: Annotated[Any, _BODY],
        repeat: Size = 1,
        residual: Flag = False,
        **options: Forwarded,
    ) -> None:
        raise SpecError("a block is not a layer object; put its spec in a network's list of layers")
