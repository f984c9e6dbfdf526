"""The cache of a problem's graphs, which is emptied when a Python value in them has changed.

A `Problem` has one `Traces`. Each `Step` refreshes it at its start and after each hook, and each
`Traced` function keeps its graphs in it.
"""

import pickle
import random
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from netspec.core.errors import NetspecError
from netspec.optimizers.watching.snapshot import OWN_TRACE, Route, Snapshot, differences, snapshot
from netspec.params.parameterized import Parameterized

T = TypeVar("T")


class Traces:
    """All that was made from the user's functions for one target.

    Attributes:
        recurrent: Whether the target takes sequences.
    """

    def __init__(self, target: Parameterized) -> None:
        self.recurrent = bool(getattr(target, "recurrent", False))
        self._target = target
        self._watched: list[Callable[..., Any]] = []
        self._cache: dict[Hashable, Any] = {}
        self._captured: Snapshot = {}  # the values for which the cache holds

    def watch(self, function: Callable[..., Any]) -> None:
        """Adds a function of the user's that the graphs call."""
        self._watched.append(function)

    def refresh(self) -> None:
        """Empties the cache if a value that the watched functions read has changed."""
        present = snapshot(self._watched, self._target)
        changed = differences(self._captured, present)
        if changed and self._cache:
            for route in changed:
                self._require_new_trace_to_see(route, present)
            self._cache.clear()
        self._captured = present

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
        """What `make` gives. It is called once for each key, until the cache is emptied."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def traced(self, key: Hashable, trace: Callable[[], T]) -> T:
        """As `cached`, for a `trace` that runs the user's functions.

        It raises if they draw from a generator of NumPy's or Python's, since the graph would repeat
        that one draw for ever.
        """
        if key in self._cache:
            return self._cache[key]
        states_before = _generator_states(self._captured)
        graph = trace()
        drawn_from = differences(states_before, _generator_states(self._captured))
        if drawn_from:
            name = drawn_from[0][-1]
            raise NetspecError(
                f"{name} would draw only once, while the function is traced; put the "
                "draws in the batch, or use netspec.ops or tf.random"
            )
        self._cache[key] = graph
        # What the functions themselves changed just now, such as a count of calls, is no change.
        self._captured = snapshot(self._watched, self._target)
        return graph


def _generator_states(values: Snapshot) -> Snapshot:
    """The state of each of NumPy's and Python's random generators among the values."""
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    return {
        route: pickle.dumps(value) for route, value in values.items() if type(value) in generators
    }
