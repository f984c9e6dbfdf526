"""Reads a checkpoint of format 1 or 2.

An item of the kind "netspec" is a `Serializable`, and holds the state of each model within it. An
item of any other kind is turned into a node of the present format, for `FileReader` to read.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from netspec.copies.attributes import ABSENT
from netspec.copies.key_paths import models_in
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import (
    State,
    Stateful,
    adopt,
    binding_arguments,
    former_defaults_of,
    inner_models,
    set_state,
    settings_of,
)
from netspec.core.errors import NetspecError, show
from netspec.io import fit
from netspec.io.filling import undoer, without_empty_stream
from netspec.io.formats import old_data, old_parts
from netspec.io.kinds.base import Place, cannot_make
from netspec.io.reading import FileReader
from netspec.io.schema import HasClass, Layout, Record, StoredSpec, Tensors
from netspec.io.stored_specs import build_stored
from netspec.io.writing import FileWriter
from netspec.specs import limits


class OldItem(HasClass, StoredSpec, total=False):
    kind: str  # "netspec", "data", "variable", "keras", or the kind of a generator
    state: Any  # for "netspec": the state of each model, by prefix
    trainable: bool  # of a variable
    layout: Layout  # of all its models' parameters, each name with its model's prefix
    # Since format 2
    models: dict[str, list[Any]]  # `[class, binding]` of each model, by prefix
    hooks: dict[str, Any]


class _ModelState(NamedTuple):
    model: Stateful
    state: State


def unpack_items(record: Record, tensors: Tensors) -> None:
    """Puts the arrays into the items, and lists the items that hold NaN, as format 3 does."""
    items: dict[str, Any] = record["items"]
    for item in items.values():
        item["state"] = old_data.unpack(item["state"], tensors)
        if "hooks" in item:
            item["hooks"] = old_data.unpack(item["hooks"], tensors)
    record["spoilt"] = [name for name, item in items.items() if _is_spoilt(item)]


def _is_spoilt(item: OldItem) -> bool:
    match item["kind"]:
        case "netspec":
            vectors = [state["params"] for state in item["state"].values() if "params" in state]
            return not all(np.isfinite(vector).all() for vector in vectors)
        case "variable":
            return bool(np.isnan(item["state"]).any())
        case "keras":
            return any(np.isnan(array).any() for array in item["state"])
    return False


class OldItemReader:
    """The `items._ItemReader` for a record that `unpack_items` has been through."""

    def __init__(self, record: Record) -> None:
        old_record: old_data.OldRecord = dict(record)
        self._items: dict[str, OldItem] = old_record["items"]
        self._aliases = old_record.get("aliases", ())
        self._built: dict[str, Any] = {}  # the items that the caller gave no object for
        self._writer = FileWriter({}, keeps_state=True, keeps_episodes=True)
        self.reader = FileReader({}, self._writer.tensors, limits.PARAMS, in_place=True)

    def prepare(self, name: str, given: Any) -> None:
        item = self._items[name]
        if item["kind"] != "netspec" or given is not ABSENT:
            return
        if item["spec"] is None:
            raise cannot_make(item["class"])
        max_params = max(limits.PARAMS, _count_numbers(item["state"]))
        self._built[name] = build_stored(item, max_params)

    def restore(self, name: str, given: Any) -> Any:
        if self._built and self._aliases:  # once, when all are built
            old_data.unite(self._built, self._aliases)
            self._aliases = ()
        item = self._items[name]
        if item["kind"] != "netspec":
            return self.reader.read(self._as_node(item), given)
        if given is ABSENT:
            _restore_models(item, self._built[name], is_given=False)
            return self._built[name]

        if not isinstance(given, Serializable):
            raise NetspecError(
                f"it was a {show(item['class'])}, but a {type(given).__name__} was given"
            )
        fit.require_class(item["class"], given)
        for model in models_in(given).values():
            self.reader.on_failure(undoer(model))
            self.reader.on_failure(functools.partial(adopt, model, settings_of(model)))
        _restore_models(item, given, is_given=True)
        return given

    def _as_node(self, item: OldItem) -> Any:
        """An item that is no `Serializable`, as format 3 would have stored it."""
        place = Place(None, "item")
        kind = item["kind"]
        if kind == "data":
            return self._writer.write(item["state"], place)
        if kind == "variable":
            tensor = self._writer.add_tensor(np.asarray(item["state"]), place)
            return {"kind": kind, "tensor": tensor, "trainable": item["trainable"]}
        if kind == "keras":
            state = self._writer.write({"numbers": item["state"], "settings": {}}, place)
            return {"kind": kind, "class": item["class"], "state": state, "trained": []}
        state = self._writer.write(item["state"], place)
        return {"kind": kind, "class": item["class"], "state": state}


def _restore_models(item: OldItem, root: Any, is_given: bool) -> None:
    """Sets the state of each model within `root`. One that the caller gave is checked first."""
    if "models" in item:
        states = _format2_states(item, root, is_given)
    else:
        states = _format1_states(item, root, is_given)
    for model, state in states:
        set_state(model, without_empty_stream(state))
    old_data.set_own_states(root, item.get("hooks", {}))


def _format2_states(item: OldItem, root: Any, is_given: bool) -> list[_ModelState]:
    models = {prefix: old_data.model_at(root, prefix) for prefix in item["models"]}
    unstored = old_data.unstored_models(root, models.values())
    if unstored:
        raise NetspecError(f"only the given one has {show(min(unstored))}")
    if is_given:
        _require_layout(item, models)

    inner_prefixes: set[str] = set()
    for prefix, model in models.items():
        inner_prefixes.update(f"{prefix}{name}/" for name in inner_models(model))
    states = []
    for prefix, model in models.items():
        class_name, binding = item["models"][prefix]
        if prefix in inner_prefixes and not _is_alike(model, class_name, binding):
            continue  # a regressor was given an optimizer of another kind, which starts afresh
        if is_given:
            fit.require_class(class_name, model)
            _adopt_and_compare(model, binding, prefix)
        states.append(_ModelState(model, item["state"][prefix]))
    return states


def _is_alike(model: Stateful, class_name: str, binding: dict[str, Any]) -> bool:
    return type(model).__name__ == class_name and fit.binding_of(model) == binding


def _format1_states(item: OldItem, root: Any, is_given: bool) -> list[_ModelState]:
    """Format 1 has a state for the root and each model among its arguments, with their parts'."""
    if is_given:
        models = old_parts.format1_models(root, with_parts=True)
        _require_layout(item, models)
        root_binding = binding_arguments(root, item["spec"]) if item["spec"] else {}
        for prefix, model in models.items():
            _adopt_and_compare(model, {} if prefix else root_binding, prefix)

    states = []
    for prefix, holder in old_parts.format1_models(root, with_parts=False).items():
        for model, state in old_parts.nested_states(holder, item["state"][prefix]):
            states.append(_ModelState(model, state))
    old_parts.warn_of_fresh(old_data.unstored_models(root, [model for model, _ in states]))
    return states


def _require_layout(item: OldItem, models: dict[str, Stateful]) -> None:
    layout: Layout = []
    for prefix, model in models.items():
        layout += [[prefix + name, shape] for name, shape in fit.layout_of(model)]
    fit.require_layout(item["layout"], layout, prefix="")


def _adopt_and_compare(model: Stateful, binding: dict[str, Any], prefix: str) -> None:
    """Gives a model the stored `rescale_actions`, and raises if another argument differs.

    A setting that was not stored had the default of that time, unless the model's class sets it.
    """
    settings = {}
    for name, present in settings_of(model).items():
        if name in binding:
            settings[name] = binding[name]
        elif present is None:
            settings[name] = former_defaults_of(model)[name]
        else:
            settings[name] = present
    adopt(model, settings)
    fit.require_binding(binding, model, prefix.removesuffix("/"))


def _count_numbers(state: Any) -> int:
    """The total size of the arrays in nested dicts."""
    if isinstance(state, dict):
        return sum(map(_count_numbers, state.values()))
    return getattr(state, "size", 0)
