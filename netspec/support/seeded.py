"""An object's own stream of random numbers."""

import functools
from typing import Any

import numpy as np

from netspec.core.errors import at
from netspec.core.kinds import SEED
from netspec.support.forks import ForkAware


class Stream(ForkAware):
    """A generator that is repeatable if it has a seed, and else differs in every copy and process.

    A model keeps it as `_random`, and a copy of the model continues it if there was a seed.
    """

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.restart(seed)

    def restart(self, seed: int | None) -> None:
        """Starts again from a seed, or from fresh entropy."""
        with at("seed"):
            self._seed = None if seed is None else SEED.convert(seed)
        self.seeded = seed is not None
        for cached in ("generator", "bits"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        # The spawn key keeps these draws apart from those of an environment or an initializer that
        # has the same seed.
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0,)))

    @functools.cached_property
    def bits(self) -> np.random.BitGenerator:
        """The generator's source, from which compiled code draws."""
        return self.generator.bit_generator

    def get_state(self) -> Any:
        """Where the stream is, or None if it has no seed, so that a copy draws afresh."""
        return dict(self.generator.bit_generator.state) if self.seeded else None

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave."""
        if state:
            self.generator.bit_generator.state = state
            self.seeded = True
        elif self.seeded:
            self.restart(None)

    def after_fork(self) -> None:
        if not self.seeded:
            self.restart(None)


# A method, which each class that has a `_random` adopts with `reseed = reseed`.
def reseed(self: Any, seed: int | None) -> None:
    """Restarts this object's random number generator from `seed`. Nothing else changes.

    Use it to give each worker's copy different samples.
    """
    self._random.restart(seed)
