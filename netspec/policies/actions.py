"""From what the network and the distribution give to what the environment takes. Each formula serves every backend."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError
from netspec.distributions.stretch import float32_at_least, float32_at_most
from netspec.ops import Array
from netspec.ops.arrays import beside
from netspec.ops.backends.numpy import NUMPY
from netspec.spaces import Box, Space
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts, leaves_of, nested, slices_of, with_parts
from netspec.support.arrays import BACKENDS, as_floats, non_finite_word


class Actions:
    """How raw actions become elements of `space`.

    Attributes:
        raw_space: Where raw actions must lie so as not to be clipped.
    """

    names: Sequence[str] = ("action",)

    def __init__(self, space: Any, rescale: bool) -> None:
        if rescale and not (
            isinstance(space, Box) and all(np.isfinite(x).all() for x in compact_bounds(space))
        ):
            raise SpecError(
                f"needs a Box action space with finite bounds, found {space!r}",
                ("rescale_actions",),
            )
        self.space, self._rescale = space, rescale
        self.raw_space: Space = Box(-1, 1, space.shape) if rescale else space

    def named(self, raw: Array, name: str = "action") -> dict[str, Array]:
        """A signature's outputs."""
        return {name: self.convert(raw), f"raw_{name}": raw}

    def convert(self, raw: Array) -> Array:
        """Rescaled if so built, then clipped."""
        space = self.space
        backend = BACKENDS[type(raw)]
        if not isinstance(space, Box):
            return backend.cast(raw, space.dtype)
        if self._rescale:
            half_width, middle = self._scaling
            raw = raw * backend.constant(half_width, raw) + backend.constant(middle, raw)
        if backend is not NUMPY:
            return self._clipped_in_float32(raw)
        raw = np.minimum(np.maximum(raw, space.low), space.high)
        return np.asarray(raw if space.dtype.kind == "f" else np.rint(raw), space.dtype)

    def _clipped_in_float32(self, raw: Array) -> Array:
        """For an export. A bound that float32 cannot hold is rounded toward the inside, where no cast wraps."""
        space = self.space
        backend = BACKENDS[type(raw)]
        low, high = space.bounds
        inner_low = float32_at_least(low)
        inner_high = float32_at_most(high)
        clipped = backend.minimum(
            backend.maximum(raw, beside(inner_low, raw)), beside(inner_high, raw)
        )
        if space.dtype.kind == "f":
            return backend.cast(clipped, space.dtype)
        rounded = backend.round(clipped)
        is_exact = (inner_low == low).all() and (inner_high == high).all()
        if is_exact or (backend.traces and raw.tape.for_c):
            return backend.cast(rounded, space.dtype)
        # The true bounds are put in as int64, which holds the upper half of uint64 as negative numbers.
        integers = backend.cast(
            backend.where(rounded >= 2.0**63, rounded - 2.0**64, rounded), np.int64
        )
        integers = backend.where(raw < beside(inner_low, raw), low.astype(np.int64), integers)
        integers = backend.where(raw > beside(inner_high, raw), high.astype(np.int64), integers)
        return backend.cast(integers, space.dtype)

    @functools.cached_property
    def _scaling(self) -> tuple[Array, Array]:
        """Half of a Box's width, and its middle."""
        low, high = self.space.bounds
        return 0.5 * high - 0.5 * low, 0.5 * high + 0.5 * low

    def checked(self, action: Any) -> Any:
        """`convert`, for whatever a user passes."""
        space = self.space
        if not isinstance(space, Box):
            return np.array(action, space.dtype)[()]
        raw = as_floats(action, "the action")
        if raw.shape[raw.ndim - len(space.shape) :] != space.shape:
            raise NetspecError(
                f"expected an action of shape {space.shape}, found shape {raw.shape}"
            )
        if np.count_nonzero(np.isnan(raw)):  # quicker than any()
            raise NetspecError(f"the action holds {non_finite_word(raw)}")
        return self.convert(raw)


class NestedActions:
    """`Actions` for each part of a Tuple or a Dict."""

    def __init__(self, space: Any, rescale: bool) -> None:
        parts = array_parts(space)
        has_box = any(
            isinstance(x, Box) for x in parts.values()
        )  # if not, the first part raises for `rescale`
        self._parts = [
            Actions(x, rescale and (isinstance(x, Box) or not has_box)) for x in parts.values()
        ]
        self.space, self.raw_space = space, with_parts(space, (x.raw_space for x in self._parts))
        self.names = ["_".join(map(str, ["action", *path])) for path in parts]
        if len({*self.names}) < len(parts):
            raise SpecError(
                f"two parts of the action would share a name: {self.names}",
                ("env_spec", "action_space"),
            )

    def named(self, raw: Any) -> dict[str, Array]:
        pairs = zip(self._parts, leaves_of(self.space, raw, flat=False), self.names, strict=True)
        return {key: y for part, (_, x), name in pairs for key, y in part.named(x, name).items()}

    def checked(self, action: Any) -> Any:
        flat = isinstance(action, np.ndarray) and action.dtype.kind == "f"  # as in a path
        if flat and action.shape[-1:] != (self.space.flat_dim,):
            raise NetspecError(
                f"expected flattened actions of {self.space!r}, found shape {action.shape}"
            )
        values = (
            _unflattened(*pair) if flat else pair[1] for pair in leaves_of(self.space, action, flat)
        )
        return nested(
            self.space, (part.checked(x) for part, x in zip(self._parts, values, strict=True))
        )


def actions_for(space: Space, rescale: bool | None) -> Actions | NestedActions:
    return (NestedActions if slices_of(space) else Actions)(space, bool(rescale))


def _unflattened(space: Any, flat: Array) -> Array:
    """With any leading axes. A Box's entries stay raw."""
    rows = flat if isinstance(space, Box) else space.unflatten_n(flat.reshape(-1, space.flat_dim))
    return rows.reshape(flat.shape[:-1] + space.shape)
