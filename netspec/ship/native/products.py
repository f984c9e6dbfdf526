"""A product of a plan, as the numbers that `multiply` in `product.c` takes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netspec.ship.c.statements import Product


def runtime_fields(product: Product, row_sizes: Mapping[str, int]) -> list[int] | None:
    """The product as the runtime's `Product`, if it has that form.

    It has not if the weights differ from row to row, as attention's do, or are transposed.

    Args:
        row_sizes: For each array that has a part for each row, the size of that.
    """
    *place_dims, columns = product.dims
    summed = len(product.summed_dims)
    x_strides = _with_rank(product.x.strides, len(place_dims) + summed)
    *weight_strides, across = _with_rank(product.weights.strides, len(x_strides) + 1)
    vector_arrays = [product.weights.array, *([product.bias.array] if product.bias else [])]
    if any(name in row_sizes for name in vector_arrays) or any(weight_strides[:-summed]):
        return None
    places = _merged(place_dims, x_strides[:-summed])
    runs = _merged(product.summed_dims, x_strides[-summed:])
    weight_rows = _merged(product.summed_dims, weight_strides[-summed:])
    if len(places) > 2 or len(runs) > 2 or len(weight_rows) > 1 or across not in (0, 1):
        return None
    if across == 0 and columns > 1:
        return None
    axes = [*_padded(places, 2), *_padded(runs, 2)]
    [weight_row] = _padded(weight_rows, 1)
    batch_stride = row_sizes.get(product.x.array, 0)
    return [batch_stride, *(n for axis in axes for n in axis), weight_row.stride, columns]


class _Axis(NamedTuple):
    length: int
    stride: int


def _merged(dims: Sequence[int], strides: Sequence[int]) -> list[_Axis]:
    """The fewest axes that pass the same entries in the same order."""
    axes: list[_Axis] = []
    for axis in map(_Axis, dims, strides):
        if axes and axes[-1].stride == axis.length * axis.stride:
            axes[-1] = _Axis(axes[-1].length * axis.length, axis.stride)
        elif axis.length > 1:
            axes.append(axis)
    return axes


def _padded(axes: list[_Axis], count: int) -> list[_Axis]:
    return [_Axis(1, 0)] * (count - len(axes)) + axes


def _with_rank(strides: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (0,) * (rank - len(strides)) + strides
