"""Observations as a module takes them: flattened already, or by parts as a Dict has them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from netspec.core.errors import NetspecError
from netspec.ops.backends.base import Backend
from netspec.spaces import Discrete, Space, Tuple
from netspec.spaces.composite import leaves_of
from netspec.spaces.flattened import as_flattened_by
from netspec.spaces.goals import GoalBox, goal_vector
from netspec.spaces.tensors import flatten_batch, with_one_batch_axis


def flattened(space: Space, observations: Any, backend: Backend) -> torch.Tensor:
    """The observations as one tensor. Parts may have any leading axes, if all have the same."""
    if isinstance(space, Discrete) and _is_vector_of_integers(observations):
        return flatten_batch(space, observations, backend)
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
    if isinstance(space, GoalBox):
        values = goal_vector(values)
    if not isinstance(values, torch.Tensor):
        values = np.asarray(values)
    leading = values.shape[: values.ndim - len(space.shape)]
    rows = flatten_batch(space, with_one_batch_axis(space, values), backend)
    return rows.reshape(*leading, space.flat_dim)


def _is_vector_of_integers(observations: Any) -> bool:
    """Such a vector is a batch of choices, even if it is as long as a one-hot row."""
    if isinstance(observations, torch.Tensor):
        return observations.ndim == 1 and not observations.is_floating_point()
    return np.ndim(observations) == 1 and np.asarray(observations).dtype.kind in "iu"
