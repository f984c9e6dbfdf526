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
from netspec.spaces.flattened import Order, as_flattened_by
from netspec.support.arrays import Floats

_INTEGER_DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
_DTYPES = ["bool", "float16", "float32", "float64", *_INTEGER_DTYPES]


def _to_dtype(value: Any, names: list[str] = _DTYPES) -> str:
    """One of `names`, from a dtype or from text such as `np.float32`."""
    if isinstance(value, np.dtype | type):
        name = np.dtype(value).name
    else:
        name = str(value).strip().lower().rpartition(".")[2]
    if name not in names:
        raise expected("a dtype: one of " + ", ".join(names), value)
    return name


def _to_integer_dtype(value: Any) -> str:
    return _to_dtype(value, _INTEGER_DTYPES)


Dtype = Annotated[Any, Kind(_to_dtype, {"enum": _DTYPES})]
IntegerDtype = Annotated[Any, Kind(_to_integer_dtype, {"enum": _INTEGER_DTYPES})]


@register("box")
class Box(ArraySpace):
    """Arrays with each entry in [low, high]. They are flattened in row-major order.

    Each bound is a number or an array, and may be infinite. If a bound is an array, you can leave
    out `shape`.
    """

    def __init__(
        self, low: Numbers, high: Numbers, shape: Sizes | None = None, dtype: Dtype = "float32"
    ) -> None:
        if shape is None:
            shape = low.shape or high.shape
        shape = tuple(shape)
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.flat_dim = math.prod(shape)
        low = self._compact_bound(low, "low")
        high = self._compact_bound(high, "high")
        if low.ndim and high.ndim and low.shape != high.shape:
            raise SpecError(f"low has shape {low.shape}, but high has shape {high.shape}", ("low",))
        if (low > high).any():
            problem = f"low is above high: {show(low.tolist())} and {show(high.tolist())}"
            raise SpecError(problem, ("low",))
        self._written = low, high
        # This records the arguments as they are now, so that equal boxes have equal specs.
        Serializable.quick_init(self, locals())

    def _compact_bound(self, bound: NDArray[np.float64], name: str) -> NDArray[Any]:
        """A bound as it is recorded: rounded to `dtype`, and one number if all entries are equal.

        Each number has the fewest digits that give it back in `dtype`.
        """
        is_float = self.dtype.kind == "f"
        needs_no_rounding = is_float and not bound.ndim and abs(float(bound)) in (0, 1, math.inf)
        surely_broadcasts = self.flat_dim < 2**40 and len(self.shape) < 30
        if needs_no_rounding and surely_broadcasts:  # the usual case, which loading should not slow
            return bound
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            # As a float, the largest 64-bit integer would round up and out of range.
            bound = np.clip(bound, limits.min, np.nextafter(float(limits.max + 1), 0))
        try:
            np.broadcast_to(bound, self.shape).flat[0]  # which an empty array does not have
        except (ValueError, IndexError):
            problem = f"cannot give a bound of shape {bound.shape} the shape {show(self.shape)}"
            raise SpecError(problem, (name,)) from None
        if (bound == bound.flat[0]).all():
            bound = np.asarray(bound.flat[0])
        with np.errstate(over="ignore"):
            rounded = bound.astype(self.dtype)
        return rounded.astype(str).astype(float) if is_float else rounded.astype(float)

    @functools.cached_property
    def low(self) -> NDArray[Any]:
        """The lower bounds, as an array in the space's shape."""
        return np.broadcast_to(self._written[0].astype(self.dtype), self.shape)

    @functools.cached_property
    def high(self) -> NDArray[Any]:
        """The upper bounds, as an array in the space's shape."""
        return np.broadcast_to(self._written[1].astype(self.dtype), self.shape)

    @property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """`(low, high)`."""
        return self.low, self.high

    @property
    def _order_of_parts(self) -> Order:
        """What `flattened.order_of` gives. Only an image's axes could lie otherwise."""
        is_image = len(self.shape) == 3 and self.dtype == np.uint8
        return (("", *self.shape),) if is_image else ()

    def _checked_flat(self, flat: Any, ndim: int) -> Floats:
        return super()._checked_flat(as_flattened_by(self, flat), ndim)

    def _unflatten(self, flat: Floats) -> Any:
        return flat.reshape(len(flat), *self.shape).astype(self.dtype)

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        if self.dtype.kind == "f":
            x = x.astype(self.dtype)  # rounded as the bounds were
            return (x >= self.low) & (x <= self.high)
        return (x >= self.low) & (x <= self.high) & (x == np.round(x))

    def _sample(self, rng: np.random.Generator) -> Any:
        """Uniform between two bounds, exponential away from a single one, and normal with none."""
        if self.dtype.kind != "f":
            integers = rng.integers(self.low, self.high, self.shape, self.dtype, endpoint=True)
            return np.asarray(integers)
        has_low = np.isfinite(self.low)
        has_high = np.isfinite(self.high)
        low = np.where(has_low, self.low, 0).astype(float)
        high = np.where(has_high, self.high, 0).astype(float)
        fraction = rng.random(self.shape)
        tail = rng.exponential(size=self.shape)
        normal = rng.normal(size=self.shape)
        between = low * (1 - fraction) + high * fraction
        cases = [has_low & has_high, has_low, has_high]
        sample = np.select(cases, [between, low + tail, high - tail], default=normal)
        return np.asarray(np.clip(sample.astype(self.dtype), self.low, self.high))

    def __repr__(self) -> str:
        low, high = self._written
        dtype = "" if self.dtype == np.float32 else f", {self.dtype.name!r}"
        return f"Box({show(low.tolist())}, {show(high.tolist())}, {self.shape}{dtype})"


def compact_bounds(box: Box) -> tuple[NDArray[Any], NDArray[Any]]:
    """Low and high, each as one number where all its entries are equal."""
    return box._written
