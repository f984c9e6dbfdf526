"""Objects from what `writing` wrote: built from their specs, or restored in place.

A model is first located, which finds or builds the object, and then filled with its values and
attributes. Each write in place leaves a way to undo it, so a failure changes nothing.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from netspec.copies import records
from netspec.copies.attributes import (
    ABSENT,
    can_travel,
    own_attributes,
    set_attribute,
    set_own_attributes,
)
from netspec.copies.birth import kept_arguments
from netspec.copies.contents import models_in, word
from netspec.copies.descriptions import Description
from netspec.copies.resources import is_resource, named_resources
from netspec.copies.stateful import (
    State,
    inner_models,
    live_variables,
    origin,
    set_state,
    state_of,
    vector_length,
)
from netspec.core import plain
from netspec.core.errors import NetspecError, printable, show
from netspec.core.nests import ATOMS
from netspec.io import container, fit
from netspec.io.kinds import KINDS, variables_in
from netspec.io.kinds.base import Node
from netspec.io.locating import Locator

# Under which keys, beside `attributes`, a node or an entry has further nodes.
_LISTS_OF_NODES = ("items", "modules", "grads", "captured")
_SINGLE_NODES = ("state", "own_state", "source", "like", "grad")


class FileReader:
    """Reads the nodes of one file. Call `finish` after the last.

    Args:
        record: The file's whole record, with its table of `models`.
        in_place: Whether it writes into objects of the caller's, which a failure must leave as they were.
    """

    def __init__(
        self, record: Node, tensors: container.Tensors, max_params: int, in_place: bool
    ) -> None:
        self._entries: Mapping[str, Node] = record.get("models", {})
        self._tensors = tensors
        self._in_place = in_place
        nodes = list(_nodes([*record.get("items", {}).values(), *self._entries.values()]))
        wanted = {(node["made"][0], *node["made"][1]) for node in nodes if "made" in node}
        self.locator = Locator(self._entries, wanted, max_params, self.on_failure)
        self._first = {
            node["id"]: node for node in nodes if "id" in node and KINDS[node["kind"]].has_identity
        }
        self._shared: dict[int, Any] = {}
        self._depth = 0  # how many models are being filled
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
        except container.DAMAGE as error:
            raise NetspecError(f"cannot restore {show(item)}: {error}") from error

    def undo(self) -> None:
        while self._undoers:
            with contextlib.suppress(
                NetspecError
            ):  # a Keras layer that has been built cannot be unbuilt
                self._undoers.pop()()

    # What the kinds call

    def read(self, node: Any, existing: Any = ABSENT) -> Any:
        if type(node) in ATOMS:
            return node
        if node["kind"] == "same":
            return self.read(self._first[node["as"]], existing)
        if node["kind"] == "model":
            return self._model(node["name"], existing)
        if node["kind"] == "live_variable":
            return live_variables(self._model(node["model"]), make=True)[node["name"]]
        if node["kind"] == "description":
            return self._description(node, existing)
        if node.get("id") in self._shared:
            return self._shared[node["id"]]
        value = KINDS[node["kind"]].read(node, self._counterpart(node, existing), self)
        self.begin(node, value)
        return value

    def _counterpart(self, node: Node, existing: Any) -> Any:
        """The object that the same constructor made, or else the one at the same place, if that is free."""
        if (made := self.locator.made(node)) is not ABSENT:
            return made
        if (
            not KINDS[node["kind"]].has_identity
            or type(existing) in (*ATOMS, tuple)
            or existing is ABSENT
        ):
            return existing
        if id(existing) in self.locator.taken:
            return ABSENT
        return self.locator.taken.setdefault(id(existing), existing)

    def _description(self, node: Node, existing: Any) -> Any:
        for candidate in (self.locator.made(node), existing):
            if fit.has_spec(candidate, node):
                return candidate
        plain.class_of(node["spec"], Description)
        return fit.build_stored(node, max_params=0)

    @property
    def is_in_model(self) -> bool:
        return self._depth > 0

    def may_write(self, existing: Any) -> bool:
        return id(existing) not in self.locator.borrowed

    def made(self, reference: Node) -> Any:
        return self.locator.made(reference)

    def tensor(self, name: str) -> NDArray[Any]:
        return self._tensors.pop(name)

    def begin(self, node: Node, value: Any) -> None:
        if self._first.get(node.get("id")) is node:
            self._shared[node["id"]] = value

    def on_failure(self, undo: Callable[[], object]) -> None:
        self._undoers.append(undo)

    def at_the_end(self, task: Callable[[], object]) -> None:
        self._tasks.append((self._item, task))

    def referenced(self, node: Node) -> Any:
        if node["kind"] == "live_variable":
            model = self.locator.models.get(node["model"])
            return None if model is None else live_variables(model, make=True)[node["name"]]
        if node["kind"] != "same":
            return self.read(node)
        value = self._shared.get(node["as"])
        return (
            variables_in(value)[node["variable"]]
            if value is not None and "variable" in node
            else value
        )

    # Filling models

    def _model(self, name: str, existing: Any = ABSENT) -> Any:
        model = self.locator.locate(name, existing, is_the_caller_s=not self.is_in_model)
        if id(model) not in self.locator.filled:
            self.locator.filled[id(model)] = model
            self._depth += 1
            self._fill(name, model)
            self._depth -= 1
        return model

    def _fill(self, name: str, model: Any) -> None:
        entry = self._entries[name]
        if self._in_place:
            self.on_failure(undoer(model))
        state = with_any_stream(self.read(entry.get("state")) or {})
        if vector_length(model):
            state["params"] = fit.take_values(model, name, self._tensors)
        set_state(model, state)
        for _, argument in entry.get("arguments", ()):
            self._model(argument)
        if "own_state" not in entry:
            self._set_attributes(entry, model)
        elif records.has_hooks(model):
            records.set_attributes_state(
                model, self.read(entry["own_state"], records.attributes_state(model))
            )
        else:
            raise NetspecError(
                f"the stored {type(model).__name__} had a __getstate__ of its own, and this has none"
            )
        for hidden in entry.get("hidden", ()):
            self._model(hidden)
        for node in entry.get("captured", ()):
            self.read(node)

    def _set_attributes(self, entry: Node, model: Any) -> None:
        existing = own_attributes(model)
        stored = entry.get("attributes", {})
        kept = self._kept(entry, model)
        for name, node in stored.items():
            if not can_travel(model, name):
                raise NetspecError(f"{show(name)} is no attribute that a file may set")
            value = ABSENT if name in kept else self.read(node, existing.get(name, ABSENT))
            if value is not ABSENT:
                set_attribute(model, name, value)
        for name in (
            existing.keys() - stored.keys() - {*inner_models(model), *named_resources(model)}
        ):
            is_constructed = (f"/{word(name)}",) in origin(model).marks
            if word(name) in entry.get("removed", ()) or not (
                is_constructed or is_resource(existing[name])
            ):
                set_attribute(model, name, ABSENT)
            elif self._has_fresh_values(existing[name]):
                raise NetspecError(
                    f"nothing was stored for the attribute {printable(name)} of this {type(model).__name__}, "
                    "which holds a model; has the class changed?"
                )

    def _kept(self, entry: Node, model: Any) -> set[str]:
        """The attributes for which the reader's value holds: a new setting, or an optimizer of another kind."""
        stored = entry.get("attributes", {})
        inner = stored.keys() & set(inner_models(model))
        kept = {
            name
            for name in inner
            if not fit.fits(self._entries[stored[name]["name"]], getattr(model, name))
        }
        if "as_given" not in entry:
            return kept
        shapes = fit.array_shapes(model) if self._in_place else {}
        for place, was in entry.get("shapes", {}).items():
            if shapes.get(place, was) != was:
                raise NetspecError(
                    f"its {printable(place)} was made as {was}, but the given one's as {shapes[place]}"
                )
        return kept | set(entry["as_given"]).intersection(kept_arguments(model))

    def _has_fresh_values(self, value: Any) -> bool:
        models = [] if is_resource(value) else models_in(value).values()
        return bool(variables_in(value)) or any(
            vector_length(x) and id(x) not in self.locator.taken for x in models
        )


def undoer(model: Any) -> Callable[[], None]:
    """What gives a model back its present state and attributes."""
    state = copy.deepcopy(state_of(model))
    attributes = own_attributes(model)

    def undo() -> None:
        set_state(model, state)
        set_own_attributes(model, attributes)

    return undo


def with_any_stream(state: State) -> State:
    """Where no random stream was stored, any will do, so one that the caller has seeded stays."""
    return {key: x for key, x in state.items() if key != "random" or x is not None}


def _nodes(roots: list[Any]) -> Iterator[Node]:
    """Each node and each model's entry, at any depth."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.get("attributes", {}).values()
            pending += [inner for key in _LISTS_OF_NODES for inner in node.get(key, ())]
            pending += [node.get(key) for key in _SINGLE_NODES]
