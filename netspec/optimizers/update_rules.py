"""How a gradient becomes a step. A rule is a pure function of its slots, so its state is always plain arrays."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.arrays import backend_named
from netspec.core.errors import NetspecError, SpecError, at, expected, unknown
from netspec.core.imports import is_tracing, tf
from netspec.core.kinds import Kind, each, is_list, to_list, to_name, to_number
from netspec.ops import Array
from netspec.optimizers.keras_settings import EXCLUDED, OPTIMIZERS, SCHEDULES, build_optimizer, settings_of
from netspec.optimizers.traced import Doubles
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors

Slots = list[Any]


class Adam:
    """Kingma and Ba, 2015."""

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        """The slots to go on from. Those given are empty before the first step."""
        count, mean, square = slots or (0, np.zeros_like(theta), np.zeros_like(theta))
        return [float(count), mean, square]

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        """The next theta and slots, in float64, in NumPy or in a graph."""
        beta1, beta2, epsilon = 0.9, 0.999, 1e-8
        count, mean, square = slots
        count, mean, square = count + 1, beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * (grad * grad)
        step = rate / (1 - beta1**count) * mean / (ops.sqrt(square / (1 - beta2**count)) + epsilon)
        return theta - step, [count, mean, square]


class KerasRule:
    """The same for a Keras optimizer, which has a rate of its own. Its variables are only scratch space for a step."""

    def __init__(self, config: Mapping[str, Any], selection: Layout) -> None:
        self._config, self._selection = config, selection
        self._scratch = Variables(selection, selection.views(np.zeros(selection.size, np.float32)))
        self._variables = list(self._scratch.by_name.values())
        self._optimizer = build_optimizer(config, self._variables)
        # The learning rate is a setting, though Keras keeps it among the state.
        self._rates = {i: np.asarray(x) for i, x in enumerate(self._optimizer.variables) if x.name == "learning_rate"}
        self._graph = tf.function(self._apply, autograph=False)

    def start(self, theta: Doubles, slots: Slots) -> Slots:
        if not slots:  # the first ones may depend on the values, as a schedule-free optimizer's do
            self._scratch.write(theta.astype(np.float32))
            slots = build_optimizer(self._config, self._variables).variables
        slots = [np.asarray(self._rates.get(i, slot)) for i, slot in enumerate(slots)]
        if [slot.shape for slot in slots] != [tuple(slot.shape) for slot in self._optimizer.variables]:
            name = type(self._optimizer).__name__
            raise NetspecError(f"this optimizer's moments are not those of a {name}; make a new one")
        return slots

    def __call__(self, theta: Array, grad: Array, slots: Slots, rate: Array) -> tuple[Array, Slots]:
        theta, slots = self._graph(theta, grad, slots)
        return (theta, slots) if is_tracing() else (theta.numpy(), [np.asarray(slot) for slot in slots])

    def _apply(self, theta: Array, grad: Array, slots: Slots) -> tuple[Array, Slots]:
        optimizer, variables, backend = self._optimizer, self._variables, backend_named("tensorflow")
        values = [*self._selection.split(theta, backend).values(), *slots]
        for variable, value in zip([*variables, *optimizer.variables], values, strict=True):
            variable.assign(value)
        # `apply` takes the gradient of the scaled loss.
        optimizer.apply([optimizer.scale_loss(x) for x in self._selection.split(grad, backend).values()], variables)
        return tf.cast(join_tensors(variables), tf.float64), [tf.convert_to_tensor(x) for x in optimizer.variables]


def _to_config(value: Any, names: list[str] = OPTIMIZERS) -> dict[str, Any]:
    """A Keras optimizer's settings, from an instance, a name, or a mapping with its `type`."""
    if hasattr(value, "get_config") and not isinstance(value, type):
        value = settings_of(value)
    value = {"type": value} if isinstance(value, str) else value
    if not isinstance(value, Mapping) or "type" not in value:
        raise expected("a Keras optimizer, its name, or a mapping with its `type`", value)
    if isinstance(value["type"], type):
        return dict(value)
    known = {name.lower(): name for name in names}
    if str(value["type"]).lower() not in known:
        raise SpecError(unknown("Keras type", value["type"], names), ("type",))
    config = {}
    for key, item in value.items():
        with at(str(key)):
            if key == "inner_optimizer":
                item = _to_config(item)
            elif key in (EXCLUDED, "exclude_layers") and item is not None:
                item = list(each(to_name, item if is_list(item) else [item]))
            elif isinstance(item, Mapping):
                item = _to_config(item, SCHEDULES)
            elif key == "learning_rate" or (isinstance(item, str) and key not in ("type", "name")):
                item = to_number(item)
            elif not isinstance(item, str | int | float | None):
                item = list(each(to_number, to_list(item))) if is_list(item) else to_number(item)
        config[key] = item
    return config | {"type": known[str(value["type"]).lower()]}


KerasOptimizer = Annotated[Any, Kind(_to_config, {"type": ["object", "string"]})]
