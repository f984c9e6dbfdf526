"""A Keras optimizer as an `UpdateRule`: a pure function of theta, the gradient and the slots.

Keras keeps its state in variables, and moves a model's variables in place. Here both are only
scratch space: each step loads theta and the slots into them, applies the gradient, and reads them
out again. The slots are the values of `optimizer.variables`, in that order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.imports import is_tracing, tf
from netspec.ops import Array
from netspec.optimizers.keras.building import (
    KerasObject,
    Settings,
    build_optimizer,
    is_settings,
    with_wrapped,
)
from netspec.optimizers.step import Doubles
from netspec.optimizers.update_rules import Slots
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors
from netspec.support.arrays import backend_named


class KerasRule:
    """The rule of the optimizer with these settings, for a theta with the layout `selection`.

    It goes by the learning rate in its settings, and ignores the `rate` of a call.
    """

    frameworks: tuple[str, ...] = ("tensorflow",)

    def __init__(self, settings: Settings, selection: Layout) -> None:
        self._settings = settings
        self._selection = selection
        self._scratch = Variables(selection, selection.views(np.zeros(selection.size, np.float32)))
        self._variables = list(self._scratch.by_name.values())
        self._optimizer = build_optimizer(settings, self._variables)
        self._constant_rates = _constant_rates_of(self._optimizer)
        self._traced_step = tf.function(self._step, autograph=False)
        optimizers = with_wrapped(self._optimizer)
        self.steady = all(_is_steady(optimizer) for optimizer in optimizers)
        self._ends_at_average = any(_ends_at_average(optimizer) for optimizer in optimizers)

    def with_settings(self, settings: Settings) -> "KerasRule":
        """The rule for these settings. If only constant rates differ, that is this one, updated.

        Those rates reach the graph as slots, so a new one needs no new trace.
        """
        if settings == self._settings:
            return self
        if _without_constant_rates(settings) != _without_constant_rates(self._settings):
            return KerasRule(settings, self._selection)
        self._constant_rates = _constant_rates_of(build_optimizer(settings, self._variables))
        self._settings = settings
        return self

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        """The slots to go on from, with the present constant rates in them."""
        if not slots:
            # The first slots may depend on theta, as those of a schedule-free optimizer do.
            self._scratch.write(theta.astype(np.float32))
            slots = build_optimizer(self._settings, self._variables).variables
        slots = self._without_replaced_rates(slots)
        slots = [np.asarray(self._constant_rates.get(i, slot)) for i, slot in enumerate(slots)]
        shapes = [tuple(variable.shape) for variable in self._optimizer.variables]
        if [slot.shape for slot in slots] != shapes:
            name = type(self._optimizer).__name__
            raise NetspecError(
                f"this optimizer's moments are not those of a {name}; make a new one"
            )
        return slots

    def _without_replaced_rates(self, slots: Slots) -> Slots:
        """Drops the slot of each constant rate that the user has since replaced by a schedule.

        A constant rate has the slot after its optimizer's count of steps. A schedule has none.
        """
        slots = list(slots)
        variables = self._optimizer.variables
        for i, variable in enumerate(variables):
            now_has_schedule = variable.name == "iteration" and i + 1 not in self._constant_rates
            if now_has_schedule and len(slots) > len(variables):
                del slots[i + 1]
        return slots

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        theta, slots = self._traced_step(theta, grad, slots)
        if is_tracing():
            return theta, slots
        return theta.numpy(), [np.asarray(slot) for slot in slots]

    def finish(self, theta: Doubles, slots: Slots) -> Doubles:
        """With `use_ema` alone, a call ends at the moving average, as Keras's `fit` does."""
        if not self._ends_at_average:
            return theta
        self._load(tf.constant(theta), slots)
        self._optimizer.finalize_variable_values(self._variables)
        return self._scratch.read().astype(np.float64)

    def _step(self, theta: Array, grad: Array, slots: Slots) -> tuple[Array, Slots]:
        """One step through the scratch variables, within a graph."""
        optimizer = self._optimizer
        self._load(theta, slots)
        # `apply` expects the gradient of the scaled loss, and scales it back.
        scaled = [optimizer.scale_loss(part) for part in self._split(grad)]
        optimizer.apply(scaled, self._variables)
        theta = tf.cast(join_tensors(self._variables), tf.float64)
        return theta, [tf.convert_to_tensor(variable) for variable in optimizer.variables]

    def _load(self, theta: Array, slots: Slots) -> None:
        """Assigns theta to the scratch variables, and the slots to the optimizer's."""
        variables = [*self._variables, *self._optimizer.variables]
        values = [*self._split(theta), *slots]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _split(self, vector: Array) -> list[Array]:
        """A vector like theta, as a float32 tensor for each parameter."""
        return list(self._selection.split(vector, backend_named("tensorflow")).values())


def _is_steady(optimizer: KerasObject) -> bool:
    """Whether it steps on each gradient, at a constant rate."""
    return not optimizer.gradient_accumulation_steps and not callable(optimizer._learning_rate)


def _ends_at_average(optimizer: KerasObject) -> bool:
    """Whether it keeps a moving average of the weights that it never copies back by itself."""
    return optimizer.use_ema and not optimizer.ema_overwrite_frequency


def _constant_rates_of(optimizer: KerasObject) -> dict[int, NDArray[Any]]:
    """Each constant learning rate, by its slot. It is a setting that Keras keeps as state."""
    variables = enumerate(optimizer.variables)
    return {i: np.asarray(rate) for i, rate in variables if rate.name == "learning_rate"}


def _without_constant_rates(settings: Settings) -> dict[str, Any]:
    """The settings that a traced step depends on."""
    rest = dict(settings)
    if isinstance(rest.get("learning_rate"), float):
        rest["learning_rate"] = None
    if is_settings(rest.get("inner_optimizer")):
        rest["inner_optimizer"] = _without_constant_rates(rest["inner_optimizer"])
    return rest
