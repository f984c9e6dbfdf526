"""The cache of a problem's traces, which is emptied when a Python value in them has changed.

A `Problem` has one `Traces`. Each `Step` refreshes it at its start and after each hook, and each
`Traced` function keeps its traces in it. PyTorch traces nothing, so there nothing is watched.
"""

import pickle
import random
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ops.transforms.base import Transforms
from netspec.optimizers.watching.snapshot import OWN_TRACE, Route, Snapshot, differences, snapshot
from netspec.params.parameterized import Parameterized
from netspec.params.storage import synchronize_traces

T = TypeVar("T")

_MOST_ENTRIES = 64  # JAX compiles for each size of batch, and a long run may meet thousands


class Traces:
    """All that was made from the user's functions for one target.

    Attributes:
        target: The model that the optimizer moves.
        transforms: The table of the framework that they are traced in.
        recurrent: Whether the target takes sequences.
    """

    def __init__(self, target: Parameterized, transforms: Transforms) -> None:
        self.transforms = transforms
        self.recurrent = bool(getattr(target, "recurrent", False))
        self.target = target
        self._watched: list[Callable[..., Any]] = []
        self._cache: dict[Hashable, Any] = {}
        self._captured: Snapshot = {}  # the values for which the cache holds

    def watch(self, function: Callable[..., Any]) -> None:
        """Adds a function of the user's that the traces call."""
        self._watched.append(function)

    def refresh(self) -> None:
        """Empties the cache if a value that the watched functions read has changed."""
        synchronize_traces()  # the functions may read a model that has a PyTorch module
        present = self._snapshot()
        changed = differences(self._captured, present)
        if changed and self._cache:
            for route in changed:
                self._require_new_trace_to_see(route, present)
            self._cache.clear()
        self._captured = present

    def _snapshot(self) -> Snapshot:
        if not self.transforms.traces:
            return {}
        return snapshot(self._watched, self.target, self.transforms.live_packages)

    def _require_new_trace_to_see(self, changed: Route, present: Snapshot) -> None:
        """Raises if a changed value is read within a `tf.function` that keeps its old trace."""
        if OWN_TRACE not in changed:
            return
        function = changed[: changed.index(OWN_TRACE)]
        is_the_same_function = self._captured.get(function) is present.get(function)
        if is_the_same_function:
            raise NetspecError(
                f"{changed[-1]} has changed, but {function[-1]}, which reads it, is a tf.function "
                "and keeps the first value; remove that decorator, or pass the value as an argument"
            )

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives. It is called once for each key, while the cache holds that key."""
        value = self._cache.pop(key) if key in self._cache else make()
        self._cache[key] = value  # so the entries are in the order of their latest use
        if len(self._cache) > _MOST_ENTRIES:
            del self._cache[next(iter(self._cache))]
        return value

    def traced(self, key: Hashable, trace: Callable[[], T]) -> T:
        """As `cached`, for a `trace` that runs the user's functions.

        It raises if they draw from a generator of NumPy's or Python's, since the trace would repeat
        that one draw for ever.
        """
        return self.cached(key, lambda: self._without_draws(trace))

    def _without_draws(self, trace: Callable[[], T]) -> T:
        states_before = _generator_states(self._captured)
        compiled = trace()
        drawn_from = differences(states_before, _generator_states(self._captured))
        if drawn_from:
            name = drawn_from[0][-1]
            raise NetspecError(
                f"{name} would draw only once, while the function is traced; put the "
                "draws in the batch, or use netspec.ops or the framework's own random functions"
            )
        # What the functions themselves changed just now, such as a count of calls, is no change.
        self._captured = self._snapshot()
        return compiled


def _generator_states(values: Snapshot) -> Snapshot:
    """The state of each of NumPy's and Python's random generators among the values."""
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    return {
        route: pickle.dumps(value) for route, value in values.items() if type(value) in generators
    }
