"""An object's own stream of random numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np

from netspec.core.errors import at
from netspec.core.forks import ForkAware
from netspec.core.kinds import SEED
from netspec.core.stateful import State, Stateful, origin


class Stream(ForkAware):
    """A generator that is repeatable if it has a seed, and otherwise differs in every copy and process."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        self.seeded = seed is not None
        # The spawn key keeps these draws apart from those of an environment or an initializer with the same seed.
        self.generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))

    def after_fork(self) -> None:
        if not self.seeded:
            self.restart(None)


class Seeded(Stateful):
    """Something that draws random numbers. A copy continues the stream if there was a seed."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = Stream(_checked(seed))
        origin(self)  # which dates it

    def reseed(self, seed: int | None) -> None:
        """Starts a new stream of random draws, such as a worker's own. Nothing else changes."""
        self._random.restart(_checked(seed))

    def _get_state(self) -> State:
        stream = getattr(self, "_random", None)
        own = {"random": dict(stream.generator.bit_generator.state) if stream.seeded else None} if stream else {}
        return super()._get_state() | own

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if state.get("random"):
            self._random.generator.bit_generator.state = state["random"]
            self._random.seeded = True
        elif "random" in state and self._random.seeded:
            self._random.restart(None)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if "seed" in overridden:
            state.pop("random", None)
        return state


def _checked(seed: Any) -> int | None:
    with at("seed"):
        return None if seed is None else SEED.convert(seed)
