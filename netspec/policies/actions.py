"""From a raw action, as the distribution gives it, to an element of the action space.

This is `Policy.env_action`: rescale if the policy was built so, clip to the bounds, and cast to the
space's dtype. `checked` does it for what a user passes. `named` does it within a signature, on any
backend, so that exports and compiled policies share the formula.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError
from netspec.distributions.stretch import float32_at_least, float32_at_most
from netspec.engine.signatures import Named, raw_name
from netspec.ops import Array
from netspec.ops.arrays import constant_like
from netspec.ops.backends.numpy import NUMPY
from netspec.spaces import Box, Space
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts, leaves_of, nested, slices_of, with_parts
from netspec.support.arrays import BACKENDS, as_floats, non_finite_word


class Actions:
    """Converts raw actions for a space of arrays: a Box, or one of choices.

    Args:
        rescale: Whether [-1, 1] is mapped to the Box before clipping.

    Attributes:
        names: The action's name among a signature's outputs.
        raw_space: Where raw actions must lie so as not to be clipped.
    """

    names: Sequence[str] = ("action",)

    def __init__(self, space: Any, rescale: bool) -> None:
        if rescale and not _is_finite_box(space):
            raise SpecError(
                f"needs a Box action space with finite bounds, found {space!r}",
                ("rescale_actions",),
            )
        self.space = space
        self.raw_space: Space = Box(-1, 1, space.shape) if rescale else space
        self._rescale = rescale

    def named(self, raw: Array, name: str = "action") -> Named:
        """The converted action and the raw one, as a signature's outputs."""
        return {name: self.convert(raw), raw_name(name): raw}

    def checked(self, action: Any) -> Any:
        """`convert`, for whatever a user passes as an action or a batch of them."""
        space = self.space
        if not isinstance(space, Box):
            return np.array(action, space.dtype)[()]  # the index makes a lone choice a scalar
        raw = as_floats(action, "the action")
        if raw.shape[raw.ndim - len(space.shape) :] != space.shape:
            raise NetspecError(
                f"expected an action of shape {space.shape}, found shape {raw.shape}"
            )
        if np.count_nonzero(np.isnan(raw)):  # quicker than any()
            raise NetspecError(f"the action holds {non_finite_word(raw)}")
        return self.convert(raw)

    def convert(self, raw: Array) -> Array:
        """Rescales, clips and casts raw actions of any backend. It checks nothing."""
        space = self.space
        backend = BACKENDS[type(raw)]
        if not isinstance(space, Box):
            return backend.cast(raw, space.dtype)
        if self._rescale:
            half_width, middle = self._half_width_and_middle
            raw = raw * backend.constant(half_width, raw) + backend.constant(middle, raw)
        if backend is not NUMPY:
            return _clip_in_float32(raw, space)
        clipped = np.minimum(np.maximum(raw, space.low), space.high)
        return np.asarray(clipped if space.dtype.kind == "f" else np.rint(clipped), space.dtype)

    @functools.cached_property
    def _half_width_and_middle(self) -> tuple[Array, Array]:
        low, high = self.space.bounds
        return 0.5 * high - 0.5 * low, 0.5 * high + 0.5 * low  # halved first, so as not to overflow


class NestedActions:
    """Converts raw actions for a Tuple or a Dict, with an `Actions` for each part.

    Attributes:
        names: Each part's name among a signature's outputs, such as `action_arm_0`.
        raw_space: Where raw actions must lie so as not to be clipped.
    """

    def __init__(self, space: Space, rescale: bool) -> None:
        parts = array_parts(space)
        has_box = any(isinstance(part, Box) for part in parts.values())
        self._parts = []
        for part in parts.values():
            # Only Boxes are rescaled. If there is none, the first part refuses the option.
            takes_option = isinstance(part, Box) or not has_box
            self._parts.append(Actions(part, rescale and takes_option))
        self.space = space
        self.raw_space = with_parts(space, (part.raw_space for part in self._parts))
        self.names = ["_".join(map(str, ["action", *path])) for path in parts]
        if len(set(self.names)) < len(self.names):
            raise SpecError(
                f"two parts of the action would share a name: {self.names}",
                ("env_spec", "action_space"),
            )

    def named(self, raw: Any) -> Named:
        """Each part, converted and raw, as a signature's outputs."""
        raw_parts = [value for _, value in leaves_of(self.space, raw, flat=False)]
        outputs: Named = {}
        for part, raw_part, name in zip(self._parts, raw_parts, self.names, strict=True):
            outputs |= part.named(raw_part, name)
        return outputs

    def checked(self, action: Any) -> Any:
        """As `Actions.checked`. A float array is taken as flattened actions, as a path has them."""
        is_flat = isinstance(action, np.ndarray) and action.dtype.kind == "f"
        if is_flat and action.shape[-1:] != (self.space.flat_dim,):
            raise NetspecError(
                f"expected flattened actions of {self.space!r}, found shape {action.shape}"
            )
        leaves = leaves_of(self.space, action, is_flat)
        converted = []
        for part, (space, value) in zip(self._parts, leaves, strict=True):
            converted.append(part.checked(_unflattened(space, value) if is_flat else value))
        return nested(self.space, iter(converted))


AnyActions = Actions | NestedActions


def actions_for(space: Space, rescale: bool | None) -> AnyActions:
    """The converter for an action space, under a policy's `rescale_actions`."""
    if slices_of(space):
        return NestedActions(space, bool(rescale))
    return Actions(space, bool(rescale))


def _is_finite_box(space: Space) -> bool:
    return isinstance(space, Box) and all(np.isfinite(x).all() for x in compact_bounds(space))


def _clip_in_float32(raw: Array, box: Box) -> Array:
    """Clips and casts in an export, where all arithmetic is float32.

    A bound that float32 cannot hold is rounded toward the inside of the Box, where no cast wraps.
    """
    backend = BACKENDS[type(raw)]
    low, high = box.bounds
    inner_low = float32_at_least(low)
    inner_high = float32_at_most(high)
    raised = backend.maximum(raw, constant_like(inner_low, raw))
    clipped = backend.minimum(raised, constant_like(inner_high, raw))
    if box.dtype.kind == "f":
        return backend.cast(clipped, box.dtype)
    rounded = backend.round(clipped)
    has_exact_bounds = (inner_low == low).all() and (inner_high == high).all()
    if has_exact_bounds or (backend.traces and raw.tape.for_c):  # C holds integers as floats
        return backend.cast(rounded, box.dtype)

    # What was clipped gets the true bound, as an int64. That holds the upper half of uint64 as
    # negative numbers, which the last cast turns back.
    wrapped = backend.where(rounded >= 2.0**63, rounded - 2.0**64, rounded)
    integers = backend.cast(wrapped, np.int64)
    integers = backend.where(raw < constant_like(inner_low, raw), low.astype(np.int64), integers)
    integers = backend.where(raw > constant_like(inner_high, raw), high.astype(np.int64), integers)
    return backend.cast(integers, box.dtype)


def _unflattened(space: Any, flat: Array) -> Array:
    """`[..., flat_dim]` as `[..., *space.shape]`. A Box's entries are not cast."""
    rows = flat if isinstance(space, Box) else space.unflatten_n(flat.reshape(-1, space.flat_dim))
    return rows.reshape(flat.shape[:-1] + space.shape)
