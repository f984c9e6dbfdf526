"""Flattens a batch of elements that may be tensors, as `Space.flatten_n` does in NumPy.

A part that holds no tensor goes through `flatten_n` itself, with all its checks. A graph cannot
raise, so a tensor's value that is no choice of its space becomes NaN.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.spaces.base import ArraySpace, Space
from netspec.spaces.box import Box
from netspec.spaces.composite import Dict, Tuple, slices_of
from netspec.spaces.discrete import (
    Discrete,
    MultiBinary,
    MultiDiscrete,
    choice_counts,
    one_hot_rows,
)
from netspec.spaces.flattened import as_flattened_by
from netspec.spaces.goals import GoalBox, goal_vector
from netspec.spaces.images import Image
from netspec.support.arrays import as_floats


def tensors_in(nest: Any) -> Iterator[Array]:
    """The tensors in nested mappings, tuples and lists."""
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    if isinstance(nest, list | tuple):
        for item in nest:
            yield from tensors_in(item)
    elif not ops.is_numpy(nest):
        yield nest


def holds_tensors(nest: Any) -> bool:
    return next(tensors_in(nest), None) is not None


def flatten_batch(space: Space, xs: Any, backend: Backend) -> Array:
    """What `space.flatten_n(xs)` gives, `[rows, flat_dim]`, as an array of `backend`."""
    if not holds_tensors(xs):
        return backend.floats(space.flatten_n(xs), "the batch")
    _require_known_flattening(space)
    if isinstance(space, Dict | Tuple):
        return _flatten_parts(space, xs, backend)
    if isinstance(xs, list | tuple):
        xs = ops.concat([_as_tensor(space, x, backend)[None] for x in xs], 0)
    return _flatten_arrays(space, _as_tensor(space, xs, backend), backend)


def _require_known_flattening(space: Space) -> None:
    """Refuses a user's space that flattens in its own way, since that code is for NumPy."""
    for method in ("flatten", "flatten_n"):
        if not getattr(space, method).__module__.startswith("netspec."):
            raise NetspecError(
                f"tensors would skip {type(space).__name__}'s own {method}; pass NumPy arrays, "
                "or observe a Box and flatten into that yourself"
            )


def _flatten_parts(space: Dict | Tuple, xs: Any, backend: Backend) -> Array:
    parts = []
    for key, batch in zip(slices_of(space), space._batches_of_parts(xs), strict=True):
        try:
            parts.append(flatten_batch(space[key], batch, backend))
        except NetspecError as error:
            raise NetspecError(f"part {show(key)}: {error}") from None
    lengths = [part.shape[0] for part in parts]
    known = [length for length in lengths if length is not None]  # a graph may leave some open
    if any(length != known[0] for length in known):
        raise NetspecError(f"the parts of a batch must have one length, found {lengths}")
    return ops.concat(parts)


def _as_tensor(space: Space, x: Any, backend: Backend) -> Array:
    """One element or a batch as a float32 tensor. Choices stay integers, and so stay exact."""
    if isinstance(space, GoalBox):
        x = goal_vector(x)
    if choice_counts(space) and _has_integers(x):
        return ops.cast(x, "int64")
    return backend.floats(x, "the batch")


def _flatten_arrays(space: Any, xs: Array, backend: Backend) -> Array:
    """`[rows, *shape]` as `[rows, flat_dim]`."""
    row_shape = tuple(xs.shape)[1:]
    if isinstance(space, Image) and row_shape != space.shape and space.takes(row_shape):
        xs = ops.transpose(xs, (0, 3, 1, 2))
    if not len(xs.shape) or tuple(xs.shape)[1:] != space.shape:
        raise NetspecError(
            f"expected a batch axis, and then rows of shape {space.shape} for {space!r}; "
            f"found shape {tuple(xs.shape)}"
        )
    entries = ops.flatten(xs, len(space.shape))
    if isinstance(space, Box):
        return entries
    if isinstance(space, MultiBinary):
        return ops.where((entries == 0) | (entries == 1), entries, math.nan)
    starts = np.ravel(space.start).tolist()
    blocks = [
        one_hot_rows(entries[:, i], count, starts[i])
        for i, count in enumerate(choice_counts(space))
    ]
    return backend.floats(ops.concat(blocks), "the batch")


def flatten_all(space: Space, xs: Any, backend: Backend) -> Array:
    """`[rows, flat_dim]`, from elements with any leading axes, or from flattened ones."""
    xs = as_flattened_by(space, xs)
    if isinstance(xs, list):
        with contextlib.suppress(NetspecError):  # unless it is a list of batches, or of flat rows
            return flatten_batch(space, xs, backend)
        xs = _stacked(xs)
    if _is_flattened(space, xs):
        return ops.reshape(backend.floats(xs, "the batch"), (-1, space.flat_dim))
    return flatten_batch(space, with_one_batch_axis(space, xs), backend)


def _stacked(items: list[Any]) -> Any:
    """A list of arrays as one array. Any other list stays, for `flatten_batch` to refuse."""
    if all(hasattr(item, "shape") for item in items):
        have_one_shape = len({tuple(item.shape) for item in items}) == 1
        return ops.concat([item[None] for item in items], 0) if have_one_shape else items
    with contextlib.suppress(NetspecError):
        return as_floats(items, "the batch")
    return items


def _is_flattened(space: Space, xs: Any) -> bool:
    """Whether `xs` is an array of `[..., flat_dim]`, and not one of the space's own elements."""
    shape = tuple(getattr(xs, "shape", ()))
    if shape[-1:] != (space.flat_dim,):
        return False
    if isinstance(space, Discrete):  # `[time, n]` choices have the shape of one-hot rows
        return len(shape) > 1 and not _has_integers(xs)
    if isinstance(space, MultiDiscrete | MultiBinary | Box):
        return shape[len(shape) - len(space.shape) :] != space.shape
    return True


def with_one_batch_axis(space: Space, xs: Any) -> Any:
    """Merges the leading axes of each array in `xs`. Any other form of a batch stays as it is."""
    if isinstance(space, GoalBox):
        xs = goal_vector(xs)
    is_dict = isinstance(space, Dict) and isinstance(xs, Mapping)
    is_tuple = isinstance(space, Tuple) and isinstance(xs, tuple) and len(xs) == len(space.spaces)
    if isinstance(space, Dict | Tuple) and (is_dict or is_tuple):
        pairs = zip(slices_of(space), space._split(xs), strict=True)
        return space._join([with_one_batch_axis(space[key], part) for key, part in pairs])
    if not isinstance(space, ArraySpace) or not hasattr(xs, "shape"):
        return xs
    leading_axes = len(xs.shape) - len(space.shape)
    if leading_axes < 0:
        return xs
    lengths = ops.shape(xs)
    return ops.reshape(xs, (math.prod(lengths[:leading_axes]), *lengths[leading_axes:]))


def _has_integers(x: Any) -> bool:
    """Whether `x` is an array or a tensor with an integer dtype, by that dtype's name."""
    return "int" in str(getattr(x, "dtype", ""))
