"""Observations as a module takes them: flattened already, or by parts as a Dict has them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.ops.backends.base import Backend
from netspec.spaces import Space, Tuple
from netspec.spaces.composite import leaves_of
from netspec.spaces.discrete import choice_counts
from netspec.spaces.flattened import as_flattened_by


def flattened(space: Space, observations: Any, backend: Backend) -> torch.Tensor:
    """The observations as one tensor. Parts may have any leading axes, if all have the same."""
    is_tuple_of_parts = isinstance(space, Tuple) and isinstance(observations, tuple)
    if not (isinstance(observations, Mapping) or is_tuple_of_parts):
        return backend.floats(as_flattened_by(space, observations), "observations")
    parts = leaves_of(space, observations, flat=False)
    pieces = [_flat_part(part, values, backend) for part, values in parts]
    leading = [tuple(piece.shape[:-1]) for piece in pieces]
    if any(axes != leading[0] for axes in leading):
        raise NetspecError(f"the parts of a batch must have the same leading axes, found {leading}")
    return torch.cat(pieces, -1)


def _flat_part(space: Any, values: Any, backend: Backend) -> torch.Tensor:
    """`[..., flat_dim]` for `[..., *space.shape]`."""
    if isinstance(values, Mapping):  # a goal environment's, or else the space refuses it
        return backend.floats(space.flatten_n(values))
    shape = tuple(values.shape if isinstance(values, torch.Tensor) else np.shape(values))
    leading = shape[: len(shape) - len(space.shape)]
    if not isinstance(values, torch.Tensor):  # the space checks these
        rows = np.reshape(values, (-1, *shape[len(leading) :]))
        return backend.floats(space.flatten_n(rows)).reshape(*leading, space.flat_dim)
    if shape[len(leading) :] != space.shape:
        raise NetspecError(f"expected a batch of elements of {space!r}, found shape {shape}")
    counts = choice_counts(space)
    if not counts:
        return backend.floats(values).reshape(*leading, space.flat_dim)
    indices = backend.floats(values) - backend.floats(space.start)
    indices = indices.reshape(*leading, len(counts))
    rows = ops.concat([ops.one_hot(indices[..., i], n) for i, n in enumerate(counts)])
    is_in_space = rows.sum(-1, keepdim=True) == len(counts)
    return torch.where(is_in_space, rows, torch.nan)
