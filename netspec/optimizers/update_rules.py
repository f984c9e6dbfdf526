"""How a gradient becomes a step. A rule is a pure function of its slots, so its state is always plain arrays."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np

from netspec.core.arrays import backend_named
from netspec.core.errors import NetspecError, SpecError, at, expected, unknown
from netspec.core.imports import tf
from netspec.core.kinds import Kind, each, is_list, to_list, to_name, to_number
from netspec.optimizers.keras_settings import EXCLUDED, OPTIMIZERS, SCHEDULES, build_optimizer, settings_of
from netspec.optimizers.traced import Doubles
from netspec.params.layout import Layout
from netspec.params.variables import Variables, join_tensors

Slots = list[Any]
Rule = Callable[[Doubles, Doubles, Slots], tuple[Doubles, Slots]]
"""`(theta, gradient, slots) -> (theta, slots)`. The slots are empty before the first step."""


def adam(learning_rate: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> Rule:
    """Kingma and Ba, 2015."""

    def rule(theta: Doubles, grad: Doubles, slots: Slots) -> tuple[Doubles, Slots]:
        count, mean, square = slots or (0, 0.0, 0.0)
        count, mean, square = count + 1, beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        step = learning_rate / (1 - beta1**count) * mean / (np.sqrt(square / (1 - beta2**count)) + epsilon)
        return theta - step, [count, mean, square]

    return rule


def keras_rule(config: Mapping[str, Any], selection: Layout) -> Rule:
    """A Keras optimizer's rule. Its variables are only scratch space for one step."""
    scratch = Variables(selection, selection.views(np.zeros(selection.size, np.float32)))
    variables, backend = list(scratch.by_name.values()), backend_named("tensorflow")
    optimizer = build_optimizer(config, variables)
    shapes = [tuple(slot.shape) for slot in optimizer.variables]
    # The learning rate is a setting, though Keras keeps it among the state.
    rates = {i: np.asarray(slot) for i, slot in enumerate(optimizer.variables) if slot.name == "learning_rate"}

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def apply(theta: Any, grad: Any, slots: Slots) -> tuple[Any, Slots]:
        values = [*selection.split(theta, backend).values(), *slots]
        for variable, value in zip([*variables, *optimizer.variables], values, strict=True):
            variable.assign(value)
        # `apply` takes the gradient of the scaled loss.
        optimizer.apply([optimizer.scale_loss(x) for x in selection.split(grad, backend).values()], variables)
        return join_tensors(variables), [tf.convert_to_tensor(slot) for slot in optimizer.variables]

    def rule(theta: Doubles, grad: Doubles, slots: Slots) -> tuple[Doubles, Slots]:
        if not slots:  # the first ones may depend on the values, as a schedule-free optimizer's do
            scratch.write(theta.astype(np.float32))
            slots = build_optimizer(config, variables).variables
        slots = [np.asarray(rates.get(i, slot)) for i, slot in enumerate(slots)]
        if [slot.shape for slot in slots] != shapes:
            raise NetspecError(
                f"this optimizer's moments are not those of a {type(optimizer).__name__}; make a new one"
            )
        moved, slots = apply(theta, grad, slots)
        return moved.numpy().astype(np.float64), [slot.numpy() for slot in slots]

    return rule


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
