"""Makes a Keras optimizer or schedule from its settings.

Settings are what `get_config` gives, plus a `type`:

    {"type": "AdamW", "weight_decay": 0.1, "learning_rate": {"type": "CosineDecay", ...}}

The type is the name of one of Keras's own classes, which a spec can hold, or else the class itself.
"""

import re
from collections.abc import Mapping
from typing import Any

from netspec.core.errors import NetspecError, SpecError, at, printable
from netspec.core.imports import tf

Settings = Mapping[str, Any]
KerasObject = Any
"""An optimizer or a learning-rate schedule."""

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
"""The setting that holds the `var_names` given to Keras's method of this name."""


def build_optimizer(settings: Settings, variables: list[Any]) -> KerasObject:
    """A new optimizer, with its slots built for these `tf.Variable`s as they are now."""
    backend = tf.keras.backend.backend()
    if backend != "tensorflow":
        raise NetspecError(
            f"a Keras optimizer steps in TensorFlow here, but Keras's backend is {backend}; "
            "set KERAS_BACKEND=tensorflow, or leave out `optimizer` for the built-in Adam"
        )
    with at("optimizer"):
        optimizer = make(settings)
        try:
            optimizer.build(variables)
        except (ValueError, re.error) as error:
            raise SpecError(
                f"Keras cannot build this {type(optimizer).__name__}: {printable(str(error))}"
            ) from error
    return optimizer


def make(settings: Settings) -> KerasObject:
    """A new optimizer or schedule. An optimizer has no slots yet."""
    arguments = dict(settings)
    given_type = arguments.pop("type")
    excluded = arguments.pop(EXCLUDED, None)
    is_class = isinstance(given_type, type)
    cls = given_type if is_class else keras_class(given_type)
    if cls is None:
        raise SpecError(f"Keras {tf.keras.__version__} has no {given_type}; upgrade it")
    parts = _make_parts(arguments)
    arguments |= _mended_rates(arguments) | parts
    # A wrapper's `from_config` does not take optimizers that are made already.
    wraps_others = "inner_optimizer" in parts or "optimizer_map" in parts
    try:
        made = cls.from_config(arguments) if is_class and not wraps_others else cls(**arguments)
        if excluded:
            made.exclude_from_weight_decay(var_names=excluded)
    except (AttributeError, TypeError, ValueError, re.error) as error:
        raise SpecError(
            f"Keras cannot make this {cls.__name__}: {printable(str(error))}"
        ) from error
    return made


def _mended_rates(arguments: Settings) -> dict[str, Any]:
    """New values for the learning rates that Keras would get wrong as they are."""
    mended: dict[str, Any] = {}
    initial_rate = arguments.get("initial_learning_rate")
    if isinstance(initial_rate, int):  # a schedule would round every rate to a whole number
        mended["initial_learning_rate"] = float(initial_rate)
    rate = arguments.get("learning_rate")
    if callable(rate) and not is_schedule(rate):  # in a graph, it would be asked only once
        mended["learning_rate"] = lambda: tf.reshape(tf.py_function(rate, [], tf.float32), [])
    return mended


def _make_parts(arguments: Settings) -> dict[str, KerasObject]:
    """Makes the arguments that are settings themselves: a schedule, or wrapped optimizers."""
    parts = {}
    for key in ("learning_rate", "inner_optimizer"):
        if is_settings(arguments.get(key)):
            parts[key] = make(arguments[key])
    if isinstance(arguments.get("optimizer_map"), list):
        parts["optimizer_map"] = _make_optimizer_map(arguments["optimizer_map"])
    return parts


def _make_optimizer_map(routes: list[Any]) -> KerasObject:
    """A `MultiOptimizer`'s map, from pairs of a pattern (None for the default) and settings."""
    # Equal settings come from one optimizer that serves several patterns, so they give one again.
    by_settings = {repr(settings): make(settings) for _, settings in routes}
    by_pattern = {pattern: by_settings[repr(settings)] for pattern, settings in routes}
    default = by_pattern.pop(None)
    return tf.keras.optimizers.OptimizerMap(default, by_pattern)


def is_settings(value: Any) -> bool:
    """Whether `make` takes it. A mapping with no `type` is in Keras's form, for `from_config`."""
    return isinstance(value, Mapping) and "type" in value


def is_schedule(value: Any) -> bool:
    return isinstance(value, tf.keras.optimizers.schedules.LearningRateSchedule)


def keras_class(name: str) -> Any:
    """Keras's own optimizer or schedule class of this name; None if it has none."""
    module = tf.keras.optimizers.schedules if name in SCHEDULES else tf.keras.optimizers
    return getattr(module, name, None)


def with_wrapped(optimizer: KerasObject) -> list[KerasObject]:
    """An optimizer, and all that it wraps, as a `LossScaleOptimizer` or a `MultiOptimizer` does."""
    optimizers = [optimizer]
    if hasattr(optimizer, "inner_optimizer"):
        optimizers += with_wrapped(optimizer.inner_optimizer)
    for wrapped in getattr(optimizer, "optimizers", []):
        optimizers += with_wrapped(wrapped)
    return optimizers
