"""Prioritized replay: a `ReplayBuffer` whose rows are drawn from a sum tree of priorities."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Forwarded, NonNegative, Positive, Size
from netspec.core.registry import register
from netspec.rl.replay.uniform import ReplayBuffer
from netspec.rl.schedules import ConstantSchedule, ScheduleLike
from netspec.spaces.env_spec import EnvSpecLike

_DEFAULT_BETA = ConstantSchedule(0.4)


class SumTree:
    """A priority for each row. Setting one, or drawing a row in proportion, takes O(log n).

    The nodes of a complete binary tree lie in one array. Node 1 is the root, node i is the sum of
    nodes 2i and 2i + 1, and the second half holds the leaves. For the priorities 1, 2, 3 and 4:

        index   1    2  3    4  5  6  7
        node   10    3  7    1  2  3  4

    Attributes:
        priorities: The leaves, by row. It is a view: write through `set`.
    """

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)
        self.priorities = self._nodes[self._first_leaf :]

    def set(self, rows: int | NDArray[np.int64], priorities: ArrayLike) -> None:
        nodes = self._nodes
        indices = rows + self._first_leaf
        nodes[indices] = priorities
        for _ in range(self._depth):
            indices = indices // 2
            nodes[indices] = nodes[2 * indices] + nodes[2 * indices + 1]

    def rows_at(self, shares: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each share in [0, 1), the row where the running sum passes that share of all."""
        nodes = self._nodes
        mass = shares * nodes[1]
        indices = np.ones(len(shares), np.int64)
        for _ in range(self._depth):
            left = 2 * indices
            # The second test keeps rounding from leading into a branch with no rows.
            goes_right = (mass >= nodes[left]) & (nodes[left + 1] > 0)
            mass = np.where(goes_right, mass - nodes[left], mass)
            indices = left + goes_right
        return indices - self._first_leaf


@register
class PrioritizedReplayBuffer(ReplayBuffer):
    """A replay buffer that samples in proportion to (|TD error| + epsilon) ** alpha.

    See Schaul et al., 2016. New transitions get the highest priority so far. Multiply each sample's
    loss by the batch's importance `weights`, and pass the new TD errors to `update_priorities`.

    Args:
        alpha: How much the priorities matter. With 0, sampling is uniform.
        beta: A number or a schedule. The `weights` are (len(buffer) · probability) ** -beta,
            divided by the largest in the batch.
        epsilon: Keeps a transition with no TD error from never being sampled.
    """

    _row_arguments = (*ReplayBuffer._row_arguments, "alpha")

    def __init__(
        self,
        env_spec: EnvSpecLike,
        capacity: Size = 1_000_000,
        *,
        alpha: NonNegative = 0.6,
        beta: ScheduleLike = _DEFAULT_BETA,
        epsilon: Positive = 1e-6,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, capacity, **options)
        self._alpha = alpha
        self._beta = beta
        self._epsilon = epsilon
        self._highest = 1.0  # the highest priority yet
        self._next_step = 0.0  # of the next sample, unless it is given one

    @functools.cached_property
    def _tree(self) -> SumTree:
        """Allocated at first use, as the columns are."""
        return SumTree(self.capacity)

    def update_priorities(self, indices: Any, errors: Any) -> None:
        """Sets the priorities of sampled `indices` from their TD `errors`, both `[batch_size]`."""
        indices = np.asarray(indices)
        errors = np.asarray(errors, np.float64)
        if (
            indices.dtype.kind not in "iu"
            or indices.shape != errors.shape
            or not np.isfinite(errors).all()
            or ((indices < 0) | (indices >= self._size)).any()
        ):
            raise NetspecError("expected a sample's indices, and one finite error for each")
        priorities = self._priorities_of(errors)
        with self._state_lock:
            self._highest = float(priorities.max(initial=self._highest))
            self._tree.set(indices.astype(np.int64), priorities)

    def _priorities_of(self, errors: NDArray[np.float64]) -> NDArray[np.float64]:
        return (np.abs(errors) + self._epsilon) ** self._alpha

    def _store(self, *row: Any) -> None:
        self._tree.set(self._next, self._highest)
        super()._store(*row)

    def _draw(self, count: int, step: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        now = self._next_step if step is None else float(step)
        beta = self._beta(now)
        self._next_step = now + 1
        rows = self._tree.rows_at(self._random.generator.random(count))
        priorities = self._tree.priorities[rows]
        # The lowest priority has the largest weight, and n and the total cancel in the ratio.
        return rows, (priorities / priorities.min()) ** -beta

    def _get_state(self) -> State:
        return super()._get_state() | {
            "priorities": self._tree.priorities[: self._size],
            "highest": self._highest,
            "step": self._next_step,
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "priorities" in state:
            self._highest = state["highest"]
            self._next_step = state.get("step", 0.0)
            self._tree = SumTree(self.capacity)
            self._tree.set(np.arange(self._size), state["priorities"])

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """With another `alpha` or `epsilon`, the clone gets the priorities of the same errors."""
        state = super()._state_for_clone(source, overridden)
        has_same_formula = self._alpha == source._alpha and self._epsilon == source._epsilon
        # With an alpha of 0, all priorities are equal, and tell nothing of the errors.
        if "priorities" not in state or has_same_formula or not source._alpha:
            return state
        old = np.append(state["priorities"], state["highest"])
        errors = np.maximum(old ** (1 / source._alpha) - source._epsilon, 0)
        new = self._priorities_of(errors)
        return state | {"priorities": new[:-1], "highest": float(new[-1])}
