"""How a gradient becomes a step of minibatch descent: the built-in Adam, clipping and decay.

A rule is a pure function of its slots, which are plain arrays such as Adam's moments. So its state
pickles and saves like any other data. It is written with `ops`, so that the same code takes single
steps in NumPy and runs in the loop of `tensors/blocks.py`. The other rule is `KerasRule`.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from netspec import ops
from netspec.ops import Array
from netspec.ops.transforms import FRAMEWORKS

# Pickles of format 1 that hold a script's class by value name this function here.
from netspec.optimizers.keras.settings import to_settings as _to_config  # noqa: F401
from netspec.optimizers.step import Doubles
from netspec.params.layout import Layout

Slots = list[Any]
"""A rule's state: numbers and arrays, or tensors within a loop. Empty before the first step."""

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


class Position(NamedTuple):
    """Where a descent stands."""

    theta: Doubles
    slots: Slots


class Progress(NamedTuple):
    """What one or more steps did.

    Attributes:
        position: Where they ended.
        losses: The loss of each minibatch, before its step.
        had_gradient: Whether any of their gradients was not zero.
    """

    position: Position
    losses: list[float]
    had_gradient: bool


class UpdateRule(Hashable, Protocol):
    """An algorithm such as Adam. The loops that were traced around one are cached under it.

    Attributes:
        steady: Whether each gradient leads to a step, at one rate.
        frameworks: Those whose tensors it takes, beside NumPy's arrays.
    """

    steady: bool
    frameworks: tuple[str, ...]

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        """The slots to go on from: the stored ones, or the first ones if those are empty."""

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        """The next theta and slots, in NumPy or on tensors. Theta is in float64."""

    def finish(self, theta: Doubles, slots: Slots) -> Doubles:
        """The theta at which a call ends, after its last step."""


class Adam:
    """The built-in `UpdateRule` (Kingma and Ba, 2015).

    Its slots are the count of steps, and the moving means of the gradient and of its square.
    """

    steady = True
    frameworks: tuple[str, ...] = FRAMEWORKS

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        if not slots:
            return [0.0, np.zeros_like(theta), np.zeros_like(theta)]
        count, mean, mean_square = slots
        return [float(count), mean, mean_square]

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        count, mean, mean_square = slots
        count = count + 1
        mean = _BETA1 * mean + (1 - _BETA1) * grad
        mean_square = _BETA2 * mean_square + (1 - _BETA2) * (grad * grad)
        rms = ops.sqrt(mean_square / (1 - _BETA2**count))
        # If all gradients are tiny, epsilon shrinks with them, so that it stalls no step.
        epsilon = ops.clip(1e-4 * ops.max(rms), 1e-100, _EPSILON)
        step = rate / (1 - _BETA1**count) * mean / (rms + epsilon)
        return theta - step, [count, mean, mean_square]

    def finish(self, theta: Doubles, slots: Slots) -> Doubles:
        return theta


class Update:
    """One whole step: it clips the gradient, adds weight decay, and applies a rule.

    Args:
        selection: The layout of theta. Only its `regularizable` parameters decay.
        max_grad_norm: The global norm to which a longer gradient is scaled down; None for no limit.

    Attributes:
        rule: It is replaced when the settings of a Keras optimizer change.
    """

    def __init__(
        self, rule: UpdateRule, selection: Layout, max_grad_norm: float | None, weight_decay: float
    ) -> None:
        self.rule = rule
        self._max_grad_norm = max_grad_norm
        self._decay_of_entries: Doubles | None = None
        if weight_decay:
            decays = ["regularizable" in record.tags for record in selection.records]
            sizes = [record.size for record in selection.records]
            self._decay_of_entries = weight_decay * np.repeat(decays, sizes)

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        """The next theta and slots, in NumPy or on tensors."""
        if self._max_grad_norm:
            norm = ops.sqrt(ops.sum(grad * grad))
            grad = grad * (self._max_grad_norm / ops.maximum(norm, self._max_grad_norm))
        if self._decay_of_entries is not None:
            grad = grad + theta * self._decay_of_entries
        return self.rule(theta, grad, slots, rate)
