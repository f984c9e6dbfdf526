"""An object's own stream of random numbers."""

import functools
from typing import Any

import numpy as np

from netspec.core.errors import at
from netspec.core.kinds import SEED
from netspec.support.forks import ForkAware


class Stream(ForkAware):
    """A generator that is repeatable if it has a seed, and otherwise differs in every copy and process.

    A model keeps it as `_random`, and a copy of the model continues it if there was a seed.
    """

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        with at("seed"):
            self._seed = None if seed is None else SEED.convert(seed)
        self.seeded = seed is not None
        vars(self).pop("generator", None)

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        # The spawn key keeps these draws apart from those of an environment or an initializer with the same seed.
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0,)))

    def get_state(self) -> Any:
        return dict(self.generator.bit_generator.state) if self.seeded else None

    def set_state(self, state: Any) -> None:
        if state:
            self.generator.bit_generator.state, self.seeded = state, True
        elif self.seeded:
            self.restart(None)

    def after_fork(self) -> None:
        if not self.seeded:
            self.restart(None)


def reseed(self: Any, seed: int | None) -> None:
    """Starts a new stream of random draws, such as a worker's own. Nothing else changes."""
    self._random.restart(seed)
