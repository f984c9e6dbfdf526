"""Turns the nodes of a file's record back into values: new ones, or the reader's own, in place.

`saved` and `items` call `FileReader.read` for each root. A model is first located (`locating`) and
then filled with its values and attributes (`filling`). Any other node goes to its kind in `kinds`.
Each write in place leaves a function that undoes it, so a failed restore changes nothing.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netspec.copies.attributes import ABSENT
from netspec.copies.descriptions import Description
from netspec.copies.stateful import Stateful, live_variables
from netspec.core import plain
from netspec.core.errors import NetspecError, show
from netspec.core.nests import ATOMS
from netspec.io import container, fit
from netspec.io.filling import ModelFiller
from netspec.io.kinds import KINDS, variables_in
from netspec.io.locating import Locator
from netspec.io.schema import Birthplace, HasBirthplace, Node, Record, Stored, Tensors
from netspec.io.stored_specs import build_stored

# The keys, beside `attributes`, under which a node or an entry holds further nodes.
_KEYS_OF_NODE_LISTS = ("items", "modules", "grads", "captured")
_KEYS_OF_NODES = ("state", "own_state", "source", "like", "grad")


class _Task(NamedTuple):
    """Work that waits for `finish`, and the checkpoint's item that its errors name, if any."""

    run: Callable[[], object]
    item: str


class FileReader:
    """Reads the nodes of one file. Call `read` for each root, and then `finish`.

    Its other methods are those of `kinds.base.Reader`, which describes them.

    Args:
        in_place: Whether it writes into objects of the caller's, which `undo` must then restore.
    """

    def __init__(self, record: Record, tensors: Tensors, max_params: int, in_place: bool) -> None:
        entries = record.get("models", {})
        birthplaces = set()
        self._shared_nodes: dict[int, Node] = {}  # the targets of `same` nodes, by their `id`
        for node in _all_nodes(record):
            if "made" in node:
                birthplaces.add(Birthplace.from_json(node["made"]))
            if "id" in node and KINDS[node["kind"]].has_identity:
                self._shared_nodes[node["id"]] = node

        self.locator = Locator(entries, birthplaces, max_params, self.on_failure)
        self._filler = ModelFiller(self, self.locator, entries, tensors, in_place)
        self._tensors = tensors
        self._shared_values: dict[int | None, Any] = {}  # what those nodes gave
        self._models_being_filled = 0
        self._item = ""
        self._final_tasks: list[_Task] = []
        self._undoers: list[Callable[[], object]] = []

    def finish(self) -> None:
        """Runs what was left to `at_the_end`."""
        while self._final_tasks:
            task = self._final_tasks.pop(0)
            if task.item:
                with self.restoring(task.item):
                    task.run()
            else:
                task.run()

    @contextlib.contextmanager
    def restoring(self, item: str) -> Iterator[None]:
        """Makes the errors of the block, and of the tasks it leaves, name a checkpoint's item."""
        self._item = item
        try:
            yield
        except container.DAMAGE as error:
            raise NetspecError(f"cannot restore {show(item)}: {error}") from error

    def undo(self) -> None:
        """Takes back each write in place, the last first."""
        while self._undoers:
            undo = self._undoers.pop()
            with contextlib.suppress(NetspecError):  # a Keras layer cannot be unbuilt
                undo()

    def read(self, node: Stored, existing: Any = ABSENT) -> Any:
        if node is None or isinstance(node, str | int | float):
            return node
        match node["kind"]:
            case "same":
                return self.read(self._shared_nodes[node["as"]], existing)
            case "model":
                return self._read_model(node["name"], existing)
            case "live_variable":
                model = self._read_model(node["model"], ABSENT)
                return live_variables(model, make=True)[node["name"]]
            case "description":
                return self._read_description(node, existing)
        if node.get("id") in self._shared_values:
            return self._shared_values[node["id"]]
        value = KINDS[node["kind"]].read(node, self._counterpart(node, existing), self)
        self.announce(node, value)
        return value

    def _read_model(self, prefix: str, existing: Any) -> Stateful:
        model = self.locator.locate(prefix, existing, is_given=not self.is_in_model)
        if id(model) not in self.locator.filled:
            self.locator.filled.add(id(model))  # at once, since its attributes may lead back to it
            self._models_being_filled += 1
            self._filler.fill(prefix, model)
            self._models_being_filled -= 1
        return model

    def _read_description(self, node: Node, existing: Any) -> Any:
        """A space, a schedule or the like: the reader's own if that is equal, or else a new one."""
        for candidate in (self.locator.made_for(node), existing):
            if fit.has_spec(candidate, node):
                return candidate
        plain.class_of(node["spec"], Description)  # raises if the spec is of anything else
        return build_stored(node, max_params=0)

    def _counterpart(self, node: Node, existing: Any) -> Any:
        """The object to restore a node into, or ABSENT.

        That is the one which the same constructor made. Failing that, it is `existing`, unless
        that is already the counterpart of another node.
        """
        made = self.locator.made_for(node)
        if made is not ABSENT:
            return made
        is_immutable = type(existing) in ATOMS or type(existing) is tuple
        if existing is ABSENT or is_immutable or not KINDS[node["kind"]].has_identity:
            return existing
        if self.locator.is_claimed(existing):
            return ABSENT
        self.locator.claim(existing)
        return existing

    @property
    def is_in_model(self) -> bool:
        return self._models_being_filled > 0

    def may_write(self, existing: Any) -> bool:
        return not self.locator.is_borrowed(existing)

    def made_for(self, reference: HasBirthplace) -> Any:
        return self.locator.made_for(reference)

    def take_tensor(self, name: str) -> NDArray[Any]:
        return self._tensors.pop(name)

    def announce(self, node: Any, value: Any) -> None:
        node_id = node.get("id")
        if self._shared_nodes.get(node_id) is node:
            self._shared_values[node_id] = value

    def on_failure(self, undo: Callable[[], object]) -> None:
        self._undoers.append(undo)

    def at_the_end(self, task: Callable[[], object]) -> None:
        self._final_tasks.append(_Task(task, self._item))

    def variable_for(self, reference: Stored) -> Any:
        if not isinstance(reference, dict):
            return None
        if reference["kind"] == "live_variable":
            model = self.locator.models.get(reference["model"])
            if model is None:
                return None
            return live_variables(model, make=True)[reference["name"]]
        if reference["kind"] == "same":
            value = self._shared_values.get(reference["as"])
            if value is not None and "variable" in reference:
                return variables_in(value)[reference["variable"]]
            return value
        return self.read(reference)  # a parameter that only its optimizer holds


def _all_nodes(record: Record) -> Iterator[Any]:
    """Each model's entry, and each node at any depth."""
    pending: list[Any] = [*record.get("items", {}).values(), *record.get("models", {}).values()]
    while pending:
        node = pending.pop()
        if not isinstance(node, dict):
            continue
        yield node
        pending += node.get("attributes", {}).values()
        for key in _KEYS_OF_NODE_LISTS:
            if key in node:
                pending += node[key]
        for key in _KEYS_OF_NODES:
            if key in node:
                pending.append(node[key])
