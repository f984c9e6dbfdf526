"""The record of one trace: each distinct node once, in the order in which it was first taken."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ship.program import (
    BOOL,
    FLOAT,
    Broadcast,
    Check,
    Constant,
    Dims,
    Draw,
    DType,
    ElementWise,
    Node,
    NoiseKind,
    Primitive,
)


class TraceError(NetspecError):
    """A formula does what no program can, since its nodes are fixed and treat rows apart."""


def mixes_rows(what: str) -> TraceError:
    return TraceError(f"{what} moves or mixes the rows of the batch")


class Tape:
    """The nodes so far. Asking for a node that is already here gives that one again.

    Attributes:
        for_c: Whether the program becomes C, which runs the checks and holds integers as floats.
            The few formulas that differ for C read this.
        whole_activations: Whether relu, sigmoid and softmax each stay one node, for a target that
            has them. Otherwise their formulas are traced.
        checks: The `Check` nodes, in order.
        draws: The `Draw` nodes, in order.
    """

    def __init__(self, *, for_c: bool = False, whole_activations: bool = False) -> None:
        self.for_c = for_c
        self.whole_activations = whole_activations
        self.checks: list[Node] = []
        self.draws: list[Node] = []
        self._nodes: dict[Hashable, Node] = {}

    def add(
        self, op: Primitive, args: Iterable[Node], dims: Iterable[int], dtype: DType, batched: bool
    ) -> Node:
        """The node that applies `op` to `args`, and gives an array of this shape and dtype."""
        node = Node(len(self._nodes), op, tuple(args), tuple(map(int, dims)), dtype, batched)
        what = op.array.tobytes() if isinstance(op, Constant) else op
        return self._nodes.setdefault((what, node.args, node.dims, dtype, batched), node)

    def constant(self, value: Any, dtype: DType) -> Node:
        """A NumPy array or a number as a constant of `dtype`."""
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype, order="C")
        return self.add(Constant(array), [], array.shape, dtype, batched=False)

    def cast(self, node: Node, dtype: DType) -> Node:
        """`node` in `dtype`. A constant stays a constant."""
        if node.dtype == np.float16:
            raise TraceError("it computes in float16")
        if node.dtype == dtype:
            return node
        if isinstance(node.op, Constant):
            return self.constant(node.op.array, dtype)
        return self.add(ElementWise.CAST, [node], node.dims, dtype, node.batched)

    def broadcast(self, node: Node, dims: Dims, batched: bool) -> Node:
        """`node`, repeated up to `dims` if it is smaller."""
        if node.dims == dims and node.batched == batched:
            return node
        return self.add(Broadcast(), [node], dims, node.dtype, batched)

    def draw(self, kind: NoiseKind, like: Node) -> Node:
        """New noise, in the shape of `like`."""
        node = self.add(Draw(kind, len(self.draws)), [], like.dims, FLOAT, like.batched)
        self.draws.append(node)
        return node

    def check(self, condition: Node) -> None:
        """Makes the program fail unless every entry of `condition` is true."""
        node = self.add(Check(), [condition], condition.dims, BOOL, condition.batched)
        if node not in self.checks:
            self.checks.append(node)
