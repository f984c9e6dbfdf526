"""Objects from what `writing` wrote: built from their specs, or restored in place.

A model is first located, which finds or builds the object, and then filled with its values and
attributes. Each write in place leaves a way to undo it, so a failure changes nothing.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from netspec.core.copies import records
from netspec.core.copies.attributes import ABSENT, own_attributes, set_attribute, set_own_attributes
from netspec.core.copies.birth import made_by
from netspec.core.copies.contents import models_in, word
from netspec.core.copies.rerun import unharmed
from netspec.core.copies.resources import is_resource
from netspec.core.errors import NetspecError, printable, show
from netspec.core.nests import ATOMS
from netspec.core.stateful import (
    adopt,
    identity,
    inner_models,
    is_model,
    live_variables,
    origin,
    set_state,
    settings_of,
    state_of,
    vector_length,
)
from netspec.io import fit
from netspec.io.container import Tensors
from netspec.io.kinds import KINDS
from netspec.io.kinds.base import Node, cannot_make


class FileReader:
    """Reads the nodes of one file. Call `finish` after the last.

    Args:
        record: The file's whole record, with its table of `models`.
        in_place: Whether it writes into objects of the caller's, which a failure must leave as they were.
    """

    def __init__(self, record: Node, tensors: Tensors, max_params: int, in_place: bool) -> None:
        self._entries: Mapping[str, Node] = record.get("models", {})
        self._tensors = tensors
        self._max_params = max_params
        self._in_place = in_place
        held = [entry.get(key) for entry in self._entries.values() for key in ("attributes", "own_state")]
        nodes = [node for node in _nodes([record.get("items"), *held]) if isinstance(node.get("kind"), str)]
        self._first = {node["id"]: node for node in nodes if type(node.get("id")) is int}
        made = [node["made"] for node in (*nodes, *self._entries.values()) if _is_made(node)]
        self._wanted = {(maker, *way) for maker, way in made}
        self._shared: dict[int, Any] = {}
        self._models: dict[str, Any] = {}
        self._filled: dict[str, Any] = {}
        self._made: dict[tuple[str, ...], Any] = {}
        self._taken: dict[int, Any] = {}  # the reader's objects that stand for a stored one already
        self._owners: list[Any] = []  # the models whose attributes are being read
        self._item = ""
        self._tasks: list[tuple[str, Callable[[], object]]] = []
        self._undoers: list[Callable[[], object]] = []

    def finish(self) -> None:
        while self._tasks:
            item, task = self._tasks.pop(0)
            with self.restoring(item) if item else contextlib.nullcontext():
                task()

    @contextlib.contextmanager
    def restoring(self, item: str) -> Iterator[None]:
        """Has the errors of the block, and of the tasks that it leaves, name a checkpoint's item."""
        self._item = item
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise NetspecError(f"cannot restore {show(item)}: {error}") from error

    def undo(self) -> None:
        while self._undoers:
            self._undoers.pop()()

    # What the kinds call

    def read(self, node: Any, existing: Any = ABSENT) -> Any:
        if type(node) in ATOMS:
            return node
        if node["kind"] == "same":
            return self.read(self._first[node["as"]], existing)
        if node["kind"] == "model":
            return self._fill(node["name"], self._locate(node["name"], existing))
        if node["kind"] == "live_variable":
            return live_variables(self._fill(node["model"], self._locate(node["model"])), make=True)[node["name"]]
        if node.get("id") in self._shared:
            return self._shared[node["id"]]
        counterpart = self._counterpart(node, existing)
        if node["kind"] == "description":
            is_made = (_is_made(node) and counterpart is not existing) or fit.has_spec(counterpart, node)
            return counterpart if is_made else fit.build_stored(node, self._max_params)
        value = KINDS[node["kind"]].read(node, counterpart, self)
        self.begin(node, value)
        return value

    def _counterpart(self, node: Node, existing: Any) -> Any:
        """The object that the same constructor made, or else the one at the same place, if that is free."""
        if _is_made(node) and (made := self._made_for(node)) is not ABSENT:
            return made
        if node["kind"] in ("resource", "description") or type(existing) in (*ATOMS, tuple) or existing is ABSENT:
            return existing
        if id(existing) in self._taken:
            return ABSENT
        return self._taken.setdefault(id(existing), existing)

    def _made_for(self, node: Node) -> Any:
        maker, way = node["made"]
        if maker not in self._models and not self._in_place:
            self._locate(maker)
        return self._made.get((maker, *way), ABSENT)

    def tensor(self, name: str) -> NDArray[Any]:
        return self._tensors[name]

    def begin(self, node: Node, value: Any) -> None:
        if "id" in node:
            self._shared[node["id"]] = value

    def on_failure(self, undo: Callable[[], object]) -> None:
        self._undoers.append(undo)

    def at_the_end(self, task: Callable[[], object]) -> None:
        self._tasks.append((self._item, task))

    def referenced(self, node: Node) -> Any:
        if node["kind"] == "live_variable":
            model = self._models.get(node["model"])
            return model and live_variables(model, make=True)[node["name"]]
        value = self._shared.get(node["as"])
        return value.variables[node["variable"]] if value is not None and "variable" in node else value

    # Locating models

    def assign(self, name: str, model: Any) -> None:
        """Has `model` stand for the stored one of that name. It raises if it does not fit."""
        if name in self._models:
            if identity(self._models[name]) != identity(model):
                raise NetspecError(f"{_shown(name)} was one model with another, but two were given")
            return
        if any(identity(model) == identity(other) for other in self._models.values()):
            raise NetspecError(f"{_shown(name)} was a model of its own, but is now one with another")
        entry = self._entries[name]
        settings = settings_of(model)
        self.on_failure(lambda: adopt(model, settings))
        adopt(model, entry.get("settings", {}))
        fit.require_fit(entry, model, name)
        self._models[name] = self._taken[id(model)] = model
        for way, value in made_by(model).items():
            if (name, *way) in self._wanted:
                self._made[(name, *way)] = self._taken[id(value)] = value
        if "arguments" in entry:
            self._assign_arguments(entry, model)

    def _assign_arguments(self, entry: Node, model: Any) -> None:
        arguments = {repr(where): x for where, x in fit.models_among_arguments(model)}
        for where, argument in entry["arguments"]:
            if repr(where) not in arguments:
                raise NetspecError(f"only the stored one was given {_shown(argument)}")
            self.assign(argument, arguments[repr(where)])

    def _locate(self, name: str, existing: Any = ABSENT) -> Any:
        entry = self._entries[name]
        if name not in self._models and _is_made(entry) and entry["made"][0] not in self._models:
            with contextlib.suppress(NetspecError) if self._in_place else contextlib.nullcontext():
                self._locate(entry["made"][0])
        if name not in self._models:
            self.assign(name, self._find(entry, existing))
        return self._models[name]

    def _find(self, entry: Node, existing: Any) -> Any:
        if _is_made(entry) and is_model(made := self._made_for(entry)):
            return made
        is_free = is_model(existing) and id(existing) not in self._taken
        # What the caller gave must fit. What a constructor made gives way to the model that replaced it.
        if is_free and ("spec" not in entry or not self._owners or fit.has_spec(existing, entry)):
            return existing
        if "spec" not in entry and _is_made(entry):
            raise NetspecError(f"it has a {show(entry['class'])} that its constructor no longer makes")
        if "spec" not in entry:
            raise cannot_make(entry["class"])
        arguments = [(where, self._locate(argument)) for where, argument in entry.get("arguments", ())]
        with unharmed([x for _, x in arguments if any(x is y for y in self._filled.values())]):
            return fit.build_stored(entry, self._max_params, arguments)

    # Filling them

    def _fill(self, name: str, model: Any) -> Any:
        if name in self._filled:
            return model
        self._filled[name] = model
        entry = self._entries[name]
        self._owners.append(model)
        self._set_state(name, model)
        for _, argument in entry.get("arguments", ()):
            self._fill(argument, self._locate(argument))
        if self._in_place:
            before = own_attributes(model)
            self.on_failure(lambda: set_own_attributes(model, before))
        if "own_state" not in entry:
            self._set_attributes(entry, model)
        elif records.has_hooks(model):
            records.set_attributes_state(model, self.read(entry["own_state"], records.attributes_state(model)))
        else:
            raise NetspecError(f"the stored {type(model).__name__} had a __getstate__ of its own, and this has none")
        for hidden in entry.get("hidden", ()):
            self._fill(hidden, self._locate(hidden))
        self._owners.pop()
        return model

    def _set_state(self, name: str, model: Any) -> None:
        if self._in_place:
            before = copy.deepcopy(state_of(model))
            self.on_failure(lambda: set_state(model, before))
        stored = self.read(self._entries[name].get("state")) or {}
        # Where no stream was stored, any will do, so one that the caller has seeded stays.
        state = {key: x for key, x in stored.items() if key != "random" or x is not None}
        if vector_length(model):
            state["params"] = fit.take_values(model, name, self._tensors)
        set_state(model, state)

    def _set_attributes(self, entry: Node, model: Any) -> None:
        existing = own_attributes(model)
        stored = entry.get("attributes", {})
        for name, node in stored.items():
            # An optimizer of another kind may take the place of a regressor's, and then starts afresh.
            if name in inner_models(model) and not fit.fits(self._entries[node["name"]], existing[name]):
                continue
            value = self.read(node, existing.get(name, ABSENT))
            if value is not ABSENT:
                set_attribute(model, name, value)
        for name in existing.keys() - stored.keys() - {*inner_models(model), *model.resource_attributes}:
            is_constructed = (f"/{word(name)}",) in origin(model).marks
            if word(name) in entry.get("removed", ()) or not (is_constructed or is_resource(existing[name])):
                set_attribute(model, name, ABSENT)
            elif self._has_fresh_values(existing[name]):
                raise NetspecError(
                    f"nothing was stored for the attribute {printable(name)} of this {type(model).__name__}, "
                    "which holds a model; has the class changed?"
                )

    def _has_fresh_values(self, value: Any) -> bool:
        if KINDS["torch_module"].takes(value) or KINDS["keras_layer"].takes(value):
            return True
        models = [] if is_resource(value) else models_in(value).values()
        return any(vector_length(x) and id(x) not in self._taken for x in models)


def _is_made(node: Node) -> bool:
    return isinstance(node.get("made"), list)


def _shown(name: str) -> str:
    return show(name.removesuffix("/"))


def _nodes(data: Any) -> Iterator[Node]:
    """Every mapping within nodes. A description's spec is the user's data, and is passed over."""
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            yield value
            pending += value.values() if value.get("kind") != "description" else ()
