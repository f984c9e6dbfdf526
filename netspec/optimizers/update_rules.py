"""How a gradient becomes a step. A rule is a pure function of its slots, so its state is always plain arrays."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np

from netspec.core.errors import SpecError, at, expected, printable, unknown
from netspec.core.imports import tf
from netspec.core.kinds import Kind, each, is_list, to_list, to_number
from netspec.core.layout import Layout
from netspec.core.variables import join_tensors, split_tensor
from netspec.optimizers.traced import Doubles

Slots = list[Any]
Rule = Callable[[Doubles, Doubles, Slots], tuple[Doubles, Slots]]
"""`(theta, gradient, slots) -> (theta, slots)`. The slots are empty before the first step."""

# A spec may name only these. It must not be able to import or call anything else.
_OPTIMIZERS = [
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Lamb",
    "Lion",
    "Nadam",
    "RMSprop",
    "SGD",
]
_SCHEDULES = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]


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
    with at("optimizer"):
        optimizer = _make(config, tf.keras.optimizers)
    variables = [tf.Variable(tf.zeros(record.shape), name=f"p{i}") for i, record in enumerate(selection.records)]
    optimizer.build(variables)
    first = [np.asarray(slot) for slot in optimizer.variables]

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def apply(theta: Any, grad: Any, slots: Slots) -> tuple[Any, Slots]:
        values = [*split_tensor(selection, theta).values(), *slots]
        for variable, value in zip([*variables, *optimizer.variables], values, strict=True):
            variable.assign(value)
        optimizer.apply(list(split_tensor(selection, grad).values()), variables)
        return join_tensors(variables), [tf.convert_to_tensor(slot) for slot in optimizer.variables]

    def rule(theta: Doubles, grad: Doubles, slots: Slots) -> tuple[Doubles, Slots]:
        # The learning rate is a setting, though Keras keeps it among the state.
        slots = [
            new if "learning_rate" in v.name else old
            for v, new, old in zip(optimizer.variables, first, slots or first, strict=True)
        ]
        moved, slots = apply(theta, grad, [np.asarray(slot) for slot in slots])
        return moved.numpy().astype(np.float64), [slot.numpy() for slot in slots]

    return rule


def _make(config: Mapping[str, Any], module: Any) -> Any:
    kind, options = config["type"], {key: value for key, value in config.items() if key != "type"}
    if isinstance(kind, type):
        return config["type"].from_config(options)
    if isinstance(options.get("learning_rate"), Mapping):
        options["learning_rate"] = _make(options["learning_rate"], tf.keras.optimizers.schedules)
    try:
        return getattr(module, kind)(**options)
    except (TypeError, ValueError) as error:
        raise SpecError(f"Keras cannot make this {kind}: {printable(str(error))}") from error


def _to_config(value: Any, names: list[str] = _OPTIMIZERS) -> dict[str, Any]:
    """A Keras optimizer's settings, from an instance, a name, or a mapping with its `type`."""
    if hasattr(value, "get_config") and not isinstance(value, type):
        config = value.get_config()
        rate = config.get("learning_rate")
        if not type(value).__module__.startswith("keras.") or type(value).__name__ not in names:
            return {"type": type(value), **config}
        if isinstance(rate, dict):
            if rate["class_name"] not in _SCHEDULES:
                return {"type": type(value), **config}
            config["learning_rate"] = {"type": rate["class_name"], **rate["config"]}
        value = {"type": type(value).__name__, **config}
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
            if isinstance(item, Mapping):
                item = _to_config(item, _SCHEDULES)
            elif key == "learning_rate" or (isinstance(item, str) and key not in ("type", "name")):
                item = to_number(item)
            elif not isinstance(item, str | int | float | None):
                item = list(each(to_number, to_list(item))) if is_list(item) else to_number(item)
        config[key] = item
    return config | {"type": known[str(value["type"]).lower()]}


KerasOptimizer = Annotated[Any, Kind(_to_config, {"type": ["object", "string"]})]
