"""Turns any value into a node of a file's record, and its arrays into tensors.

`saved` and `items` call `FileWriter.write` for each root. It hands a model to `entries`, and any
other value to its kind in `kinds`; both call `write` again for what lies within. The writer itself
sees to what spans values: an object that lies in two places, and whether the reader will have a
counterpart for an object that it cannot make.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from netspec.copies import tensorflow
from netspec.copies.contents import COLLECTIONS
from netspec.copies.fingerprints import fingerprint_of
from netspec.copies.notes import made_by
from netspec.copies.origins import Fingerprint, origin
from netspec.copies.resources import is_resource
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import is_model, live_variables
from netspec.core.errors import SpecError, show
from netspec.io.container import holds_dtype
from netspec.io.entries import EntryWriter
from netspec.io.inventory import Inventory
from netspec.io.kinds import KINDS, kind_of, variables_in
from netspec.io.kinds.base import Place, Unholdable
from netspec.io.schema import ModelEntry, Node, Stored, Tensors, resource_node
from netspec.io.stored_specs import exact_spec

_MOST_LEVELS = 100


class _Written(NamedTuple):
    value: Any  # holding it keeps its id from being reused
    node: Node


class _Holder(NamedTuple):
    """The Keras layer or PyTorch module that has a variable, and the variable's position there."""

    layer: Any
    position: int


class FileWriter:
    """Writes the values of one file. Call `write` for each root, and then `finish`.

    Its other methods are those of `kinds.base.Writer`, which describes them.

    Args:
        roots: What the file holds, by name. A saved file has one, named "".
        keeps_state: Whether models keep more than their parameters: an optimizer's moments,
            random streams, a buffer's rows.
        keeps_episodes: Whether policies keep their running episodes.
    """

    def __init__(self, roots: Mapping[str, Any], keeps_state: bool, keeps_episodes: bool) -> None:
        self.inventory = Inventory(roots)
        self.tensors: Tensors = {}
        self.spoilt: list[Place] = []
        self._models = EntryWriter(self, keeps_state, keeps_episodes)
        # These three are keyed by an object's id.
        self._written: dict[int, _Written] = {}
        self._holders: dict[int, _Holder] = {}
        self._left_out: dict[int, Any] = {}
        self._next_node_id = 0
        self._final_tasks: list[Callable[[], object]] = []

    def finish(self) -> dict[str, ModelEntry]:
        """Writes what the roots' attributes did not lead to, and gives the models' entries."""
        self._models.write_hidden_models()
        self._models.write_captured_state()
        for task in self._final_tasks:
            task()
        return self._models.entries

    def write(self, value: Any, place: Place) -> Stored:
        if len(place.path) > _MOST_LEVELS:
            raise Unholdable(place, f"it is nested deeper than {_MOST_LEVELS} levels")
        if _is_json_scalar(value):
            return value
        if id(value) in self._left_out:
            return resource_node()
        if id(value) in self._written:
            return self._same_as(value)
        if is_model(value):
            return self._models.write(value, place)
        node = self._write_new(value, place)
        birthplace = self.inventory.birthplace_of(value)
        if birthplace is not None:
            node["made"] = birthplace.to_json()
        return node

    def _write_new(self, value: Any, place: Place) -> Node:
        """The node for a value that is no model, and is met for the first time."""
        if type(value) not in (list, tuple, dict):  # the usual case, which needs no more checks
            live_variable = self._live_variable(value)
            if live_variable is not None:
                return live_variable
            if issubclass(type(value), Serializable) and not is_resource(value):
                return self._write_description(value, place)

        kind = kind_of(value)
        if kind is None:
            raise Unholdable(place, f"it is {show(value)}, which a file cannot hold")
        node: Node = {"kind": kind.name}
        if kind.has_identity and not place.is_state and not isinstance(value, tuple | frozenset):
            # Before its content is written, since that may lead back to it.
            self._written[id(value)] = _Written(value, node)
        node.update(kind.write(value, place, self))
        for position, variable in enumerate(variables_in(value)):
            self._holders[id(variable)] = _Holder(value, position)
        return node

    def _write_description(self, description: Serializable, place: Place) -> Node:
        """A space, a schedule or the like is its spec. Without one, a constructor must give it."""
        try:
            return cast(Node, {"kind": "description", **exact_spec(description)})
        except SpecError as error:
            if self.inventory.was_made_or_given(description):
                return resource_node()
            raise Unholdable(place, str(error)) from None

    def _same_as(self, value: Any) -> Node:
        """A reference to an object that has a node already. That node gets its `id` only now."""
        first = self._written[id(value)].node
        if "id" not in first:
            first["id"] = self._next_node_id
            self._next_node_id += 1
        return {"kind": "same", "as": first["id"]}

    def _live_variable(self, value: Any) -> Node | None:
        """A reference to `value`, if it is what `get_params()` of one of the models gave."""
        if not tensorflow.is_variable(value):
            return None
        for prefix, model in self.inventory.models.items():
            for name, variable in live_variables(model).items():
                if variable is value:
                    return {"kind": "live_variable", "model": prefix, "name": name}
        return None

    def reference_to(self, variable: Any) -> Node | None:
        if id(variable) in self._written:
            return self._same_as(variable)
        if id(variable) in self._holders:
            holder = self._holders[id(variable)]
            node = self._same_as(holder.layer)
            node["variable"] = holder.position
            return node
        return self._live_variable(variable)

    def is_written(self, value: Any) -> bool:
        return id(value) in self._written

    def leave_out(self, values: Iterable[Any]) -> None:
        for value in values:
            self._left_out[id(value)] = value

    def add_tensor(self, array: NDArray[Any], place: Place) -> str:
        if not holds_dtype(array.dtype):
            raise Unholdable(place, f"it is a tensor of {array.dtype}, which a file cannot hold")
        name = f"{place.name[:200]}#{len(self.tensors)}"
        name = name.encode(errors="backslashreplace").decode()  # a lone surrogate is no UTF-8
        # A model's state is locked until the file is written. Any other array is copied, since
        # another thread may write into it.
        self.tensors[name] = np.asarray(array) if place.is_state else np.array(array)
        return name

    def note_weights(self, array: NDArray[Any], place: Place) -> None:
        if array.dtype.kind == "f" and np.isnan(array).any():
            self.spoilt.append(place)

    def at_the_end(self, task: Callable[[], object]) -> None:
        self._final_tasks.append(task)

    def require_counterpart(self, value: Any, place: Place) -> None:
        if not self.has_counterpart(value, place):
            raise Unholdable(
                place,
                f"it is a {type(value).__name__} unlike any that the constructor leaves there",
            )

    def has_counterpart(self, value: Any, place: Place) -> bool:
        birthplace = self.inventory.birthplace_of(value)
        if birthplace is not None:
            at_birth = self.inventory.fingerprint_at(birthplace)
            return is_model(value) or _has_kept_its_form(value, at_birth)
        if self.inventory.was_made_or_given(value):  # given, so the reader's is given one too
            return True
        if place.owner is None:
            # The caller can pass such an object to `restore`, but hardly a list of them.
            is_in_collection = any(label.startswith("[") for label in place.path)
            return not (is_in_collection and kind_of(value) is KINDS["object"])

        # It came later. What the constructor leaves at the same place will do, if it is alike.
        fingerprint = origin(place.owner).fingerprints.get(place.path)
        if fingerprint is None or not _is_like(value, fingerprint):
            return False
        self.at_the_end(lambda: self._require_original_unused(value, place))
        return True

    def _require_original_unused(self, value: Any, place: Place) -> None:
        """Raises if the object that `value` replaced is in the file too, at another place.

        The reader would need the constructor's one object as the counterpart of both.
        """
        original = made_by(place.owner).get(place.path)
        if self.is_written(original):
            raise Unholdable(
                place, f"it is a {type(value).__name__}, which only a constructor can make"
            )


def _is_json_scalar(value: Any) -> bool:
    if type(value) is float:
        return not math.isnan(value)
    return value is None or type(value) in (bool, int, str)


def _has_kept_its_form(value: Any, fingerprint: Fingerprint | None) -> bool:
    """False if it has another shape or architecture than when `fingerprint` was taken of it."""
    if fingerprint is None or fingerprint.size is None:  # the fingerprint says nothing of its form
        return True
    return _is_like(value, fingerprint)


def _is_like(value: Any, fingerprint: Fingerprint) -> bool:
    """Whether it has the fingerprint's class and size. A container's length may differ."""
    if isinstance(value, COLLECTIONS):
        return fingerprint.class_name == type(value).__qualname__
    return fingerprint.has_form_of(fingerprint_of(value))
