"""Follows the Keras optimizer that a user gave, who may go on to write `adam.learning_rate = x`.

`FirstOrderOptimizer` records the first settings as its argument, and stores later changes with its
state.
"""

from typing import Annotated, Any

from netspec.core.errors import at
from netspec.core.kinds import Kind
from netspec.optimizers.keras.building import KerasObject, Settings, is_schedule, with_wrapped
from netspec.optimizers.keras.settings import to_settings


class _SettingsWithSource(dict[str, Any]):
    """Settings, and the instance that they were read from, if any. Only the dict is recorded."""

    source: KerasObject | None = None


def _to_settings_with_source(value: Any) -> _SettingsWithSource:
    """Converts the argument `optimizer`, which may have been converted already."""
    settings = _SettingsWithSource(to_settings(value))
    is_instance = hasattr(value, "get_config")
    settings.source = value if is_instance else getattr(value, "source", None)
    return settings


KerasOptimizer = Annotated[
    Any, Kind(_to_settings_with_source, {"type": ["object", "string"]}, record=dict)
]
"""Annotates an argument that is a Keras optimizer, its name, or a mapping with its `type`."""


class GivenKeras:
    """The present settings of the user's optimizer. Those of a name or a mapping never change."""

    def __init__(self, settings: Settings) -> None:
        self._first_settings = dict(settings)
        self._changes: dict[str, Any] = {}
        self._source: KerasObject = getattr(settings, "source", None)
        self._fingerprint = _fingerprint_of(self._source)

    def settings(self) -> dict[str, Any]:
        """All settings, as they are now."""
        return self._first_settings | self.changes()

    def changes(self) -> dict[str, Any]:
        """The settings that now differ from the first ones."""
        fingerprint = _fingerprint_of(self._source)
        if fingerprint != self._fingerprint:
            with at("optimizer"):
                present = to_settings(self._source)
            first = self._first_settings
            self._changes = {key: item for key, item in present.items() if item != first.get(key)}
            self._fingerprint = fingerprint
        return dict(self._changes)

    def restore(self, changes: Settings) -> None:
        """Takes the changes that a checkpoint or a pickle stored."""
        self._changes = dict(changes)
        settings = self._first_settings | self._changes
        rate = settings.get("inner_optimizer", settings).get("learning_rate")
        # The user's optimizer gets the rate too, for code like `adam.learning_rate *= 0.5`.
        if isinstance(rate, float) and _is_variable(getattr(self._source, "learning_rate", None)):
            self._source.learning_rate = rate
        self._fingerprint = _fingerprint_of(self._source)

    def follow(self, other: "GivenKeras") -> None:
        """From now on, follows the same instance as `other`."""
        self._source = other._source
        self._fingerprint = other._fingerprint


def _fingerprint_of(source: KerasObject | None) -> list[Any]:
    """Values that change whenever a setting does, and cost far less to read than the settings."""
    if source is None:
        return []
    values: list[Any] = []
    for optimizer in with_wrapped(source):
        rate: Any = getattr(optimizer, "_learning_rate", None)
        values.append(float(rate.numpy()) if _is_variable(rate) else rate)
        values.append(getattr(optimizer, "_exclude_from_weight_decay_pattern", None))
        values.append(_numbers_in(optimizer))
        if is_schedule(rate):
            values.append(_numbers_in(rate))
    return values


def _numbers_in(instance: KerasObject) -> dict[str, float | None]:
    """The attributes that are numbers, flags or None."""
    attributes = vars(instance).items()
    return {name: value for name, value in attributes if isinstance(value, int | float | None)}


def _is_variable(rate: Any) -> bool:
    """Whether a learning rate is a variable, which is how Keras keeps a constant one."""
    return hasattr(rate, "assign")
