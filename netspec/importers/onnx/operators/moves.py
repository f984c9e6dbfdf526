"""Operators that only move numbers: shapes, slices and indices.

Fixed indices become a `slice` or a `take` layer. No layer takes indices that depend on the inputs,
but for an embedding. So those are compared with every position, and the match is selected.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.importers.onnx.drafts import Draft, Shape
from netspec.importers.onnx.operators.elementwise import equal, where
from netspec.importers.onnx.tensors import (
    NotCovered,
    Tensor,
    Value,
    apply,
    concat,
    fold,
    known,
    moveaxis,
    pieces,
    reduce,
    require_listable,
    tensor_among,
    with_rank,
)

_COMBINED_BY = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _same(x: Tensor, *shape_or_axes: Value, axis: int = 0) -> Tensor:
    return x


def _transpose(x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


def _slice(x: Tensor, starts: Value, ends: Value, axes: Value = None, steps: Value = None) -> Value:
    count = starts.size
    axes = np.arange(count) if axes is None else axes
    steps = np.ones(count, int) if steps is None else steps
    settings = [known(part, "bounds").tolist() for part in (starts, ends, axes, steps)]
    for start, end, axis, step in zip(*settings, strict=True):
        length = x.shape[axis]
        start = max(start, -length)  # a backward slice from there still has the first entry
        x = x.take(np.arange(length)[start:end:step], axis)
    return x


def _split(x: Tensor, _: Value = None, *, axis: int, shapes: Sequence[Shape]) -> list[Value]:
    edges = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    spans = [np.arange(start, stop) for start, stop in itertools.pairwise(edges)]
    return [x.take(span, axis) if span.size else None for span in spans]


def _repeated(x: Tensor, _: Value, *, shape: Shape) -> Tensor:
    """Both `Expand` and `Tile`."""
    x = with_rank(x, len(shape))
    for axis, length in enumerate(shape):
        if length != x.shape[axis]:
            require_listable(length)
            x = x.take(np.arange(length) % x.shape[axis], axis)
    return x


def padded(x: Tensor, axis: int, before: int, after: int, mode: Any, value: Value = 0) -> Tensor:
    """NumPy's `pad` along one axis. A negative width crops."""
    length = x.shape[axis]
    require_listable(length + before + after)
    if mode != "constant":
        kept = np.arange(max(-before, 0), length + min(after, 0))
        return x.take(np.pad(kept, (max(before, 0), max(after, 0)), mode), axis)
    places = np.arange(-before, length + after)
    is_inside = (places >= 0) & (places < length)
    y = x.take(places % length, axis)
    return y if is_inside.all() else where(_along(is_inside, axis, x.ndim), y, value)


def _pad(x: Value, pads: Value, value: Value = None, axes: Value = None, *, mode: str) -> Tensor:
    x = tensor_among(x, value)
    befores, afters = known(pads, "widths").reshape(2, -1).tolist()
    axes = range(x.ndim) if axes is None else known(axes, "axes").tolist()
    for axis, before, after in zip(axes, befores, afters, strict=True):
        x = padded(x, axis, before, after, mode, 0 if value is None else value)
    return x


def _triangle(x: Tensor, k: Value = None, *, upper: int) -> Tensor:
    rows, columns = x.shape[-2:]
    require_listable(rows * columns)
    diagonal = 0 if k is None else known(k, "diagonals").item()
    above = np.arange(columns) - np.arange(rows)[:, None]
    return where(above >= diagonal if upper else above <= diagonal, x, 0)


# Indices


def _along(vector: NDArray[Any], axis: int, ndim: int) -> NDArray[Any]:
    """The vector, in the shape in which it broadcasts along `axis`."""
    return vector.reshape(-1, *[1] * (ndim - 1 - axis % ndim))


def positions(length: int, axis: int, ndim: int) -> NDArray[Any]:
    """0, 1, 2 and so on, along `axis`."""
    require_listable(length)
    return _along(np.arange(length), axis, ndim)


def _from_the_start(indices: Value, length: int) -> Value:
    """A negative index counts from the end."""
    if isinstance(indices, Tensor):
        return where(indices < 0, indices + length, indices)
    if not ((indices >= -length) & (indices < length)).all():
        raise NotCovered("an index that is out of range")
    return np.asarray(indices) % length


def selected(x: Value, indices: Tensor) -> Tensor:
    """`x[..., i]` for each index i, of `[..., n]` and `[..., 1]`. One out of range gives NaN."""
    matches = equal(indices, np.arange(x.shape[-1]))
    return reduce("sum", where(matches, x, 0), [-1]) / reduce("sum", matches, [-1])


def _gather(x: Value, indices: Value, *, axis: int) -> Tensor:
    axis %= x.ndim
    indices = _from_the_start(indices, x.shape[axis]).reshape([-1])
    if not isinstance(indices, Tensor):
        return x.take(indices, axis)
    table = moveaxis(x, axis, 0)
    others = table.shape[1:]
    table = table.reshape([x.shape[axis], -1])
    if isinstance(table, Tensor):
        rows = selected(table.transpose([1, 0]), indices.reshape([-1, 1, 1]))
    else:
        options = {"input_size": table.shape[0], "output_size": table.shape[1]}
        row = (indices.size, table.shape[1])
        rows = Tensor.of(Draft("embedding", [indices.layer()], row, options, {"W": table}), row)
    return moveaxis(rows.reshape([indices.size, *others]), 0, axis)


def _gather_elements(x: Value, indices: Value, *, axis: int) -> Tensor:
    axis %= x.ndim
    indices = _from_the_start(indices, x.shape[axis])
    for other in set(range(x.ndim)) - {axis}:  # the indices may cover less than all of x
        x = x.take(np.arange(indices.shape[other]), other)
    if not isinstance(indices, Tensor):
        places = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
        return x.reshape([-1]).take(places.ravel(), 0)
    # Each index meets all the entries along `axis`, on a new last axis.
    entries = moveaxis(x.reshape([*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]]), axis, -1)
    return selected(entries, indices.reshape([*indices.shape, 1]))


def _slice_numbers(indices: Value, shape: Shape) -> Value:
    """For indices of `[..., k]` into the first k axes, the numbers of those slices, as a vector."""
    lengths = shape[: indices.shape[-1]]
    terms = []
    for axis, column in enumerate(pieces(indices, -1)):
        terms.append(_from_the_start(column, lengths[axis]) * math.prod(lengths[axis + 1 :]))
    return fold("add")(*terms).reshape([-1])


def _gather_slices(x: Value, indices: Value) -> Tensor:
    slices = x.reshape([math.prod(x.shape[: indices.shape[-1]]), -1])
    return _gather(slices, _slice_numbers(indices, x.shape), axis=0)


def _scatter_slices(x: Value, indices: Value, updates: Value) -> Tensor:
    """Each slice of the result is one of x or one of the updates, so it is taken from both."""
    numbers = _slice_numbers(known(indices, "indices"), x.shape)
    count = math.prod(x.shape[: indices.shape[-1]])
    sources = np.arange(count)
    sources[numbers] = count + np.arange(numbers.size)
    both = concat([x.reshape([count, -1]), updates.reshape([numbers.size, -1])], 0)
    return both.take(sources, 0)


def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Any:
    """Writes the updates along `axis` in turn, so that of two at one index the later one stays."""
    if np.delete(indices.shape, axis).tolist() != np.delete(x.shape, axis).tolist():
        raise NotCovered("indices for only a part of the other axes")
    places = positions(x.shape[axis], axis, x.ndim)
    indices = _from_the_start(indices, x.shape[axis])
    if reduction not in _COMBINED_BY:
        raise NotCovered(f"the reduction {reduction}")
    combine = _COMBINED_BY[reduction]
    for index, update in zip(pieces(indices, axis), pieces(updates, axis), strict=True):
        x = where(equal(index, places), apply(combine, x, update) if combine else update, x)
    return x


def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int, shape: Shape) -> Tensor:
    axis %= len(shape)
    indices = apply("trunc", tensor_among(indices, values))
    indices = _from_the_start(indices, shape[axis]).reshape([*shape[:axis], 1, *shape[axis + 1 :]])
    off, on = pieces(values, 0)
    return where(equal(indices, positions(shape[axis], axis, len(shape))), on, off)


TABLE: dict[str, Callable[..., Value]] = {
    "Concat": lambda *parts, axis: concat(parts, axis),
    "Expand": _repeated,
    "Flatten": _same,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_slices,
    "Identity": _same,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _same,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_slices,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _same,
    "Tile": _repeated,
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": _same,
}
