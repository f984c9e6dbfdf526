"""Writes each model's entry in a file's record, and its parameters as tensors.

`FileWriter` calls this for each model that it meets, and is called back for the values within.
`filling` reads what is written here. `schema.ModelEntry` lists the fields.
"""

import types
from typing import Any, cast

import numpy as np

from netspec.copies import records
from netspec.copies.attributes import own_attributes
from netspec.copies.fingerprints import is_array, random_state
from netspec.copies.key_paths import format_key, format_path
from netspec.copies.notes import kept_arguments, made_by
from netspec.copies.origins import origin
from netspec.copies.resources import named_resources
from netspec.copies.stateful import (
    State,
    Stateful,
    arguments_of,
    inner_models,
    settings_of,
    state_of,
    vector_length,
)
from netspec.core.errors import SpecError
from netspec.io import fit
from netspec.io.kinds import closures, variables_in
from netspec.io.kinds.base import Place, Unholdable, Writer
from netspec.io.schema import ModelEntry, Node, Stored, model_node, resource_node
from netspec.io.stored_specs import exact_spec, models_among_arguments
from netspec.models.group import Models
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.views import whereabouts
from netspec.support.arrays import Floats

_EPISODE_KEYS = ("episodes", "waiting")  # in a model's state


class EntryWriter:
    """Writes the models of one file. `FileWriter` describes the two options.

    Attributes:
        entries: Those written so far, by prefix.
    """

    def __init__(self, writer: Writer, keeps_state: bool, keeps_episodes: bool) -> None:
        self.entries: dict[str, ModelEntry] = {}
        self._writer = writer
        self._inventory = writer.inventory
        self._keeps_state = keeps_state
        self._keeps_episodes = keeps_episodes
        self._tensor_names: dict[tuple[int, str], str] = {}  # by a parameter's `whereabouts`
        for prefix, model in self._inventory.models.items():
            if isinstance(model, Models):
                keys = whereabouts(storage_of(model))
                self._tensor_names |= {key: prefix + name for name, key in keys.items()}

    def write(self, model: Stateful, found_at: Place) -> Node:
        """Writes a model's entry, unless it has one, and gives the node that refers to it."""
        # The inventory lacks a model that a class's own `__getstate__` has only just made.
        self._inventory.add(model, f"{found_at.name}/")
        prefix = self._inventory.prefix_of(model)
        if prefix in self.entries:
            return model_node(prefix)

        entry = self._identify(model, found_at)
        self.entries[prefix] = entry  # at once, since its attributes may lead back to it
        place = Place(model, prefix)
        self._add_state(entry, model, place)
        for path, argument in models_among_arguments(model):
            node = self.write(argument, Place(None, place.name))
            entry.setdefault("arguments", []).append([path, node["name"]])
        if records.has_hooks(model):
            self._add_own_state(entry, model, place)
        else:
            self._add_attributes(entry, model, place)
            _add_changes_since_construction(entry, model)
        return model_node(prefix)

    def _identify(self, model: Stateful, found_at: Place) -> ModelEntry:
        """A new entry, with what tells the reader which model this is, or how to build it."""
        entry: ModelEntry = {}
        settings = settings_of(model)
        if settings:
            entry["settings"] = settings
        birthplace = self._inventory.birthplace_of(model)
        if birthplace is not None:
            entry["made"] = birthplace.to_json()
        if self._inventory.prefix_of(model) == "":  # its spec is at the top of the record
            return entry

        entry["class"] = type(model).__name__
        entry["binding"] = fit.binding_of(model)
        entry["layout"] = fit.layout_of(model)
        if self._inventory.is_part(model):
            return entry
        if any(model is stray for stray in self._inventory.stray_sharers):
            return entry  # with no spec, it is restored only into a model that the caller has
        try:
            return {**entry, **exact_spec(model)}
        except SpecError as error:
            # Outside any model, the caller can pass this one to `restore`.
            if found_at.owner is None or self._writer.has_counterpart(model, found_at):
                return entry
            problem = f"no constructor made it, and no spec describes it ({error})"
            raise Unholdable(found_at, problem) from None

    def _add_state(self, entry: ModelEntry, model: Stateful, place: Place) -> None:
        """Writes the parameters as tensors, and the rest of `_get_state()` as a node."""
        state = dict(state_of(model))
        if "params" in state:
            self._write_parameters(cast(Parameterized, model), state.pop("params"), entry, place)
        if not self._keeps_episodes:
            state = {key: value for key, value in state.items() if key not in _EPISODE_KEYS}
        if self._keeps_state and not _is_blank(state):
            within = Place(None, place.name, (".state",), is_state=True)
            entry["state"] = self._writer.write(state, within)

    def _write_parameters(
        self, model: Parameterized, vector: Floats, entry: ModelEntry, place: Place
    ) -> None:
        """Writes each parameter once, however many models share it."""
        storage = storage_of(model)
        keys = whereabouts(storage)
        for name, view in storage.layout.views(vector).items():
            tensor = self._tensor_names.setdefault(keys[name], place.prefix + name)
            self._writer.tensors[tensor] = view
            if tensor != place.prefix + name:
                entry.setdefault("tensors", {})[name] = tensor
        if not np.isfinite(vector).all():
            self._writer.spoilt.append(place)

    def _add_own_state(self, entry: ModelEntry, model: Stateful, place: Place) -> None:
        """Writes what the class's own `__getstate__` gives, in place of the attributes."""
        # That may be all of `__dict__`, with the recorded arguments and the named resources in it.
        attributes = own_attributes(model)
        resources = [attributes[name] for name in named_resources(model) if name in attributes]
        self._writer.leave_out([arguments_of(model), *resources])
        own_state = records.attributes_state(model)
        entry["own_state"] = self._writer.write(own_state, place.at("/__getstate__()"))

    def _add_attributes(self, entry: ModelEntry, model: Stateful, place: Place) -> None:
        nodes: dict[str, Stored] = {}
        for name, value in own_attributes(model).items():
            if name in named_resources(model):
                nodes[name] = resource_node()
            # An inner model, such as a regressor's optimizer, counts as state.
            elif self._keeps_state or name not in inner_models(model):
                nodes[name] = self._writer.write(value, place.at(f"/{format_key(name)}"))
        if nodes:
            entry["attributes"] = nodes

    def write_hidden_models(self) -> None:
        """Writes the models that no attribute led to, since only a closure or a resource has them.

        The reader gets such a model from the constructor that made it, so there must be one.
        """
        for model in self._inventory.required:
            prefix = self._inventory.prefix_of(model)
            has_something_to_store = self._keeps_state or vector_length(model) > 0
            if prefix in self.entries or not has_something_to_store:
                continue
            place = Place(model, prefix)
            birthplace = self._inventory.birthplace_of(model)
            if birthplace is None or birthplace.maker not in self.entries:
                raise Unholdable(
                    place, "it is a model that only a function or another resource holds"
                )
            self.entries[birthplace.maker].setdefault("hidden", []).append(prefix)
            self.write(model, place)

    def write_captured_state(self) -> None:
        """Adds to each entry the state that only the model's closures and bound methods hold."""
        for prefix, entry in list(self.entries.items()):
            captured = self._captured_by(self._inventory.models[prefix], prefix)
            if captured:
                entry["captured"] = captured

    def _captured_by(self, model: Stateful, prefix: str) -> list[Stored]:
        """Nodes for the generators, modules and changed data that one model's functions hold."""
        nodes: list[Stored] = []
        for path, value in made_by(model).items():
            attribute = path[0].removeprefix("/")
            if attribute in named_resources(model) or self._writer.is_written(value):
                continue
            place = Place(model, prefix, path)
            if type(value) is types.FunctionType:
                nodes += closures.write_changed_cells(value, place, self._writer)
            elif path[-1] in (".cell_contents", ".__self__") and _has_state(value):
                nodes.append(self._writer.write(value, place))
        return nodes


def _add_changes_since_construction(entry: ModelEntry, model: Stateful) -> None:
    """Notes which attributes have been deleted, and which are still an argument, unchanged."""
    present = {(f"/{format_key(name)}",) for name in own_attributes(model)}
    constructed = [path for path in origin(model).fingerprints if len(path) == 1]
    removed = [format_path(path) for path in constructed if path not in present]
    if removed:
        entry["removed"] = removed
    as_given = kept_arguments(model)
    if as_given:
        entry["as_given"] = as_given
        shapes = fit.array_shapes(model)
        if shapes:
            entry["shapes"] = shapes


def _is_blank(state: State) -> bool:
    """Whether it holds nothing, or only says that the model has no seeded random stream."""
    return all(key == "random" and value is None for key, value in state.items())


def _has_state(value: Any) -> bool:
    """Whether it is a random generator, an array or a variable, or a layer that has variables."""
    return random_state(value) is not None or is_array(value) or bool(variables_in(value))
