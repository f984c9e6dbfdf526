"""Reads the arguments of stable-baselines3's `predict`: observations, episode starts and masks.

`predict` takes one observation or a batch. Here both become a `Batch`, so that `sb3` has one case.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.spaces import Box, Dict, MultiBinary, Space, Tuple
from netspec.spaces.composite import array_parts, slices_of
from netspec.spaces.discrete import choice_counts
from netspec.spaces.goals import GoalBox
from netspec.spaces.images import Image
from netspec.support.arrays import BACKENDS, as_floats

Flags = NDArray[np.bool_]


class Batch(NamedTuple):
    """Observations as a vector env gives them: an array, or a dict or tuple of them.

    Attributes:
        rows: The length of each array.
        is_single: Whether the caller gave one observation, with no batch axis.
    """

    observations: Any
    rows: int
    is_single: bool


def to_batch(space: Space, observation: Any) -> Batch:
    """One observation or a batch. As in SB3, it is one if it has the shape of the space."""
    is_pair = isinstance(observation, tuple) and len(observation) == 2
    if is_pair and isinstance(observation[1], dict) and not isinstance(space, Tuple):
        raise NetspecError(
            "expected an observation, found a pair that ends in a dict, as Gymnasium's reset "
            "gives; write `observation, info = env.reset()`"
        )
    try:
        return _batch_of(space, observation)
    except NetspecError as error:
        raise NetspecError(f"bad observation: {error}") from None


def _batch_of(space: Space, observation: Any) -> Batch:
    if isinstance(space, Dict):
        return _batch_of_dict(space, observation)
    if isinstance(space, Tuple):
        return _batch_of_tuple(space, observation)
    if isinstance(space, GoalBox) and isinstance(observation, Mapping):
        is_single = np.ndim(observation.get("desired_goal", ())) < 2
        observation = space.flatten(observation) if is_single else space.flatten_n(observation)
    return _batch_of_array(space, observation)


def _batch_of_dict(space: Dict, observation: Any) -> Batch:
    """Keys that the space lacks go along, since a model may pass over them."""
    given = {str(key): key for key in observation} if isinstance(observation, Mapping) else {}
    if not given.keys() >= space.spaces.keys():
        found = f"the keys {show(list(given))}" if given else show(observation)
        raise NetspecError(f"expected a dict with the keys {list(space.spaces)}, found {found}")
    read = _batch_of_parts(space, {name: observation[given[name]] for name in space.spaces})
    observations = {}
    for key, part in observation.items():
        has_no_rows = read.is_single or part is None or np.isscalar(part)
        unread = [part] * read.rows if has_no_rows else part
        observations[key] = read.observations.get(str(key), unread)
    return read._replace(observations=observations)


def _batch_of_tuple(space: Tuple, observation: Any) -> Batch:
    if not isinstance(observation, tuple | list) or len(observation) != len(space.spaces):
        raise NetspecError(
            f"expected a tuple of {len(space.spaces)} parts, found {show(observation)}"
        )
    batch = _batch_of_parts(space, dict(enumerate(observation)))
    return batch._replace(observations=tuple(batch.observations.values()))


def _batch_of_parts(space: Dict | Tuple, parts: dict[Any, Any]) -> Batch:
    """A batch whose observations are a dict with the keys of `parts`."""
    batches = {}
    for key, part in parts.items():
        try:
            batches[key] = _batch_of(space[key], part)
        except NetspecError as error:
            raise NetspecError(f"part {show(key)}: {error}") from None
    lengths = {key: batch.rows for key, batch in batches.items()}
    if len(set(lengths.values())) > 1:
        raise NetspecError(f"the parts of a batch must have one length, found {lengths}")
    return Batch(
        {key: batch.observations for key, batch in batches.items()},
        rows=max(lengths.values()),
        is_single=all(batch.is_single for batch in batches.values()),
    )


def _batch_of_array(space: Any, observation: Any) -> Batch:
    try:
        array = BACKENDS[type(observation)].to_numpy(observation)
    except ValueError:  # its rows differ in length
        array = None
    if array is None or array.dtype.kind not in "fiub":
        raise NetspecError(f"expected numbers for {space!r}, found {show(observation)}")

    readings = [array]
    if _is_image(space) and array.ndim >= 3:
        readings += [np.moveaxis(array, -1, -3), np.moveaxis(array, -3, -1)]
    for reading in readings:
        if reading.shape == space.shape:
            return Batch(reading[None], rows=1, is_single=True)
        if reading.ndim and len(reading) and reading.shape[1:] == space.shape:
            return Batch(reading, rows=len(reading), is_single=False)
    raise NetspecError(
        f"expected shape {space.shape} for {space!r}, or a batch of one or more such rows; "
        f"found shape {array.shape}"
    )


def _is_image(space: Space) -> bool:
    """Whether SB3's wrappers may have moved its channels to the other end."""
    has_pixels = isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return has_pixels or isinstance(space, Image)


def row_of(batch: Any, index: int) -> Any:
    """One element of a batch of observations or actions."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, index) for part in batch)
    return batch[index]


def to_starts(episode_start: Any, rows: int) -> Flags:
    """Which of the `rows` environments start an episode. None means that none does."""
    if episode_start is None:
        return np.zeros(rows, bool)
    starts = _to_flags(episode_start, "episode_start")
    if starts.size != rows:
        raise NetspecError(
            f"expected episode_start with an entry for each of {rows} observations, "
            f"found shape {starts.shape}"
        )
    return starts.reshape(rows)


def _to_flags(value: Any, name: str) -> Flags:
    numbers = as_floats(value, name)
    if ((numbers != 0) & (numbers != 1)).any():
        raise NetspecError(f"expected {name} as booleans or 0 and 1, found {show(value)}")
    return numbers.astype(bool)


class Legal(NamedTuple):
    """What `action_masks` says of each flattened choice and bit. Both are `[rows, entries]`.

    Attributes:
        allowed: Where a choice may be taken, or a bit may be 1.
        forced: Where a bit must be 1.
    """

    allowed: Flags
    forced: Flags


def to_legal(action_masks: Any, action_space: Space, rows: int) -> Legal:
    """Checks `action_masks`. The entries for the parts of a Tuple or Dict lie end to end."""
    parts = [part for part in array_parts(action_space).values() if not isinstance(part, Box)]
    if not parts:
        raise NetspecError(f"action_masks needs actions that are choices, found {action_space!r}")
    masks = _to_flags(action_masks, "action_masks")
    entries = sum(part.flat_dim for part in parts)
    has_rows = rows == 1 or (masks.ndim > 1 and len(masks) == rows)
    has_pairs = isinstance(action_space, MultiBinary) and masks.size == rows * entries * 2
    if not has_rows or not (has_pairs or masks.size == rows * entries):
        raise NetspecError(
            f"expected action_masks of shape ({rows}, {entries}) for {action_space!r}, "
            f"found shape {masks.shape}"
        )
    masks = masks.reshape(rows, -1)

    if has_pairs:  # sb3-contrib's form, in which each bit is a choice between 0 and 1
        _require_a_choice(masks, [2] * entries)
        return Legal(allowed=masks[:, 1::2], forced=~masks[:, 0::2])
    for part, mask in zip(parts, _split(masks, [part.flat_dim for part in parts]), strict=True):
        if counts := choice_counts(part):
            _require_a_choice(mask, counts)
    return Legal(allowed=masks, forced=np.zeros_like(masks))


def _require_a_choice(masks: Flags, counts: list[int]) -> None:
    for mask in _split(masks, counts):
        stuck = np.flatnonzero(~mask.any(axis=1))
        if stuck.size:
            raise NetspecError(
                f"cannot act, because action_masks leaves no legal choice in row {stuck[0]}"
            )


def _split(masks: Flags, sizes: list[int]) -> list[Flags]:
    return np.split(masks, np.cumsum(sizes)[:-1], axis=1)


def to_masked_batch(
    space: Dict, key: str, action_space: Space, observation: Any, action_masks: Any
) -> Batch:
    """`to_batch` for a model that observes its mask as the part `key`.

    The observation may lack that part. It becomes what the observation and `action_masks` both
    allow, which is everything if neither has a mask.
    """
    mask_space = space[key]
    has_mask = isinstance(observation, Mapping) and key in observation
    batch = to_batch(space, observation) if has_mask else _batch_without(space, key, observation)
    if has_mask and action_masks is None:
        return batch

    if has_mask:
        mask = mask_space.flatten_n(batch.observations[key])
    else:
        mask = np.ones((batch.rows, mask_space.flat_dim), np.float32)
    if action_masks is not None:
        legal = to_legal(action_masks, action_space, batch.rows)
        if slices_of(mask_space):
            raise NetspecError(
                f"action_masks is one array, but the mask {show(key)} has parts; "
                "give it in the observation"
            )
        if legal.forced.any():
            raise NetspecError(
                f"action_masks forbids a bit to be 0, which the mask {show(key)} cannot say; "
                "make the action a MultiDiscrete of twos"
            )
        mask = mask * legal.allowed
    return batch._replace(observations=batch.observations | {key: mask_space.unflatten_n(mask)})


def _batch_without(space: Dict, key: str, observation: Any) -> Batch:
    """A batch of all parts but `key`. If one part is left, it may come bare."""
    others = {name: part for name, part in space.spaces.items() if name != key}
    first = next(iter(others))
    is_named = isinstance(observation, Mapping) and first in observation
    if len(others) > 1 or is_named:
        return to_batch(Dict(others), observation)
    bare = to_batch(others[first], observation)
    return bare._replace(observations={first: bare.observations})
