"""Choices among a few values. They flatten to one-hot rows, and bits to themselves."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec import ops
from netspec.copies.serializable import Serializable
from netspec.core import plain
from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.kinds import Integer, Numbers, Size, SomeSizes
from netspec.core.registry import register
from netspec.ops import Array
from netspec.spaces.base import ArraySpace
from netspec.spaces.box import IntegerDtype
from netspec.support.arrays import Floats


class _Choices(ArraySpace):
    """Arrays in which each entry is one of `counts` integers, from `first` on.

    An element flattens to one one-hot block for each entry, end to end: with counts `[2, 3]`, the
    element `[1, 0]` is `0 1 | 1 0 0`.
    """

    def __init__(self, counts: Any, first: Any, dtype: str) -> None:
        self._counts = _read_only_integers(counts)
        self._first = _read_only_integers(first)
        self._offsets = np.cumsum(self._counts) - self._counts.ravel()  # where each block starts
        self.shape = self._counts.shape
        self.dtype = np.dtype(dtype)
        self.flat_dim = sum(self._counts.ravel().tolist())  # in Python, where it cannot overflow
        least = int(self._first.min())
        most = int((self._first + (self._counts - 1)).max())
        if least < np.iinfo(dtype).min or most > np.iinfo(dtype).max:
            raise SpecError(f"{dtype} cannot hold the integers from {least} to {most}", ("dtype",))

    def _constructed(self) -> None:
        # The default is not recorded, so that a release that has no `dtype` reads the space's spec
        # and pickle. A subclass may have another default.
        default = plain.signature_of(type(self)).defaults.get("dtype")
        if default == "int64" and self._init_arguments.get("dtype") == default:
            del self._init_arguments["dtype"]
        super()._constructed()

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        within = (x >= self._first) & (x < self._first + self._counts)
        return within & (x == np.floor(x)) if x.dtype.kind == "f" else within

    def _encode(self, xs: NDArray[Any]) -> Floats:
        _require_within(self, xs)
        indices = xs.astype(np.int64) - self._first
        columns = indices.reshape(len(xs), self._counts.size) + self._offsets
        flat = np.zeros((len(xs), self.flat_dim), np.float32)
        flat[np.arange(len(xs))[:, None], columns] = 1
        return flat

    def _unflatten(self, flat: Floats) -> Any:
        blocks = np.split(flat, self._offsets[1:], -1)
        indices = np.stack([block.argmax(-1) for block in blocks], -1)
        elements = indices.reshape(len(flat), *self.shape) + self._first
        return elements.astype(self.dtype)

    def _sample(self, rng: np.random.Generator) -> Any:
        return (rng.integers(self._counts) + self._first).astype(self.dtype)


@register("discrete")
class Discrete(_Choices):
    """The integers `start`, ..., `start + n - 1`. An element flattens to a one-hot vector.

    `dtype` is the type of samples, and of the actions that are passed to an environment.
    """

    def __init__(self, n: Size, start: Integer = 0, dtype: IntegerDtype = "int64") -> None:
        super().__init__(n, start, dtype)
        self.n = n
        self.start = start


@register("multi_discrete")
class MultiDiscrete(_Choices):
    """Arrays of integers, where entry `i` has `nvec[i]` possible values, from `start[i]` up.

    `start` is 0 by default. An element flattens to one one-hot vector for each entry, concatenated:
    with `nvec=[2, 3]`, the element `[1, 0]` becomes `[0, 1, 1, 0, 0]`.
    """

    def __init__(
        self, nvec: Numbers, start: Numbers | None = None, dtype: IntegerDtype = "int64"
    ) -> None:
        nvec = np.atleast_1d(nvec)
        start = np.zeros(nvec.shape) if start is None else start
        if not nvec.size or not _are_integers(nvec) or (nvec < 1).any():
            raise SpecError(f"expected positive integers, found {show(nvec.tolist())}", ("nvec",))
        if start.shape not in ((), nvec.shape) or not _are_integers(start):
            problem = f"expected integers of shape {nvec.shape}, found {show(start.tolist())}"
            raise SpecError(problem, ("start",))
        super().__init__(nvec, np.broadcast_to(start, nvec.shape), dtype)
        self.nvec = self._counts
        self.start = self._first
        # They are recorded as full arrays of integers, so that equal spaces have equal specs.
        Serializable.quick_init(self, {"nvec": self.nvec, "start": self.start, "dtype": dtype})


@register("multi_binary")
class MultiBinary(ArraySpace):
    """Arrays of 0 and 1; `n` is their length or their shape."""

    def __init__(self, n: SomeSizes) -> None:
        self.shape = tuple(n)
        self.dtype = np.dtype(np.int8)
        self.n = n[0] if len(n) == 1 else self.shape
        self.flat_dim = math.prod(n)

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        return (x == 0) | (x == 1)

    def _encode(self, xs: NDArray[Any]) -> Floats:
        _require_within(self, xs)
        return super()._encode(xs)

    def _unflatten(self, flat: Floats) -> Any:
        return (flat > 0.5).reshape(len(flat), *self.shape).astype(self.dtype)

    def _sample(self, rng: np.random.Generator) -> Any:
        return rng.integers(0, 2, self.shape, self.dtype)


def choice_counts(space: Any) -> list[int]:
    """How many values each entry of a `Discrete` or `MultiDiscrete` has; `[]` for other spaces."""
    return space._counts.ravel().tolist() if isinstance(space, _Choices) else []


def one_hot_rows(xs: Array, n: int, start: int) -> Array:
    """One-hot rows for the `n` integers from `start` on.

    Any other number raises in NumPy. A graph cannot raise, so on tensors its row is NaN.
    """
    rows = ops.one_hot(xs - start, n)
    is_valid = (xs >= start) & (xs < start + n) & (xs % 1 == 0)
    if not ops.is_numpy(xs):
        return ops.where(is_valid[..., None], rows, math.nan)
    if not np.all(is_valid):
        wrong = np.asarray(xs)[~is_valid][0]
        raise NetspecError(f"expected integers from {start} to {start + n - 1}, found {wrong:g}")
    return rows


def _read_only_integers(values: Any) -> NDArray[np.int64]:
    array = np.array(values, np.int64)
    array.flags.writeable = False
    return array


def _are_integers(values: NDArray[Any]) -> bool:
    """Whether these floats are whole, and small enough to be exact."""
    return bool(((np.abs(values) <= 2**53) & (values == np.floor(values))).all())


def _require_within(space: ArraySpace, xs: NDArray[Any]) -> None:
    holds = space._holds(xs)
    if not holds.all():
        raise NetspecError(f"the value {xs[~holds][0]} is not in {space!r}")
