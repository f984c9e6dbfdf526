"""The graphs of one problem, which hold only while the values that they captured stay the same."""

import pickle
import random
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from netspec.core.errors import NetspecError
from netspec.optimizers.watching.snapshot import OWN_TRACE, Snapshot, differences, snapshot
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
        self._watched: list[Any] = []
        self._made: dict[Hashable, Any] = {}
        self._captured: Snapshot = {}

    def watch(self, function: Any) -> None:
        """Adds a function of the user's that the graphs call."""
        self._watched.append(function)

    def refresh(self) -> None:
        """Discards everything if a value that the functions read has changed."""
        present = snapshot(self._watched, self._target)
        changed = differences(self._captured, present)
        if changed and self._made:
            self._require_reachable(changed, present)
            self._made.clear()
        self._captured = present

    def _require_reachable(self, changed: list[tuple[str, ...]], present: Snapshot) -> None:
        for way in changed:
            if OWN_TRACE not in way:
                continue
            function = way[: way.index(OWN_TRACE)]
            if self._captured.get(function) is present.get(function):
                raise NetspecError(
                    f"{way[-1]} has changed, but {function[-1]}, which reads it, is a tf.function and "
                    "keeps the first value; remove that decorator, or pass the value as an argument"
                )

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made once for as long as the graphs hold."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def traced(self, key: Hashable, trace: Callable[[], T]) -> T:
        """`cached`, for what runs the user's functions."""
        if key not in self._made:
            streams = _random_states(self._captured)
            made = trace()
            if drawn := differences(streams, _random_states(self._captured)):
                raise NetspecError(
                    f"{drawn[0][-1]} would draw only once, while the function is traced; put the "
                    "draws in the batch, or use netspec.ops or tf.random"
                )
            self._made[key] = made
            self._captured = snapshot(self._watched, self._target)  # with what tracing has changed
        return self._made[key]


def _random_states(values: Snapshot) -> Snapshot:
    """The state of each of NumPy's and Python's generators among the values."""
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    return {way: pickle.dumps(x) for way, x in values.items() if type(x) in kinds}
