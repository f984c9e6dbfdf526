"""Convolution and pooling, on signals and images. ONNX has them as `[images, channels, ...]`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.importers.onnx.drafts import Draft, Shape
from netspec.importers.onnx.operators.moves import padded
from netspec.importers.onnx.tensors import (
    NotCovered,
    Tensor,
    Value,
    concat,
    known,
    pieces,
    require_few_layers,
)
from netspec.ops.backends.base import Pair, paddings

_LOWEST = float(np.finfo(np.float32).min)


class _Windows(NamedTuple):
    """Where a node's windows lie, with an entry for each of its one or two axes.

    Attributes:
        pads: The padding that the node declares, before and after.
        overhangs: How far the last window reaches beyond that, as it may under `ceil_mode`.
    """

    size: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[Pair]
    overhangs: list[int]

    @staticmethod
    def of(x: Tensor, shape: Shape, size: Sequence[int], **attributes: Any) -> "_Windows":
        """Reads the attributes that convolution and pooling share. `shape` is the result's."""
        axes = len(size)
        if axes > 2:
            raise NotCovered("windows of more than two axes")
        strides = attributes["strides"] or [1] * axes
        dilations = attributes.get("dilations") or [1] * axes  # AveragePool has them from opset 19
        reach = [(length - 1) * gap + 1 for length, gap in zip(size, dilations, strict=True)]
        pads = paddings(x.shape[2:], reach, strides, "SAME")
        if attributes["auto_pad"] == "SAME_LOWER":
            pads = [(after, before) for before, after in pads]
        elif attributes["auto_pad"] != "SAME_UPPER":
            widths = attributes["pads"] or [0] * (2 * axes)
            pads = list(zip(widths[:axes], widths[axes:], strict=True))
        covered = (np.array(shape[2:]) - 1) * strides + reach
        overhangs = np.maximum(covered - x.shape[2:] - np.sum(pads, 1), 0).tolist()
        return _Windows(list(size), strides, dilations, pads, overhangs)

    def pad_word(self, x: Tensor) -> str | None:
        """VALID or SAME, if one of those gives just this padding."""
        if any(self.overhangs):
            return None
        if not np.any(self.pads):
            return "VALID"
        is_same = self.pads == paddings(x.shape[2:], self.size, self.strides, "SAME")
        return "SAME" if is_same and set(self.dilations) == {1} else None


def _image_by_image(x: Tensor, layer_of: Callable[[Draft], Draft]) -> Tensor:
    """Applies a layer that has its channels last. A row may hold several images, as of a video."""
    channels_last = [0, *range(2, x.ndim), 1]
    results = []
    for image in pieces(x, 0):
        draft = layer_of(image.layer(channels_last[1:]))
        results.append(Tensor.of(draft, (1, draft.row[-1], *draft.row[:-1]), channels_last))
    return concat(results, 0)


def _convolution(
    x: Tensor,
    W: Value,
    b: Value = None,
    *,
    group: int,
    shape: Shape,
    kernel_shape: Any,
    auto_pad: str,
    pads: Any,
    strides: Any,
    dilations: Any,
) -> Tensor:
    W = known(W, "filters")
    b = None if b is None else known(b, "biases")
    windows = _Windows.of(
        x, shape, W.shape[2:], auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    sizes = {"filter_size": windows.size, "stride": windows.strides, "dilation": windows.dilations}
    options: dict[str, Any] = {key: v if len(v) == 2 else v[0] for key, v in sizes.items()}
    options["pad"] = windows.pad_word(x) or [list(pair) for pair in windows.pads]
    options["num_filters"] = count = len(W) // group

    def of_group(index: int) -> Tensor:
        """Each group of channels has a layer of its own."""
        own = slice(index * count, (index + 1) * count)
        weights = {"W": W[own].transpose([*range(2, W.ndim), 1, 0])}
        if b is not None:
            weights["b"] = b[own]
        kind = f"conv{len(windows.size)}d"
        row = (*shape[2:], count)
        channels = x.take(index * W.shape[1] + np.arange(W.shape[1]), 1)
        return _image_by_image(channels, lambda image: Draft(kind, [image], row, options, weights))

    require_few_layers(group * x.shape[0])
    return concat([of_group(index) for index in range(group)], 1)


def _pooled(kind: str, x: Tensor, windows: _Windows, pad: str, shape: Shape) -> Tensor:
    """One pooling layer. A signal is an image of height 1."""
    if set(windows.dilations) != {1}:
        raise NotCovered("dilations")
    size, stride, lengths, result = (
        [1, *values][-2:] for values in (windows.size, windows.strides, x.shape[2:], shape[2:])
    )
    options = {"pool_size": size, "stride": stride, "pad": pad}
    row = (*result, shape[1])
    images = x.reshape([*x.shape[:2], *lengths])
    return _image_by_image(images, lambda image: Draft(kind, [image], row, options)).reshape(shape)


def _with_margins(x: Tensor, windows: _Windows, value: float) -> Tensor:
    for axis, (before, after) in enumerate(windows.pads):
        x = padded(x, axis + 2, before, after + windows.overhangs[axis], "constant", value)
    return x


def _max_pool(
    x: Tensor, *, shape: Shape, kernel_shape: Any, ceil_mode: int, **where: Any
) -> Tensor:
    windows = _Windows.of(x, shape, kernel_shape, **where)
    pad = windows.pad_word(x)
    source = x if pad else _with_margins(x, windows, _LOWEST)
    return _pooled("max_pool2d", source, windows, pad or "VALID", shape)


def _average_pool(
    x: Tensor,
    *,
    shape: Shape,
    kernel_shape: Any,
    ceil_mode: int,
    count_include_pad: int,
    **where: Any,
) -> Tensor:
    windows = _Windows.of(x, shape, kernel_shape, **where)
    pad = windows.pad_word(x)
    if pad == "VALID" or (pad and not count_include_pad):
        return _pooled("avg_pool2d", x, windows, pad, shape)
    # With zeros around the image, each mean is too small by the share that should not count.
    y = _pooled("avg_pool2d", _with_margins(x, windows, 0), windows, "VALID", shape)
    for axis, (before, after) in enumerate(windows.pads):
        length = x.shape[axis + 2]
        low, high = (-before, length + after) if count_include_pad else (0, length)
        starts = np.arange(shape[axis + 2]) * windows.strides[axis] - before
        counts = np.minimum(starts + windows.size[axis], high) - np.maximum(starts, low)
        y = y * (windows.size[axis] / counts).reshape(-1, *[1] * (len(windows.size) - 1 - axis))
    return y


TABLE: dict[str, Callable[..., Value]] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "MaxPool": _max_pool,
}
