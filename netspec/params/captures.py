"""Keeps JAX's compiled functions up to date with the stored values that they read.

A trace first takes values as constants, which is fastest and suits those that never change, such
as a frozen trunk. A write that changes one of them clears JAX's caches. Later traces fetch that
parameter from the model at each call, so a target network that moves at every step costs one new
compilation, not one for each step.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from netspec.core.imports import require
from netspec.support.arrays import Floats


class Captures:
    """What JAX's traces have read of one model. Its `Storage` tells it of reads and writes."""

    def __init__(self) -> None:
        self._constants: dict[str, Floats] = {}  # the values that present traces hold
        self._changing: set[str] = set()  # the parameters that a write has ever made out of date
        self._fetching_threads: set[int] = set()

    def are_steady(self, names: Collection[str]) -> bool:
        """Whether none of these parameters has ever changed under a trace."""
        return self._changing.isdisjoint(names)

    def note_constants(self, names: Collection[str], values: Mapping[str, Floats]) -> None:
        """Remembers that a trace holds these parameters as they are now."""
        for name in names:
            self._constants[name] = values[name].copy()

    def fetched(self, read: Callable[[], Floats], size: int) -> Any:
        """A traced vector that calls `read` whenever the compiled function runs."""
        jax = require("jax", "tracing")
        self._fetching_threads.add(threading.get_ident())
        return jax.pure_callback(read, jax.ShapeDtypeStruct((size,), np.float32))

    def before_write(self) -> None:
        """Waits for the calls that JAX has queued, so that they fetch the values of their time.

        A write from one of JAX's own threads is part of such a call, and would wait for itself.
        """
        if threading.get_ident() in self._fetching_threads:
            for array in require("jax", "tracing").live_arrays():
                if not array.is_deleted():
                    array.block_until_ready()

    def after_write(self, values: Mapping[str, Floats]) -> None:
        """Discards the traces if one of their constants is out of date."""
        constants = self._constants.items()
        changed = [name for name, old in constants if not np.array_equal(old, values[name])]
        if changed:
            self._changing.update(changed)
            self.discard_traces()

    def discard_traces(self) -> None:
        """Makes JAX trace again, if any trace holds constants of this model."""
        if self._constants:
            self._constants.clear()
            require("jax", "tracing").clear_caches()
