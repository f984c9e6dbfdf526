"""What a file is about to hold: its models by name, and the objects that their constructors made.

A `FileWriter` takes the inventory before it writes anything. A model is named by its *prefix*,
which is the shortest path to it and starts the names of its tensors: `critics[1]/` for
`agent.critics[1]`, and "" for the model that `save` was given.
"""

import collections
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from netspec.copies import records
from netspec.copies.fingerprints import fingerprint_of
from netspec.copies.key_paths import children, format_key, format_path, models_in
from netspec.copies.notes import argument_objects, made_by
from netspec.copies.origins import Fingerprint, KeyPath, origin
from netspec.copies.resources import named_resources
from netspec.copies.stateful import Stateful, identity, vector_length
from netspec.core import naming
from netspec.io.schema import Birthplace
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.views import whereabouts


class _Found(NamedTuple):
    """A model as one of the roots holds it."""

    model: Stateful
    root_name: str
    path: KeyPath
    is_required: bool


class Inventory:
    """The models within `roots`, which are what the file holds, by name.

    A saved file has one root, named "". A checkpoint has one for each item.

    Attributes:
        models: By prefix, the nearest first.
        required: The models that the file must not lose: all but those that lie only within a
            named resource, or within a class that says itself what it stores.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.models: dict[str, Stateful] = {}
        self.required: list[Stateful] = []
        self._prefixes: dict[int, str] = {}  # by a model's `identity`
        self._birthplaces: dict[int, Birthplace] = {}  # by an object's id
        self._given: set[int] = set()  # the ids of the objects among the models' arguments
        # An object that its model has dropped may be freed during the save, and its id used again.
        self._kept_alive: list[object] = []

        for found in _find_models(roots):
            self.add(found.model, _prefix(found.root_name, found.path))
            if found.is_required:
                self.required.append(found.model)
        # A part comes after the model that made it, so what the part made itself ends up as its.
        for prefix, model in self.models.items():
            for path, value in made_by(model).items():
                self._birthplaces[id(value)] = Birthplace(prefix, path)
                self._kept_alive.append(value)
            self._given.update(argument_objects(model))

    def add(self, model: Stateful, prefix: str) -> None:
        """Gives a model this prefix, unless it has one."""
        if identity(model) not in self._prefixes:
            self._prefixes[identity(model)] = prefix
            self.models[prefix] = model

    def prefix_of(self, model: Stateful) -> str:
        return self._prefixes[identity(model)]

    def own_names(self) -> list[str]:
        """The names that the user registered and that these models use."""
        return naming.own_names(list(self.models.values()))

    def birthplace_of(self, value: Any) -> Birthplace | None:
        """Where a model's constructor left this very object. None if no constructor made it."""
        return self._birthplaces.get(id(value))

    def birthplace_of_similar(self, value: Any) -> Birthplace | None:
        """Where a constructor left an object of the same class and form, if any did."""
        wanted = fingerprint_of(value)
        for prefix, model in self.models.items():
            for path, fingerprint in origin(model).fingerprints.items():
                if fingerprint.has_form_of(wanted):
                    return Birthplace(prefix, path)
        return None

    def fingerprint_at(self, birthplace: Birthplace) -> Fingerprint | None:
        """The fingerprint of the object there, as it was when its constructor returned."""
        return origin(self.models[birthplace.maker]).fingerprints.get(birthplace.path)

    def is_part(self, model: Stateful) -> bool:
        """Whether another model's constructor built this one, and so will build it again."""
        birthplace = self.birthplace_of(model)
        if birthplace is None:
            return False
        return birthplace.path in origin(self.models[birthplace.maker]).turns

    @functools.cached_property
    def stray_sharers(self) -> list[Stateful]:
        """The members that share a network with another model here, but whose group is not here.

        Built from their specs, they would no longer share it.
        """
        places = {
            prefix: set(whereabouts(storage_of(model)).values())
            for prefix, model in self.models.items()
            if isinstance(model, Parameterized) and vector_length(model) and not self.is_part(model)
        }
        users = collections.Counter(place for own in places.values() for place in own)
        return [self.models[x] for x, own in places.items() if any(users[y] > 1 for y in own)]

    def was_made(self, value: Any) -> bool:
        """Whether a model's constructor made this very object."""
        return id(value) in self._birthplaces

    def was_made_or_given(self, value: Any) -> bool:
        """Whether a model's constructor made this very object, or got it in an argument."""
        return id(value) in self._birthplaces or id(value) in self._given


def _find_models(roots: Mapping[str, Any]) -> list[_Found]:
    """Each model within each root, the shortest paths first."""
    found = []
    for root_name, root in roots.items():
        models = models_in(root)
        optional = _optional_paths(models)
        for path, model in models.items():
            is_optional = any(path[:length] in optional for length in range(len(path) + 1))
            found.append(_Found(model, root_name, path, is_required=not is_optional))
    return sorted(found, key=lambda one: len(one.path))


def _optional_paths(models: Mapping[KeyPath, Stateful]) -> set[KeyPath]:
    """The paths to named resources, and into models whose class has its own `__getstate__`."""
    paths: set[KeyPath] = set()
    for path, model in models.items():
        paths.update((*path, f"/{format_key(name)}") for name in named_resources(model))
        if records.has_hooks(model):
            paths.update((*path, label) for label in children(model))
    return paths


def _prefix(root_name: str, path: KeyPath) -> str:
    if root_name:
        return f"{format_key(root_name)}{''.join(path)}/"
    return f"{format_path(path)}/" if path else ""
