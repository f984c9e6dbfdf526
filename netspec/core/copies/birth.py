"""The notes that are taken as a constructor returns.

They answer the two questions that a copy or a file has about an attribute. Did the constructor make
this very object, so that another run gives its counterpart? And has this value changed since?
"""

import contextlib
import sys
import types
import weakref
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.copies.attributes import is_ours, own_attributes, public_insides
from netspec.core.copies.contents import COLLECTIONS, entries, places, word
from netspec.core.nests import ATOMS
from netspec.core.stateful import Mark, Origin, Stateful, Turn, Way, arguments_of, is_model, next_serial, origin

_BULK = 1000  # a collection with more items is data, and is not looked into
_SAMPLE = 1024  # how many of an array's numbers its mark covers

_first_seen: dict[int, tuple[Any, int]] = {}  # by id: a weak reference, and a serial


def note_birth(model: Any, made: Mapping[Turn, Any]) -> None:
    """Takes the notes. `made` are the models that the constructor made."""
    notes = origin(model)
    notes.public = public_insides(model)
    if is_ours(type(model)) and not model._inner_models:  # it has nothing but insides
        return
    turns = {id(part): turn for turn, part in made.items()}
    given = given_to(model)
    left = survey(model, turns)
    notes.marks = marks_of(model, left, turns)
    objects: dict[int, tuple[Way, Any]] = {}
    for way, value in left.items():
        if _has_identity(value) and id(value) not in given and value is not model:
            objects.setdefault(id(value), (way, value))
    notes.turns = {way: turns[key] for key, (way, _) in objects.items() if key in turns}
    remember(notes, dict(objects.values()))


def survey(model: Any, parts: Collection[int]) -> dict[Way, Any]:
    """What a model holds. Of other models only its `parts` are entered, by id, and no argument is."""
    given = given_to(model)

    def enters(value: Any) -> bool:
        if is_model(value):
            return id(value) in parts
        return id(value) not in given and not is_bulk(value) and not _is_known_by_name(value)

    return dict(places(model, enters))


def marks_of(model: Any, found: Mapping[Way, Any], parts: Collection[int]) -> dict[Way, Mark]:
    """Marks for a `survey`. A part has marks of its own, but not for the closures that it was given."""
    arguments = entries(model).keys() - {f"/{word(name)}" for name in own_attributes(model)}
    arguments = {label for label in arguments if not label.startswith("/(tie ")}
    marks = {}
    for way, value in found.items():
        is_in_part = any(label.startswith("/") for label in way[1:])
        if way[0] not in arguments and (not is_in_part or ".__closure__" in way):
            is_another_s = is_model(value) and id(value) not in parts
            marks[way] = Mark(type(value).__qualname__) if is_another_s else mark_of(value)
    return marks


def given_to(model: Any) -> dict[int, Any]:
    """The objects among a model's arguments, at any depth short of another model, by id."""
    within = places(arguments_of(model), lambda value: not is_model(value) and not is_bulk(value))
    return {id(value): value for _, value in within if _has_identity(value)}


def remember(notes: Origin, objects: Mapping[Way, Any]) -> None:
    """Notes `objects` as those that the constructor left at these ways."""
    notes.objects = {way: _reference(value) for way, value in objects.items()}


def made_by(model: Any) -> dict[Way, Any]:
    """The objects that the constructor left and that still exist, by where it left them."""
    found = {way: reference() for way, reference in origin(model).objects.items()}
    return {way: value for way, value in found.items() if value is not None}


def is_older(value: Any, model: Any) -> bool:
    """Whether a constructor that ran before `model`'s left this same object, as with a singleton."""
    return id(value) in _first_seen and _first_seen[id(value)][1] < origin(model).serial


def _reference(value: Any) -> Callable[[], Any]:
    """A weak reference if it can be, so that the notes keep nothing alive."""
    key = id(value)
    try:
        if key not in _first_seen:
            _first_seen[key] = weakref.ref(value, lambda _: _first_seen.pop(key, None)), next_serial()
    except TypeError:
        return lambda: value
    return _first_seen[key][0]


def is_bulk(value: Any) -> bool:
    return isinstance(value, COLLECTIONS) and len(value) > _BULK


def _has_identity(value: Any) -> bool:
    """False for numbers, arrays and plain containers, for which an equal one always serves."""
    if type(value) in ATOMS or type(value) in COLLECTIONS or _is_known_by_name(value):
        return False
    return not isinstance(value, tuple | np.ndarray | np.generic | type | types.CellType)


def _is_known_by_name(value: Any) -> bool:
    return registry.is_builtin(value) or (isinstance(value, types.FunctionType) and is_importable(value))


def is_importable(entry: Any) -> bool:
    """For a class or a function. A script's function is not, in another process; its classes are left to pickle."""
    if entry.__module__ == "__main__" and not isinstance(entry, type):
        return False
    found: Any = sys.modules.get(entry.__module__)
    for name in entry.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is entry or (isinstance(entry, type) and entry.__module__ == "builtins")


def mark_of(value: Any) -> Mark:
    """Equal for equal values. What an object holds has marks of its own, and is no part of its mark."""
    name = type(value).__qualname__
    if isinstance(value, Stateful):
        is_value = value._stateless and hasattr(value, "_identity")
        return Mark(f"{name} of {value._vector_length()}", value if is_value else _digest(_shown(value)))
    if isinstance(value, COLLECTIONS):
        keys = list(entries(value)) if isinstance(value, dict) and not is_bulk(value) else None
        return Mark(f"{name} of {len(value)}", _digest(repr([keys, getattr(value, "maxlen", None)])))
    if is_array(value):
        return Mark(f"{name} of {tuple(value.shape)}", _sample(value))
    if isinstance(value, types.FunctionType | type):
        return Mark(name, value.__qualname__)
    shown = "" if entries(value) else _shown(value)
    has_address = type(value) not in ATOMS and "0x" in shown
    return Mark(name, None if has_address or not shown else _digest(shown))


def _digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def is_array(value: Any) -> bool:
    """Whether it is an array, a tensor or a variable of numbers, in any framework."""
    if isinstance(value, np.ndarray | np.generic):
        return isinstance(value, np.ndarray) and not value.dtype.hasobject
    return all(hasattr(type(value), name) for name in ("shape", "dtype", "__array__"))


def _shown(value: Any) -> str:
    try:
        return repr(value)
    except Exception:  # an object that is only half made may fail in any way
        return ""


def _sample(array: Any) -> int | None:
    """A digest of evenly spaced numbers of the array, if they can be read."""
    with contextlib.suppress(Exception):  # each framework has its own errors for what holds no numbers
        numbers = np.asarray(array.detach().cpu().float() if hasattr(array, "detach") else array)
        return zlib.crc32(numbers.flat[:: max(1, numbers.size // _SAMPLE)].tobytes())
    return None
