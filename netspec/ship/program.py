"""A traced program: the one form of a model that the renderers for ONNX and C read.

A program is a list of `Node`s with no loops or branches. A node applies one primitive to the
results of earlier nodes, and gives one array whose shape and dtype are known. Only the first axis
can depend on the batch, and no node mixes its rows. So one program serves both a C function of one
row and an ONNX graph of any number. `relu(x @ W)`, for rows of 3 numbers, is

    number  op                  args    dims    batched
    0       Input("x")                  (1, 3)  True
    1       Constant(W)                 (3, 8)  False
    2       MatMul()            0, 1    (1, 8)  True
    3       Constant(0.0)               ()      False
    4       ElementWise.MAXIMUM 3, 2    (1, 8)  True

`ship.tracer` records programs. Every primitive is defined here, and a renderer takes them apart
with `match node.op`.
"""

import enum
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Dims = tuple[int, ...]
DType = np.dtype[Any]

BOOL: DType = np.dtype(bool)
INT: DType = np.dtype(np.int64)
FLOAT: DType = np.dtype(np.float32)

LARGEST_EXACT_INTEGER = 2**23
"""C holds integers as floats, in which those up to this size, and their sums, are exact."""


# Primitives with no arguments


@dataclass(frozen=True)
class Input:
    """An array that the caller passes. The label only tells it from the other inputs."""

    label: str


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that is known when the program is traced, such as an exported model's weights."""

    array: NDArray[Any]


NoiseKind = Literal["random_gumbel", "random_normal", "random_uniform"]


@dataclass(frozen=True)
class Draw:
    """Noise that the caller draws and passes. Compiled acting has these, and no export does.

    Attributes:
        kind: The method of a backend that draws it.
        number: Its place among the program's draws.
    """

    kind: NoiseKind
    number: int


# Primitives that compute entry by entry


class ElementWise(str, enum.Enum):
    """A function of each entry, with NumPy's broadcasting.

    A member's value names the function of NumPy, or of `netspec.ops`, that defines it. The
    arguments all have one dtype, apart from the condition of `WHERE`.
    """

    # From floats to a float
    ATAN = "atan"
    COS = "cos"
    DIVIDE = "divide"
    ERF = "erf"
    EXP = "exp"
    LOG = "log"
    LOG1P = "log1p"
    POWER = "power"
    RINT = "rint"
    SIN = "sin"
    SQRT = "sqrt"
    TANH = "tanh"
    RELU = "relu"  # only with `whole_activations`
    SIGMOID = "sigmoid"  # only with `whole_activations`

    # From floats to a float, or from integers to an integer
    ABS = "abs"
    ADD = "add"
    FMOD = "fmod"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    MULTIPLY = "multiply"
    NEGATIVE = "negative"
    SUBTRACT = "subtract"

    # From floats or integers to a bool
    EQUAL = "equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"

    # From bools to a bool
    AND = "logical_and"
    NOT = "logical_not"
    OR = "logical_or"

    WHERE = "where"  # of a condition, the value where it is true, and the value elsewhere
    CAST = "cast"  # to the node's dtype, as by NumPy's `astype`


# Primitives that only move entries


@dataclass(frozen=True)
class Slice:
    """Keeps the entries in one range along each axis. A range may run backwards."""

    ranges: tuple[range, ...]


@dataclass(frozen=True)
class Reshape:
    """Gives its argument the node's dims, in row-major order."""


@dataclass(frozen=True)
class Transpose:
    """Reorders the axes: axis `i` of the result is axis `axes[i]` of the argument."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Broadcast:
    """Repeats its argument up to the node's dims, and for every row if the node is batched."""


@dataclass(frozen=True)
class Concat:
    """Joins its arguments along an axis."""

    axis: int


@dataclass(frozen=True)
class Gather:
    """`table[indices]`, of those two arguments. An index that is out of range is `len(table)`."""


# Primitives that combine entries


@dataclass(frozen=True)
class Sum:
    """The sum over some axes, which stay with length 1."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Max:
    """The maximum over some axes, which stay with length 1."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class ArgMax:
    """The index of the first maximum along the last axis, which is dropped."""


@dataclass(frozen=True)
class Softmax:
    """The softmax along the last axis. Only with `whole_activations`."""


@dataclass(frozen=True)
class MatMul:
    """NumPy's `x @ y`, where each argument has two axes or more."""


@dataclass(frozen=True)
class Conv2D:
    """A convolution with no padding.

    Its arguments are images of `[batch, height, width, channels]` and filters of
    `[height, width, channels, count]`.
    """

    stride: tuple[int, ...]


@dataclass(frozen=True)
class Check:
    """Fails the whole program unless every entry of its argument is true. No node reads it."""


Primitive = (
    Input
    | Constant
    | Draw
    | ElementWise
    | Slice
    | Reshape
    | Transpose
    | Broadcast
    | Concat
    | Gather
    | Sum
    | Max
    | ArgMax
    | Softmax
    | MatMul
    | Conv2D
    | Check
)


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One primitive applied to earlier nodes, and the array that it gives.

    Nodes compare and hash by identity, and never change.

    Attributes:
        number: Its place in the order of tracing, so its arguments have lower numbers.
        dims: The result's shape for a batch of one row.
        batched: Whether the first axis grows with the batch: for n rows it is `n * dims[0]` long.
    """

    number: int
    op: Primitive
    args: tuple["Node", ...]
    dims: Dims
    dtype: DType
    batched: bool

    @property
    def size(self) -> int:
        """How many entries the result has for a batch of one row."""
        return math.prod(self.dims)


class State(NamedTuple):
    """The input and the output that carry an episode's state: float32, of `[batch, n]`.

    Zeros start an episode, and each call's `after` is the next call's `before`.
    """

    before: Node
    after: Node


class Program(NamedTuple):
    """One time step of a model.

    Attributes:
        inputs: The `Input` nodes, in order. Each has a name that no other input or output has.
        outputs: The nodes whose results the caller gets, by name.
        state: The episode's state, if the model has any. It is among neither of the above.
        checks: The `Check` nodes. One fails where the model's own method would raise, or where C
            could not give what NumPy does. A target that cannot report failure leaves them out.
    """

    inputs: dict[str, Node]
    outputs: dict[str, Node]
    state: State | None
    checks: list[Node]

    def nodes(self) -> list[Node]:
        """The nodes that give the outputs and the next state, in order, without the checks."""
        results = list(self.outputs.values())
        if self.state:
            results.append(self.state.after)
        return nodes_for(results)


def nodes_for(results: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
    """`results` and all that they depend on, in order. The search leaves out the `given` nodes."""
    needed: set[Node] = set()
    waiting = list(results)
    while waiting:
        node = waiting.pop()
        if node not in needed and node not in given:
            needed.add(node)
            waiting.extend(node.args)
    return sorted(needed, key=lambda node: node.number)
