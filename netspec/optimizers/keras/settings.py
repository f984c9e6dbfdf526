"""Turns the user's `optimizer=` argument into checked settings, which `building` describes.

An instance is read through its `get_config`. A name or a mapping may come from a spec, so it is
checked without importing TensorFlow.
"""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from netspec.core.errors import SpecError, at, expected, printable, show, unknown
from netspec.core.imports import tf
from netspec.core.kinds import each, is_list, to_list, to_name, to_number
from netspec.optimizers.keras.building import (
    EXCLUDED,
    OPTIMIZERS,
    SCHEDULES,
    KerasObject,
    Settings,
    keras_class,
    make,
)


def to_settings(value: Any, known_types: list[str] = OPTIMIZERS) -> dict[str, Any]:
    """The settings of a Keras instance, a name, or a mapping with a `type`, in their one form.

    A type that is given by name must be among `known_types`, in any case of letters.
    """
    if hasattr(value, "get_config") and not isinstance(value, type):
        value = _settings_of(value)
    elif isinstance(value, str):
        value = {"type": value}
    if not isinstance(value, Mapping) or "type" not in value:
        raise expected("a Keras optimizer, its name, or a mapping with its `type`", value)
    if isinstance(value["type"], type):  # no spec can hold this, so it need not be plain data
        return dict(value)

    by_lower_case = {name.lower(): name for name in known_types}
    type_name = by_lower_case.get(str(value["type"]).lower())
    if type_name is None:
        raise SpecError(unknown("Keras type", value["type"], known_types), ("type",))
    settings = {}
    for key, item in value.items():
        with at(str(key)):
            settings[key] = _to_plain(key, item)
    return settings | {"type": type_name}


def _to_plain(key: str, item: Any) -> Any:
    """One setting as plain data."""
    if key == "inner_optimizer":
        return to_settings(item)
    if key in (EXCLUDED, "exclude_layers") and item is not None:
        return list(each(to_name, item if is_list(item) else [item]))
    if isinstance(item, Mapping):
        return to_settings(item, SCHEDULES)
    is_number_as_text = isinstance(item, str) and key not in ("type", "name")  # such as "1e-3"
    if key == "learning_rate" or is_number_as_text:
        return to_number(item)
    if isinstance(item, str | int | float | None):
        return item
    if is_list(item):
        return list(each(to_number, to_list(item)))
    return to_number(item)  # such as one of NumPy's


def _settings_of(instance: KerasObject) -> dict[str, Any]:
    """An instance's `get_config()`, with the parts that it leaves out or cannot restore."""
    if getattr(instance, "_exclude_from_weight_decay", None):
        raise SpecError(
            f"{EXCLUDED}(var_list=...) is tied to one model's variables; pass var_names instead"
        )
    config = _config_of(instance)
    if pattern := getattr(instance, "_exclude_from_weight_decay_pattern", None):
        config[EXCLUDED] = [pattern.pattern]
    rate = getattr(instance, "_learning_rate", None)
    if callable(rate) and "learning_rate" in config:
        is_keras_schedule = _is_keras_own(type(rate))
        config["learning_rate"] = _settings_of(rate) if is_keras_schedule else copy.copy(rate)
    config |= _settings_of_wrapped(instance)

    cls = type(instance)
    if not _is_keras_own(cls):
        _require_complete(instance, config)
        return {"type": cls, **config}
    holds_code = callable(config.get("learning_rate"))
    fits_a_spec = cls.__name__ in OPTIMIZERS + SCHEDULES and not holds_code
    return {"type": cls.__name__ if fits_a_spec else cls, **config}


def _config_of(instance: KerasObject) -> dict[str, Any]:
    """`get_config()`, with copies of the lists that the instance may change later."""
    try:
        config = instance.get_config()
    except NotImplementedError as error:
        raise SpecError(printable(str(error))) from error
    return {key: list(item) if isinstance(item, list) else item for key, item in config.items()}


def _settings_of_wrapped(instance: KerasObject) -> dict[str, Any]:
    """The entries for the optimizers inside a `LossScaleOptimizer` or a `MultiOptimizer`."""
    entries: dict[str, Any] = {}
    if isinstance(instance, tf.keras.optimizers.LossScaleOptimizer):
        with at("inner_optimizer"):
            entries["inner_optimizer"] = _settings_of(instance.inner_optimizer)
    optimizer_map: Any = getattr(instance, "_optimizer_map", None)
    if hasattr(optimizer_map, "default_optimizer"):
        routes = [*optimizer_map.items(), (None, optimizer_map.default_optimizer)]
        with at("optimizer_map"):
            entries["optimizer_map"] = [[pattern, _settings_of(inner)] for pattern, inner in routes]
    return entries


def _is_keras_own(cls: type) -> bool:
    """Whether it is one of Keras's classes, and no subclass of the user's, whatever its name."""
    return keras_class(cls.__name__) is cls


def _require_complete(instance: KerasObject, config: Settings) -> None:
    """Raises if a user's subclass has an argument that its `get_config` forgets.

    That is so if an instance made from the config differs in the attribute of the same name.
    """
    cls = type(instance)
    rebuilt = make({"type": cls, **config})
    left_out = inspect.signature(cls).parameters.keys() - {*config, "name"}
    for name in left_out:
        given = vars(instance).get(name)
        if isinstance(given, int | float | str | tuple) and given != getattr(rebuilt, name, None):
            raise SpecError(
                f"{cls.__name__}.get_config() leaves out {name}={show(given)}; add it there"
            )
