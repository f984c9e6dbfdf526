"""A product for a processor with no vector unit, such as a Cortex-M.

There an array of sums would live in memory, and each weight would cost a load and a store of its
sum. So a tile of the result has a variable for each sum, and those stay in registers:

    float a0_0 = bias[0], a0_1 = bias[1], ...;
    for (long k0 = 0; k0 < 146; k0++) {
      const float u0 = x[k0];
      { const float w = W[k0 * 64]; a0_0 += u0 * w; }
      { const float w = W[k0 * 64 + 1]; a0_1 += u0 * w; }
      ...

Where several places share the weights, as in a convolution, a tile has a row for each of a few
places, and one load of a weight serves them all.
"""

from collections.abc import Iterator
from typing import NamedTuple

from netspec.ship.c.loops import Position, block, entry_of, loops, position_in
from netspec.ship.c.statements import Product, View

_SUMS = 16  # half of the float registers of a Cortex-M4 or a RISC-V
_MOST_ROWS = 4


class _Span(NamedTuple):
    """Tiles of one size along an axis: how many, and the C for the first index within one."""

    tiles: int
    size: int
    first: str


class _Tile(NamedTuple):
    """A part of the result. It starts at `place` and `column`, and its rows lie along `axis`."""

    place: Position
    column: str
    axis: int | None
    height: int
    width: int


def write_in_tiles(product: Product) -> str:
    product = _with_longest_runs(product)
    *place_dims, columns = product.dims
    axis = _axis_that_shares_weights(product)
    rows = 1 if axis is None else place_dims[axis]
    other_dims = [1 if other == axis else length for other, length in enumerate(place_dims)]
    position = position_in(other_dims)

    parts = []
    for down in _spans("m", rows, min(rows, _MOST_ROWS)):
        place = [down.first if other == axis else index for other, index in enumerate(position)]
        for across in _spans("n", columns, _SUMS // down.size):
            tile = _Tile(place, across.first, axis, down.size, across.size)
            text = block(*_lines(product, tile))
            parts.append(_repeated("m", down, _repeated("n", across, text)))
    return loops(position, other_dims, *parts)


def _spans(variable: str, length: int, size: int) -> Iterator[_Span]:
    """The whole tiles, which `variable` counts, and then one for what is left."""
    whole, left = divmod(length, max(size, 1))
    if whole:
        yield _Span(whole, size, f"{variable} * {size}" if whole > 1 else "0")
    if left:
        yield _Span(1, left, str(length - left))


def _repeated(variable: str, span: _Span, body: str) -> str:
    return loops([variable], [span.tiles], body) if span.tiles > 1 else body


def _lines(product: Product, tile: _Tile) -> Iterator[str]:
    """Declares the tile's sums, adds to them in a loop, and stores them."""
    summed = [f"k{axis}" for axis in range(len(product.summed_dims))]
    rows = range(tile.height)

    def entry(view: View, position: Position, i: int, j: int) -> str:
        """The view's entry `i` rows and `j` columns from `position`."""
        strides = _strides(view, len(position))
        down = 0 if tile.axis is None else strides[tile.axis]
        return entry_of(view, position, i * down + j * strides[-1])

    body = [f"const float u{i} = {entry(product.x, [*tile.place, *summed], i, 0)};" for i in rows]
    corner = [*tile.place, tile.column]
    for j in range(tile.width):
        start = entry(product.bias, corner, 0, j) if product.bias else "0.0f"
        yield f"float {', '.join(f'a{i}_{j} = {start}' for i in rows)};"
        weight = entry(product.weights, [*tile.place, *summed, tile.column], 0, j)
        additions = " ".join(f"a{i}_{j} += u{i} * w;" for i in rows)
        body.append(f"{{ const float w = {weight}; {additions} }}")
    yield loops(summed, product.summed_dims, *body)
    for i in rows:
        for j in range(tile.width):
            yield f"{entry(product.target, corner, i, j)} = a{i}_{j};"


def _axis_that_shares_weights(product: Product) -> int | None:
    """The last axis of the result, but for its columns, along which the weights stay the same."""
    place_dims = product.dims[:-1]
    strides = _strides(product.weights, len(product.dims) + len(product.summed_dims))
    shared = [axis for axis, length in enumerate(place_dims) if length > 1 and not strides[axis]]
    return shared[-1] if shared else None


def _with_longest_runs(product: Product) -> Product:
    """The product with its last summed axes as one, for as long as they run on in memory.

    A row of a convolution's window is then one loop, however few the channels are.
    """
    if len(product.summed_dims) < 2:
        return product
    *earlier, outer, inner = product.summed_dims
    *x_rest, x_outer, x_inner = product.x.strides
    *rest, weight_outer, weight_inner, across = product.weights.strides
    if inner == 1:
        x_inner, weight_inner = x_outer, weight_outer
    elif outer > 1 and (x_outer, weight_outer) != (inner * x_inner, inner * weight_inner):
        return product
    merged = product._replace(
        x=product.x._replace(strides=(*x_rest, x_inner)),
        weights=product.weights._replace(strides=(*rest, weight_inner, across)),
        summed_dims=(*earlier, outer * inner),
    )
    return _with_longest_runs(merged)


def _strides(view: View, rank: int) -> tuple[int, ...]:
    return (0,) * (rank - len(view.strides)) + view.strides
