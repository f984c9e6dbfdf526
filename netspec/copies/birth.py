"""The notes that are taken as a constructor returns.

They answer the two questions that a copy or a file has about an attribute. Did the constructor make
this very object, so that another run gives its counterpart? And has this value changed since?
"""

import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT, is_ours, own_attributes, public_insides
from netspec.copies.contents import COLLECTIONS, entries, is_bulk, places, word
from netspec.copies.marks import mark_of, setting_digest
from netspec.copies.stateful import (
    Mark,
    Origin,
    Turn,
    Way,
    arguments_of,
    is_model,
    next_serial,
    origin,
)
from netspec.core import registry
from netspec.core.nests import ATOMS

_first_seen: dict[int, tuple[Any, int]] = {}  # by id: a weak reference, and a serial


def note_birth(
    model: Any, made: Mapping[Turn, Any], arguments: dict[str, Any], namespace: Any
) -> None:
    """Takes the notes.

    Args:
        made: The models that the constructor made.
        arguments: What it was given: those very objects.
        namespace: Its globals.
    """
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
    classes = [vars(cls) for cls in type(model).__mro__ if not is_ours(cls)]
    shared = _containers_in([arguments, namespace, *classes])
    named = {
        name: x
        for name, x in own_attributes(model).items()
        if arguments.get(name.lstrip("_"), ABSENT) is x
    }
    notes.kept = {
        name: digest for name, x in named.items() if (digest := setting_digest(x)) is not None
    }
    notes.borrowed = [value for value in left.values() if id(value) in shared]


def _containers_in(scopes: list[Any]) -> set[int]:
    """The ids of what these mappings hold, and of what the mappings among that hold."""
    values = [value for scope in scopes for value in list(scope.values())]
    values += [
        x
        for value in values
        if type(value) is dict and not is_bulk(value)
        for x in list(value.values())
    ]
    return {id(value) for value in values if issubclass(type(value), (*COLLECTIONS, np.ndarray))}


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
    attributes = {f"/{word(name)}" for name in own_attributes(model)}
    given = given_to(model)
    marks = {}
    seen: set[int] = set()
    for way, value in found.items():
        is_argument = way[0] not in attributes and not way[0].startswith("/(tie ")
        is_in_part = any(label.startswith("/") for label in way[1:]) and ".__closure__" not in way
        if is_argument or is_in_part:
            continue
        is_another_s = is_model(value) and id(value) not in parts
        if is_another_s or (id(value) in given and setting_digest(value) is None):
            marks[way] = Mark(
                type(value).__qualname__
            )  # its state is not of this constructor's making
        elif id(value) in seen and _has_identity(value) and not is_model(value) and entries(value):
            marks[way] = Mark(
                "an alias"
            )  # no object of its own lies here, for a later one to be restored into
        else:
            marks[way] = mark_of(value)
        seen.add(id(value))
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


def kept_arguments(model: Any) -> list[str]:
    """The attributes that hold a setting under its argument's name, as in `self.rate = rate`, and unchanged."""
    attributes = own_attributes(model)
    first = origin(model).kept
    return [name for name in first if setting_digest(attributes.get(name, ABSENT)) == first[name]]


def parts_of(model: Any) -> dict[Way, Any]:
    """The models among `made_by` that the constructor made itself."""
    return {way: part for way, part in made_by(model).items() if way in origin(model).turns}


def is_older(value: Any, model: Any) -> bool:
    """Whether a constructor that ran before `model`'s left this same object, as with a singleton."""
    return id(value) in _first_seen and _first_seen[id(value)][1] < origin(model).serial


def _reference(value: Any) -> Callable[[], Any]:
    """A weak reference if it can be, so that the notes keep nothing alive."""
    key = id(value)
    try:
        if key not in _first_seen:
            _first_seen[key] = (
                weakref.ref(value, lambda _: _first_seen.pop(key, None)),
                next_serial(),
            )
    except TypeError:
        return lambda: value
    return _first_seen[key][0]


def _has_identity(value: Any) -> bool:
    """False for numbers, arrays and plain containers, for which an equal one always serves."""
    if type(value) in ATOMS or type(value) in COLLECTIONS or _is_known_by_name(value):
        return False
    return not issubclass(type(value), tuple | np.ndarray | np.generic | type | types.CellType)


def _is_known_by_name(value: Any) -> bool:
    return registry.is_builtin(value) or (
        type(value) is types.FunctionType and is_importable(value)
    )


def is_importable(entry: Any) -> bool:
    """For a class or a function. A script's function is not, in another process; its classes are left to pickle."""
    if entry.__module__ == "__main__" and not isinstance(entry, type):
        return False
    found: Any = sys.modules.get(entry.__module__)
    for name in entry.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is entry or (isinstance(entry, type) and entry.__module__ == "builtins")
