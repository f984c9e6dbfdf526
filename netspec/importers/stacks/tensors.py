"""A state dict, from which an architecture takes the weights of one module after another.

Weights keep PyTorch's layout here; `stack` turns them into netspec's. `Tensors` knows which entries
nobody has taken, and any such entry is a sign of custom code.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.specs import limits

Tensor = NDArray[Any]

_EXTRACTOR = "features_extractor."


class Linear(NamedTuple):
    """A linear module: its name, a weight of `[units, inputs]`, and a bias of `[units]` or None."""

    module: str
    weight: Tensor
    bias: Tensor | None

    @property
    def units(self) -> int:
        return len(self.weight)

    def map_units(self, function: Callable[[Tensor], Tensor]) -> "Linear":
        """A copy with `function` applied to weight and bias, to reorder or combine the units."""
        bias = None if self.bias is None else function(self.bias)
        return Linear(self.module, function(self.weight), bias)


class Convolution(NamedTuple):
    """A convolution: its name, a weight of `[filters, channels, height, width]`, and a bias."""

    module: str
    weight: Tensor
    bias: Tensor


class LSTMCell(NamedTuple):
    """One layer of an LSTM module. The gates lie along axis 0, in the same order as netspec's.

    Attributes:
        input_weight: `[4 * units, inputs]`.
        hidden_weight: `[4 * units, units]`.
        bias: `[4 * units]`: the sum of PyTorch's two biases.
    """

    module: str
    input_weight: Tensor
    hidden_weight: Tensor
    bias: Tensor


class Tensors:
    """A state dict that checks each tensor as it is taken, and remembers which were."""

    def __init__(self, state_dict: dict[str, Any]) -> None:
        self._state_dict = state_dict
        self._left_over = dict.fromkeys(state_dict)  # a set that keeps its order
        self._times_taken = 0

    def __contains__(self, key: str) -> bool:
        return key in self._state_dict

    def has_any(self, prefix: str) -> bool:
        """Whether the name of any tensor starts with `prefix`."""
        return any(key.startswith(prefix) for key in self._state_dict)

    def left_over(self) -> list[str]:
        """The names of the tensors that have been neither taken nor ignored."""
        return list(self._left_over)

    def ignore(self, prefix: str) -> None:
        """Drops all names that start with `prefix` from `left_over`, as no output needs them."""
        self._left_over = {key: None for key in self._left_over if not key.startswith(prefix)}

    def take(self, key: str, *, ranks: tuple[int, ...]) -> Tensor:
        """Returns a tensor in float32, and drops its name from `left_over`.

        It raises unless the tensor exists, is finite, and has a number of axes that is in `ranks`.
        """
        tensor = self._state_dict.get(key)
        if tensor is None:
            raise Unreadable(f"the tensor {show(key)} is missing")
        is_real = isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f"
        if not is_real or tensor.ndim not in ranks or tensor.size == 0:
            raise Unreadable(f"{show(key)} should be a tensor of real numbers with {ranks[0]} axes")
        as_float32 = tensor.astype(np.float32, copy=False)
        if not np.isfinite(as_float32).all():
            raise Unreadable(f"the tensor {show(key)} is not finite")
        self._times_taken += 1
        if self._times_taken > limits.SB3_TENSORS:
            raise too_many_tensors()
        self._left_over.pop(key, None)
        self._take_shared_copy(key)
        return as_float32

    def module(self, name: str) -> dict[str, Any]:
        """Takes the state dict of a module of any kind, as it is stored."""
        keys = [key for key in self._state_dict if key.startswith(f"{name}.")]
        for key in keys:
            self._left_over.pop(key, None)
            self._take_shared_copy(key)
        return {key.removeprefix(f"{name}."): self._state_dict[key] for key in keys}

    def linear(self, module: str, *, needs_bias: bool = True) -> Linear:
        """Takes the tensors of a linear module."""
        weight = self.take(f"{module}.weight", ranks=(2,))
        if not needs_bias and f"{module}.bias" not in self:
            return Linear(module, weight, None)
        bias = self.take(f"{module}.bias", ranks=(1,))
        if len(bias) != len(weight):
            raise Unreadable(f"the bias of {show(module)} does not fit its weight")
        return Linear(module, weight, bias)

    def convolution(self, module: str) -> Convolution:
        """Takes the tensors of a convolution."""
        weight = self.take(f"{module}.weight", ranks=(4,))
        bias = self.take(f"{module}.bias", ranks=(1,))
        return Convolution(module, weight, bias)

    def lstm(self, module: str) -> list[LSTMCell]:
        """Takes the tensors of each layer of an LSTM. It gives none if there is no such module."""
        cells: list[LSTMCell] = []
        while f"{module}.weight_ih_l{len(cells)}" in self:
            cells.append(self._lstm_cell(module, layer=len(cells)))
        return cells

    def linear_modules_in(self, sequential: str) -> list[str]:
        """The names of the linear modules in a `Sequential` that has an activation after each."""
        modules = (f"{sequential}.{index}" for index in itertools.count(start=0, step=2))
        return list(itertools.takewhile(lambda module: f"{module}.weight" in self, modules))

    def _lstm_cell(self, module: str, layer: int) -> LSTMCell:
        """Takes the tensors of one layer of an LSTM. Without biases, it gets one of zeros."""
        input_weight = self.take(f"{module}.weight_ih_l{layer}", ranks=(2,))
        hidden_weight = self.take(f"{module}.weight_hh_l{layer}", ranks=(2,))
        total_bias = np.zeros(len(input_weight))
        if f"{module}.bias_ih_l{layer}" in self:
            for key in (f"{module}.bias_ih_l{layer}", f"{module}.bias_hh_l{layer}"):
                bias = self.take(key, ranks=(1,))
                if bias.shape != total_bias.shape:
                    raise Unreadable(f"{show(key)} does not fit its weight")
                total_bias += bias
        return LSTMCell(module, input_weight, hidden_weight, total_bias)

    def _take_shared_copy(self, key: str) -> None:
        """After "actor.features_extractor.X", counts an equal "features_extractor.X" as taken.

        An extractor that several modules share is stored under each, and once more on its own.
        """
        if _EXTRACTOR not in key:
            return
        copy_key = key[key.index(_EXTRACTOR) :]
        if copy_key not in self._left_over:
            return
        if np.array_equal(self._state_dict[copy_key], self._state_dict[key]):
            del self._left_over[copy_key]


def too_many_tensors() -> Unreadable:
    return Unreadable(f"it holds more than the limit of {limits.SB3_TENSORS:,} tensors")


def checked_state_dict(stored: Any) -> dict[str, Any]:
    """A stored state dict, with the names that its modules have without `torch.compile`."""
    if type(stored) is not dict or not all(isinstance(key, str) for key in stored):
        raise Unreadable("it is damaged: its tensors are no state dict")
    state_dict = {uncompiled_name(key): tensor for key, tensor in stored.items()}
    if len(state_dict) < len(stored):
        raise Unreadable("it holds two tensors of one name, one compiled and one not")
    return state_dict


def uncompiled_name(name: str) -> str:
    """A dotted name without "_orig_mod", under which `torch.compile` keeps what it wraps."""
    return ".".join(step for step in name.split(".") if step != "_orig_mod")
