"""The settings of the Keras optimizer that a user gave, who may still change them."""

from collections.abc import Mapping
from typing import Annotated, Any

from netspec.core.errors import SpecError, at, expected, unknown
from netspec.core.imports import tf
from netspec.core.kinds import Kind, each, is_list, to_list, to_name, to_number
from netspec.optimizers.keras.settings import EXCLUDED, OPTIMIZERS, SCHEDULES, parts_of, settings_of


class _Taken(dict[str, Any]):
    """Settings, with the optimizer that they were taken from. Only the settings are recorded."""

    source: Any = None


class GivenKeras:
    """Follows the user's optimizer, if the settings came from one."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._first = dict(settings)
        self._source: Any = getattr(settings, "source", None)
        self._seen = _attributes(self._source)
        self._changes: dict[str, Any] = {}

    def settings(self) -> dict[str, Any]:
        """As they are now."""
        return self._first | self.changes()

    def changes(self) -> dict[str, Any]:
        """The settings that now differ from the first ones."""
        if (attributes := _attributes(self._source)) != self._seen:
            with at("optimizer"):
                present = _to_config(self._source)
            self._changes = {key: x for key, x in present.items() if x != self._first.get(key)}
            self._seen = attributes
        return dict(self._changes)

    def restore(self, changes: Mapping[str, Any]) -> None:
        """Takes stored changes. The user's optimizer gets the rate too, since a next one may derive from it."""
        self._changes = dict(changes)
        settings = self._first | self._changes
        rate = settings.get("inner_optimizer", settings).get("learning_rate")
        if isinstance(rate, float) and hasattr(
            getattr(self._source, "learning_rate", None), "assign"
        ):
            self._source.learning_rate = rate
        self._seen = _attributes(self._source)

    def follow(self, other: "GivenKeras") -> None:
        """Follows what `other` follows."""
        self._source = other._source
        self._seen = other._seen


def _attributes(source: Any) -> list[Any]:
    """Enough to tell that a setting has changed, for much less than reading the settings costs."""
    if source is None:
        return []
    found: list[Any] = []
    for optimizer in parts_of(source):
        rate: Any = getattr(optimizer, "_learning_rate", None)
        found.append(float(rate.numpy()) if hasattr(rate, "assign") else rate)
        found.append(getattr(optimizer, "_exclude_from_weight_decay_pattern", None))
        is_schedule = isinstance(rate, tf.keras.optimizers.schedules.LearningRateSchedule)
        for holder in (optimizer, rate) if is_schedule else (optimizer,):
            found.append(
                {key: x for key, x in vars(holder).items() if isinstance(x, int | float | None)}
            )
    return found


def _to_settings(value: Any) -> dict[str, Any]:
    settings = _Taken(_to_config(value))
    settings.source = value if hasattr(value, "get_config") else getattr(value, "source", None)
    return settings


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


KerasOptimizer = Annotated[Any, Kind(_to_settings, {"type": ["object", "string"]}, record=dict)]
