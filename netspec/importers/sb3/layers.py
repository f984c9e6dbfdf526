"""stable-baselines3's modules as layer specs, with their tensors in netspec's layout."""

import itertools
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.pickles.streams import Unreadable
from netspec.specs import limits

Spec = dict[str, Any]

_TORCH = "torch.nn.modules.activation."
_SAME_NAME = ("Tanh", "ReLU", "ELU", "GELU", "SiLU", "SELU", "Mish", "ReLU6", "Sigmoid", "Softplus")
ACTIVATIONS: dict[str, Spec] = {
    **{_TORCH + name: {"nonlinearity": name.lower()} for name in _SAME_NAME},
    _TORCH + "CELU": {"nonlinearity": "elu"},
    _TORCH + "LeakyReLU": {"type": "nonlinearity", "nonlinearity": "leaky_relu", "slope": 0.01},
    _TORCH + "Hardtanh": {"type": "clip", "low": -1, "high": 1},
    "torch.nn.modules.linear.Identity": {"nonlinearity": None},
}
"""By PyTorch's class: an option of a dense layer, or with a `type`, a layer to follow it."""

_NATURE_CNN = ((8, 4), (4, 2), (3, 1))  # size, stride. The last layer had fewer filters before 0.8


class Tensors:
    """A state dict that knows which of its entries have found no place yet."""

    def __init__(self, tensors: dict[str, Any]) -> None:
        self._all, self.left, self._taken = tensors, dict.fromkeys(tensors), 0

    def __contains__(self, key: str) -> bool:
        return key in self._all

    def has_any(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self._all)

    def take(self, key: str, *ranks: int) -> Any:
        array = self._all.get(key)
        if array is None:
            raise Unreadable(f"the tensor {show(key)} is missing")
        if (
            not isinstance(array, np.ndarray)
            or array.dtype.kind != "f"
            or array.ndim not in ranks
            or not array.size
        ):
            raise Unreadable(f"{show(key)} should be a tensor of real numbers with {ranks[0]} axes")
        if not np.isfinite(narrow := array.astype(np.float32, copy=False)).all():
            raise Unreadable(f"the tensor {show(key)} is not finite")
        if (taken := self._taken + 1) > limits.SB3_TENSORS:
            raise Unreadable(f"it holds more than the limit of {limits.SB3_TENSORS:,} tensors")
        self._taken = taken
        self.left.pop(key, None)
        # An extractor that several modules share is stored under each, and once more on its own.
        _, found, rest = key.partition("features_extractor.")
        if found + rest in self.left and np.array_equal(self._all[found + rest], array):
            del self.left[found + rest]
        return narrow

    def ignore(self, prefix: str) -> None:
        """For tensors that no output depends on."""
        self.left = {key: None for key in self.left if not key.startswith(prefix)}

    def numbered(self, prefix: str) -> list[str]:
        """The linear layers of a `Sequential` in which an activation follows each."""
        keys = (f"{prefix}.{i}" for i in itertools.count(0, 2))
        return list(itertools.takewhile(lambda key: f"{key}.weight" in self, keys))


class Stack:
    """One network's layers.

    Attributes:
        values: For each parameter's name, the key that it came from and its array.
    """

    def __init__(self, tensors: Tensors, activation: Spec, needs_biases: bool) -> None:
        self._tensors, self._activation, self._needs_biases = tensors, activation, needs_biases
        self.layers: list[Spec] = []
        self.values: dict[str, tuple[str, Any]] = {}

    def add(self, kind: str, name: str, **options: Any) -> None:
        self.layers.append({"type": kind, "name": name, **options})

    def set(self, name: str, key: str, **arrays: Any) -> None:
        self.values |= {f"{name}/{own}": (key, array) for own, array in arrays.items()}

    def dense(self, name: str, key: str, rows: Any = None, **options: Any) -> int:
        """Gives its number of units. `rows` rearranges or combines those."""
        rows, has_bias = rows or (lambda x: x), self._needs_biases or f"{key}.bias" in self._tensors
        W = self._tensors.take(f"{key}.weight", 2)
        if has_bias and (b := self._tensors.take(f"{key}.bias", 1)).shape != W.shape[:1]:
            raise Unreadable(f"the bias of {show(key)} does not fit its weight")
        self.set(name, key, W=(W := rows(W)).T, **({"b": rows(b)} if has_bias else {}))
        self.add("dense", name, num_units=len(W), **options, **({} if has_bias else {"b": None}))
        return len(W)

    def hidden(self, keys: list[str]) -> None:
        for i, key in enumerate(keys):
            self.dense(f"hidden_{i}", key)
            self.activate()

    def activate(self) -> None:
        """Applies the activation to the last layer: as its option if it can be one, else as a layer of its own."""
        last = self.layers[-1]
        if "type" in self._activation or last["type"] == "dropout":
            self.layers.append(
                {"type": "nonlinearity", "name": f"{last['name']}_activation"} | self._activation
            )
        else:
            last |= self._activation

    def lstm(self, prefix: str) -> None:
        for i in itertools.takewhile(
            lambda i: f"{prefix}.weight_ih_l{i}" in self._tensors, itertools.count()
        ):
            W_x, W_h = (self._tensors.take(f"{prefix}.weight_{x}_l{i}", 2).T for x in ("ih", "hh"))
            keys = [f"{prefix}.bias_{x}_l{i}" for x in ("ih", "hh")]
            b, zeros = np.zeros(W_x.shape[1]), np.zeros(len(W_h))
            for key in keys if keys[0] in self._tensors else ():
                if (bias := self._tensors.take(key, 1)).shape != b.shape:
                    raise Unreadable(f"{show(key)} does not fit its weight")
                b += bias
            self.set(f"lstm_{i}", prefix, W_x=W_x, W_h=W_h, b=b, h0=zeros, c0=zeros)
            self.add("lstm", f"lstm_{i}", num_units=len(W_h), forget_bias=0)

    def convolutions(
        self, own: str, keys: list[str], shape: tuple[int, ...], **options: Any
    ) -> None:
        """Those of a NatureCNN, on a flat image of this shape. Without `options`, the activation follows each."""
        if len(shape) != 3:
            raise Unreadable(f"{show(keys[0])} is of a CNN, but what it reads is no image")
        self.add("reshape", f"{own}image", shape=list(shape))
        self.add("dimshuffle", f"{own}channels_last", pattern=[0, 2, 3, 1])
        for i, (key, (size, stride)) in enumerate(zip(keys, _NATURE_CNN, strict=True)):
            W = self._tensors.take(f"{key}.weight", 4)
            self.set(
                f"{own}conv_{i}",
                key,
                W=W.transpose(2, 3, 1, 0),
                b=self._tensors.take(f"{key}.bias", 1),
            )
            self.add(
                "conv2d",
                f"{own}conv_{i}",
                num_filters=len(W),
                filter_size=size,
                stride=stride,
                **options,
            )
            if not options:
                self.activate()

    def nature_cnn(self, own: str, module: str, shape: tuple[int, ...]) -> None:
        """PyTorch's."""
        self.convolutions(own, [f"{module}.cnn.{i}" for i in (0, 2, 4)], shape, nonlinearity="relu")
        filters = self.layers[-1]["num_filters"]
        self.dense(name := f"{own}linear", key := f"{module}.linear.0", nonlinearity="relu")
        W = self.values[f"{name}/W"][1]
        if (
            not len(W) % filters
        ):  # PyTorch flattens channel by channel. If it does not fit, its shape is refused later
            self.set(
                name, key, W=W.reshape(filters, -1, W.shape[1]).swapaxes(0, 1).reshape(W.shape)
            )

    def as_options(self, role: str) -> Spec:
        """For a policy: the options of its own MLP, where those can say it, since they read best."""
        *hidden, last = self.layers
        if any(layer["type"] != "dense" or "b" in layer for layer in self.layers):
            return {role: self.layers}
        return {
            "hidden_sizes": [layer["num_units"] for layer in hidden],
            **({"hidden_nonlinearity": hidden[0]["nonlinearity"]} if hidden else {}),
            **({"output_nonlinearity": last["nonlinearity"]} if "nonlinearity" in last else {}),
        }
