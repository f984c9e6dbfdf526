"""How a gradient becomes a step. A rule is a pure function of its slots, so its state is always plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing, tf
from netspec.ops import Array
from netspec.optimizers.keras.given import (
    _to_config as _to_config,  # by-value pickles of format 1 name it here
)
from netspec.optimizers.keras.settings import build_optimizer, parts_of, without_constant_rates
from netspec.optimizers.tensorflow.traced import Doubles
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors
from netspec.support.arrays import backend_named

Slots = list[Any]

_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


class Adam:
    """Kingma and Ba, 2015. If all gradients are tiny, epsilon shrinks with them, so it stalls no step."""

    steady = True  # each gradient leads to a step, at one rate

    def finish(self, theta: Doubles, slots: Slots) -> Doubles:
        """Where a call ends, after its last step."""
        return theta

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        """The slots to go on from. Those given are empty before the first step."""
        count, mean, square = slots or (0, np.zeros_like(theta), np.zeros_like(theta))
        return [float(count), mean, square]

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        """The next theta and slots, in float64, in NumPy or in a graph."""
        count, mean, square = slots
        count = count + 1
        mean = _BETA1 * mean + (1 - _BETA1) * grad
        square = _BETA2 * square + (1 - _BETA2) * (grad * grad)
        size = ops.sqrt(square / (1 - _BETA2**count))
        epsilon = ops.clip(1e-4 * ops.max(size), 1e-100, _EPSILON)
        step = rate / (1 - _BETA1**count) * mean / (size + epsilon)
        return theta - step, [count, mean, square]


class KerasRule:
    """The same for a Keras optimizer, which has a rate of its own. Its variables are only scratch space for a step."""

    def __init__(self, config: Mapping[str, Any], selection: Layout) -> None:
        self._config = config
        self._selection = selection
        self._scratch = Variables(selection, selection.views(np.zeros(selection.size, np.float32)))
        self._variables = list(self._scratch.by_name.values())
        self._optimizer = build_optimizer(config, self._variables)
        self._rates = _rates_of(self._optimizer)
        self._graph = tf.function(self._apply, autograph=False)
        parts = parts_of(self._optimizer)
        self.steady = not any(
            x.gradient_accumulation_steps or callable(x._learning_rate) for x in parts
        )
        self._ends_at_average = any(x.use_ema and not x.ema_overwrite_frequency for x in parts)

    def with_settings(self, config: Mapping[str, Any]) -> "KerasRule":
        """This rule, if at most its constant learning rates differ, which need no new graph; or another."""
        if config == self._config:
            return self
        if without_constant_rates(config) != without_constant_rates(self._config):
            return KerasRule(config, self._selection)
        self._rates = _rates_of(build_optimizer(config, self._variables))
        self._config = config
        return self

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        if not slots:  # the first ones may depend on the values, as a schedule-free optimizer's do
            self._scratch.write(theta.astype(np.float32))
            slots = build_optimizer(self._config, self._variables).variables
        slots = self._without_replaced_rates(slots)
        slots = [np.asarray(self._rates.get(i, slot)) for i, slot in enumerate(slots)]
        if [slot.shape for slot in slots] != [
            tuple(slot.shape) for slot in self._optimizer.variables
        ]:
            name = type(self._optimizer).__name__
            raise NetspecError(
                f"this optimizer's moments are not those of a {name}; make a new one"
            )
        return slots

    def _without_replaced_rates(self, slots: Slots) -> Slots:
        """A constant rate has the slot after the count of steps. A schedule in its place has none."""
        slots = list(slots)
        variables = self._optimizer.variables
        for i, variable in enumerate(variables):
            if (
                len(slots) > len(variables)
                and variable.name == "iteration"
                and i + 1 not in self._rates
            ):
                del slots[i + 1]
        return slots

    def finish(self, theta: Doubles, slots: Slots) -> Doubles:
        """With `use_ema` alone, a call ends at the moving average, as Keras's `fit` does."""
        if not self._ends_at_average:
            return theta
        self._load(tf.constant(theta), slots)
        self._optimizer.finalize_variable_values(self._variables)
        return self._scratch.read().astype(np.float64)

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        theta, slots = self._graph(theta, grad, slots)
        return (
            (theta, slots)
            if is_tracing()
            else (theta.numpy(), [np.asarray(slot) for slot in slots])
        )

    def _load(self, theta: Array, slots: Slots) -> None:
        values = [*self._split(theta), *slots]
        for variable, value in zip(
            [*self._variables, *self._optimizer.variables], values, strict=True
        ):
            variable.assign(value)

    def _split(self, vector: Array) -> list[Array]:
        return list(self._selection.split(vector, backend_named("tensorflow")).values())

    def _apply(self, theta: Array, grad: Array, slots: Slots) -> tuple[Array, Slots]:
        optimizer = self._optimizer
        self._load(theta, slots)
        # `apply` takes the gradient of the scaled loss.
        optimizer.apply([optimizer.scale_loss(x) for x in self._split(grad)], self._variables)
        theta = tf.cast(join_tensors(self._variables), tf.float64)
        return theta, [tf.convert_to_tensor(x) for x in optimizer.variables]


def _rates_of(optimizer: Any) -> dict[int, Any]:
    """Each constant learning rate by its slot. It is a setting, though Keras keeps it among the state."""
    return {
        i: np.asarray(x) for i, x in enumerate(optimizer.variables) if x.name == "learning_rate"
    }
