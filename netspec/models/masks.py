"""A part of the observation that says which choices are legal."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, show
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.ops import Array
from netspec.spaces import Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.composite import array_parts, slices_of
from netspec.spaces.discrete import choice_counts
from netspec.support.arrays import backend_of

RULED_OUT = -1e9
"""An illegal choice's logit or value. Its probability is exactly 0, and sums of its squares are still finite."""

_FURTHER = np.float32(1 + 2**-11)  # takes a number near RULED_OUT lower by 488,000
_LOWEST = np.float32(-3.4e38)  # which leaves room for that in float32


def _place_of(space: Any, path: tuple[Any, ...], place: slice) -> slice | None:
    for key in path:
        if not (own := slices_of(space).get(key)):
            return None
        space, place = space[key], slice(place.start + own.start, place.start + own.stop)
    return place


class Mask:
    """The part `key` of the observation. It has an entry for each flattened choice of the action, end to end or by key.

    Attributes:
        place: Where it lies in a flattened observation.
    """

    def __init__(self, env_spec: Any, key: str) -> None:
        self.key, self.place = key, slices_of(env_spec.observation_space)[key]
        self._parts: list[
            tuple[Space, slice | None]
        ] = []  # of the action, each with its place if it has choices
        start = self.place.start
        for part in array_parts(env_spec.action_space).values():
            chosen = isinstance(part, Discrete | MultiDiscrete | MultiBinary)
            self._parts.append((part, slice(start, start + part.flat_dim) if chosen else None))
            start += part.flat_dim * chosen
        if start != self.place.stop:
            raise SpecError(
                f"the part {show(key)} has {self.place.stop - self.place.start} entries, "
                f"but {env_spec.action_space!r} has {start - self.place.start} choices",
                ("action_mask",),
            )

        self._match_keys(env_spec.observation_space[key], list(array_parts(env_spec.action_space)))
        # Each of these needs a legal value. A bit may always be 0, so it is not among them.
        self._choices = [
            (place, counts) for part, place in self._parts if (counts := choice_counts(part))
        ]

    def _match_keys(self, space: Space, paths: list[tuple[Any, ...]]) -> None:
        """A mask that has the action's own keys goes by those, in whatever order."""
        found = {
            i: _place_of(space, path, self.place)
            for i, path in enumerate(paths)
            if self._parts[i][1]
        }
        if not all(found.values()):
            return
        for i, place in found.items():
            if place and place.stop - place.start != (part := self._parts[i][0]).flat_dim:
                raise SpecError(
                    f"its part {show(paths[i])} has not one entry for each choice of {part!r}",
                    ("action_mask",),
                )
            self._parts[i] = self._parts[i][0], place

    def apply(self, outputs: Sequence[Layer], observation: Layer) -> list[Layer]:
        """`outputs` has one layer for each part of the action, or two for a Box. Those of choices are masked."""
        places = [x for _, place in self._parts for x in ([place] if place else [None, None])]
        counts = iter([choice_counts(part) for part, place in self._parts if place])
        return [
            _Masked(layer, observation, self.key, place, next(counts)) if place else layer
            for layer, place in itertools.zip_longest(outputs, places)
        ]

    def require_legal(self, flat: Array) -> None:
        """For acting. A batch to learn from may hold padding, with no legal choice."""
        for place, counts in self._choices:
            for piece in ops.split(flat[..., place], counts):
                if not backend_of(flat).holds(ops.max(piece, -1) != 0):
                    raise NetspecError(
                        f"cannot act, because the mask {show(self.key)} leaves no legal choice"
                    )

    def for_choosing(self, values: Array, flat: Array) -> Array:
        """A critic's values, to be compared: whatever they are, no legal one is as low as an illegal one."""
        mask = flat[..., self.place]
        return ops.where(
            mask >= ops.max(mask, -1, True), ops.maximum(values, _LOWEST), np.float32(-np.inf)
        )

    def draw(self, space: Space, flat: Array, rng: np.random.Generator) -> Any:
        """A uniformly random legal element of `space`, for one flattened observation."""
        action, start = space.flatten(space.sample(rng)), 0
        for part, place in self._parts:
            if place:
                action[start : start + part.flat_dim] = (1 - rng.random(part.flat_dim)) * flat[
                    place
                ]
            start += part.flat_dim
        return space.unflatten(action)


class _Masked(Layer):
    """Rules out the illegal choices. Where none is legal, as in padding, it rules out none.

    They get `RULED_OUT`, or a value below the row's lowest legal one, whichever is lower.

    The values are `(None, choices)`, or a critic's `(None, choices, quantiles)`.
    """

    broadcasts = _output_is_new = passes_infinity = True

    def __init__(
        self, values: Layer, observation: Layer, key: str, place: slice, counts: list[int]
    ) -> None:
        super().__init__([values, observation])
        self._key, self._place, self._counts = key, place, counts

    def _legal(self, mask: Array) -> Array:
        if not self._counts:  # bits
            return mask > 0
        if len(self._counts) == 1:
            return mask >= ops.max(mask, -1, True)
        return ops.concat([x >= ops.max(x, -1, True) for x in ops.split(mask, self._counts)])

    def forward(self, params: Params, values: Array, flat: Array, /) -> Array:
        mask = flat[..., self._place]
        if not backend_of(mask).holds(binary := (mask == 0) | (mask == 1)):
            raise NetspecError(
                f"the mask {show(self._key)} must hold only 0 and 1, found {mask[~binary][0]:g}"
            )
        legal = self._legal(mask)
        legal = legal[..., None] if len(self.output_shape) > 2 else legal
        if (
            type(values) is np.ndarray is type(legal)
            and np.vdot(values, values) < (RULED_OUT / 2) ** 2
        ):
            return np.where(legal, values, np.float32(RULED_OUT))  # spares acting the rest
        axes = tuple(range(1 - len(self.output_shape), 0))
        values = ops.maximum(values, _LOWEST)
        lowest = ops.stop_gradient(
            ops.min(ops.where(legal, values, np.float32(0)), axes, keepdims=True)
        )
        return ops.where(
            legal, values, ops.minimum(lowest * float(_FURTHER), np.float32(RULED_OUT))
        )
