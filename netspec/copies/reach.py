"""All that a pickler would reach from some objects, and which of it needs a stand-in."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from netspec.copies.contents import is_row
from netspec.copies.reductions import Reduction, take_apart, travels_whole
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
        is_settled: Whether an object needs no look, though `travels_whole` does not say so.
        is_leaf: Whether an object counts as a leaf, whatever pickle could do with it.
        arrays: The ids of arrays that count as leaves too.
    """

    def __init__(
        self,
        is_settled: Callable[[Any], bool],
        is_leaf: Callable[[Any], bool],
        arrays: Collection[int],
    ) -> None:
        self.nodes: dict[int, Node] = {}
        self._is_settled = is_settled
        self._is_leaf = is_leaf
        self._arrays = arrays

    def explore(self, root: Any) -> Node:
        if id(root) in self.nodes:
            return self.nodes[id(root)]
        self.nodes[id(root)] = Node(root)
        pending = [self.nodes[id(root)]]
        while pending:
            pending += self._open(pending.pop())
        return self.nodes[id(root)]

    def within(self, root: Any, stops: Callable[[Node], bool]) -> set[int]:
        """The ids of all that an explored object leads to, short of the insides of nodes where `stops` says so."""
        found = {id(root)}
        nodes = [self.explore(root)]
        for node in nodes:
            parts = node.reduction.parts() if node.reduction and not stops(node) else []
            new = {id(part) for part in parts if type(part) not in ATOMS} - found
            nodes += [self.nodes[key] for key in new]
            found |= new
        return found

    def _is_or_holds_leaf_array(self, value: Any) -> bool:
        if not self._arrays or not is_row(value):
            return id(value) in self._arrays
        return any(
            id(x) in self._arrays for x in (value.values() if type(value) is dict else value)
        )

    def _open(self, node: Node) -> list[Node]:
        """Takes one object apart, and gives the nodes of those parts that are new."""
        value = node.value
        if self._is_settled(value) or (
            travels_whole(value) and not self._is_or_holds_leaf_array(value)
        ):
            return []
        is_leaf = id(value) in self._arrays or self._is_leaf(value)
        node.reduction = None if is_leaf else take_apart(value)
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
