"""Converts pickled gym or Gymnasium spaces to netspec's, as stable-baselines3 (SB3) treats them.

A stored space is a `StandIn` with the space's attributes. Its *role* says whether it describes
observations or actions. A *space of choices* is a Discrete or a MultiDiscrete.
"""

import re
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Budget, Unreadable, refusing_damage, unnested
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3.parts import from_parts, parts_of
from netspec.importers.sb3.saved import BY_HAND, Saved
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.goals import GoalBox
from netspec.spaces.images import Image

Role = Literal["observation_space", "action_space"]

_STOCK_MODULE = re.compile(r"gym(nasium)?\.spaces\b")
_BYTES_PER_ENTRY = 256  # each entry of a flattened space has bounds, or a row of weights
_ENTRIES_PER_PART = 256  # what a part of a Dict costs, however small it is


class PolicySpaces(NamedTuple):
    """The spaces that a policy had in training.

    Attributes:
        seen: The space of the observations that its networks were given, after all wrappers.
        ignored_starts: The roles whose choices had a `start`, which SB3 ignores.
    """

    seen: Space
    actions: Space
    ignored_starts: set[Role]


def policy_spaces(saved: Saved, max_bytes: int) -> PolicySpaces:
    """Converts the two spaces of a saved model."""
    reader = SpaceReader(max_bytes)
    seen = reader.read(saved.observation_space, "observation_space")
    if saved.sbx_policy is not None:
        with _refusing_invalid("observation_space"):
            seen = _choices_as_numbers(seen, saved.observation_space)
        reader.roles_with_start.discard("observation_space")  # as numbers, they keep their start
    elif saved.is_early_her and isinstance(seen, Box):
        seen = GoalBox(seen.low, seen.high, seen.shape, seen.dtype)
    actions = reader.read(saved.action_space, "action_space")
    return PolicySpaces(seen, actions, reader.roles_with_start)


class SpaceReader:
    """Converts the spaces of one file, within one limit.

    Attributes:
        roles_with_start: The roles in which a stored space of choices did not count from 0. A
            converted space always counts from 0.
    """

    def __init__(self, max_bytes: int) -> None:
        self.roles_with_start: set[Role] = set()
        self._budget = Budget(max_bytes // _BYTES_PER_ENTRY, "entries of spaces")

    def read(self, stored: Any, role: Role) -> Space:
        """Converts a stored space. Only an observation space may be a Dict, and no nested one."""
        with _refusing_invalid(role):
            if _stock_class(stored) != "Dict" or role != "observation_space":
                return self._read_part(stored, role)
            self._budget.spend(_ENTRIES_PER_PART * len(stored.spaces))
            return Dict({key: self._read_part(part, role) for key, part in stored.spaces.items()})

    def _read_part(self, stored: Any, role: Role) -> Space:
        """Converts any space except a Dict. Its size is charged to the budget before it is made."""
        match _stock_class(stored):
            case "Box":
                self._budget.spend(stored.low.size)
                return _box(stored, role)
            case "Discrete":
                self._note_start(stored, role)
                self._budget.spend(_product(stored.n))
                return Discrete(stored.n)
            case "MultiDiscrete":
                self._note_start(stored, role)
                self._budget.spend(int(np.abs(unnested(stored.nvec)).sum(dtype=float)))
                return MultiDiscrete(stored.nvec)
            case "MultiBinary":
                self._budget.spend(_product(stored.n))
                return MultiBinary(stored.n)
        name = stored.class_name if isinstance(stored, StandIn) else stored
        raise Unreadable(f"its {role} holds a {show(name)}, which is not a stock space; {BY_HAND}")

    def _note_start(self, stored: StandIn, role: Role) -> None:
        """Adds `role` to `roles_with_start` if the stored choices do not count from 0."""
        if np.any(unnested(stored.get("start", 0))):
            self.roles_with_start.add(role)


def _refusing_invalid(role: Role) -> AbstractContextManager[None]:
    """Turns an error from a malformed space, inside the block, into `Unreadable`."""
    return refusing_damage(f"it is damaged: its {role} is not valid", quote_error=True)


def _stock_class(stored: Any) -> str | None:
    """The name of a stored space's class, such as "Box"; None unless it is gym's or Gymnasium's."""
    if isinstance(stored, StandIn) and _STOCK_MODULE.match(stored.class_name):
        return stored.class_name.rpartition(".")[2]
    return None


def _product(sizes: Any) -> int:
    """The product of a stored size or shape, in floats so that it cannot wrap around."""
    return abs(int(np.prod(unnested(sizes), dtype=float)))


def _box(stored: StandIn, role: Role) -> Box:
    """Converts a Box. As in SB3, one with three axes of uint8 in [0, 255] is an `Image`."""
    low = stored.low
    high = unnested(stored.high)
    dtype = unnested(stored.dtype)
    if role == "action_space" and dtype.kind != "f":  # SB3's `predict` does not round
        dtype = np.float32
    if low.ndim == 3 and dtype == np.uint8 and (low == 0).all() and (high == 255).all():
        return Image(low, high, low.shape, dtype)
    return Box(low, high, low.shape, dtype)


def _choices_as_numbers(space: Space, stored: StandIn) -> Space:
    """`space` with a Box for each space of choices: SBX feeds a choice as a number, not one-hot."""
    parts = parts_of(space)
    for key, part in parts.items():
        if isinstance(part, Discrete | MultiDiscrete):
            stored_part = stored if key is None else stored.spaces[key]
            start = np.asarray(stored_part.get("start", 0))
            count = part.n if isinstance(part, Discrete) else part.nvec
            parts[key] = Box(start, start + count - 1, part.shape, "int64")
    return from_parts(parts)
