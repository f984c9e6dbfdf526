"""What the tests of `netspec.pure` share."""

import numpy as np

from netspec.spaces.composite import array_parts, leaves_of, nested
from tests.table import POLICIES

ACTORS = [*POLICIES, "discrete_q", "discrete_quantiles"]


def observe(model, *leading, seed=0):
    """Random observations as a vector env gives them: an array of `[*leading, ...]` for each part."""
    space = model.observation_space
    rng = np.random.default_rng(seed)
    count = int(np.prod(leading))
    batches = [
        np.array([part.sample(rng) for _ in range(count)]).reshape(*leading, *part.shape)
        for part in array_parts(space).values()
    ]
    return nested(space, iter(batches))


def at_time(model, observations, time):
    space = model.observation_space
    return nested(space, (part[time] for _, part in leaves_of(space, observations, flat=False)))
