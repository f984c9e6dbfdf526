"""Expands the blocks among a network's layer specs, which leaves a flat list of nodes.

A block `b` with the layers `[dense h]`, `repeat: 2` and `residual: true`, fed by `x`, becomes

    b/0/h = dense(x)      b/0 = sum(x, b/0/h)
    b/1/h = dense(b/0)    b/1 = sum(b/0, b/1/h)

and whatever names `b` gets `b/1`. Names have scopes, as a program's variables do: one is looked up
in its own repeat first, and then in the lists around it.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from netspec.core.errors import FieldPath, SpecError, at, expected, show, unknown
from netspec.core.kinds import to_name
from netspec.layers import ElemwiseSumLayer
from netspec.networks.nodes import BLOCK_INPUT, BlockLayer, LayerSpec, Node, options_of

Scope = ChainMap[str, str]
"""The full name of each layer that a spec can see, by the name that the spec calls it."""


class Expansion:
    """The nodes that a list of connected layer specs stands for.

    Args:
        positions: Each spec's index in the user's list, for errors.

    Attributes:
        nodes: By full name, in the order in which they were written.
    """

    def __init__(self, specs: Sequence[LayerSpec], positions: Sequence[int]) -> None:
        self.nodes: dict[str, Node] = {}
        self._block_outputs: dict[str, str] = {}
        self._taken: set[str] = set()  # the names of the nodes and of the blocks
        scope = ChainMap({spec["name"]: spec["name"] for spec in specs})
        for spec, position in zip(specs, positions, strict=True):
            self._add(spec, (position,), scope, {})
        if self._block_outputs:
            for node in self.nodes.values():  # only now, since a layer may name a later block
                node.incoming[:] = map(self.node_name, node.incoming)

    def node_name(self, name: str) -> str:
        """Turns a block's name into the name of its output node. Any other name stays as it is."""
        return self._block_outputs.get(name, name)

    def _add(
        self, spec: LayerSpec, position: FieldPath, scope: Scope, block_tags: dict[str, Any]
    ) -> None:
        """Adds a layer's node, or all of a block's. `block_tags` come from the blocks around it."""
        name = scope[spec["name"]]
        self._take(name, position)
        with at(*position, "incoming"):
            incoming = [full_name(source, scope) for source in spec.get("incoming", ())]
        options = options_of(spec)
        if block_tags:
            options["tags"] = block_tags | (options.get("tags") or {})
        node = Node(spec["type"], name, incoming, options, position)
        if node.cls is BlockLayer:
            self._add_block(node, scope)
        else:
            self.nodes[name] = node

    def _add_block(self, block: Node, scope: Scope) -> None:
        """Adds each repeat, fed by the one before, and notes which node is the block's output."""
        if len(block.incoming) != 1:
            hint = "a block's layers can name others, such as a mask"
            with at(*block.position, "incoming"):
                raise expected("one layer", block.incoming, hint)
        [latest] = block.incoming
        for repeat in range(block.options["repeat"]):
            latest = self._add_repeat(block, f"{block.name}/{repeat}", latest, scope)
        self._block_outputs[block.name] = self.node_name(latest)

    def _add_repeat(self, block: Node, prefix: str, source: str, scope: Scope) -> str:
        """Adds the block's layers once, fed by `source`, and gives the name of their output."""
        body = block.options["layers"]
        tags = block.options.get("tags") or {}
        full_names = {spec["name"]: f"{prefix}/{spec['name']}" for spec in body}
        inner_scope = scope.new_child(full_names | {BLOCK_INPUT: source})
        for index, spec in enumerate(body):
            self._add(spec, (*block.position, "layers", index), inner_scope, tags)
        last = full_names[body[-1]["name"]]
        if not block.options["residual"]:
            return last
        position = (*block.position, "residual")
        self._take(prefix, position)
        self.nodes[prefix] = Node(ElemwiseSumLayer, prefix, [source, last], {}, position)
        return prefix

    def _take(self, name: str, position: FieldPath) -> None:
        """Reserves a full name. Raises if a node or a block has it already."""
        if name in self._taken:
            raise SpecError(f"two layers are named {show(name)}", (*position, "name"))
        self._taken.add(name)


def full_name(written: Any, scope: Mapping[str, str]) -> str:
    """Looks up a name as the user wrote it, which may be a number. Raises if it is unknown."""
    name = to_name(written)
    if name not in scope:
        raise SpecError(unknown("layer", written, scope))
    return scope[name]
