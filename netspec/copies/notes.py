"""Fills in a model's `Origin` as its constructor returns, and answers questions from it.

A copy or a file has two questions about an attribute. Did the constructor make this very object,
so that another run would make one like it? And has this value changed since?

The `Origin`, or "notes", is kept in an attribute of each model. It names each attribute or item, a
"place", by a path such as `("/critics", "[1]")`. A "fingerprint" is a value's class, size and
checksum. A "part" is a model that this model's constructor made, and its "turn" says in which call,
such as the second `MLP(...)`. A "tie" is an object that the constructor handed to something whose
copies drop it, such as the loss that it gave to an optimizer.
"""

import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from netspec.copies.attributes import ABSENT, is_ours, own_attributes, public_internals
from netspec.copies.construction import Parts
from netspec.copies.contents import COLLECTIONS, is_bulk
from netspec.copies.fingerprints import fingerprint_of, setting_digest
from netspec.copies.key_paths import attribute_path, children, is_no_model_or_bulk, walk
from netspec.copies.origins import Fingerprint, KeyPath, Origin, next_serial, origin
from netspec.copies.stateful import Stateful, arguments_of, is_model
from netspec.core import registry
from netspec.core.nests import ATOMS
from netspec.core.signature import Arguments

# How `key_paths` labels a step: to a model's attribute, to its tie, and into a function's closure.
_MODEL_STEP = "/"
_TIE_STEP = "/(tie "
_CLOSURE_STEP = ".__closure__"


def take_notes(
    model: Stateful, parts: Parts, arguments: Arguments, namespace: Mapping[str, Any]
) -> None:
    """Fills in `origin(model)` from what the constructor has just left in `model`.

    Args:
        parts: The models that the constructor made.
        arguments: The very objects that it was given. `arguments_of(model)` has only copies.
        namespace: The constructor's globals.
    """
    notes = origin(model)
    notes.public = public_internals(model)
    if is_ours(type(model)) and not model._inner_models:  # it has nothing but internals
        return
    turns = {id(part): turn for turn, part in parts.items()}
    survey = Survey(model, turns)
    made = survey.made_objects()
    remember(notes, made)
    notes.turns = {path: turns[id(value)] for path, value in made.items() if id(value) in turns}
    notes.fingerprints = survey.fingerprints()
    notes.kept = _digests_of_stored_arguments(model, arguments)

    classes = [vars(cls) for cls in type(model).__mro__ if not is_ours(cls)]
    shared = _ids_of_containers_in([arguments, namespace, *classes])
    notes.borrowed = [value for value in survey.values.values() if id(value) in shared]


class Survey:
    """All that a model holds now, in `values` by path. Its arguments are not looked into.

    Args:
        parts: The ids of the models that its constructor made. No other model is looked into.
        below: If given, only this place and what lies below it count.
    """

    def __init__(self, model: Stateful, parts: Collection[int], below: KeyPath = ()) -> None:
        self._model = model
        self._parts = parts
        self._given = argument_objects(model)
        self.values = {
            path: value for path, value in walk(model, self._enters) if path[: len(below)] == below
        }

    def _enters(self, value: object) -> bool:
        """Whether the walk is to look inside `value`."""
        if is_model(value):
            return id(value) in self._parts
        return not (id(value) in self._given or is_bulk(value) or _is_known_by_name(value))

    def made_objects(self) -> dict[KeyPath, Any]:
        """What the constructor is taken to have made, each under its shortest path.

        That is all in `values` except the model, its arguments, and values for which an equal one
        always serves, such as numbers, arrays and lists.
        """
        made = {}
        seen = {id(self._model), *self._given}
        for path, value in self.values.items():
            if _has_identity(value) and id(value) not in seen:
                seen.add(id(value))
                made[path] = value
        return made

    def fingerprints(self) -> dict[KeyPath, Fingerprint]:
        """By path, a fingerprint of each value at any depth in the model's attributes and ties."""
        attributes = {attribute_path(name) for name in own_attributes(self._model)}
        fingerprints = {}
        seen: set[int] = set()
        for path, value in self.values.items():
            is_in_attribute_or_tie = path[:1] in attributes or path[0].startswith(_TIE_STEP)
            if not is_in_attribute_or_tie:  # so it is in the record of the arguments
                continue
            is_in_part = any(label.startswith(_MODEL_STEP) for label in path[1:])
            is_in_closure = _CLOSURE_STEP in path
            # A part has fingerprints of its own, but none for the closures that it was given.
            if is_in_part and not is_in_closure:
                continue
            fingerprints[path] = self._fingerprint(value, is_repeated=id(value) in seen)
            seen.add(id(value))
        return fingerprints

    def _fingerprint(self, value: object, is_repeated: bool) -> Fingerprint:
        """The fingerprint of one value. `is_repeated` says that an earlier path led to it too."""
        is_foreign_model = is_model(value) and id(value) not in self._parts
        is_argument_with_state = id(value) in self._given and setting_digest(value) is None
        if is_foreign_model or is_argument_with_state:  # the constructor did not make its state
            return Fingerprint(type(value).__qualname__)
        if is_repeated and _has_identity(value) and not is_model(value) and children(value):
            return Fingerprint("an alias")  # no object of its own lies here, to restore one into
        return fingerprint_of(value)


def _digests_of_stored_arguments(model: Stateful, arguments: Arguments) -> dict[str, int]:
    """By attribute, a checksum of each argument that is stored as in `self._rate = rate`.

    Only configuration counts, such as a number, a path or a dataclass of those; an array or a model
    does not.
    """
    kept = {}
    for name, value in own_attributes(model).items():
        if arguments.get(name.lstrip("_"), ABSENT) is value:
            digest = setting_digest(value)
            if digest is not None:
                kept[name] = digest
    return kept


def _ids_of_containers_in(scopes: list[Mapping[str, Any]]) -> set[int]:
    """The ids of the containers and arrays in these namespaces, and in the dicts there."""
    values = [value for scope in scopes for value in list(scope.values())]
    dicts = [value for value in values if type(value) is dict and not is_bulk(value)]
    values += [value for mapping in dicts for value in list(mapping.values())]
    return {id(value) for value in values if issubclass(type(value), (*COLLECTIONS, np.ndarray))}


# Questions


def made_by(model: object) -> dict[KeyPath, Any]:
    """The objects that the constructor left and that still exist, by where it left them."""
    return alive_in(origin(model))


def alive_in(notes: Origin) -> dict[KeyPath, Any]:
    """What the weak references of `notes.objects` still lead to."""
    objects = {path: reference() for path, reference in notes.objects.items()}
    return {path: value for path, value in objects.items() if value is not None}


def parts_of(model: object) -> dict[KeyPath, Any]:
    """The models among `made_by` that the constructor made itself."""
    notes = origin(model)
    return {path: part for path, part in alive_in(notes).items() if path in notes.turns}


def argument_objects(model: object) -> dict[int, Any]:
    """By id, the objects at any depth in a model's arguments. Other models are not looked into."""
    within = walk(arguments_of(model), is_no_model_or_bulk)
    return {id(value): value for _, value in within if _has_identity(value)}


def kept_arguments(model: object) -> list[str]:
    """The names of the attributes that were set as in `self._rate = rate`, and are unchanged.

    Only configuration counts, as in `_digests_of_stored_arguments`.
    """
    attributes = own_attributes(model)
    return [
        name
        for name, digest in origin(model).kept.items()
        if setting_digest(attributes.get(name, ABSENT)) == digest
    ]


def is_importable(entry: Any) -> bool:
    """Whether another process can import this class or function by its name.

    A script's function does not count. A script's class does, since pickle sees to that.
    """
    if entry.__module__ == "__main__" and not isinstance(entry, type):
        return False
    if entry.__module__ == "builtins" and isinstance(entry, type):
        return True
    found: Any = sys.modules.get(entry.__module__)
    for name in entry.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is entry


def _is_known_by_name(value: object) -> bool:
    """Whether another process can find `value` by name, in the registry or by an import."""
    if registry.is_builtin(value):
        return True
    return type(value) is types.FunctionType and is_importable(value)


def _has_identity(value: object) -> bool:
    """False for numbers, arrays and plain containers, for which an equal one always serves."""
    if type(value) in ATOMS or type(value) in COLLECTIONS or _is_known_by_name(value):
        return False
    return not issubclass(type(value), tuple | np.ndarray | np.generic | type | types.CellType)


# Weak references to what constructors have left


class _Sighting(NamedTuple):
    """A weak reference to an object that some constructor has left, and when it first did."""

    reference: Callable[[], Any]
    serial: int  # from the same counter as `Origin.serial`


_sightings: dict[int, _Sighting] = {}  # by the object's id, for as long as it lives


def remember(notes: Origin, objects: Mapping[KeyPath, Any]) -> None:
    """Replaces `notes.objects` by references to `objects`, weak ones where Python allows it."""
    notes.objects = {path: _track_weakly(value) for path, value in objects.items()}


def is_older(value: object, model: object) -> bool:
    """Whether an earlier constructor than `model`'s left this same object, as with a singleton."""
    sighting = _sightings.get(id(value))
    return sighting is not None and sighting.serial < origin(model).serial


def _track_weakly(value: object) -> Callable[[], Any]:
    """Returns a weak reference to `value`, and enters it in `_sightings` if it is new there.

    For an object that allows no weak reference, it returns a function that holds it strongly.
    """
    key = id(value)
    if key not in _sightings:
        try:
            reference = weakref.ref(value, lambda _: _sightings.pop(key, None))
        except TypeError:
            return lambda: value
        _sightings[key] = _Sighting(reference, next_serial())
    return _sightings[key].reference
