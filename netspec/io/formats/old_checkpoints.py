"""A checkpoint of format 1 or 2. Each item has a `kind`, a `class` and a `state`."""

import functools
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT
from netspec.copies.contents import models_in
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import (
    adopt,
    former_defaults_of,
    inner_models,
    set_state,
    settings_of,
)
from netspec.core.errors import NetspecError, printable, show
from netspec.io import fit
from netspec.io.container import Tensors
from netspec.io.formats import old_data, old_pickles
from netspec.io.kinds.base import Node, Place, cannot_make, require_class
from netspec.io.reading import FileReader, undoer, with_any_stream
from netspec.io.writing import FileWriter
from netspec.specs import limits

Item = dict[str, Any]


def unpack_items(record: Node, tensors: Tensors) -> None:
    """Puts the arrays into the items' states, and notes the items that hold NaN as format 3 does."""
    for item in record["items"].values():
        item.update(
            {
                key: old_data.unpack(item[key], tensors)
                for key in item.keys() & {"hooks"} | {"state"}
            }
        )
    record["spoilt"] = [name for name, item in record["items"].items() if _is_spoilt(item)]


def _is_spoilt(item: Item) -> bool:
    if item["kind"] == "netspec":
        return any(
            not np.isfinite(own["params"]).all()
            for own in item["state"].values()
            if "params" in own
        )
    arrays = {"variable": [item["state"]], "keras": item["state"]}.get(item["kind"], ())
    return any(np.isnan(array).any() for array in arrays)


class OldRestore:
    """Restores the items of one checkpoint. It has the methods of `items._Restore`."""

    def __init__(self, record: Node) -> None:
        self._record = record
        self._tensors: Tensors = {}
        self.reader = FileReader({}, self._tensors, limits.PARAMS, in_place=True)
        self._built: dict[str, Any] = {}

    def prepare(self, name: str, given: Any) -> None:
        item = self._record["items"][name]
        if item["kind"] == "netspec" and given is ABSENT:
            if item["spec"] is None:
                raise cannot_make(item["class"])
            self._built[name] = fit.build_stored(item, max(limits.PARAMS, _size(item["state"])))

    def restore(self, name: str, given: Any) -> Any:
        item = self._record["items"][name]
        if self._built:
            old_data.unite(self._built, self._record.pop("aliases", ()))
        if item["kind"] != "netspec":
            return self.reader.read(self._as_node(item, given), given)
        if given is ABSENT:
            return self._restore_models(item, self._built[name])
        if not isinstance(given, Serializable):
            raise NetspecError(
                f"it was a {show(item['class'])}, but a {type(given).__name__} was given"
            )
        for model in models_in(given).values():
            self._keep_for_undo(model)
        return self._restore_models(item, given, must_fit=True)

    def _as_node(self, item: Item, given: Any) -> Node:
        """The item as format 3 would have stored it."""
        writer = FileWriter({}, keeps_state=True, keeps_episodes=True)
        writer.tensors = self._tensors
        place = Place(None, "item")
        if item["kind"] == "data":
            return writer.write(item["state"], place)
        if item["kind"] == "variable":
            tensor = writer.add_tensor(np.asarray(item["state"]), place)
            return {"kind": "variable", "tensor": tensor, "trainable": item["trainable"]}
        stored = (
            {"numbers": item["state"], "settings": {}} if item["kind"] == "keras" else item["state"]
        )
        state = writer.write(stored, place)
        return {"kind": item["kind"], "class": item["class"], "state": state, "trained": []}

    def _keep_for_undo(self, model: Any) -> None:
        self.reader.on_failure(undoer(model))
        self.reader.on_failure(functools.partial(adopt, model, settings_of(model)))

    def _restore_models(self, item: Item, root: Any, must_fit: bool = False) -> Any:
        if must_fit:
            require_class(item["class"], root)
        states = (
            _format2_states(item, root, must_fit)
            if "models" in item
            else _format1_states(item, root, must_fit)
        )
        for model, state in states:
            set_state(model, with_any_stream(state))
        old_data.set_own_states(root, item.get("hooks", {}))
        return root


def _format2_states(item: Item, root: Any, must_fit: bool) -> list[tuple[Any, Any]]:
    models = {prefix: old_data.model_at(root, prefix) for prefix in item["models"]}
    if unstored := old_data.unstored_models(root, models.values()):
        raise NetspecError(f"only the given one has {show(min(unstored))}")
    if must_fit:
        _require_layout(item, models)
    # An optimizer of another kind may take the place of a regressor's, and then starts afresh.
    interchangeable = {
        f"{prefix}{name}/" for prefix, model in models.items() for name in inner_models(model)
    }
    states = []
    for prefix, model in models.items():
        cls, binding = item["models"][prefix]
        if prefix in interchangeable and [type(model).__name__, fit.binding(model)] != [
            cls,
            binding,
        ]:
            continue
        if must_fit:
            require_class(cls, model)
            _adopt_and_compare(model, binding, prefix)
        states.append((model, item["state"][prefix]))
    return states


def _format1_states(item: Item, root: Any, must_fit: bool) -> list[tuple[Any, Any]]:
    if must_fit:
        models = old_pickles.format1_models(root, with_parts=True)
        _require_layout(item, models)
        _adopt_and_compare(root, fit.binding(root, item["spec"]) if item["spec"] else {}, "")
        for model in list(models.values())[1:]:
            _adopt_and_compare(model, {}, "")
    holders = old_pickles.format1_models(root, with_parts=False)
    states = [
        pair
        for key, model in holders.items()
        for pair in old_pickles.nested_states(model, item["state"][key])
    ]
    old_pickles.warn_of_fresh(old_data.unstored_models(root, (model for model, _ in states)))
    return states


def _require_layout(item: Item, models: dict[str, Any]) -> None:
    given = [
        [prefix + name, shape] for prefix, x in models.items() for name, shape in fit.layout_of(x)
    ]
    fit.require_layout(item["layout"], given)


def _adopt_and_compare(model: Any, binding: dict[str, Any], prefix: str) -> None:
    """A setting that was not stored had its default of that time, unless the model's own class sets it."""
    former = former_defaults_of(model)
    present = settings_of(model)
    adopt(
        model,
        {name: binding.get(name, former[name] if x is None else x) for name, x in present.items()},
    )
    if difference := next(fit.differences(binding, fit.binding(model), prefix[:-1]), None):
        raise NetspecError(printable(difference))


def _size(state: Any) -> int:
    return sum(map(_size, state.values())) if isinstance(state, dict) else getattr(state, "size", 0)
