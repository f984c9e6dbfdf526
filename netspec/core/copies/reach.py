"""All that a pickler would reach from some objects, and which of it needs a stand-in."""

from dataclasses import dataclass, field
from typing import Any

from netspec.core.copies.reductions import Reduction, take_apart, travels_whole
from netspec.core.nests import ATOMS


@dataclass(slots=True)
class Node:
    """One object.

    Attributes:
        reduction: How pickle would take it apart. None if it travels whole, or is a leaf.
        needs_stand_in: Whether it is a leaf that cannot travel as it is, or leads to one.
    """

    value: Any
    reduction: Reduction | None = None
    needs_stand_in: bool = False
    holders: list["Node"] = field(default_factory=list)


class Reach:
    """A graph of objects that grows as more are explored. It stops at each model.

    Args:
        settled: The ids of objects that need no look, since the caller has their copies already.
        leaf_types: Classes whose instances count as leaves.
    """

    def __init__(self, settled: Any, leaf_types: tuple[type, ...]) -> None:
        self.nodes: dict[int, Node] = {}
        self._settled = settled
        self._leaf_types = leaf_types

    def explore(self, root: Any) -> Node:
        if id(root) in self.nodes:
            return self.nodes[id(root)]
        self.nodes[id(root)] = Node(root)
        pending = [self.nodes[id(root)]]
        while pending:
            pending += self._open(pending.pop())
        return self.nodes[id(root)]

    def require_stand_in(self, leaf: Any) -> None:
        _mark(self.explore(leaf))

    def _open(self, node: Node) -> list[Node]:
        """Takes one object apart, and gives the nodes of those parts that are new."""
        value = node.value
        if id(value) in self._settled or travels_whole(value):
            return []
        node.reduction = None if isinstance(value, self._leaf_types) else take_apart(value)
        if node.reduction is None or not node.reduction.is_pickle_s_own:
            _mark(node)
        new = []
        for part in node.reduction.parts() if node.reduction else ():
            if type(part) in ATOMS:
                continue
            if id(part) not in self.nodes:
                new.append(self.nodes.setdefault(id(part), Node(part)))
            self.nodes[id(part)].holders.append(node)
            if self.nodes[id(part)].needs_stand_in:
                _mark(node)
        return new


def _mark(node: Node) -> None:
    """Marks it, and all that leads to it, as needing a stand-in."""
    pending = [node]
    while pending:
        node = pending.pop()
        if not node.needs_stand_in:
            node.needs_stand_in = True
            pending += node.holders
