"""Stored spaces of gym or Gymnasium, as stable-baselines3 treats them."""

import re
from typing import Any

import numpy as np

from netspec.core.errors import printable, show
from netspec.importers.pickles.records import StandIn
from netspec.importers.pickles.streams import Budget, Unreadable
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.images import Image

BY_HAND = "read its weights with netspec.read_state_dict, and set them in a model of your own spec"

Key = str | None
"""Names a part of a Dict observation. Any other observation is one part, with the key None."""


def parts_of(space: Space) -> dict[Key, Space]:
    return dict[Any, Space](space.spaces) if isinstance(space, Dict) else {None: space}


def from_parts(parts: dict[Any, Space]) -> Space:
    return parts[None] if None in parts else Dict(parts)


def arrays_of(observation: Any) -> dict[Key, Any]:
    """A stored observation, by part. It is empty if there is none."""
    parts = observation if type(observation) is dict else {None: observation}
    return {
        key: x for key, x in parts.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fiub"
    }


class SpaceReader:
    """Converts the spaces of one file, within one limit.

    Attributes:
        shifted: The roles whose choices had a `start`, which stable-baselines3 ignores.
    """

    def __init__(self, max_bytes: int) -> None:
        self._entries = Budget(
            max_bytes // 256, "entries of spaces"
        )  # each has bounds, or a row of weights
        self.shifted: set[str] = set()

    def convert(self, stored: Any, role: str) -> Space:
        """`role` is "observation_space" or "action_space"."""
        try:
            return self._space(stored, role)
        except Unreadable:
            raise
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise Unreadable(
                f"it is damaged: its {role} is not valid: {printable(str(error))[:200]}"
            ) from error

    def _space(self, stored: Any, role: str, within_dict: bool = False) -> Space:
        kind = kind_of(stored)
        is_observed = role == "observation_space"
        if kind == "Dict" and is_observed and not within_dict:
            self._entries.spend(256 * len(stored.spaces))
            return Dict({key: self._space(part, role, True) for key, part in stored.spaces.items()})
        if kind in ("Discrete", "MultiDiscrete") and np.any(stored.get("start", 0)):
            self.shifted.add(role)
        self._entries.spend(_entry_count(kind, stored))
        if kind == "Discrete":
            return Discrete(stored.n)
        if kind == "MultiDiscrete":
            return MultiDiscrete(stored.nvec)
        if kind == "MultiBinary":
            return MultiBinary(stored.n)
        if kind != "Box":
            name = stored.class_name if isinstance(stored, StandIn) else stored
            raise Unreadable(
                f"its {role} holds a {show(name)}, which is not a stock space; {BY_HAND}"
            )
        low, high, dtype = stored.low, stored.high, stored.dtype
        if not is_observed and dtype.kind != "f":  # `predict` does not round
            dtype = np.float32
        is_image = low.ndim == 3 and dtype == np.uint8 and (low == 0).all() and (high == 255).all()
        return (Image if is_image else Box)(low, high, low.shape, dtype)


def kind_of(stored: Any) -> str | None:
    """The name of a stock space's class."""
    if isinstance(stored, StandIn) and re.match(r"gym(nasium)?\.spaces\b", stored.class_name):
        return stored.class_name.rpartition(".")[2]
    return None


def _entry_count(kind: str | None, stored: Any) -> int:
    """Of a space's flat form, before any of it is made."""
    if kind in ("Discrete", "MultiBinary"):
        return abs(int(np.prod(stored.n, dtype=float)))
    if kind == "MultiDiscrete":
        return int(np.abs(stored.nvec).sum(dtype=float))
    return stored.low.size if kind == "Box" else 0
