"""A C function's body before it is text: what `plan` makes, and `scratch` and `loops` read.

A statement is one nest of loops. It reads expressions, each of which gives a number for every
position of those loops.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from netspec.ship.program import Dims, Max, Sum


class View(NamedTuple):
    """A way to read or write a C array: position `(i, j)` is at `offset + i * s0 + j * s1`.

    The strides go with the last axes of a position, and an axis of length 1 has stride 0. So a
    view broadcasts as a NumPy array does. If the array cannot simply be indexed, `access` is the C
    for an entry, with a `{}` for the array, for an index, and for a constant to add to that.
    """

    array: str
    offset: int
    strides: tuple[int, ...]
    access: str = ""


def row_major_strides(dims: Dims) -> tuple[int, ...]:
    """The strides of a contiguous array: `(12, 4, 1)` for `(2, 3, 4)`, and 0 for a length of 1."""
    return tuple(
        math.prod(dims[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(dims)
    )


class Number(NamedTuple):
    """The same number at every position, as a C literal."""

    literal: str


class Formula(NamedTuple):
    """An element-wise function of other expressions, computed where it is read.

    Attributes:
        template: C, with a `{}` for each operand.
        depth: How many formulas deep it is, itself included.
    """

    template: str
    operands: tuple["Expression", ...]
    depth: int


Expression = View | Number | Formula


class Assign(NamedTuple):
    """`target = source`, at each position of `dims`."""

    target: View
    source: Expression
    dims: Dims


class Require(NamedTuple):
    """Returns 1 from the function if `condition` is 0 at any position of `dims`."""

    condition: Expression
    dims: Dims


class Reduce(NamedTuple):
    """Writes the sum or maximum of `source`, which has `dims`, over the axes of `op`."""

    target: View
    source: Expression
    dims: Dims
    op: Sum | Max


class FindLargest(NamedTuple):
    """Writes the index of the largest entry of `source`, which has `dims`, along its last axis."""

    target: View
    source: View
    dims: Dims


class LookUp(NamedTuple):
    """`target = table[indices]`, at each position of `dims`."""

    target: View
    table: View
    indices: View
    dims: Dims


class Product(NamedTuple):
    """A matrix product or a convolution: `target[i, j]` is the sum of `x[i, k] * weights[i, k, j]`.

    `(i, j)` runs over `dims`, with `j` on the last axis, and `k` runs over `summed_dims`.
    Each sum starts at `bias[j]`, if there is one.
    """

    target: View
    x: View
    weights: View
    dims: Dims
    summed_dims: Dims
    bias: View | None = None


Statement = Assign | Require | Reduce | FindLargest | LookUp | Product


def views_of(part: Statement | Expression) -> Iterator[View]:
    """Each view that a statement writes or reads, the target first, also within its formulas."""
    if isinstance(part, View):
        yield part
    for field in part.operands if isinstance(part, Formula) else part:
        if isinstance(field, View | Formula):
            yield from views_of(field)
