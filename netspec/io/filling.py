"""Gives a model what its entry stored: parameters, state and attributes.

`FileReader` calls this once for each model that it has located, and is called back for the nodes
within. It reads what `entries` wrote.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from netspec.copies import records
from netspec.copies.attributes import (
    ABSENT,
    can_travel,
    own_attributes,
    set_attribute,
    set_own_attributes,
)
from netspec.copies.key_paths import format_key, models_in
from netspec.copies.notes import kept_arguments
from netspec.copies.origins import origin
from netspec.copies.resources import is_resource, named_resources
from netspec.copies.stateful import (
    State,
    Stateful,
    inner_models,
    set_state,
    state_of,
    vector_length,
)
from netspec.core.errors import NetspecError, printable, show
from netspec.io import fit
from netspec.io.kinds import variables_in
from netspec.io.kinds.base import Reader
from netspec.io.locating import Locator
from netspec.io.schema import ModelEntry, Tensors, model_node
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.views import whereabouts
from netspec.support.arrays import Floats


class ModelFiller:
    """Fills the models of one file. `in_place` says whether they are the caller's own."""

    def __init__(
        self,
        reader: Reader,
        locator: Locator,
        entries: Mapping[str, ModelEntry],
        tensors: Tensors,
        in_place: bool,
    ) -> None:
        self._reader = reader
        self._locator = locator
        self._entries = entries
        self._tensors = tensors  # which loses those that have been used
        self._all_tensors = dict(tensors)
        self._in_place = in_place
        self._restored_from: dict[tuple[int, str], str] = {}  # a tensor's name, by `whereabouts`

    def fill(self, prefix: str, model: Stateful) -> None:
        """Fills a model, and with it the models that it was given or holds."""
        entry = self._entries[prefix]
        if self._in_place:
            self._reader.on_failure(undoer(model))

        state = without_empty_stream(self._reader.read(entry.get("state")) or {})
        if vector_length(model):
            state["params"] = self._take_values(model, prefix)
        set_state(model, state)

        for _, argument_prefix in entry.get("arguments", ()):
            self._reader.read(model_node(argument_prefix))
        if "own_state" in entry:
            self._set_own_state(entry, model)
        else:
            self._set_attributes(entry, model)
        for hidden_prefix in entry.get("hidden", ()):
            self._reader.read(model_node(hidden_prefix))
        for node in entry.get("captured", ()):
            self._reader.read(node)

    def _take_values(self, model: Stateful, prefix: str) -> Floats:
        """The model's vector. A tensor that several models share serves each of them."""
        elsewhere = self._entries[prefix].get("tensors", {})
        places = whereabouts(storage_of(cast(Parameterized, model))) if self._in_place else {}
        own = {}
        for name, _ in fit.layout_of(model):
            stored_as = elsewhere.get(name, prefix + name)
            if stored_as in self._all_tensors:
                own[prefix + name] = self._all_tensors[stored_as]
                self._tensors.pop(stored_as, None)
                if name in places:
                    self._require_one_value(places[name], stored_as)
        return fit.take_values(model, prefix, own)

    def _require_one_value(self, place: tuple[int, str], tensor: str) -> None:
        """Raises if models that share a parameter would each restore other values into it."""
        stored = self._all_tensors
        first = self._restored_from.setdefault(place, tensor)
        if first != tensor and not np.array_equal(stored[first], stored[tensor]):
            raise NetspecError(
                f"the stored {show(first)} and {show(tensor)} differ, but the given models share "
                f"that parameter, as {show(place[1])}; restore only one of them"
            )

    def _set_own_state(self, entry: ModelEntry, model: Stateful) -> None:
        """Passes the class's own `__setstate__` what its `__getstate__` gave."""
        if not records.has_hooks(model):
            raise NetspecError(
                f"the stored {type(model).__name__} had a __getstate__ of its own, "
                "and this has none"
            )
        existing = records.attributes_state(model)
        records.set_attributes_state(model, self._reader.read(entry["own_state"], existing))

    def _set_attributes(self, entry: ModelEntry, model: Stateful) -> None:
        existing = own_attributes(model)
        stored = entry.get("attributes", {})
        kept = self._replaced_inner_models(entry, model) | self._kept_settings(entry, model)
        for name, node in stored.items():
            if not can_travel(model, name):
                raise NetspecError(f"{show(name)} is no attribute that a file may set")
            if name in kept:
                continue
            value = self._reader.read(node, existing.get(name, ABSENT))
            if value is not ABSENT:  # as it is for a resource that this model lacks
                set_attribute(model, name, value)
        for name in existing.keys() - stored.keys():
            self._settle_unstored(entry, model, name, existing[name])

    def _replaced_inner_models(self, entry: ModelEntry, model: Stateful) -> set[str]:
        """The names of inner models that the stored state does not fit, and that start afresh.

        So a regressor can be restored with an optimizer of another kind.
        """
        nodes: dict[str, Any] = entry.get("attributes", {})
        replaced = set()
        for name in inner_models(model):
            if name in nodes and nodes[name]["kind"] == "model":
                inner_entry = self._entries[nodes[name]["name"]]
                if not fit.fits(inner_entry, getattr(model, name)):
                    replaced.add(name)
        return replaced

    def _kept_settings(self, entry: ModelEntry, model: Stateful) -> set[str]:
        """The attributes that are an unchanged argument, both in the stored model and in this.

        They keep this model's value, so a run can resume with a new `total_steps`. It raises if a
        new argument has changed the shape of an array, which the stored one would contradict.
        """
        if "as_given" not in entry:
            return set()
        shapes = fit.array_shapes(model) if self._in_place else {}
        for name, stored_shape in entry.get("shapes", {}).items():
            if name in shapes and shapes[name] != stored_shape:
                raise NetspecError(
                    f"its {printable(name)} was made as {stored_shape}, "
                    f"but the given one's as {shapes[name]}"
                )
        return set(entry["as_given"]).intersection(kept_arguments(model))

    def _settle_unstored(self, entry: ModelEntry, model: Stateful, name: str, value: Any) -> None:
        """Deletes, keeps or refuses an attribute that the model has and the file lacks."""
        if name in inner_models(model) or name in named_resources(model):
            return
        was_deleted = format_key(name) in entry.get("removed", ())
        was_constructed = (f"/{format_key(name)}",) in origin(model).fingerprints
        if was_deleted or not (was_constructed or is_resource(value)):
            set_attribute(model, name, ABSENT)
        elif self._has_unrestored_weights(value):
            raise NetspecError(
                f"nothing was stored for the attribute {printable(name)} of this "
                f"{type(model).__name__}, which holds a model; has the class changed?"
            )

    def _has_unrestored_weights(self, value: Any) -> bool:
        """Whether it is a framework's layer, or holds a model, that the file has no values for."""
        if variables_in(value):
            return True
        if is_resource(value):
            return False
        models = models_in(value).values()
        return any(vector_length(model) and not self._locator.is_claimed(model) for model in models)


def undoer(model: Stateful) -> Callable[[], None]:
    """A function that gives a model back the state and attributes that it has now."""
    state = copy.deepcopy(state_of(model))
    attributes = own_attributes(model)

    def undo() -> None:
        set_state(model, state)
        set_own_attributes(model, attributes)

    return undo


def without_empty_stream(state: State) -> State:
    """Drops `"random": None`, which an unseeded model stores, so that a seeded one stays seeded."""
    return {key: value for key, value in state.items() if key != "random" or value is not None}
