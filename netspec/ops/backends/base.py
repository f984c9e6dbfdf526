"""What a backend must give, and the formulas over that, which it may replace by faster forms."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected
from netspec.core.kinds import integer, is_list

Array = Any
"""A NumPy array, or a tensor of TensorFlow, PyTorch or JAX."""

Axis = int | tuple[int, ...] | None
Pair = tuple[int, int]
Carry = dict[str, Array]

SEEDS = "an integer or a pair of integers"
_SEED = integer(SEEDS, maximum=2**128)


class Backend:
    """Each primitive means what its namesake in `netspec.ops` means, and takes NumPy arrays and numbers too.

    At a kink or a tie, derivatives are TensorFlow's: `maximum` and `max_pool2d` favour the first, `max` shares evenly,
    and `abs` has slope 0.
    """

    name: str
    differentiates, traces = True, False

    floats: Callable[
        ..., Array
    ]  # (x, what): any array or nested list as this framework's, in float32
    abs: Any
    argmax: Any
    avg_pool2d: Any
    broadcast_to: Any
    cast: Any
    concat: Any
    conv2d: Any
    conv2d_transpose: Any
    cos: Any
    erf: Any
    exp: Any
    gather: Any
    log: Any
    log1p: Any
    matmul: Any
    max: Any
    max_pool2d: Any
    maximum: Any
    random_normal: Any
    random_uniform: Any
    reshape: Any
    round: Any
    sin: Any
    sqrt: Any
    stop_gradient: Any
    sum: Any
    tanh: Any
    transpose: Any
    where: Any

    # How it meets other code

    def beside(self, values: Sequence[Any]) -> "Backend":
        """This backend, with `floats` on the device of the tensors among `values`."""
        return self

    def constant(self, value: Any, like: Array) -> Array:
        """A NumPy array in the form that Python's operators take beside `like`."""
        return value

    def to_numpy(self, x: Array) -> Any:
        return np.asarray(x)

    def owned(self, x: Array) -> Array:
        """`x`, in a form that a caller may write into."""
        return x

    def call(self, function: Callable[..., Array], *args: Any) -> Array:
        """Runs a user's function or layer, which may mix NumPy arrays into its arithmetic."""
        return function(*args)

    def shape(self, x: Array) -> tuple[Any, ...]:
        return tuple(x.shape)

    def ensure_shape(self, x: Array, shape: Sequence[Any]) -> Array:
        """Tells a graph the lengths that it does not know."""
        return x

    def holds(self, condition: Array) -> bool:
        """False if it is known that not every entry is true. A trace checks that when it runs, and tensors never."""
        return True

    def fold_in(self, seed: Any, number: int) -> Any:
        """A seed for one of several draws."""
        return np.random.SeedSequence([*seed_pair(seed), number]).generate_state(2).tolist()

    # Formulas

    def square(self, x: Array) -> Array:
        return x * x

    def minimum(self, x: Array, y: Array) -> Array:
        return self.where((x != x) | (x <= y), x, y)

    def min(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return -self.max(-x, axis, keepdims)

    def mean(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        count = math.prod(x.shape[i] for i in axes_of(x, axis))
        return self.sum(x, axis, keepdims) / count

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        y = self.matmul(x, W)
        return y if b is None else y + self.constant(b, y)

    def zeros_like(self, x: Array) -> Array:
        return self.broadcast_to(self.cast(self.constant(np.zeros(()), x), x.dtype), self.shape(x))

    def one_hot(self, indices: Array, n: int) -> Array:
        return self.cast(indices[..., None] == self.constant(np.arange(n), indices), "float32")

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        return self.broadcast_to(
            self.constant(value, like), (*self.shape(like)[:-1], np.shape(value)[-1])
        )

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return [
            x[..., start:stop]
            for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))
        ]

    def relu(self, x: Array) -> Array:
        return self.maximum(0.0, x)

    def sigmoid(self, x: Array) -> Array:
        return self.tanh(x * 0.5) * 0.5 + 0.5  # tanh cannot overflow

    def softplus(self, x: Array) -> Array:
        return self.relu(x) + self.log1p(
            self.exp(self.where(x > 0, -x, x))
        )  # `abs` would lose the slope at 0

    def elu(self, x: Array) -> Array:
        return self.where(x > 0, x, self.exp(self.minimum(x, 0.0)) - 1)

    def softmax(self, x: Array) -> Array:
        weights = self.exp(x - self.stop_gradient(self.max(x, -1, True)))
        return weights / self.sum(weights, -1, True)

    def log_softmax(self, x: Array) -> Array:
        shifted = x - self.stop_gradient(self.max(x, -1, True))
        return shifted - self.log(self.sum(self.exp(shifted), -1, True))

    def random_gumbel(self, like: Array, source: Any) -> Array:
        return -self.log(-self.log(self.maximum(self.random_uniform(like, source), 1e-30)))

    def scan(
        self, step: Callable[..., tuple[Array, Carry]], xs: Sequence[Array], state: Carry
    ) -> tuple[Array, Carry]:
        """Runs `output, state = step(state, *x)` along the first axis of `xs`. Gives the outputs and the last state."""
        outputs = []
        for x in zip(*xs, strict=True):
            output, state = step(state, *x)
            outputs.append(output[None])
        return self.concat(outputs, 0), state

    def while_loop(
        self, condition: Callable[..., Array], body: Callable[..., Any], start: tuple[Array, ...]
    ) -> Any:
        """Repeats `values = body(*values)` while `condition(*values)` holds."""
        while condition(*start):
            start = body(*start)
        return start


def axes_of(x: Array, axis: Axis) -> tuple[int, ...]:
    axes = range(len(x.shape))
    if axis is not None and not all(-len(axes) <= i < len(axes) for i in np.atleast_1d(axis)):
        raise NetspecError(f"axis {axis} is out of range for shape {tuple(x.shape)}")
    return tuple(axes if axis is None else (axes[i] for i in np.atleast_1d(axis)))


def seed_pair(seed: Any) -> list[int]:
    """Two unsigned 64-bit integers."""
    with at("seed"):
        parts = seed if is_list(seed) else (seed, 0)
        if len(parts) != 2:
            raise expected(SEEDS, seed)
        return [_SEED.convert(np.asarray(x).tolist()) % 2**64 for x in parts]


def windowed_length(length: int, size: int, stride: int, pad: str) -> int:
    """How many windows fit along an axis; 0 or less if none does."""
    return -(-(length if pad == "SAME" else length - size + 1) // stride)


def transposed_length(length: int, size: int, stride: int, pad: str) -> int:
    return length * stride + (0 if pad == "SAME" else max(size - stride, 0))


def paddings(
    lengths: Sequence[int], size: Sequence[int], stride: Sequence[int], pad: str
) -> list[Pair]:
    """What goes before and after the height and the width. Under SAME, an odd one goes after."""
    axes = zip(lengths, size, stride, strict=True)
    totals = [max((windowed_length(n, k, s, pad) - 1) * s + k - n, 0) for n, k, s in axes]
    return [(total // 2, total - total // 2) for total in totals]


def transposed_window(x: Array, W: Array, stride: Pair, pad: str) -> tuple[list[int], list[int]]:
    """A transposed convolution's height and width, and where they start among all that its filters touch."""
    size = tuple(W.shape[:2])
    lengths = [
        transposed_length(n, k, s, pad) for n, k, s in zip(x.shape[1:3], size, stride, strict=True)
    ]
    return lengths, [before for before, _ in paddings(lengths, size, stride, pad)]
