"""What a backend is: about thirty primitives, and the other operations as formulas over those.

A function of `netspec.ops` picks the backend by its arguments' type, and calls the method of its
own name. A subclass gives the primitives, and may replace a formula by a faster form with the same
values and derivatives. The tracer in `ship` is a subclass too.

The functions at the end are what all backends share: axes, seeds, and the sizes of windows.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected
from netspec.core.kinds import integer, is_list

Array = Any
"""A NumPy array, or a tensor of TensorFlow, PyTorch or JAX."""

Length = Any
"""The length of an axis: an int, or what stands for it in a graph that leaves it open."""

Source = Any
"""Where random numbers come from. It is one of:

- a seed, of which the draw is a pure function: an integer or a pair, maybe a tensor, or a JAX key;
- a generator of NumPy or PyTorch, for that framework's arrays;
- None, for a new draw at each call.
"""

Axis = int | tuple[int, ...] | None
Pair = tuple[int, int]
Primitive = Callable[..., Array]

Carry = dict[str, Array]
"""The state that `scan` takes from one step to the next."""

ScanStep = Callable[..., tuple[Array, Carry]]

SEEDS = "an integer or a pair of integers"
_SEED = integer(SEEDS, maximum=2**128)


class Backend:
    """The operations of one framework. They take its tensors, NumPy arrays and numbers.

    At a kink or a tie, derivatives are TensorFlow's: `maximum` and `max_pool2d` favour the first,
    `max` shares evenly, and `abs` has slope 0.

    Attributes:
        name: The framework's, for messages.
        differentiates: False for NumPy alone.
        traces: True for the tracer alone, whose arrays record steps and hold no numbers.
    """

    name: str
    differentiates = True
    traces = False

    # The primitives. Each means what its namesake in `netspec.ops` means, or else in NumPy.

    # `floats(x, what)` makes any array or nested list a float32 array of this framework. An error
    # calls the argument `what`.
    floats: Primitive
    cast: Primitive
    stop_gradient: Primitive

    abs: Primitive
    atan: Primitive
    cos: Primitive
    erf: Primitive
    exp: Primitive
    log: Primitive
    log1p: Primitive
    round: Primitive
    sin: Primitive
    sqrt: Primitive
    tanh: Primitive
    maximum: Primitive
    where: Primitive

    argmax: Primitive
    max: Primitive
    sum: Primitive
    matmul: Primitive

    broadcast_to: Primitive
    concat: Primitive
    gather: Primitive
    reshape: Primitive
    transpose: Primitive

    conv2d: Primitive
    conv2d_transpose: Primitive
    avg_pool2d: Primitive
    max_pool2d: Primitive

    random_normal: Primitive
    random_uniform: Primitive

    # How the framework meets other code. The defaults suit one that takes NumPy arrays as they are.

    def on_device_of(self, values: Sequence[Any]) -> "Backend":
        """The backend whose `floats` puts new tensors on the device of the tensors in `values`.

        Only PyTorch has a backend for each device. The other frameworks place tensors themselves.
        """
        return self

    def constant(self, value: Array, like: Array) -> Array:
        """Converts a NumPy array so that `+`, `*` and comparisons work between it and `like`."""
        return value

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def owned(self, x: Array) -> Array:
        """`x` as a result that the caller may write into without changing the model."""
        return x

    def call(self, function: Callable[..., Array], *args: Any) -> Array:
        """Runs a user's function or layer, which may mix NumPy arrays into its arithmetic."""
        return function(*args)

    def shape(self, x: Array) -> tuple[Length, ...]:
        return tuple(x.shape)

    def ensure_shape(self, x: Array, shape: Sequence[int | None]) -> Array:
        """`x`, with the lengths that a TensorFlow graph could not infer filled in from `shape`."""
        return x

    def holds(self, condition: Array) -> bool:
        """False if an entry of `condition` is known to be false, so that the caller can raise.

        Only NumPy's backend looks at the values. The tracer gives True, and adds a check to its
        program. The other frameworks give True and check nothing.
        """
        return True

    def fold_in(self, seed: Source, number: int) -> Source:
        """Derives another seed for each `number`, so that one seed can serve several draws."""
        return np.random.SeedSequence([*seed_pair(seed), number]).generate_state(2).tolist()

    # Formulas

    def square(self, x: Array) -> Array:
        return x * x

    def minimum(self, x: Array, y: Array) -> Array:
        is_nan = x != x
        return self.where(is_nan | (x <= y), x, y)

    def min(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return -self.max(-x, axis, keepdims)

    def mean(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        count = math.prod(x.shape[i] for i in axes_of(x, axis))
        return self.sum(x, axis, keepdims) / count

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        y = self.matmul(x, W)
        return y if b is None else y + self.constant(b, y)

    def spread_to_members(self, x: Array, count: int) -> Array:
        """`[batch, count, ...]`, with `x` for each member."""
        ones = np.ones((count, *[1] * (len(x.shape) - 1)), np.float32)
        return x[:, None] * self.constant(ones, x)

    def dense_by_member(self, x: Array, W: Array, b: Array | None) -> Array:
        """`dense` of `[batch, members, in]`, where `W` and `b` have the members as a first axis."""
        y = self.matmul(self.transpose(x, (1, 0, 2)), W)
        if b is not None:
            y = y + self.constant(b, y)[:, None]
        return self.transpose(y, (1, 0, 2))

    def relu_dense_by_member(self, x: Array, W: Array, b: Array | None) -> Array:
        return self.relu(self.dense_by_member(x, W, b))

    def zeros_like(self, x: Array) -> Array:
        zero = self.cast(self.constant(np.zeros(()), x), x.dtype)
        return self.broadcast_to(zero, self.shape(x))

    def one_hot(self, indices: Array, n: int) -> Array:
        return self.cast(indices[..., None] == self.constant(np.arange(n), indices), "float32")

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        shape = (*self.shape(like)[:-1], np.shape(value)[-1])
        return self.broadcast_to(self.constant(value, like), shape)

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        edges = itertools.accumulate(sizes, initial=0)
        return [x[..., start:stop] for start, stop in itertools.pairwise(edges)]

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        """NumPy's `take`, for a NumPy vector of indices."""
        swapped = list(range(len(x.shape)))
        swapped[0], swapped[axis] = axis, 0
        return self.transpose(self.gather(self.transpose(x, swapped), indices), swapped)

    def relu(self, x: Array) -> Array:
        return self.maximum(0.0, x)  # a tie goes to the constant, so the slope at 0 is 0

    def sigmoid(self, x: Array) -> Array:
        return self.tanh(x * 0.5) * 0.5 + 0.5  # unlike exp, tanh cannot overflow

    def softplus(self, x: Array) -> Array:
        """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
        positive_part = self.relu(x)
        minus_abs = self.where(x > 0, -x, x)  # `abs` would lose the slope at 0
        return positive_part + self.log1p(self.exp(minus_abs))

    def elu(self, x: Array) -> Array:
        # The minimum keeps the unused branch from overflowing, which would give NaN slopes.
        return self.where(x > 0, x, self.exp(self.minimum(x, 0.0)) - 1)

    def softmax(self, x: Array) -> Array:
        weights = self.exp(self._minus_row_max(x))
        return weights / self.sum(weights, -1, keepdims=True)

    def log_softmax(self, x: Array) -> Array:
        shifted = self._minus_row_max(x)
        return shifted - self.log(self.sum(self.exp(shifted), -1, keepdims=True))

    def _minus_row_max(self, logits: Array) -> Array:
        """Logits with the same softmax, whose exponentials cannot overflow."""
        return logits - self.stop_gradient(self.max(logits, -1, keepdims=True))

    def random_gumbel(self, like: Array, source: Source) -> Array:
        uniform = self.maximum(self.random_uniform(like, source), 1e-30)  # a draw may be 0
        return -self.log(-self.log(uniform))

    # Loops. A framework that compiles replaces them, so that they stay loops in its graph.

    def scan(self, step: ScanStep, xs: Sequence[Array], state: Carry) -> tuple[Array, Carry]:
        """Runs `output, state = step(state, *x)` for each `x` along the first axis of `xs`.

        Gives the outputs, stacked along a first axis, and the last state.
        """
        outputs = []
        for x in zip(*xs, strict=True):
            output, state = step(state, *x)
            outputs.append(output[None])
        return self.concat(outputs, 0), state

    def while_loop(
        self, condition: Callable[..., Array], body: Callable[..., Any], start: tuple[Array, ...]
    ) -> Any:
        """Repeats `values = body(*values)` while `condition(*values)` holds, and gives the last."""
        values = start
        while condition(*values):
            values = body(*values)
        return values


def axes_of(x: Array, axis: Axis) -> tuple[int, ...]:
    """The axes that an `axis` argument names, counted from 0. None names all."""
    rank = len(x.shape)
    if axis is None:
        return tuple(range(rank))
    given = np.atleast_1d(axis)
    if not all(-rank <= i < rank for i in given):
        raise NetspecError(f"axis {axis} is out of range for shape {tuple(x.shape)}")
    return tuple(range(rank)[i] for i in given)


def seed_pair(seed: Source) -> list[int]:
    """A seed as two unsigned 64-bit integers. One integer `n` stands for `(n, 0)`."""
    with at("seed"):
        parts = seed if is_list(seed) else (seed, 0)
        if len(parts) != 2:
            raise expected(SEEDS, seed)
        return [_SEED.convert(np.asarray(part).tolist()) % 2**64 for part in parts]


# Windows. `size` is a window's, or a filter's, and `pad` is SAME or VALID.


def windowed_length(length: int, size: int, stride: int, pad: str) -> int:
    """How many windows fit along an axis; 0 or less if none does."""
    starts = length if pad == "SAME" else length - size + 1
    return (starts + stride - 1) // stride  # rounded up


def transposed_length(length: int, size: int, stride: int, pad: str) -> int:
    """The length that a transposed convolution makes of `length`."""
    overhang = 0 if pad == "SAME" else max(size - stride, 0)
    return length * stride + overhang


def paddings(
    lengths: Sequence[int], size: Sequence[int], stride: Sequence[int], pad: str
) -> list[Pair]:
    """The padding before and after each axis. If SAME needs an odd amount, more goes after."""
    pairs = []
    for length, window, step in zip(lengths, size, stride, strict=True):
        covered = (windowed_length(length, window, step, pad) - 1) * step + window
        total = max(covered - length, 0)
        pairs.append((total // 2, total - total // 2))
    return pairs


def transposed_window(x: Array, W: Array, stride: Pair, pad: str) -> tuple[list[int], list[int]]:
    """The `[height, width]` of a transposed convolution's output, and its `[top, left]`.

    Each pixel of `x` adds a copy of the filter to a larger canvas. The output is the part of that
    canvas that starts at `[top, left]`; the rest is what the forward convolution would pad.
    """
    size = tuple(W.shape[:2])
    axes = zip(x.shape[1:3], size, stride, strict=True)
    lengths = [transposed_length(length, window, step, pad) for length, window, step in axes]
    corner = [before for before, _ in paddings(lengths, size, stride, pad)]
    return lengths, corner
