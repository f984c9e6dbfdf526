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

_TILE_WIDTH = 64  # how many sums of a product stay in vector registers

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


def position_in(dims: Sequence[int]) -> list[str]:
    """A loop variable for each axis that needs a loop."""
    return [_NO_LOOP if length == 1 else f"i{axis}" for axis, length in enumerate(dims)]


def loops(position: Position, dims: Sequence[int], *body: str) -> str:
    """`body` within a loop for each variable of `position`, the first one outermost."""
    text = "\n".join(body)
    for variable, length in zip(reversed(position), reversed(dims), strict=True):
        if variable != _NO_LOOP:
            text = f"for (long {variable} = 0; {variable} < {length}; {variable}++) {block(text)}"
    return text


def value_at(expression: Expression, position: Position) -> str:
    """The C for the value of `expression` at `position`."""
    if isinstance(expression, Number):
        return expression.literal
    if isinstance(expression, Formula):
        return expression.template.format(*[value_at(x, position) for x in expression.operands])
    return entry_of(expression, position)


def entry_of(view: View, position: Position, further: int | None = None) -> str:
    """The C for one entry of an array, such as `t0[i1 * 8 + i2 + 4]`, or for one `further` on.

    The latter is `(t0 + i1 * 8)[3]`, from which even `gcc -Os` sees that one pointer serves all.
    """
    last_axes = position[len(position) - len(view.strides) :]
    terms = []
    for index, stride in zip(last_axes, view.strides, strict=True):
        if stride != 0 and index != _NO_LOOP:
            terms.append(index if stride == 1 else f"{index} * {stride}")
    if view.offset or not terms:
        terms.append(str(view.offset))
    index = " + ".join(terms)
    if view.access:
        return view.access.format(view.array, index, further or 0)
    return f"{view.array}[{index}]" if further is None else f"({view.array} + ({index}))[{further}]"


def _assign(statement: Assign) -> str:
    target, source, dims = statement
    position = position_in(dims)
    return loops(position, dims, f"{value_at(target, position)} = {value_at(source, position)};")


def _require(statement: Require) -> str:
    """A loop over the condition, with no early exit, so that a compiler can vectorize it."""
    condition, dims = statement
    position = position_in(dims)
    loop = loops(position, dims, f"failed |= {value_at(condition, position)} == 0.0f;")
    return block("int failed = 0;", loop, "if (failed) return 1;")


def _reduce(statement: Reduce) -> str:
    """Outer loops over the axes that stay, and inner loops over those that are reduced."""
    target, source, dims, op = statement
    position = position_in(dims)
    outer = [_NO_LOOP if axis in op.axes else index for axis, index in enumerate(position)]
    inner = [index if axis in op.axes else _NO_LOOP for axis, index in enumerate(position)]
    entry = value_at(source, position)
    if isinstance(op, Sum):
        start = "float a = 0.0f;"
        update = f"a = a + {entry};"
    else:
        start = "float a = -INFINITY;"
        update = f"a = $_max(a, {entry});"
    store = f"{value_at(target, outer)} = a;"
    return block(loops(outer, dims, start, loops(inner, dims, update), store))


def _find_largest(statement: FindLargest) -> str:
    """A search along the last axis. As in NumPy, the first NaN counts as the largest entry."""
    target, source, (*outer_dims, length) = statement
    outer = position_in(outer_dims)
    entry = value_at(source, [*outer, "k"])
    best = value_at(source, [*outer, "best"])
    search = loops(["k"], [length], f"if (!({entry} <= {best}) && {best} == {best}) best = k;")
    store = f"{value_at(target, outer)} = (float)best;"
    return block(loops(outer, outer_dims, "long best = 0;", search, store))


def _look_up(statement: LookUp) -> str:
    """Copies rows of the table. The result has the axes of the indices, then those of a row."""
    target, table, indices, dims = statement
    position = position_in(dims)
    index_axes = len(indices.strides)
    row = f"(long){value_at(indices, position[:index_axes])}"
    entry = value_at(table, [row, *position[index_axes:]])
    return loops(position, dims, f"{value_at(target, position)} = {entry};")


def _product(product: Product) -> str:
    """Computes the result's columns in tiles: the whole ones in a loop, and then what is left."""
    *outer_dims, columns = product.dims
    outer = position_in(outer_dims)
    whole_tiles, columns_left = divmod(columns, _TILE_WIDTH)
    parts = []
    if whole_tiles:
        tile = _tile(product, outer, f"n * {_TILE_WIDTH}", _TILE_WIDTH)
        parts.append(loops(["n"], [whole_tiles], tile))
    if columns_left:
        parts.append(block(_tile(product, outer, str(whole_tiles * _TILE_WIDTH), columns_left)))
    return loops(outer, outer_dims, *parts)


def _tile(product: Product, outer: Position, first_column: str, width: int) -> str:
    """The C for `width` neighbouring columns of a product.

    Their sums stay in the array `a`. The innermost loop runs along a row of the weights, which is
    the order of memory, and is the loop that a compiler vectorizes.
    """
    summed = [f"k{axis}" for axis in range(len(product.summed_dims))]
    column = f"({first_column} + j)"
    x = value_at(product.x, [*outer, *summed])
    weight = value_at(product.weights, [*outer, *summed, column])
    result = value_at(product.target, [*outer, column])
    plus_bias = f" + {value_at(product.bias, [column])}" if product.bias else ""
    add_row = loops(["j"], [width], f"a[j] += x * {weight};")
    lines = [
        f"float a[{width}] = {{0.0f}};",
        loops(summed, product.summed_dims, f"const float x = {x};", add_row),
        loops(["j"], [width], f"{result} = a[j]{plus_bias};"),
    ]
    return "\n".join(lines)
