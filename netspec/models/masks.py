"""Action masks: a part of the observation that is 1 for each legal choice, and 0 for the others.

The masking is a layer of the graph, after the logits or values. So acting, training and every
export rule out the same choices, with no code of their own. `Observing` makes the `Mask`.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, show
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.ops import Array
from netspec.spaces import Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.composite import array_parts, slices_of
from netspec.spaces.discrete import choice_counts
from netspec.spaces.env_spec import EnvSpec
from netspec.support.arrays import backend_of

RULED_OUT = -1e9
"""An illegal choice's logit or value. Its probability is exactly 0, and its square still finite."""

_FURTHER = np.float32(1 + 2**-11)  # a factor that takes a number near RULED_OUT lower by 488,000
_LOWEST = np.float32(-3.4e38)  # which leaves room for that factor in float32

_Keys = tuple[Any, ...]
"""The keys that lead to one part of a Tuple or Dict."""


class _Part(NamedTuple):
    """One part of the action, and where its mask lies in a flattened observation."""

    space: Space
    place: slice | None  # None for a Box, which has no mask


class Mask:
    """The part `key` of a Dict observation, with an entry for each flattened choice of the action.

    The entries for a Tuple or Dict of actions lie end to end, or under the action's own keys.

    Attributes:
        place: Where the whole mask lies in a flattened observation.
    """

    def __init__(self, env_spec: EnvSpec, key: str) -> None:
        self.key = key
        self.place: slice = slices_of(env_spec.observation_space)[key]
        parts = array_parts(env_spec.action_space)
        maskable = {
            keys: part
            for keys, part in parts.items()
            if isinstance(part, Discrete | MultiDiscrete | MultiBinary)
        }
        entries = self.place.stop - self.place.start
        choices = sum(part.flat_dim for part in maskable.values())
        if entries != choices:
            raise SpecError(
                f"the part {show(key)} has {entries} entries, "
                f"but {env_spec.action_space!r} has {choices} choices",
                ("action_mask",),
            )
        places = _places_by_key(env_spec.observation_space, key, maskable)
        places = places or _places_end_to_end(self.place.start, maskable)
        self._parts = [_Part(part, places.get(keys)) for keys, part in parts.items()]
        # Each of these needs a legal value. A bit may always be 0, so bits are not among them.
        self._choices = [
            (place, choice_counts(part)) for part, place in self._parts if choice_counts(part)
        ]

    def apply(self, outputs: Sequence[Layer], observation: Layer) -> list[Layer]:
        """Masks those of a model's `outputs` that are for choices.

        There is one output for each part of the action, or two for a Box: the mean and the log std.
        """
        part_of_each_output = []
        for part in self._parts:
            part_of_each_output += [part] if part.place else [part, part]
        masked = []
        for layer, part in itertools.zip_longest(outputs, part_of_each_output):
            if part and part.place:
                layer = _Masked(layer, observation, self.key, part.place, choice_counts(part.space))
            masked.append(layer)
        return masked

    def left_out_of(self, flat: Array) -> Array:
        """Flattened observations without the mask's columns."""
        return ops.concat([flat[..., : self.place.start], flat[..., self.place.stop :]])

    def require_legal(self, flat: Array) -> None:
        """Raises if a flattened observation leaves some choice no legal value.

        It is for acting only. A batch to learn from may hold padding, where nothing is legal.
        """
        for place, counts in self._choices:
            for piece in ops.split(flat[..., place], counts):
                if not backend_of(flat).holds(ops.max(piece, -1) != 0):
                    raise NetspecError(
                        f"cannot act, because the mask {show(self.key)} leaves no legal choice"
                    )

    def for_choosing(self, values: Array, flat: Array) -> Array:
        """A critic's values for an argmax: each illegal one is -inf, and no legal one is."""
        mask = flat[..., self.place]
        is_legal = mask >= ops.max(mask, -1, True)
        return ops.where(is_legal, ops.maximum(values, _LOWEST), np.float32(-np.inf))

    def draw(self, space: Space, flat: Array, rng: np.random.Generator) -> Any:
        """A uniformly random legal element of the action `space`, for one flattened observation."""
        action = space.flatten(space.sample(rng))
        start = 0
        for part, place in self._parts:
            stop = start + part.flat_dim
            if place:
                # A score in (0, 1] for each legal entry. `unflatten` takes a choice's highest
                # score, and rounds a bit's.
                action[start:stop] = (1 - rng.random(part.flat_dim)) * flat[place]
            start = stop
        return space.unflatten(action)


def _places_end_to_end(start: int, parts: dict[_Keys, Any]) -> dict[_Keys, slice]:
    places = {}
    for keys, part in parts.items():
        places[keys] = slice(start, start + part.flat_dim)
        start += part.flat_dim
    return places


def _places_by_key(observed: Space, key: str, parts: dict[_Keys, Any]) -> dict[_Keys, slice]:
    """Where each part's mask lies, if the mask has the action's own keys, in any order. Else {}."""
    places = {}
    for keys in parts:
        place = _place_of(observed, (key, *keys))
        if place is None:
            return {}
        places[keys] = place
    for keys, place in places.items():
        if place.stop - place.start != parts[keys].flat_dim:
            raise SpecError(
                f"its part {show(keys)} has not one entry for each choice of {parts[keys]!r}",
                ("action_mask",),
            )
    return places


def _place_of(space: Any, keys: _Keys) -> slice | None:
    """Where the part that `keys` lead to lies in a flattened element; None if there is none."""
    start = 0
    for key in keys:
        if key not in slices_of(space):
            return None
        start += slices_of(space)[key].start
        space = space[key]
    return slice(start, start + space.flat_dim)


class _Masked(Layer):
    """Rules out the illegal choices. Where none is legal, as in padding, it rules out none.

    They get `RULED_OUT`, or a value below the row's lowest legal one, whichever is lower. The
    values are `(None, choices)`, or a critic's `(None, choices, quantiles)`.

    Args:
        place: Where the mask lies in the flattened `observation`.
        counts: The number of values of each choice; empty for bits.
    """

    broadcasts = True
    passes_infinity = True
    _output_is_new = True

    def __init__(
        self, values: Layer, observation: Layer, key: str, place: slice, counts: list[int]
    ) -> None:
        super().__init__([values, observation])
        self._key = key
        self._place = place
        self._counts = counts

    def _legal(self, mask: Array) -> Array:
        """Where a choice's mask is at its maximum, which is everywhere if it is all 0."""
        if not self._counts:
            return mask > 0
        if len(self._counts) == 1:
            return mask >= ops.max(mask, -1, True)
        pieces = ops.split(mask, self._counts)
        return ops.concat([piece >= ops.max(piece, -1, True) for piece in pieces])

    def forward(self, params: Params, values: Array, flat: Array, /) -> Array:
        mask = flat[..., self._place]
        is_binary = (mask == 0) | (mask == 1)
        if not backend_of(mask).holds(is_binary):
            raise NetspecError(
                f"the mask {show(self._key)} must hold only 0 and 1, found {mask[~is_binary][0]:g}"
            )
        legal = self._legal(mask)
        if len(self.output_shape) > 2:
            legal = legal[..., None]

        # For the speed of acting: one product shows that no value comes near RULED_OUT.
        is_numpy = type(values) is np.ndarray and type(legal) is np.ndarray
        if is_numpy and np.vdot(values, values) < (RULED_OUT / 2) ** 2:
            return np.where(legal, values, np.float32(RULED_OUT))

        values = ops.maximum(values, _LOWEST)
        row_axes = tuple(range(1 - len(self.output_shape), 0))
        lowest = ops.min(ops.where(legal, values, np.float32(0)), row_axes, keepdims=True)
        below_lowest = ops.stop_gradient(lowest) * float(_FURTHER)
        return ops.where(legal, values, ops.minimum(below_lowest, np.float32(RULED_OUT)))
