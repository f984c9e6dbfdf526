"""Tells `FirstOrderOptimizer` when its epochs have stopped gaining."""

import numpy as np

from netspec.optimizers.step import Doubles

_EXACT_FIT = 1e-6  # a loss that has fallen to this share of its range counts as that much
_EPOCHS_FOR_A_PLATEAU = 20


class Stopping:
    """Follows the epochs of one call.

    A change of the loss is measured against the loss itself, and against how far it has come in
    this call. So neither its units nor a constant in it ends the descent early.

    Args:
        tolerance: The share of both below which a change counts as none.
        theta: Where the call starts.
    """

    def __init__(self, tolerance: float, theta: Doubles) -> None:
        self._tolerance = tolerance
        self._last_theta = theta
        self._last_distance = 0.0
        self._losses: list[float] = []
        self._lowest = np.inf
        self._highest = -np.inf

    def stops_after(self, loss: float, theta: Doubles, steady: bool) -> bool:
        """Records an epoch's mean loss and where it ended, and says whether to stop.

        An update rule that is not `steady` may wait, to accumulate gradients or to warm up. With
        it, an epoch that took no step does not count, and one that went further than the last ends
        nothing.
        """
        distance = float(np.linalg.norm(theta - self._last_theta))
        self._last_theta = theta
        if not steady and distance == 0:
            return False
        is_speeding_up = not steady and distance >= self._last_distance
        self._last_distance = distance
        self._losses.append(loss)
        self._lowest = min(self._lowest, loss)
        self._highest = max(self._highest, loss)
        if len(self._losses) < 2 or is_speeding_up or not self._tolerance:
            return False
        return abs(loss - self._losses[-2]) <= self._tolerance * self._scale_of(loss)

    def _scale_of(self, loss: float) -> float:
        """What a change is measured against: the loss's size or its range, whichever is less."""
        loss_range = self._highest - self._lowest
        size = max(abs(loss), _EXACT_FIT * loss_range)
        return min(size, loss_range)

    def is_on_plateau(self) -> bool:
        """Whether the later half of many epochs found no lower loss, as amid minibatches' noise."""
        if len(self._losses) < _EPOCHS_FOR_A_PLATEAU:
            return False
        earlier_half = self._losses[: len(self._losses) // 2]
        return min(earlier_half) == self._lowest
