"""The file's tensors for one row, on which the operators are written as NumPy-like formulas.

A `Tensor` depends on the inputs, and stands for a layer's output. Everything else is a NumPy array
or a number, and arithmetic on those is done right away.

Reshaping and transposing only change how a tensor reads its layer. A layer is added for them when
an operator needs the numbers in another order. So the channels-first images of ONNX stay channels
last from one convolution to the next.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core import registry
from netspec.importers.onnx.drafts import Draft, Shape, is_parameter_name, sources_of
from netspec.layers.op import INCOMING
from netspec.networks.interface import LARGEST_EXACT_INTEGER
from netspec.specs import limits

Value = Any
"""A `Tensor`, a NumPy array or a number."""

Axes = Sequence[int]


class NotCovered(Exception):
    """An operator cannot be translated in this form. The message completes "Conv, with ..."."""


def _operator(op: str) -> Callable[..., Any]:
    return lambda *operands: apply(op, *operands)


def _reflected(op: str) -> Callable[..., Any]:
    return lambda self, other: apply(op, other, self)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A layer's output, read in the shape that the file gives it.

    Attributes:
        order: The axes in the order in which the layer holds them, outermost first.
    """

    draft: Draft
    shape: Shape
    order: tuple[int, ...]

    __array_ufunc__ = None  # NumPy's operators then leave the work to those below
    __add__ = _operator("add")
    __radd__ = _reflected("add")
    __sub__ = _operator("subtract")
    __rsub__ = _reflected("subtract")
    __mul__ = _operator("multiply")
    __rmul__ = _reflected("multiply")
    __truediv__ = _operator("divide")
    __rtruediv__ = _reflected("divide")
    __neg__ = _operator("negative")
    __lt__ = _operator("less")
    __gt__ = _reflected("less")

    @staticmethod
    def of(draft: Draft, shape: Sequence[int], order: Axes | None = None) -> "Tensor":
        """By default the layer holds the axes in their own order."""
        return Tensor(draft, tuple(shape), tuple(range(len(shape)) if order is None else order))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def lengths(self, axes: Axes) -> Shape:
        return tuple(self.shape[axis] for axis in axes)

    def long(self, axes: Iterable[int]) -> list[int]:
        """Those of the axes that are longer than 1. Only their order matters."""
        return [axis for axis in axes if self.shape[axis] > 1]

    def layer(self, order: Axes | None = None, row: Sequence[int] | None = None) -> Draft:
        """A layer that holds the axes in this order, in rows of the shape `row`.

        By default the order is the axes' own, and a row has their lengths.
        """
        order = range(self.ndim) if order is None else order
        held, wanted = self.long(self.order), self.long(order)
        draft = self.draft
        if held != wanted:
            pattern = [0, *(1 + held.index(axis) for axis in wanted)]
            source = draft.reshaped(self.lengths(held))
            draft = Draft("dimshuffle", [source], self.lengths(wanted), {"pattern": pattern})
        return draft.reshaped(self.lengths(order) if row is None else row)

    def transpose(self, axes: Axes) -> "Tensor":
        axes = list(axes)
        return Tensor.of(self.draft, self.lengths(axes), [axes.index(axis) for axis in self.order])

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        shape = np.broadcast_to(False, self.shape).reshape(shape).shape  # it fills in a -1
        old = self.long(range(self.ndim))
        new = [axis for axis, length in enumerate(shape) if length > 1]
        if self.long(self.order) == old:
            return Tensor.of(self.draft, shape)
        if self.lengths(old) != tuple(shape[axis] for axis in new):
            return Tensor.of(self.layer(old), shape)
        # Only axes of length 1 come or go, and those may lie anywhere.
        renamed = [new[old.index(axis)] for axis in self.long(self.order)]
        return Tensor.of(self.draft, shape, [*_others(renamed, len(shape)), *renamed])

    def take(self, indices: Any, axis: int) -> "Tensor":
        """NumPy's `take`, for a vector of indices that are not negative."""
        indices = np.asarray(indices)
        if np.array_equal(indices, np.arange(self.shape[axis])):
            return self
        steps = set(np.diff(indices).tolist()) or {1}
        if len(steps) == 1 and min(steps) > 0:
            kind = "slice"
            options = {"start": int(indices[0]), "stop": int(indices[-1]) + 1, "step": min(steps)}
        else:
            kind = "take"
            options = {"indices": listed(indices)}
        return _along(axis % self.ndim, [self], len(indices), kind, options)


def _others(axes: Axes, ndim: int) -> list[int]:
    return [axis for axis in range(ndim) if axis not in axes]


def _along(
    axis: int, parts: Sequence[Tensor], length: int, kind: str, options: dict[str, Any]
) -> Tensor:
    """The result of a layer that gives `axis` a new length, in the order that the parts are in."""
    first = max(parts, key=lambda part: part.size)
    kept = [other for other in first.order if other == axis or first.shape[other] > 1]
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    row = tuple(shape[other] for other in kept)
    options = options | {"axis": 1 + kept.index(axis)}
    draft = Draft(kind, [part.layer(kept) for part in parts], row, options)
    return Tensor.of(draft, shape, first.order)


def known(value: Value, what: str) -> NDArray[Any]:
    """An operator's input that must be a constant."""
    if isinstance(value, Tensor):
        raise NotCovered(f"{what} that depend on the inputs")
    return np.asanyarray(value)


def listed(array: NDArray[Any]) -> Any:
    """Numbers as a spec holds them."""
    require_listable(array.size)
    if array.dtype.kind in "iu" and (np.abs(array) > LARGEST_EXACT_INTEGER).any():
        raise NotCovered("an integer beyond 2²⁴, which float32 would round")
    if np.isnan(array).any():
        raise NotCovered("a constant that is NaN")
    return np.asarray(array, float if array.dtype == bool else None).tolist()


def require_listable(count: int) -> None:
    if count > limits.LISTED_NUMBERS:
        raise NotCovered(f"more than the limit of {limits.LISTED_NUMBERS:,} fixed numbers")


def apply(op: str, *operands: Value) -> Value:
    """One of the functions that an `op` layer can name, with NumPy's broadcasting."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        return registry.find_function(f"netspec.{op}")(*operands)
    if len(operands) == 1:
        return _entry_by_entry(tensors[0], "op", op=op, operands=[INCOMING])
    shape = np.broadcast_shapes(*map(shape_of, operands))
    # The largest tensor keeps its order, and the other operands follow it.
    largest = with_rank(max(tensors, key=lambda x: x.size), len(shape))
    kept = [axis for axis in largest.order if shape[axis] > 1]

    def aligned(operand: Value) -> Value:
        x = with_rank(operand, len(shape)).transpose(largest.order)
        return x.reshape([x.shape[largest.order.index(axis)] for axis in kept] or [1])

    row = tuple(shape[axis] for axis in kept) or (1,)
    return Tensor.of(op_layer(op, list(map(aligned, operands)), row), shape, largest.order)


def op_layer(op: str, operands: Sequence[Value], row: Shape, least_axes: int = 0) -> Draft:
    """An `op` layer on operands that have as many axes as its `row`.

    An array of floats from the file becomes a parameter. Scalars, masks and indices go in the spec.
    A constant drops leading axes of length 1, down to `least_axes`.
    """
    draft = Draft("op", [], row, {"op": op, "operands": []})
    for place, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            draft.incoming.append(operand.layer())
            draft.options["operands"].append(INCOMING)
            continue
        while operand.ndim > least_axes and len(operand) == 1:
            operand = operand.reshape(operand.shape[1:])
        if _is_weights(operand):
            weights = draft.weights[f"operand_{place}"] = np.atleast_1d(operand)
            draft.options["operands"].append({"param": list(weights.shape)})
        else:
            draft.options["operands"].append(listed(operand))
    return draft


def _is_weights(array: NDArray[Any]) -> bool:
    """A single number counts only if it has a module's name, as a last layer's one bias has."""
    sources = sources_of(array)
    is_weight_like = array.size > 1 or any(map(is_parameter_name, sources))
    return bool(sources and is_weight_like and array.dtype.kind == "f" and np.isfinite(array).all())


def activate(x: Tensor, nonlinearity: str, **options: Any) -> Tensor:
    return _entry_by_entry(x, "nonlinearity", nonlinearity=nonlinearity, **options)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    return _entry_by_entry(x, "clip", low=low, high=high)


def _entry_by_entry(x: Tensor, kind: str, **options: Any) -> Tensor:
    source = x.draft.reshaped(x.draft.row or (1,))
    return Tensor(Draft(kind, [source], source.row, options), x.shape, x.order)


def on_axis(x: Tensor, axis: int, layer_of: Callable[[Draft], Draft]) -> Tensor:
    """The result of a layer that works on the last axis of its input, and may change its length."""
    axis %= x.ndim
    others = [other for other in x.order if other != axis]
    draft = layer_of(x.layer([*x.long(others), axis]))
    length = math.prod(draft.row) // math.prod(x.lengths(others))
    return Tensor.of(draft, (*x.shape[:axis], length, *x.shape[axis + 1 :]), [*others, axis])


def reduce(mode: str, x: Tensor, axes: Axes) -> Tensor:
    """The `sum`, `mean` or `max` over some axes, which stay with length 1."""
    axes = [axis % x.ndim for axis in axes]
    reduced = [axis for axis in x.order if axis in axes]
    kept = [axis for axis in x.order if axis not in axes]
    entities, features = (math.prod(x.lengths(part)) for part in (reduced, kept))
    if entities == 1:
        return x
    source = x.layer([*reduced, *kept], (entities, features))
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return Tensor.of(Draft("reduce", [source], (features,), {"mode": mode}), shape, x.order)


def concat(parts: Sequence[Value], axis: int) -> Tensor:
    """NumPy's `concatenate`. At least one part is a tensor."""
    parts = [part for part in parts if part.size]
    like = next(part for part in parts if isinstance(part, Tensor))
    if len(parts) == 1:
        return like
    length = sum(part.shape[axis] for part in parts)
    tensors = [as_tensor(part, like) for part in parts]
    return _along(axis % like.ndim, tensors, length, "concat", {})


def as_tensor(value: Value, like: Tensor) -> Tensor:
    """A constant as the output of a `param` layer, which has as many rows as `like`."""
    if isinstance(value, Tensor):
        return value
    if value.dtype.kind in "iu":
        listed(np.array([value.min(), value.max()]))  # for its check of the range
    rows = like.draft.reshaped([like.size])
    options = {"num_units": value.size}
    draft = Draft("param", [rows], (value.size,), options, {"param": value.reshape(-1)})
    return Tensor.of(draft, value.shape)


def tensor_among(x: Value, *others: Value) -> Tensor:
    """`x` as a tensor, even if it is a constant and only one of the `others` is not."""
    like = next((value for value in (x, *others) if isinstance(value, Tensor)), None)
    if like is None:
        raise NotCovered("only weights or settings that depend on the inputs")
    return as_tensor(x, like)


def pieces(x: Value, axis: int) -> list[Value]:
    """Each slice of length 1 along `axis`."""
    require_few_layers(x.shape[axis])
    return [x.take([index], axis) for index in range(x.shape[axis])]


def require_few_layers(count: int) -> None:
    if count > limits.LAYERS:
        raise NotCovered(f"sizes that would take more than the limit of {limits.LAYERS:,} layers")


def shape_of(value: Value) -> Shape:
    return value.shape if isinstance(value, Tensor) else np.shape(value)


def with_rank(value: Value, ndim: int) -> Value:
    """A tensor or an array with as many axes of length 1 in front as it takes."""
    shape = shape_of(value)
    array = value if isinstance(value, Tensor) else np.asanyarray(value)
    return array.reshape((1,) * (ndim - len(shape)) + shape)


def moveaxis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return x.transpose(axes)


def fold(op: str) -> Callable[..., Value]:
    """The function that joins any number of operands with `op`, from first to last."""
    return lambda *operands: functools.reduce(functools.partial(apply, op), operands)
