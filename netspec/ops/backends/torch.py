"""PyTorch's backend.

PyTorch takes no NumPy arrays, so an operation with several operands first makes them all tensors,
on one device. Its images have their channels first, so convolution and pooling move that axis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from netspec.core.errors import NetspecError
from netspec.ops.backends.base import (
    Array,
    Axis,
    Backend,
    Pair,
    Primitive,
    Source,
    axes_of,
    paddings,
    seed_pair,
    transposed_window,
)
from netspec.ops.backends.numpy import window_counts
from netspec.ops.backends.torch_operands import (
    PRECISION,
    as_tensor,
    as_tensors,
    call_allowing_numpy,
    is_being_recorded,
)
from netspec.support.arrays import as_floats

# Orders of axes, for `permute`.
_CHANNELS_FIRST = (0, 3, 1, 2)
_CHANNELS_LAST = (0, 2, 3, 1)
_TORCH_FILTERS = (3, 2, 0, 1)  # from `[height, width, in, out]` to `[out, in, height, width]`

_NARROW = (torch.float16, torch.bfloat16)


class PyTorch(Backend):
    """PyTorch's operations. Each device has an instance, whose `floats` puts tensors there."""

    name = "PyTorch"

    constant = staticmethod(as_tensor)
    call = staticmethod(call_allowing_numpy)
    abs = staticmethod(torch.abs)
    atan = staticmethod(torch.atan)
    cos = staticmethod(torch.cos)
    erf = staticmethod(torch.erf)
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    log1p = staticmethod(torch.log1p)
    round = staticmethod(torch.round)
    sin = staticmethod(torch.sin)
    sqrt = staticmethod(torch.sqrt)
    tanh = staticmethod(torch.tanh)
    broadcast_to = staticmethod(torch.broadcast_to)
    zeros_like = staticmethod(torch.zeros_like)
    relu = staticmethod(torch.relu)
    sigmoid = staticmethod(torch.sigmoid)
    softplus: Primitive = staticmethod(functional.softplus)

    def __init__(self, device: torch.device | None = None) -> None:
        self._device = device

    def on_device_of(self, values: Sequence[Any]) -> Backend:
        """The backend for the first accelerator that any of `values` is on, or else for the CPU."""
        devices = [x.device for x in values if isinstance(x, torch.Tensor | torch.Generator)]
        accelerators = [device for device in devices if device.type != "cpu"]
        return _backend_on(accelerators[0] if accelerators else devices[0])

    def floats(self, x: Any, what: str = "an argument") -> Array:
        if isinstance(x, torch.Tensor):
            if x.dtype is PRECISION.dtype and x.device == self._device:
                return x
            return x.to(self._device, PRECISION.dtype)
        if isinstance(x, list | tuple) and x and isinstance(x[0], torch.Tensor):
            return torch.stack([self.floats(item, what) for item in x])
        copy = np.array(as_floats(x, what), order="C")  # the tensor shares this memory
        return torch.from_numpy(copy).to(self._device, PRECISION.dtype)

    def to_numpy(self, x: Array) -> Array:
        if x.is_floating_point():
            x = x.float()  # NumPy has no bfloat16
        return x.numpy(force=True)

    def stop_gradient(self, x: Array) -> Array:
        return x.detach()

    def cast(self, x: Array, dtype: Any) -> Array:
        if not isinstance(dtype, torch.dtype):
            dtype = getattr(torch, np.dtype(dtype).name)
        return x.to(PRECISION.dtype if dtype is torch.float32 else dtype)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(tuple(shape))

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        return x.permute(tuple(axes))

    def sum(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return _reduce(torch.sum, x, axis, keepdims)

    def mean(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return _reduce(torch.mean, x, axis, keepdims)

    def max(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return _reduce(torch.amax, x, axis, keepdims)

    def min(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return _reduce(torch.amin, x, axis, keepdims)

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1)

    def maximum(self, x: Array, y: Array) -> Array:
        is_float_array = type(y) is np.ndarray and y.dtype.kind == "f"
        if isinstance(y, float) or (is_float_array and y.ndim == 0):
            if x.dtype in _NARROW and abs(y) > torch.finfo(x.dtype).max:  # as under autocast
                x = x.float()
            return x.clamp_min(float(y))  # one call, where the general form below takes four
        x, y = torch.broadcast_tensors(*as_tensors(x, y))
        return torch.where(x.isnan() | (x >= y), x, y)  # torch's own shares the gradient at a tie

    def minimum(self, x: Array, y: Array) -> Array:
        return super().minimum(*as_tensors(x, y))

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        x, y, condition = as_tensors(x, y, condition)  # the first tensor decides the dtype
        return torch.where(condition, x, y)

    def matmul(self, x: Array, y: Array) -> Array:
        return torch.matmul(*as_tensors(x, y))

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        if b is None:
            return self.matmul(x, W)
        tensor = torch.Tensor
        are_tensors = isinstance(x, tensor) and isinstance(W, tensor) and isinstance(b, tensor)
        if are_tensors and x.ndim == W.ndim == 2:
            return torch.addmm(b, x, W)
        return super().dense(*as_tensors(x, W, b))

    def spread_to_members(self, x: Array, count: int) -> Array:
        return x[:, None].expand(-1, count, *x.shape[1:])

    def dense_by_member(self, x: Array, W: Array, b: Array | None) -> Array:
        return _products_by_member(x, W, b).transpose(0, 1)

    def relu_dense_by_member(self, x: Array, W: Array, b: Array | None) -> Array:
        # In place, since an array for all members is large enough for its allocation to be slow.
        return _products_by_member(x, W, b).relu_().transpose(0, 1)

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        value = as_tensor(value, like)
        return value.expand(*like.shape[:-1], value.shape[-1])

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return torch.cat(as_tensors(*arrays), axis)

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return list(x.split_with_sizes(sizes, -1))

    def gather(self, table: Array, indices: Array) -> Array:
        table, indices = as_tensors(table, indices)
        # Unlike `table[indices]`, `index_select` refuses a negative index.
        rows = table.index_select(0, indices.reshape(-1).long())
        return rows.reshape(indices.shape + table.shape[1:])

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def log_softmax(self, x: Array) -> Array:
        return x.log_softmax(-1)

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = as_tensors(x, W)
        images = _padded_channels_first(x, W.shape[:2], stride, pad)
        y = functional.conv2d(images, W.permute(_TORCH_FILTERS), stride=tuple(stride))
        return y.permute(_CHANNELS_LAST)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = as_tensors(x, W)
        (height, width), (top, left) = transposed_window(x, W, stride, pad)
        images = x.permute(_CHANNELS_FIRST)
        filters = W.permute(_TORCH_FILTERS)
        canvas = functional.conv_transpose2d(images, filters, stride=tuple(stride))
        # A negative padding crops. A positive one is for a stride that is longer than the filter.
        below = top + height - canvas.shape[2]
        right = left + width - canvas.shape[3]
        return functional.pad(canvas, (-left, right, -top, below)).permute(_CHANNELS_LAST)

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        images = _padded_channels_first(x, size, stride, pad, fill=-math.inf)
        return functional.max_pool2d(images, size, stride).permute(_CHANNELS_LAST)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        images = _padded_channels_first(x, size, stride, pad)
        sums = functional.avg_pool2d(images, size, stride, divisor_override=1)
        return sums.permute(_CHANNELS_LAST) / as_tensor(window_counts(x, size, stride, pad), x)

    def random_normal(self, like: Array, source: Source) -> Array:
        return _draw(torch.randn, like, source)

    def random_uniform(self, like: Array, source: Source) -> Array:
        return _draw(torch.rand, like, source)

    def fold_in(self, seed: Source, number: int) -> Source:
        if isinstance(seed, torch.Generator):  # each draw advances it, so the draws differ anyway
            return seed
        return super().fold_in(_as_integers(seed), number)


def _reduce(reduction: Primitive, x: Array, axis: Axis, keepdims: bool) -> Array:
    """Applies one of PyTorch's reductions, such as `torch.sum`, with NumPy's meaning of `axis`."""
    axes = axes_of(x, axis)
    return reduction(x, axes, keepdims) if axes else x  # PyTorch would take no axes to mean all


def _draw(sampler: Callable[..., Array], like: Array, source: Source) -> Array:
    """Calls `sampler`, such as `torch.randn`, for the shape and the device of `like`.

    A generator can only draw on its own device, so the draws are made there and then moved.
    """
    device = like.device if isinstance(like, torch.Tensor) else source.device
    generator = _to_generator(source, device)
    shape = tuple(like.shape)
    if generator is None:  # with `generator=None`, `torch.compile` needs a fixed number of rows
        return sampler(shape, dtype=torch.float32, device=device)
    if generator is not source and is_being_recorded(like):  # its calls would share the generator
        raise NetspecError("a compiled graph cannot draw from a seed; use torch.manual_seed")
    draws = sampler(shape, generator=generator, dtype=torch.float32, device=generator.device)
    return draws.to(device)


def _to_generator(source: Source, device: torch.device) -> torch.Generator | None:
    """Makes a generator from a seed. A generator, or None for PyTorch's global one, stays as is."""
    if source is None or isinstance(source, torch.Generator):
        return source
    [seed] = np.random.SeedSequence(seed_pair(_as_integers(source))).generate_state(1).tolist()
    return torch.Generator(device).manual_seed(seed)


def _as_integers(seed: Source) -> Source:
    return seed.tolist() if isinstance(seed, torch.Tensor) else seed


def _products_by_member(x: Array, W: Array, b: Array | None) -> Array:
    """`dense_by_member` as a new array, with the members as its first axis."""
    if b is None:
        x, W = as_tensors(x, W)
        return torch.bmm(x.transpose(0, 1), W)
    x, W, b = as_tensors(x, W, b)
    return torch.baddbmm(b[:, None], x.transpose(0, 1), W)


def _padded_channels_first(
    x: Array, size: Sequence[int], stride: Pair, pad: str, fill: float = 0.0
) -> Array:
    """Images as `[batch, channels, height, width]`, padded with `fill` as `pad` asks."""
    (top, bottom), (left, right) = paddings(x.shape[1:3], size, stride, pad)
    images = x.permute(_CHANNELS_FIRST)
    widths = (left, right, top, bottom)
    return functional.pad(images, widths, value=fill) if any(widths) else images


_backend_on = functools.cache(PyTorch)
BACKEND = PyTorch()
