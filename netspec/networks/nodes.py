"""A layer before it is a `Layer` object.

A `Layer` needs its input's shape, which a nested network learns only from the model that takes it.
So a network keeps its layers as data, in two forms:

- A `LayerSpec` is one entry of the user's list, checked. It may be a block, which holds more.
- A `Node` is one layer of the flat graph that is left when the blocks are expanded.

This module reads and writes the specs. `Blueprint` turns them into nodes, and those into layers.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from netspec.core import plain
from netspec.core.errors import FieldPath, SpecError, at, expected, show
from netspec.core.kinds import Flag, Forwarded, Kind, Size, each, is_list, means_none, to_name
from netspec.core.registry import register
from netspec.engine.graph import fill_names
from netspec.layers import InputLayer, Layer
from netspec.layers.base import Incoming, OutputShape
from netspec.specs import limits

LayerSpec = dict[str, Any]
"""As in `{"type": DenseLayer, "name": "h", "incoming": ["x"], "num_units": 4}`.

An input has no `incoming`. It is a plain dict because a network records it among its arguments,
and so pickles hold it.
"""

BLOCK_INPUT = "input"
"""Inside a block, the name of what feeds the repeat."""

_WIRING_KEYS = ("incoming", "name")


class Node(NamedTuple):
    """All that it takes to make one layer, once the layers that feed it are made.

    Attributes:
        cls: The layer's class.
        name: Its full name, which is `<block>/<repeat>/<layer>` inside a block.
        incoming: The full names of the nodes that feed it.
        options: The constructor's other arguments.
        position: Where the user's list has it, such as `(2, "layers", 0)`, for errors.
    """

    cls: type[Layer]
    name: str
    incoming: list[str]
    options: dict[str, Any]
    position: FieldPath

    @property
    def is_input(self) -> bool:
        return self.cls is InputLayer

    @property
    def shape(self) -> OutputShape | None:
        """The shape that an input declares, or None if it leaves that to the model."""
        return self.options["shape"]


def options_of(spec: LayerSpec) -> dict[str, Any]:
    """The layer's arguments, apart from its name and its incoming."""
    return {key: value for key, value in spec.items() if key not in ("type", *_WIRING_KEYS)}


def incoming_argument(cls: type) -> str:
    """What a layer's constructor calls its first argument. A user's may say `inputs`."""
    return next(iter(plain.signature_of(cls).parameters), "incoming")


def read_layer_spec(spec: Any) -> LayerSpec:
    """Checks one entry of a user's list: a mapping, or just the name of a type.

    A `name` that is left out becomes None, and an `incoming` becomes `[]`, for `connect` to fill.
    """
    if isinstance(spec, str):
        spec = {"type": spec}
    cls = plain.class_of(spec, Layer)
    signature = plain.signature_of(cls)
    if "name" not in signature.parameters and not signature.var_keyword:
        raise SpecError(
            f"{cls.__name__} must take `name` (or **options) and pass it to Layer "
            "to be part of a Network"
        )
    is_input = cls is InputLayer
    wiring_keys = ("name",) if is_input else (*_WIRING_KEYS, incoming_argument(cls))
    _, options = plain.read_call(spec, Layer, without=wiring_keys)
    checked = {"type": cls, "name": _read_name(spec)}
    if not is_input:
        checked["incoming"] = _read_incoming(spec)
    return checked | options


def _read_name(spec: Mapping[str, Any]) -> str | None:
    name = spec.get("name")
    with at("name"):
        return None if means_none(name) else to_name(name)


def _read_incoming(spec: Mapping[str, Any]) -> Sequence[str]:
    """The names under `incoming`, which may be one name, a list of names, or left out."""
    incoming: Any = spec.get("incoming")
    if isinstance(incoming, Layer):
        raise expected(
            "a layer's name", incoming, "give all the layers as objects, or all as specs"
        )
    if means_none(incoming):
        return []
    with at("incoming"):
        return each(to_name, incoming if is_list(incoming) else [incoming])


def dump_layer_specs(specs: Sequence[LayerSpec]) -> list[plain.Spec]:
    """The specs as plain data, each with its type, name and incoming first."""
    return list(each(_dump_layer_spec, specs))


def _dump_layer_spec(spec: LayerSpec) -> plain.Spec:
    call = plain.dump_call({"type": spec["type"], **options_of(spec)})
    dumped = {"type": call["type"], "name": spec["name"]}
    if "incoming" in spec:
        incoming = spec["incoming"]
        dumped["incoming"] = incoming[0] if len(incoming) == 1 else list(incoming)
    return dumped | call  # `call` adds the options, after the keys above


def connect(specs: Sequence[LayerSpec], positions: Sequence[int], feed: str | None = None) -> None:
    """Fills in what the specs left out, in place: a name, and the layer before as the incoming.

    Args:
        positions: Each spec's index in the user's list, for errors.
        feed: The name of what comes before the first spec, if anything does.
    """
    names = fill_names([(spec["type"], spec["name"]) for spec in specs])
    taken = {feed}
    previous = feed
    for spec, position, name in zip(specs, positions, names, strict=True):
        if name in taken:
            raise SpecError(f"two layers are named {show(name)}", (position, "name"))
        if spec["type"] is not InputLayer:
            if not spec["incoming"] and previous is None:
                problem = f"the first layer, {show(name)}, must be an input or name its incoming"
                raise SpecError(problem, (position, "incoming"))
            spec["incoming"] = list(spec["incoming"] or [previous])
        spec["name"] = name
        taken.add(name)
        previous = name


def count_layers(specs: Sequence[LayerSpec]) -> int:
    """How many layers the specs expand to, without expanding them. Raises above the limit."""
    total = 0
    for index, spec in enumerate(specs):
        with at(index):
            if spec["type"] is BlockLayer:
                sums = 1 if spec["residual"] else 0  # a residual repeat ends in a sum layer
                total += spec["repeat"] * (count_layers(spec["layers"]) + sums)
            else:
                total += 1
            if total > limits.LAYERS:
                raise limits.too_many_layers()
    return total


def _read_block_body(value: Any) -> list[LayerSpec]:
    """The `layers` of a block, checked and connected."""
    if not is_list(value) or not len(value):
        raise expected("a list of at least one layer", value)
    if len(value) > limits.LAYERS:
        raise limits.too_many_layers()
    limits.check_extent(value)
    specs = list(each(read_layer_spec, value))
    for index, spec in enumerate(specs):
        if spec["type"] is InputLayer:
            raise SpecError(
                f"a block holds no input layer; what feeds it is called {BLOCK_INPUT!r} there",
                (index,),
            )
    count_layers(specs)  # for its check of the limit
    connect(specs, range(len(specs)), BLOCK_INPUT)
    return specs


_BLOCK_BODY = Kind(_read_block_body, {"$ref": "#/$defs/layers"}, dump_layer_specs)


@register("block")
class BlockLayer(Layer):
    """`layers`, `repeat` times in a row, each time with its own weights.

    With `residual`, each repeat adds its input to its output. A block is only ever a spec: this
    class declares its options, and a network makes the layers that it stands for.
    """

    def __init__(
        self,
        incoming: Incoming,
        layers: Annotated[Any, _BLOCK_BODY],
        repeat: Size = 1,
        residual: Flag = False,
        **options: Forwarded,
    ) -> None:
        raise SpecError("a block is not a layer object; put its spec in a network's list of layers")
