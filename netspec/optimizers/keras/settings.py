"""A Keras optimizer to its settings, and back.

Settings are a mapping with a `type`: the name of one of Keras's own classes, which a spec can hold, or else the class.
"""

import copy
import inspect
import re
from collections.abc import Mapping
from typing import Any

from netspec.core.errors import NetspecError, SpecError, at, printable, show
from netspec.core.imports import tf

# A spec may name only these. It must not be able to import or call anything else.
OPTIMIZERS = [
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Lamb",
    "Lion",
    "LossScaleOptimizer",
    "Muon",
    "Nadam",
    "RMSprop",
    "SGD",
    "ScheduleFreeAdamW",
]
SCHEDULES = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]
EXCLUDED = "exclude_from_weight_decay"


def settings_of(value: Any) -> dict[str, Any]:
    """What `get_config` gives, with the parts that it leaves out or cannot restore."""
    cls = type(value)
    if getattr(value, "_exclude_from_weight_decay", None):
        raise SpecError(
            f"{EXCLUDED}(var_list=...) is tied to one model's variables; pass var_names instead"
        )
    try:
        config = {
            key: list(item) if isinstance(item, list) else item
            for key, item in value.get_config().items()
        }
    except NotImplementedError as error:
        raise SpecError(printable(str(error))) from error
    if pattern := getattr(value, "_exclude_from_weight_decay_pattern", None):
        config[EXCLUDED] = [pattern.pattern]
    rate = getattr(value, "_learning_rate", None)
    if callable(rate) and "learning_rate" in config:
        config["learning_rate"] = settings_of(rate) if _is_keras(type(rate)) else copy.copy(rate)
    if isinstance(value, tf.keras.optimizers.LossScaleOptimizer):
        with at("inner_optimizer"):
            config["inner_optimizer"] = settings_of(value.inner_optimizer)
    routes: Any = getattr(value, "_optimizer_map", None)
    if hasattr(
        routes, "default_optimizer"
    ):  # a MultiOptimizer's, as pairs of a pattern and settings
        with at("optimizer_map"):
            config["optimizer_map"] = [[key, settings_of(item)] for key, item in routes.items()]
            config["optimizer_map"].append([None, settings_of(routes.default_optimizer)])
    if not _is_keras(cls):
        _require_whole(value, config)
    nameable = (
        _is_keras(cls)
        and cls.__name__ in OPTIMIZERS + SCHEDULES
        and not callable(config.get("learning_rate"))
    )
    return {"type": cls.__name__ if nameable else cls, **config}


def parts_of(optimizer: Any) -> list[Any]:
    """A Keras optimizer, and those that it wraps."""
    inner = [optimizer.inner_optimizer] if hasattr(optimizer, "inner_optimizer") else []
    inner += getattr(optimizer, "optimizers", [])
    return [optimizer, *(part for other in inner for part in parts_of(other))]


def without_constant_rates(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a traced step depends on."""
    rest = dict(settings)
    if isinstance(rest.get("learning_rate"), float):
        rest["learning_rate"] = None
    if _is_settings(rest.get("inner_optimizer")):
        rest["inner_optimizer"] = without_constant_rates(rest["inner_optimizer"])
    return rest


def _keras_class(name: str) -> Any:
    return getattr(
        tf.keras.optimizers.schedules if name in SCHEDULES else tf.keras.optimizers, name, None
    )


def _is_keras(cls: type) -> bool:
    return _keras_class(cls.__name__) is cls


def _require_whole(value: Any, config: dict[str, Any]) -> None:
    """A subclass that inherits `get_config` would lose its own arguments."""
    twin = _make({"type": type(value), **config})
    for name in inspect.signature(type(value)).parameters.keys() - {*config, "name"}:
        given = vars(value).get(name)
        if isinstance(given, int | float | str | tuple) and given != getattr(twin, name, None):
            raise SpecError(
                f"{type(value).__name__}.get_config() leaves out {name}={show(given)}; add it there"
            )


def build_optimizer(settings: Mapping[str, Any], variables: list[Any]) -> Any:
    """A new optimizer, built on `variables` as they are now."""
    if (backend := tf.keras.backend.backend()) != "tensorflow":
        raise NetspecError(
            f"a Keras optimizer steps in TensorFlow here, but Keras's backend is {backend}; "
            "set KERAS_BACKEND=tensorflow, or leave out `optimizer` for the built-in Adam"
        )
    with at("optimizer"):
        optimizer = _make(settings)
        try:
            optimizer.build(variables)
        except (ValueError, re.error) as error:
            raise SpecError(
                f"Keras cannot build this {type(optimizer).__name__}: {printable(str(error))}"
            ) from error
    return optimizer


def _make(settings: Mapping[str, Any]) -> Any:
    options = dict(settings)
    kind, excluded = options.pop("type"), options.pop(EXCLUDED, None)
    cls: Any = kind if isinstance(kind, type) else _keras_class(kind)
    if cls is None:
        raise SpecError(f"Keras {tf.keras.__version__} has no {kind}; upgrade it")
    if isinstance(
        options.get("initial_learning_rate"), int
    ):  # Keras would round every rate to a whole number
        options["initial_learning_rate"] = float(options["initial_learning_rate"])
    rate = options.get("learning_rate")
    if callable(rate) and not isinstance(rate, tf.keras.optimizers.schedules.LearningRateSchedule):
        # Traced, a function would be asked only once.
        options["learning_rate"] = lambda: tf.reshape(tf.py_function(rate, [], tf.float32), [])
    # A mapping with no `type` is in Keras's own form, which `from_config` reads.
    parts = {
        key: _make(options[key])
        for key in ("learning_rate", "inner_optimizer")
        if _is_settings(options.get(key))
    }
    if isinstance(routes := options.get("optimizer_map"), list):
        shared = {
            repr(item): _make(item) for _, item in routes
        }  # one optimizer may serve several patterns
        made = {key: shared[repr(item)] for key, item in routes}
        parts["optimizer_map"] = tf.keras.optimizers.OptimizerMap(made.pop(None), made)
    try:
        # A wrapper's `from_config` does not take optimizers that are made already.
        from_config = cls is kind and parts.keys() <= {"learning_rate"}
        result = cls.from_config(options | parts) if from_config else cls(**options | parts)
        if excluded:
            result.exclude_from_weight_decay(var_names=excluded)
    except (AttributeError, TypeError, ValueError, re.error) as error:
        raise SpecError(
            f"Keras cannot make this {cls.__name__}: {printable(str(error))}"
        ) from error
    return result


def _is_settings(value: Any) -> bool:
    return isinstance(value, Mapping) and "type" in value
