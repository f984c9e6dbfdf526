"""Arrays of numbers within bounds."""

import functools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.core.errors import SpecError, expected, show
from netspec.core.kinds import Kind, Numbers, Sizes
from netspec.core.registry import register
from netspec.spaces.base import ArraySpace
from netspec.support.arrays import Floats

_DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]


def _to_dtype(value: Any, names: list[str] = _DTYPES) -> str:
    is_dtype = isinstance(value, np.dtype | type)
    name = np.dtype(value).name if is_dtype else str(value).strip().lower().rpartition(".")[2]
    if name not in names:
        raise expected("a dtype: one of " + ", ".join(names), value)
    return name


@register("box")
class Box(ArraySpace):
    """Arrays with each entry in [low, high]. `shape` may be left out if a bound is an array."""

    def __init__(
        self,
        low: Numbers,
        high: Numbers,
        shape: Sizes | None = None,
        dtype: Annotated[Any, Kind(_to_dtype, {"enum": _DTYPES})] = "float32",
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = shape = tuple(shape) if shape is not None else low.shape or high.shape
        self.flat_dim = math.prod(shape)
        low, high = self._bound(low, "low"), self._bound(high, "high")
        if low.ndim and high.ndim and low.shape != high.shape:
            raise SpecError(f"low has shape {low.shape}, but high has shape {high.shape}", ("low",))
        if (low > high).any():
            raise SpecError(
                f"low is above high: {show(low.tolist())} and {show(high.tolist())}", ("low",)
            )
        self._written = low, high
        Serializable.quick_init(self, locals())

    def _bound(self, bound: NDArray[np.float64], name: str) -> NDArray[Any]:
        """A bound as it is recorded: one number if all are equal, and each with the fewest digits that give it back."""
        is_usual = (
            not bound.ndim and self.dtype.kind == "f" and abs(float(bound)) in (0, 1, math.inf)
        )
        if (
            is_usual and self.flat_dim < 2**40 and len(self.shape) < 30
        ):  # it needs no rounding, and surely fits
            return bound
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            bound = np.clip(bound, limits.min, np.nextafter(float(limits.max + 1), 0))
        try:
            np.broadcast_to(bound, self.shape).flat[0]
        except (ValueError, IndexError):
            raise SpecError(
                f"cannot give a bound of shape {bound.shape} the shape {show(self.shape)}", (name,)
            ) from None
        with np.errstate(over="ignore"):
            exact = np.asarray(bound.flat[0] if (bound == bound.flat[0]).all() else bound).astype(
                self.dtype
            )
        return exact.astype(str).astype(float) if self.dtype.kind == "f" else exact.astype(float)

    @functools.cached_property
    def low(self) -> NDArray[Any]:
        return np.broadcast_to(self._written[0].astype(self.dtype), self.shape)

    @functools.cached_property
    def high(self) -> NDArray[Any]:
        return np.broadcast_to(self._written[1].astype(self.dtype), self.shape)

    @property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """`(low, high)`."""
        return self.low, self.high

    def _unflatten(self, flat: Floats) -> Any:
        return flat.reshape(len(flat), *self.shape).astype(self.dtype)

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        if self.dtype.kind == "f":
            x = x.astype(self.dtype)
        return (x >= self.low) & (x <= self.high) & (self.dtype.kind == "f" or x == np.round(x))

    def _sample(self, rng: np.random.Generator) -> Any:
        if self.dtype.kind != "f":
            return np.asarray(
                rng.integers(self.low, self.high, self.shape, self.dtype, endpoint=True)
            )
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        low, high = (
            np.where(has_low, self.low, 0).astype(float),
            np.where(has_high, self.high, 0).astype(float),
        )
        fraction, tail = rng.random(self.shape), rng.exponential(size=self.shape)
        draws = [low * (1 - fraction) + high * fraction, low + tail, high - tail]
        sample = np.select(
            [has_low & has_high, has_low, has_high], draws, rng.normal(size=self.shape)
        )
        return np.asarray(np.clip(sample.astype(self.dtype), self.low, self.high))

    def __repr__(self) -> str:
        low, high = (show(bound.tolist()) for bound in self._written)
        return f"Box({low}, {high}, {self.shape}" + (
            ")" if self.dtype == np.float32 else f", {self.dtype.name!r})"
        )


def compact_bounds(box: Box) -> tuple[NDArray[Any], NDArray[Any]]:
    """Low and high, each as one number where all its entries are equal."""
    return box._written
