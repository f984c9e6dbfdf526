"""The running episodes of a recurrent policy or population.

An actor asks `current` for the state that a step starts from, and calls `advance` once the step has
succeeded. The policy's `reset`, `get_state` and `set_state`, and its copies, use the other methods.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, show
from netspec.engine.episode_state import EpisodeState, StateLayout
from netspec.layers.history import EARLIER_OBSERVATIONS
from netspec.support.arrays import as_floats

RowMask = NDArray[np.bool_]


def to_mask(dones: Any) -> RowMask:
    """A user's `dones` as booleans, `[rows]`."""
    mask = np.atleast_1d(as_floats(dones, "dones"))
    if mask.ndim != 1 or not mask.size or ((mask != 0) & (mask != 1)).any():
        raise NetspecError(
            f"expected dones as booleans or 0 and 1, one for each row; found {show(dones)}"
        )
    return mask.astype(bool)


class Episodes:
    """The episode state, with a row for each episode.

    A reset only marks rows as waiting. They take the start state when they next act, because the
    start depends on the parameters, which may change in between.

    Args:
        start: Gives the state before an episode's first step, under the present parameters.
    """

    def __init__(self, start: Callable[[], EpisodeState]) -> None:
        self._start = start
        self._rows: int | None = None  # None until a reset or a step says how many there are
        self._state: EpisodeState | None = None  # None while all rows wait
        self._leading: tuple[int, ...] = ()  # `_state`'s: `(rows,)`, or `()` after `get_action`
        self._waiting: RowMask | None = None  # None if no row of `_state` waits

    def reset(self, dones: Any) -> None:
        """As `Policy.reset`."""
        mask = None if dones is None else to_mask(dones)
        if mask is None or len(mask) != self._rows:
            self._rows = None if mask is None else len(mask)
            self._state = None
            self._waiting = None
        elif mask.any():
            self._waiting = mask if self._waiting is None else mask | self._waiting

    def current(self, leading: tuple[int, ...]) -> EpisodeState:
        """The state for a step on inputs with these leading axes. It changes nothing."""
        state = self._state
        if state is not None and leading == self._leading and self._waiting is None:
            return state
        rows = math.prod(leading)
        if self._rows not in (None, rows):
            raise NetspecError(
                f"this policy is running {self._rows} episodes, but got observations for {rows}; "
                f"call reset([True] * {rows}) to start that many"
            )
        start = {
            name: np.broadcast_to(entry, (*leading, entry.shape[-1]))
            for name, entry in self._start().items()
        }
        if state is None:
            return start
        restarts = False if self._waiting is None else self._waiting.reshape(*leading, 1)
        return {
            name: np.where(restarts, first, state[name].reshape(first.shape))
            for name, first in start.items()
        }

    def advance(self, leading: tuple[int, ...], state: EpisodeState) -> None:
        """Keeps the state after a step on inputs with these leading axes."""
        self._rows = leading[0] if leading else 1
        self._leading = leading
        self._state = state
        self._waiting = None

    def get_state(self) -> EpisodeState:
        """A copy of the state, `[rows, size]` by name. It is empty while no episode is running."""
        if self._rows is None:
            return {}
        return {name: np.array(entry) for name, entry in self.current((self._rows,)).items()}

    def set_state(self, state: Any, require_finite: bool = True) -> None:
        """Checks what `get_state` gave, and goes on from a copy of it."""
        if state is None or (isinstance(state, Mapping) and not state):
            self.reset(None)
            return
        sizes = StateLayout(self._start()).sizes
        if not isinstance(state, Mapping) or state.keys() != sizes.keys():
            raise NetspecError(
                f"expected a state with the keys {list(sizes)}, as get_state gives it; "
                f"found {show(state)}"
            )
        arrays = {name: as_floats(state[name], name).copy() for name in sizes}
        leading = next(iter(arrays.values())).shape[:1]
        for name, array in arrays.items():
            has_shape = array.shape == (*leading, sizes[name])
            # A history keeps raw readings, which under `observation_clip` may be infinite.
            is_bad = np.isnan(array) if name == EARLIER_OBSERVATIONS else ~np.isfinite(array)
            if not has_shape or (require_finite and is_bad.any()):
                raise NetspecError(
                    f"expected {name!r} finite and of shape (rows, {sizes[name]}), "
                    f"found shape {array.shape}"
                )
        self.advance(leading, arrays)

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """No episode runs as the block starts. After it, the present ones go on as they were."""
        before = dict(vars(self))  # which is enough, since no method writes into an array
        self.reset(None)
        try:
            yield
        finally:
            vars(self).update(before)

    def to_stored(self) -> State:
        """What pickles and files keep: the state, and which rows wait. Empty if no episode runs."""
        frozen = copy.copy(self)  # another thread may be acting
        state = frozen.get_state()
        return {"episodes": state, "waiting": frozen._waiting_rows()} if state else {}

    def set_stored(self, stored: State) -> None:
        """Goes on from a dict with the entries that `to_stored` gave."""
        if "episodes" not in stored:
            self.reset(None)
            return
        self.set_state(stored["episodes"], require_finite=False)
        self.reset(stored["waiting"])

    def _waiting_rows(self) -> list[bool]:
        """Which rows were reset and have not acted since."""
        if self._state is not None and self._waiting is not None:
            return self._waiting.tolist()
        return [self._state is None] * (self._rows or 0)
