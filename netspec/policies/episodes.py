"""What a recurrent policy remembers of each running episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.core.nests import map_leaves
from netspec.engine.graph import Graph
from netspec.engine.stepping import Stepper
from netspec.support.arrays import Floats, as_floats


def to_mask(dones: Any) -> NDArray[np.bool_]:
    mask = np.atleast_1d(as_floats(dones, "dones"))
    if mask.ndim != 1 or not mask.size or ((mask != 0) & (mask != 1)).any():
        raise NetspecError(
            f"expected dones as booleans or 0 and 1, one for each row; found {show(dones)}"
        )
    return mask.astype(bool)


class Episodes:
    """The cells' states and the previous action, a row for each episode.

    A row that was reset takes the initial state only when it next acts, so it never starts from stale parameters.
    """

    def __init__(self, graph: Graph, action_dim: int | None) -> None:
        self._graph, self._action_dim = graph, action_dim
        self.reset(None)

    def reset(self, mask: NDArray[np.bool_] | None) -> None:
        if mask is None or self._rows != len(mask):
            self._rows: int | None = None if mask is None else len(mask)
            self._state: dict[Any, Any] | None = None
            self._leading: tuple[
                int, ...
            ] = ()  # one row is held without its axis while it acts alone
            self._fresh: NDArray[np.bool_] | None = None
        elif mask.any():
            self._fresh = mask if self._fresh is None else mask | self._fresh

    def current(self, leading: tuple[int, ...], stepper: Stepper) -> dict[Any, Any]:
        """The state by cell, and under "prev_action", for a step with these leading axes. It changes nothing."""
        state = self._state
        if state is not None and leading == self._leading and self._fresh is None:
            return state
        rows = leading[0] if leading else 1
        if self._rows not in (None, rows):
            raise NetspecError(
                f"this policy is running {self._rows} episodes, but got observations for {rows}; "
                f"call reset([True] * {rows}) to start that many"
            )
        start = map_leaves(
            lambda x: np.broadcast_to(x, (*leading, x.shape[-1])), self._start(stepper)
        )
        if state is None:
            return start
        fresh = False if self._fresh is None else self._fresh.reshape(*leading, 1)
        return _map_pairs(
            lambda first, held: np.where(fresh, first, held.reshape(first.shape)), start, state
        )

    def advance(self, leading: tuple[int, ...], state: dict[Any, Any]) -> None:
        self._rows, self._leading, self._state, self._fresh = (
            leading[0] if leading else 1,
            leading,
            state,
            None,
        )

    def export(self, stepper: Stepper) -> dict[str, Floats]:
        """A flat dict of `[rows, size]` copies; empty before any episode has started."""
        if self._rows is None:
            return {}
        return {
            key: np.array(value)
            for key, value in self._flat(self.current((self._rows,), stepper)).items()
        }

    def restore(self, state: Any, stepper: Stepper, finite: bool = True) -> None:
        if state is None or (isinstance(state, Mapping) and not state):
            return self.reset(None)
        start = self._start(stepper)
        sizes = {key: value.shape[-1] for key, value in self._flat(start).items()}
        if not isinstance(state, Mapping) or state.keys() != sizes.keys():
            raise NetspecError(
                f"expected a state with the keys {list(sizes)}, as get_state gives it; found {show(state)}"
            )
        arrays = {key: as_floats(state[key], key).copy() for key in sizes}
        leading = next(iter(arrays.values())).shape[:1]
        for key, array in arrays.items():
            if array.shape != (*leading, sizes[key]) or (finite and not np.isfinite(array).all()):
                raise NetspecError(
                    f"expected {key!r} finite and of shape (rows, {sizes[key]}), found shape {array.shape}"
                )
        nested = {
            key: arrays[key]
            if isinstance(key, str)
            else {k: arrays[f"{self._graph.names[key]}/{k}"] for k in parts}
            for key, parts in start.items()
        }
        self.advance(leading, nested)

    def waiting(self) -> list[bool]:
        """Which rows were reset and have not acted since."""
        if self._state is None or self._fresh is None:
            return [self._state is None] * (self._rows or 0)
        return self._fresh.tolist()

    def _start(self, stepper: Stepper) -> dict[Any, Any]:
        action = (
            {}
            if self._action_dim is None
            else {"prev_action": np.zeros(self._action_dim, np.float32)}
        )
        return {**stepper.initial_state(), **action}

    def _flat(self, state: dict[Any, Any]) -> dict[str, Any]:
        flat = {}
        for key, value in state.items():
            flat.update(
                {key: value} if isinstance(key, str) else self._graph.full_names(key, value)
            )
        return flat


def _map_pairs(function: Any, a: Any, b: Any) -> Any:
    return (
        {key: _map_pairs(function, a[key], b[key]) for key in a}
        if isinstance(a, dict)
        else function(a, b)
    )
