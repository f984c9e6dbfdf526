"""PyTorch. Its operators refuse NumPy arrays, so those are put on the tensor's device first."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from netspec.core.nests import map_leaves
from netspec.ops.backends.base import (
    Array,
    Backend,
    Pair,
    axes_of,
    paddings,
    seed_pair,
    transposed_window,
)
from netspec.ops.backends.numpy import window_counts
from netspec.support.arrays import as_floats


def _tensor(value: Any, like: Array) -> Array:
    """A number or a NumPy array as a tensor beside `like`. Real ones take its precision."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.asarray(value)
    real = like.dtype if like.is_floating_point() else torch.float32
    is_real = array.dtype.kind == "f" or (like.is_floating_point() and array.dtype.kind != "b")
    return torch.tensor(
        array if array.flags.c_contiguous else array.copy(),
        dtype=real if is_real else None,
        device=like.device,
    )


def _tensors(*values: Any) -> list[Array]:
    like = next(x for x in values if isinstance(x, torch.Tensor))
    return [_tensor(x, like) for x in values]


def _reduction(function: Any) -> Any:
    return lambda self, x, axis, keepdims: (
        function(x, axes_of(x, axis), keepdims) if axes_of(x, axis) else x
    )


class PyTorch(Backend):
    name = "PyTorch"

    def __init__(self, device: Any = None) -> None:
        self._device = device
        names = "abs broadcast_to cos erf exp log log1p relu round sigmoid sin sqrt tanh zeros_like"
        vars(self).update({name: getattr(torch, name) for name in names.split()})
        self.constant, self.softplus = _tensor, functional.softplus  # type: ignore[method-assign,assignment]

    max, mean, min, sum = map(_reduction, (torch.amax, torch.mean, torch.amin, torch.sum))

    def beside(self, values: Sequence[Any]) -> Backend:
        devices = [x.device for x in values if isinstance(x, torch.Tensor | torch.Generator)]
        return _on_device(next((device for device in devices if device.type != "cpu"), devices[0]))

    def floats(self, x: Any, what: str = "an argument") -> Array:
        if isinstance(x, torch.Tensor):
            return (
                x
                if x.dtype is torch.float32 and x.device == self._device
                else x.to(self._device, torch.float32)
            )
        if isinstance(x, list | tuple) and x and isinstance(x[0], torch.Tensor):
            return torch.stack([self.floats(item, what) for item in x])
        return torch.from_numpy(np.array(as_floats(x, what), order="C")).to(self._device)

    def to_numpy(self, x: Array) -> Any:
        return (x.float() if x.is_floating_point() else x).numpy(force=True)

    def call(self, function: Callable[..., Array], *args: Any) -> Array:
        result = function(*map_leaves(functools.partial(_as, _TakesNumPy), args))
        return map_leaves(functools.partial(_as, torch.Tensor), result)

    def stop_gradient(self, x: Array) -> Array:
        return x.detach()

    def cast(self, x: Array, dtype: Any) -> Array:
        return x.to(
            dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)
        )

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(tuple(shape))

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        return x.permute(tuple(axes))

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1)

    def maximum(self, x: Array, y: Array) -> Array:
        if isinstance(y, float) or (type(y) is np.ndarray and not y.ndim and y.dtype.kind == "f"):
            return x.clamp_min(float(y))  # one call, where the general form takes four
        x, y = torch.broadcast_tensors(*_tensors(x, y))
        return torch.where(x.isnan() | (x >= y), x, y)  # torch's own shares the gradient at a tie

    def minimum(self, x: Array, y: Array) -> Array:
        return super().minimum(*_tensors(x, y))

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        like = next(value for value in (x, y, condition) if isinstance(value, torch.Tensor))
        return torch.where(_tensor(condition, like), _tensor(x, like), _tensor(y, like))

    def matmul(self, x: Array, y: Array) -> Array:
        return torch.matmul(*_tensors(x, y))

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        if (
            isinstance(x, torch.Tensor)
            and isinstance(W, torch.Tensor)
            and isinstance(b, torch.Tensor)
            and x.ndim == 2 == W.ndim
        ):
            return torch.addmm(b, x, W)
        return super().dense(*(_tensors(x, W, b) if b is not None else [*_tensors(x, W), None]))

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return torch.cat(_tensors(*arrays), axis)

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return list(x.split_with_sizes(sizes, -1))

    def gather(self, table: Array, indices: Array) -> Array:
        table, indices = _tensors(table, indices)
        rows = table.index_select(
            0, indices.reshape(-1).long()
        )  # unlike indexing, it refuses a negative one
        return rows.reshape(indices.shape + table.shape[1:])

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def log_softmax(self, x: Array) -> Array:
        return x.log_softmax(-1)

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = _tensors(x, W)
        y = functional.conv2d(
            _padded(x, W.shape[:2], stride, pad), W.permute(3, 2, 0, 1), stride=tuple(stride)
        )
        return y.permute(0, 2, 3, 1)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = _tensors(x, W)
        (height, width), (top, left) = transposed_window(x, W, stride, pad)
        y = functional.conv_transpose2d(
            x.permute(0, 3, 1, 2), W.permute(3, 2, 0, 1), stride=tuple(stride)
        )
        y = functional.pad(y, (-left, left + width - y.shape[3], -top, top + height - y.shape[2]))
        return y.permute(0, 2, 3, 1)

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return functional.max_pool2d(
            _padded(x, size, stride, pad, -math.inf), size, stride
        ).permute(0, 2, 3, 1)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        sums = functional.avg_pool2d(
            _padded(x, size, stride, pad), size, stride, divisor_override=1
        )
        return sums.permute(0, 2, 3, 1) / _tensor(window_counts(x, size, stride, pad), x)

    def random_normal(self, like: Array, source: Any) -> Array:
        return _draw(torch.randn, like, source)

    def random_uniform(self, like: Array, source: Any) -> Array:
        return _draw(torch.rand, like, source)

    def fold_in(self, seed: Any, number: int) -> Any:
        return seed if isinstance(seed, torch.Generator) else super().fold_in(_plain(seed), number)


def _draw(function: Any, like: Array, source: Any) -> Array:
    """On the generator's device, and then on that of `like`."""
    device = like.device if isinstance(like, torch.Tensor) else source.device
    if source is not None and not isinstance(source, torch.Generator):
        [seed] = np.random.SeedSequence(seed_pair(_plain(source))).generate_state(1).tolist()
        source = torch.Generator(device).manual_seed(seed)
    own = device if source is None else source.device
    return function(tuple(like.shape), generator=source, dtype=torch.float32, device=own).to(device)


def _plain(seed: Any) -> Any:
    return seed.tolist() if isinstance(seed, torch.Tensor) else seed


def _padded(x: Array, size: Sequence[int], stride: Pair, pad: str, fill: float = 0.0) -> Array:
    """Images with their channels first."""
    rows, columns = paddings(x.shape[1:3], size, stride, pad)
    x = x.permute(0, 3, 1, 2)
    return functional.pad(x, (*columns, *rows), value=fill) if any(rows + columns) else x


class _TakesNumPy(torch.Tensor):  # type: ignore[misc]
    """What a user's code is given, so that its arithmetic takes NumPy arrays as the other frameworks' does."""


def _as(cls: Any, value: Any) -> Any:
    return value.as_subclass(cls) if isinstance(value, torch.Tensor) else value


def _lenient(operator: Any) -> Any:
    return lambda x, y: operator(x, _tensor(y, x) if isinstance(y, np.ndarray) else y)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "mod", "and", "or"):
    for _method in (
        f"__{_name}__",
        f"__r{_name}__",
        f"__i{_name}__",
    ):  # in place, it would spoil the gradient
        setattr(_TakesNumPy, _method, _lenient(getattr(torch.Tensor, _method.replace("__i", "__"))))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(_TakesNumPy, f"__{_name}__", _lenient(getattr(torch.Tensor, f"__{_name}__")))

_on_device = functools.cache(PyTorch)
BACKEND = PyTorch()
