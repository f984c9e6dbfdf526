"""Operators that combine the entries along some axes: sums, extremes, ranks and norms."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from netspec.importers.onnx.drafts import Draft, Shape
from netspec.importers.onnx.operators.elementwise import (
    DType,
    absolute,
    equal,
    exp,
    in_dtype,
    log,
    root,
    sqrt,
    square,
    where,
)
from netspec.importers.onnx.operators.moves import positions, selected
from netspec.importers.onnx.tensors import (
    Axes,
    NotCovered,
    Tensor,
    Value,
    concat,
    fold,
    known,
    moveaxis,
    on_axis,
    op_layer,
    pieces,
    reduce,
    require_listable,
    tensor_among,
)


def _reduction(formula: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    """The entry of a `Reduce...` operator."""

    def entry(x: Tensor, axes: Value = None, *, noop_with_empty_axes: int, dtype: DType) -> Tensor:
        given = [] if axes is None else known(axes, "axes").tolist()
        return in_dtype(
            formula(x, given if given or noop_with_empty_axes else range(x.ndim)), dtype
        )

    return entry


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return reduce("sum", x, axes)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return reduce("mean", x, axes)


def _max(x: Tensor, axes: Axes) -> Tensor:
    return reduce("max", x, axes)


def _product(x: Tensor, axes: Axes) -> Tensor:
    for axis in axes:
        x = fold("multiply")(*pieces(x, axis))
    return x


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    largest = _max(x, axes)
    shift = where(absolute(largest) < math.inf, largest, 0)
    return shift + log(_sum(exp(x - shift), axes))


def _reversed(x: Tensor, axis: int) -> Tensor:
    return x.take(np.arange(x.shape[axis])[::-1], axis)


def _argmax(x: Tensor, *, axis: int, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - _argmax(_reversed(x, axis), axis=axis)

    def layer_of(source: Draft) -> Draft:
        return op_layer("argmax", [Tensor.of(source, source.row)], source.row[:-1])

    return on_axis(x, axis, layer_of)


def _argmin(x: Tensor, *, axis: int, select_last_index: int) -> Tensor:
    return _argmax(-x, axis=axis, select_last_index=select_last_index)


def _on_logits(nonlinearity: str) -> Callable[..., Tensor]:
    def layer_of(source: Draft) -> Draft:
        return Draft("nonlinearity", [source], source.row, {"nonlinearity": nonlinearity})

    return lambda x, *, axis: on_axis(x, axis, layer_of)


def _top_k(x: Tensor, _: Value, *, axis: int, largest: int, shape: Shape) -> list[Tensor]:
    """An entry's rank is the number of entries that beat it. The j-th index is that of rank j."""
    x = moveaxis(x, axis, -1)
    *leading, count = x.shape
    require_listable(count * count)
    scores = x if largest else -x
    own, other = scores.reshape([*leading, count, 1]), scores.reshape([*leading, 1, count])
    is_earlier = np.tri(count, k=-1, dtype=bool)  # that wins a tie
    ranks = _sum((other > own) + equal(other, own) * is_earlier, [-1]).reshape(other.shape)
    indices = _argmax(equal(ranks, positions(shape[axis], -2, ranks.ndim)), axis=-1)
    values = selected(x.reshape(other.shape), indices)
    return [moveaxis(y.reshape([*leading, -1]), -1, axis) for y in (values, indices)]


def _running_sum(x: Tensor, axis: Value, *, exclusive: int, reverse: int) -> Tensor:
    axis = known(axis, "axes").item()
    direction = -1 if reverse else 1
    sums = list(itertools.accumulate(pieces(x, axis)[::direction]))
    if exclusive:
        sums = [where(False, sums[0], 0), *sums[:-1]]
    return concat(sums[::direction], axis)


# Norms


def _mean_and_deviation(x: Tensor, axes: Axes, epsilon: float) -> tuple[Tensor, Tensor]:
    mean = _mean(x, axes)
    return mean, sqrt(_mean(square(x - mean), axes) + epsilon)


def _layer_norm(
    x: Value, gamma: Value, beta: Value = None, *, axis: int, epsilon: float
) -> list[Tensor]:
    """Gives the result, the mean, and 1 over the standard deviation."""
    x = tensor_among(x, gamma, beta)
    axes = range(x.ndim)[axis:]
    mean, deviation = _mean_and_deviation(x, axes, epsilon)
    beta = np.zeros(x.shape[axis:], np.float32) if beta is None else beta
    if all(isinstance(a, np.ndarray) and a.shape == x.shape[axis:] for a in (gamma, beta)):
        weights = {"beta": beta.reshape(-1), "gamma": gamma.reshape(-1)}
        y = _norm_layer("layer_norm", x.reshape([*x.shape[:axis], -1]), -1, epsilon, weights)
    else:
        y = (x - mean) / deviation * gamma + beta
    return [y, mean, 1 / deviation]


def _batch_norm(x: Value, *arrays: Value, epsilon: float, momentum: float) -> Tensor:
    names = ("gamma", "beta", "mean", "variance")
    weights = {name: known(a, "weights") for name, a in zip(names, arrays, strict=True)}
    y = _norm_layer("batch_norm", x, min(1, x.ndim - 1), epsilon, weights)
    if 0 <= momentum < 1:
        y.draft.options["decay"] = np.float32(momentum)
    return y


def _norm_layer(
    kind: str, x: Tensor, axis: int, epsilon: float, weights: dict[str, Value]
) -> Tensor:
    if epsilon <= 0:
        raise NotCovered("an epsilon of 0")
    options = {"epsilon": np.float32(epsilon)}
    return on_axis(x, axis, lambda source: Draft(kind, [source], source.row, options, weights))


def _instance_norm(x: Tensor, gamma: Value, beta: Value, *, epsilon: float) -> Tensor:
    by_channel = [-1, *[1] * (x.ndim - 2)]
    mean, deviation = _mean_and_deviation(x, range(2, x.ndim), epsilon)
    return (x - mean) / deviation * gamma.reshape(by_channel) + beta.reshape(by_channel)


def _unit_length(x: Tensor, *, axis: int, p: int) -> Tensor:
    length = _sum(absolute(x), [axis]) if p == 1 else root(_sum(square(x), [axis]))
    return x / where(length, length, 1)


TABLE: dict[str, Callable[..., Value]] = {
    "ArgMax": _argmax,
    "ArgMin": _argmin,
    "CumSum": _running_sum,
    "GlobalAveragePool": lambda x: _mean(x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: _max(x, range(2, x.ndim)),
    "Hardmax": lambda x, *, axis: equal(
        _argmax(x, axis=axis), positions(x.shape[axis], axis, x.ndim)
    ),
    "LogSoftmax": _on_logits("log_softmax"),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(_max),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(lambda x, axes: -_max(-x, axes)),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(_sum),
    "Softmax": _on_logits("softmax"),
    "TopK": _top_k,
    # Norms
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _unit_length,
}
