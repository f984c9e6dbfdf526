"""Finds the groups of nodes that a runtime computes faster as one operator, such as Elu or Gemm.

A trace breaks each formula into primitives. To find one again, that formula is traced alone, and
its nodes are compared with those that lead to a node of the program. So none is written twice.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from netspec import ops
from netspec.ship.program import FLOAT, Concat, Constant, ElementWise, Input, Node, Slice, Sum
from netspec.ship.tracer import Tape, TracedArray, new_input


class Taken(NamedTuple):
    """The entries of `source` at some indices along an axis."""

    source: Node
    indices: list[int]
    axis: int


def argument_of(formula: Callable[[TracedArray], TracedArray], node: Node) -> Node | None:
    """The `x` for which `node` is `formula(x)`, if there is one. The formula is element-wise."""
    found = _arguments(_traced(formula, 1), node)
    return found[0] if found else None


def leaky_relu(node: Node) -> tuple[Node, float] | None:
    """The input and the slope, if `node` is a leaky ReLU."""
    found = _arguments(_traced(ops.leaky_relu, 2), node)
    slope = _number(found[1]) if found else None
    return (found[0], slope) if found and slope is not None and 0 < slope <= 1 else None


def dense(node: Node) -> list[Node] | None:
    """`x`, `W` and `b`, if `node` is a dense layer on vectors, with constant weights."""
    found = _arguments(_traced(ops.dense, 3), node)
    if not found:
        return None
    x, W, b = found
    is_constant = isinstance(W.op, Constant) and isinstance(b.op, Constant)
    fits = len(x.dims) == len(W.dims) == 2 and b.dims == W.dims[1:]
    return found if is_constant and fits else None


def mean(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    """The input and the axes, if `node` is a mean that keeps its axes."""
    match node:
        case Node(op=ElementWise.DIVIDE, args=(Node(op=Sum(axes), args=(x,)), count)):
            if _number(count) == math.prod(x.dims[axis] for axis in axes):
                return x, axes
    return None


def variance(node: Node) -> Node | None:
    """The mean of squares, if `node` is only that held at 0 or above, as in a layer norm."""
    held = argument_of(_at_least_zero, node)
    averaged = mean(held) if held else None
    return held if averaged and argument_of(ops.square, averaged[0]) else None


def taken(node: Node) -> Taken | None:
    """What `node` takes, if it joins slices of one array along the axis that they were cut on."""
    if not isinstance(node.op, Concat):
        return None
    axis = node.op.axis
    source = next(iter(node.args[0].args), None)
    indices: list[int] = []
    for part in node.args:
        if not isinstance(part.op, Slice) or part.args[0] is not source:
            return None
        ranges = part.op.ranges
        if any(kept != range(source.dims[i]) for i, kept in enumerate(ranges) if i != axis):
            return None
        indices += ranges[axis]
    return Taken(source, indices, axis) if source else None


def _at_least_zero(x: TracedArray) -> TracedArray:
    return ops.maximum(x, 0.0)


def _number(node: Node) -> float | None:
    """The value of a constant with no axes."""
    return float(node.op.array) if isinstance(node.op, Constant) and not node.dims else None


@functools.cache
def _traced(formula: Callable[..., TracedArray], arity: int) -> Node:
    """The last node of `formula`, on inputs whose labels are their positions."""
    tape = Tape(whole_activations=True)
    return formula(*(new_input(tape, str(i), (1, 1), batched=False) for i in range(arity))).node


def _arguments(formula: Node, node: Node) -> list[Node] | None:
    """The nodes that stand where `formula` has its inputs, if `node` is that formula of floats."""
    bound: dict[str, Node] = {}

    def matches(pattern: Node, candidate: Node) -> bool:
        if isinstance(pattern.op, Input):
            return bound.setdefault(pattern.op.label, candidate) is candidate
        if isinstance(pattern.op, Constant):
            return _number(pattern) == _number(candidate)
        return pattern.op == candidate.op and all(map(matches, pattern.args, candidate.args))

    if node.dtype != FLOAT or not matches(formula, node):
        return None
    return [bound[label] for label in sorted(bound)]
