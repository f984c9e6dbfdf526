"""What the imported models observe, and the layers that turn that into what SB3's networks saw.

A model's input is the flattened raw observation, with the action mask last if there is one. Its
first layers split that into parts, normalize each as `VecNormalize` did, pass each through the
features extractor, and join the results:

    input -> part -> centered -> standardized -> clipped -> (extractor) -> features

Steps that would do nothing are left out. Where it can, a policy or a Q-function keeps the
statistics in its own normalizer in place of these layers, so that they can go on being updated.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.sb3.parts import PartKey, parts_of
from netspec.importers.sb3.vecnormalize import Statistics
from netspec.importers.stacks.stack import Stack
from netspec.spaces import Dict, MultiBinary, MultiDiscrete, Space


@dataclass(frozen=True)
class Interface:
    """What all the models of one file observe, and how they act.

    Attributes:
        seen: The space that SB3's networks were given, after all wrappers.
        statistics: What `VecNormalize` applied, if anything, and the space of raw observations.
        mask_key: The key of the action mask, if that is observed too.
    """

    seen: Space
    actions: Space
    statistics: Statistics
    mask_key: str | None

    def observation_space(self) -> Space:
        """The space that the imported models observe: the raw one, in a Dict with any mask."""
        raw = self.statistics.raw_space
        if self.mask_key is None:
            return raw
        parts = raw.spaces if isinstance(raw, Dict) else {"observation": raw}
        if self.mask_key in parts:
            raise Unreadable(
                f"its network reads a part {show(self.mask_key)} already; "
                "give action_mask another name"
            )
        return Dict(parts | {self.mask_key: MultiBinary([self.actions.flat_dim])})

    def has_two_logits_per_bit(self, logit_count: int) -> bool:
        """Whether the actions are bits with a logit for each value, as in MaskablePPO and SBX."""
        return isinstance(self.actions, MultiBinary) and logit_count == 2 * self.actions.flat_dim

    def for_logits(self, logit_count: int) -> "Interface":
        """The interface of a categorical policy with this many logits.

        It differs from this one only for MultiBinary actions with a mask. A mask has an entry for
        each logit, so those actions become a MultiDiscrete in which each bit is a choice of two.
        """
        if self.mask_key is None or not self.has_two_logits_per_bit(logit_count):
            return self
        bits = cast(MultiBinary, self.actions)
        choices = MultiDiscrete(np.full(bits.shape, 2), dtype="int8")
        return dataclasses.replace(self, actions=choices)


class ObservedPart(NamedTuple):
    """One part of the observation that SB3's networks saw, and where it starts once flattened."""

    key: PartKey
    space: Space
    start: int

    @property
    def prefix(self) -> str:
        """The start of the names of this part's layers."""
        return "" if self.key is None else f"{self.key}/"

    @property
    def stop(self) -> int:
        return self.start + self.space.flat_dim


Extractor = Callable[[Stack, ObservedPart], None]
"""Adds the layers, if any, that a features extractor applies to one flattened part."""

Join = Callable[[Stack, Mapping[str, ObservedPart]], None]
"""Adds the layers of a user's extractor, given each part under the name of its last layer."""


def trunk_layers(interface: Interface, extractor: Extractor, join: Join | None = None) -> Stack:
    """The `feature_network` of a policy or a Q-function.

    Such a model takes the mask off its input itself, and may have normalized the rest.
    """
    statistics = interface.statistics
    width = statistics.raw_space.flat_dim
    return _features(interface, extractor, join, width, is_normalized=statistics.suits_normalizer)


def value_input_layers(
    interface: Interface, extractor: Extractor, join: Join | None = None
) -> Stack:
    """The first layers of a value function, which has no normalizer and is given the mask too."""
    width = interface.observation_space().flat_dim
    return _features(interface, extractor, join, width, is_normalized=False)


def _features(
    interface: Interface, extractor: Extractor, join: Join | None, width: int, is_normalized: bool
) -> Stack:
    """The layers from an input of `width` entries to the features; none if nothing changes it.

    `is_normalized` says that the model's own normalizer has already standardized the input.
    """
    statistics = interface.statistics
    frames = statistics.frame_numbers
    stack = Stack()
    stack.add("input", "input", shape=[None, width])
    if frames is not None:  # frames were stacked; `_add_zero_padding` reads the layer "is_real"
        stack.add("slice", "frames", start=0, stop=len(frames))
        stack.add("frame_mask", "is_real", frames=frames.tolist())

    parts = _observed_parts(interface.seen)
    outputs = {}
    for part in parts:
        # A part needs no slice only if it is the whole input, and the input is the last layer.
        if part.space.flat_dim < width or frames is not None:
            _add_slice(stack, "part", part, incoming="input")
        if part.key in statistics.parts:
            _add_normalization(stack, part, statistics, is_normalized)
            if frames is not None:
                _add_zero_padding(stack, part)
        extractor(stack, part)
        outputs[stack.last_name] = part
    if join:
        join(stack, outputs)
        return stack

    only_splits = all(layer["type"] in ("input", "slice") for layer in stack.layers)
    if only_splits and interface.seen.flat_dim == width:
        return Stack()
    if len(outputs) > 1:
        stack.add("concat", "features", incoming=list(outputs))
    return stack


def _observed_parts(seen: Space) -> list[ObservedPart]:
    """The parts of a space, each with its offset in the flattened observation."""
    parts = []
    start = 0
    for key, space in parts_of(seen).items():
        parts.append(ObservedPart(key, space, start))
        start += space.flat_dim
    return parts


def _add_slice(stack: Stack, name: str, part: ObservedPart, incoming: str) -> None:
    """Adds a layer that takes the entries of `part` from the layer `incoming`."""
    stack.add("slice", part.prefix + name, incoming=incoming, start=part.start, stop=part.stop)


def _add_normalization(
    stack: Stack, part: ObservedPart, statistics: Statistics, is_normalized: bool
) -> None:
    """Adds layers that standardize and clip one part, as `VecNormalize` did.

    With `is_normalized`, the model's own normalizer standardizes, and clips too if all entries have
    the same bound. Only what it cannot do is added.
    """
    moments = statistics.parts[part.key]
    if not is_normalized:
        # Two steps, since float32 would lose a small spread around a large mean in one.
        offset = -moments.mean
        scale = (moments.variance + statistics.epsilon) ** -0.5
        stack.add("rescale", f"{part.prefix}centered", scale=1, offset=offset.ravel().tolist())
        stack.add("rescale", f"{part.prefix}standardized", scale=scale.ravel().tolist())

    if (moments.clip == math.inf).all():
        return
    common_clip = statistics.common_clip
    if is_normalized and common_clip is not None:
        return  # it is the model's `observation_clip`
    bound = moments.clip.ravel() if common_clip is None else np.array(common_clip)
    stack.add("clip", f"{part.prefix}clipped", low=(-bound).tolist(), high=bound.tolist())


def _add_zero_padding(stack: Stack, part: ObservedPart) -> None:
    """Sets the frames from before the episode's start back to zero.

    `VecFrameStack` padded with zeros after the normalization, so the policy saw them as zeros.
    """
    normalized = stack.last_name
    _add_slice(stack, "part_is_real", part, incoming="is_real")
    stack.add("product", f"{part.prefix}padded", incoming=[normalized, stack.last_name])
