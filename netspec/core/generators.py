"""What every `rng` argument goes through."""

from typing import Any

import numpy as np

from netspec.core.errors import at, expected


def to_generator(rng: Any) -> np.random.Generator:
    """The generator itself, or a new one from a seed or from fresh entropy."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        with at("rng"):
            raise expected("a NumPy generator, or a seed: an integer of 0 or more", rng) from None
