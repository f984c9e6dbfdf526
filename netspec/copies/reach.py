"""The graph of all that a pickler would reach from some objects, and what in it needs a stand-in.

A stand-in is what the pickler is given in place of an object. A leaf, which is an object that does
not pickle, needs one. So does each container on the way to it, since the container must be given to
the pickler with another item, and the original must not be changed.

An object's "reduction" is what its `__reduce__` gives, and its "pieces" are the objects in that. It
"travels whole" if it is sure to pickle, so that its pieces need no check.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from netspec.copies.contents import is_flat_data
from netspec.copies.reductions import Reduction, take_apart, travels_whole
from netspec.core.nests import ATOMS


@dataclass(slots=True)
class Node:
    """One object.

    Attributes:
        reduction: How pickle would take it apart. None if it travels whole, or is a leaf.
        needs_stand_in: Whether it is a leaf that cannot travel as it is, or leads to one.
        holders: The nodes that have it among their `pieces`.
    """

    value: Any
    reduction: Reduction | None = None
    needs_stand_in: bool = False
    holders: list["Node"] = field(default_factory=list)

    def pieces(self) -> list[Any]:
        """The objects that it is taken apart into, except numbers and text."""
        pieces = self.reduction.pieces() if self.reduction else []
        return [piece for piece in pieces if type(piece) not in ATOMS]


class Reach:
    """A graph of objects that grows as more are explored. It stops at each model.

    Args:
        is_settled: Whether an object is to be left to the pickler as it is, without any check.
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

    def explore(self, root: object) -> Node:
        """The node of `root`. If it is new, all that it leads to is added."""
        if id(root) not in self.nodes:
            self.nodes[id(root)] = Node(root)
            pending = [self.nodes[id(root)]]
            while pending:
                pending += self._expand(pending.pop())
        return self.nodes[id(root)]

    def within(self, root: object, stops: Callable[[Node], bool] = lambda node: False) -> set[int]:
        """The ids of all that `root` leads to, without entering a node where `stops` says so."""
        found = {id(root)}
        pending = [self.explore(root)]
        while pending:
            node = pending.pop()
            if node.reduction and not stops(node):
                new = {id(piece) for piece in node.pieces()} - found
                found |= new
                pending += [self.nodes[key] for key in new]
        return found

    def _expand(self, node: Node) -> list[Node]:
        """Sets the node's reduction, adds its pieces to the graph, and returns their new nodes.

        If it is a leaf, or one of its pieces needs a stand-in, it is marked as needing one.
        """
        value = node.value
        if self._is_settled(value):
            return []
        if travels_whole(value) and not self._is_or_holds_leaf_array(value):
            return []
        if id(value) not in self._arrays and not self._is_leaf(value):
            node.reduction = take_apart(value)
        if node.reduction is None or node.reduction.is_supplied:
            _mark_for_stand_in(node)
        new = []
        for piece in node.pieces():
            if id(piece) not in self.nodes:
                self.nodes[id(piece)] = Node(piece)
                new.append(self.nodes[id(piece)])
            piece_node = self.nodes[id(piece)]
            piece_node.holders.append(node)
            if piece_node.needs_stand_in:
                _mark_for_stand_in(node)
        return new

    def _is_or_holds_leaf_array(self, value: Any) -> bool:
        """Whether it is one of `arrays`, or a flat container with one of them as an item."""
        if not self._arrays or not is_flat_data(value):
            return id(value) in self._arrays
        items = value.values() if type(value) is dict else value
        return any(id(item) in self._arrays for item in items)


def _mark_for_stand_in(node: Node) -> None:
    """Sets `needs_stand_in` on the node, and on all that leads to it."""
    pending = [node]
    while pending:
        node = pending.pop()
        if not node.needs_stand_in:
            node.needs_stand_in = True
            pending += node.holders
