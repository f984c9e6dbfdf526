"""PyTorch's transformations. Nothing is traced: a function runs in Python at each call.

A compiled function runs with autograd off, and `vjp` turns it on for the function that it
differentiates. So autograd is on just where some outer `vjp` needs a record of the work.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from netspec.core.nests import map_leaves
from netspec.ops.backends.base import Array
from netspec.ops.backends.torch import BACKEND
from netspec.ops.transforms.base import Accumulator, Compiled, Pullback, Spec, Tensors, Transforms


class _Accumulator(Accumulator):
    def add(self, *values: Array) -> None:
        super().add(*map(BACKEND.to_numpy, values))


class PyTorchTransforms(Transforms):
    framework = "torch"
    backend = BACKEND.on_device_of([torch.empty(0, device="cpu")])
    failures = (RuntimeError,)

    def tensor(self, array: NDArray[Any]) -> Array:
        copy = np.array(array, order="C")  # PyTorch takes no read-only or reversed array
        with torch.inference_mode(False):  # autograd refuses a tensor that was made in that mode
            return torch.from_numpy(copy)

    def jit(self, function: Callable[..., Any], specs: Sequence[Spec]) -> Compiled:
        """It runs with neither autograd nor autocast, whatever mode its caller is in."""

        def in_plain_mode(*tensors: Array) -> Any:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                return function(*tensors)

        return Compiled(in_plain_mode, specs, is_pure=False)

    def vjp(self, function: Callable[..., Tensors], xs: Tensors) -> tuple[Tensors, Pullback]:
        is_nested = torch.is_grad_enabled()
        # New nodes, so that only the paths through `function`'s own arguments count.
        xs = [x.clone() if is_nested and x.requires_grad else _as_leaf(x) for x in xs]
        with torch.enable_grad():
            ys = function(*xs)

        def pullback(us: Tensors) -> list[Array | None]:
            connected = [i for i, y in enumerate(ys) if y.requires_grad]
            if not connected:
                return [None] * len(xs)
            gradients = torch.autograd.grad(
                [ys[i] for i in connected],
                xs,
                [us[i] for i in connected],
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
            return list(gradients)

        return ys, pullback

    def to_numpy(self, tensor: Array) -> NDArray[Any]:
        return tensor.numpy(force=True)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Gives it copies: it may write in place, and one step passes the same batch many times."""
        return super().call(function, *map_leaves(_copied, args))

    def accumulator(self, term: Callable[..., Array], shape: tuple[int, ...]) -> Accumulator:
        return _Accumulator(term, shape)


def _copied(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf


def _as_leaf(x: Array) -> Array:
    return x.detach().requires_grad_()


TRANSFORMS = PyTorchTransforms()
