"""Choices among a few values. They flatten to one-hot rows, and bits to themselves."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.core import plain
from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.kinds import Integer, Kind, Numbers, Size, SomeSizes
from netspec.core.registry import register
from netspec.spaces.base import ArraySpace
from netspec.spaces.box import _DTYPES, _to_dtype
from netspec.support.arrays import Floats

_INTEGERS = [name for name in _DTYPES if "int" in name]
_IntegerDtype = Annotated[Any, Kind(lambda value: _to_dtype(value, _INTEGERS), {"enum": _INTEGERS})]


class _Choices(ArraySpace):
    """Each entry is one of `counts` integers, from `first` on."""

    def __init__(self, counts: Any, first: Any, dtype: str) -> None:
        self._counts, self._first = np.array(counts, np.int64), np.array(first, np.int64)
        self._counts.flags.writeable = self._first.flags.writeable = False
        self._offsets = np.cumsum(self._counts) - self._counts.ravel()
        self.shape, self.dtype = self._counts.shape, np.dtype(dtype)
        self.flat_dim = sum(self._counts.ravel().tolist())
        least, most = int(self._first.min()), int((self._first + (self._counts - 1)).max())
        if least < np.iinfo(dtype).min or most > np.iinfo(dtype).max:
            raise SpecError(f"{dtype} cannot hold the integers from {least} to {most}", ("dtype",))

    def _constructed(self) -> None:
        # The default is not recorded, so that a release that has no `dtype` reads the space's spec and pickle.
        if (
            self._init_arguments.get("dtype")
            == plain.signature_of(type(self)).defaults.get("dtype")
            == "int64"
        ):
            del self._init_arguments["dtype"]
        super()._constructed()

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        within = (x >= self._first) & (x < self._first + self._counts)
        return within & (x == np.floor(x)) if x.dtype.kind == "f" else within

    def _encode(self, xs: NDArray[Any]) -> Floats:
        _require_within(self, xs)
        columns = (xs.astype(np.int64) - self._first).reshape(
            len(xs), self._counts.size
        ) + self._offsets
        flat = np.zeros((len(xs), self.flat_dim), np.float32)
        flat[np.arange(len(xs))[:, None], columns] = 1
        return flat

    def _unflatten(self, flat: Floats) -> Any:
        indices = [piece.argmax(-1) for piece in np.split(flat, self._offsets[1:], -1)]
        return (np.stack(indices, -1).reshape(len(flat), *self.shape) + self._first).astype(
            self.dtype
        )

    def _sample(self, rng: np.random.Generator) -> Any:
        return (rng.integers(self._counts) + self._first).astype(self.dtype)


@register("discrete")
class Discrete(_Choices):
    """The integers `start`, ..., `start + n - 1`. Samples, and the actions for an environment, have `dtype`."""

    def __init__(self, n: Size, start: Integer = 0, dtype: _IntegerDtype = "int64") -> None:
        super().__init__(n, start, dtype)
        self.n, self.start = n, start


@register("multi_discrete")
class MultiDiscrete(_Choices):
    """Arrays whose entry `i` is one of `nvec[i]` integers, from `start[i]` (by default 0) on, in `dtype`."""

    def __init__(
        self, nvec: Numbers, start: Numbers | None = None, dtype: _IntegerDtype = "int64"
    ) -> None:
        nvec = np.atleast_1d(nvec)
        start = np.zeros(nvec.shape) if start is None else start
        if not nvec.size or not _are_integers(nvec) or (nvec < 1).any():
            raise SpecError(f"expected positive integers, found {show(nvec.tolist())}", ("nvec",))
        if start.shape not in ((), nvec.shape) or not _are_integers(start):
            raise SpecError(
                f"expected integers of shape {nvec.shape}, found {show(start.tolist())}", ("start",)
            )
        super().__init__(nvec, np.broadcast_to(start, nvec.shape), dtype)
        self.nvec, self.start = nvec, start = self._counts, self._first
        Serializable.quick_init(self, locals())


@register("multi_binary")
class MultiBinary(ArraySpace):
    """Arrays of 0 and 1; `n` is their length or their shape."""

    def __init__(self, n: SomeSizes) -> None:
        self.shape, self.dtype = tuple(n), np.dtype(np.int8)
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
    """How many values each choice of a `Discrete` or `MultiDiscrete` has. Another space has no such choices."""
    return space._counts.ravel().tolist() if isinstance(space, _Choices) else []


def _are_integers(values: NDArray[Any]) -> bool:
    return bool(((np.abs(values) <= 2**53) & (values == np.floor(values))).all())


def _require_within(space: ArraySpace, xs: NDArray[Any]) -> None:
    holds = space._holds(xs)
    if not holds.all():
        raise NetspecError(f"the value {xs[~holds][0]} is not in {space!r}")
