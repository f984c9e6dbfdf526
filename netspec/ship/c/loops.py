"""The third stage of writing C: each statement as a nest of loops.

`Assign(target, source, dims=(1, 3))` becomes the following, since an axis of length 1 gets no loop.

    for (long i1 = 0; i1 < 3; i1++) {
      t0[i1] = (x0[i1] + 1.0f);
    }
"""

from collections.abc import Sequence

from netspec.ship.c.statements import (
    Assign,
    Expression,
    FindLargest,
    Formula,
    LookUp,
    Number,
    Product,
    Reduce,
    Require,
    Statement,
    View,
)
from netspec.ship.program import Sum

_TILE_WIDTH = 64  # how many sums of a product stay in registers

Position = Sequence[str]
"""The C expression for the index along each axis, such as `["0", "i1", "i2"]`."""

_NO_LOOP = "0"  # the index along an axis of length 1


def write_statement(statement: Statement) -> str:
    match statement:
        case Assign():
            return _assign(statement)
        case Require():
            return _require(statement)
        case Reduce():
            return _reduce(statement)
        case FindLargest():
            return _find_largest(statement)
        case LookUp():
            return _look_up(statement)
        case Product():
            return _product(statement)


def block(*lines: str) -> str:
    """The lines, indented, between braces."""
    indented = "\n".join(lines).replace("\n", "\n  ")
    return "{\n  " + indented + "\n}"


def _position(dims: Sequence[int]) -> list[str]:
    """A loop variable for each axis that needs a loop."""
    return [_NO_LOOP if length == 1 else f"i{axis}" for axis, length in enumerate(dims)]


def _loops(position: Position, dims: Sequence[int], *body: str) -> str:
    """`body` within a loop for each variable of `position`, the first one outermost."""
    text = "\n".join(body)
    for variable, length in zip(reversed(position), reversed(dims), strict=True):
        if variable != _NO_LOOP:
            text = f"for (long {variable} = 0; {variable} < {length}; {variable}++) {block(text)}"
    return text


def _at(expression: Expression, position: Position) -> str:
    """The C for the value of `expression` at `position`."""
    if isinstance(expression, Number):
        return expression.literal
    if isinstance(expression, Formula):
        return expression.template.format(*[_at(x, position) for x in expression.operands])
    return _entry(expression, position)


def _entry(view: View, position: Position) -> str:
    """The C for one entry of an array, such as `t0[i1 * 8 + i2 + 4]`."""
    last_axes = position[len(position) - len(view.strides) :]
    terms = []
    for index, stride in zip(last_axes, view.strides, strict=True):
        if stride != 0 and index != _NO_LOOP:
            terms.append(index if stride == 1 else f"{index} * {stride}")
    if view.offset or not terms:
        terms.append(str(view.offset))
    return f"{view.array}[{' + '.join(terms)}]"


def _assign(statement: Assign) -> str:
    target, source, dims = statement
    position = _position(dims)
    return _loops(position, dims, f"{_at(target, position)} = {_at(source, position)};")


def _require(statement: Require) -> str:
    """A loop over the condition, with no early exit, so that a compiler can vectorize it."""
    condition, dims = statement
    position = _position(dims)
    loop = _loops(position, dims, f"failed |= {_at(condition, position)} == 0.0f;")
    return block("int failed = 0;", loop, "if (failed) return 1;")


def _reduce(statement: Reduce) -> str:
    """Outer loops over the axes that stay, and inner loops over those that are reduced."""
    target, source, dims, op = statement
    position = _position(dims)
    outer = [_NO_LOOP if axis in op.axes else index for axis, index in enumerate(position)]
    inner = [index if axis in op.axes else _NO_LOOP for axis, index in enumerate(position)]
    entry = _at(source, position)
    if isinstance(op, Sum):
        start = "float a = 0.0f;"
        update = f"a = a + {entry};"
    else:
        start = "float a = -INFINITY;"
        update = f"a = $_max(a, {entry});"
    store = f"{_at(target, outer)} = a;"
    return block(_loops(outer, dims, start, _loops(inner, dims, update), store))


def _find_largest(statement: FindLargest) -> str:
    """A search along the last axis. As in NumPy, the first NaN counts as the largest entry."""
    target, source, (*outer_dims, length) = statement
    outer = _position(outer_dims)
    entry = _at(source, [*outer, "k"])
    best = _at(source, [*outer, "best"])
    search = _loops(["k"], [length], f"if (!({entry} <= {best}) && {best} == {best}) best = k;")
    store = f"{_at(target, outer)} = (float)best;"
    return block(_loops(outer, outer_dims, "long best = 0;", search, store))


def _look_up(statement: LookUp) -> str:
    """Copies rows of the table. The result has the axes of the indices, then those of a row."""
    target, table, indices, dims = statement
    position = _position(dims)
    index_axes = len(indices.strides)
    row = f"(long){_at(indices, position[:index_axes])}"
    entry = _at(table, [row, *position[index_axes:]])
    return _loops(position, dims, f"{_at(target, position)} = {entry};")


def _product(product: Product) -> str:
    """Computes the result's columns in tiles: the whole ones in a loop, and then what is left."""
    *outer_dims, columns = product.dims
    outer = _position(outer_dims)
    whole_tiles, columns_left = divmod(columns, _TILE_WIDTH)
    parts = []
    if whole_tiles:
        tile = _tile(product, outer, f"n * {_TILE_WIDTH}", _TILE_WIDTH)
        parts.append(_loops(["n"], [whole_tiles], tile))
    if columns_left:
        parts.append(block(_tile(product, outer, str(whole_tiles * _TILE_WIDTH), columns_left)))
    return _loops(outer, outer_dims, *parts)


def _tile(product: Product, outer: Position, first_column: str, width: int) -> str:
    """The C for `width` neighbouring columns of a product.

    Their sums stay in the array `a`. The innermost loop runs along a row of the weights, which is
    the order of memory, and is the loop that a compiler vectorizes.
    """
    summed = [f"k{axis}" for axis in range(len(product.summed_dims))]
    column = f"({first_column} + j)"
    x = _at(product.x, [*outer, *summed])
    weight = _at(product.weights, [*outer, *summed, column])
    result = _at(product.target, [*outer, column])
    plus_bias = f" + {_at(product.bias, [column])}" if product.bias else ""
    add_row = _loops(["j"], [width], f"a[j] += x * {weight};")
    lines = [
        f"float a[{width}] = {{0.0f}};",
        _loops(summed, product.summed_dims, f"const float x = {x};", add_row),
        _loops(["j"], [width], f"{result} = a[j]{plus_bias};"),
    ]
    return "\n".join(lines)
