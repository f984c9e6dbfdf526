"""Objects as the JSON data and the tensors of a saved file or a checkpoint.

Each model gets an entry in one table, under the shortest way to it. Its attributes are nodes, written by
their kinds. Whatever a constructor made also says where that left it, so the reader finds its counterpart.
"""

import math
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies import records, tensorflow
from netspec.copies.attributes import attributes_of, own_attributes
from netspec.copies.birth import given_to, kept_arguments, made_by
from netspec.copies.contents import COLLECTIONS, entries, is_row, models_in, text, word
from netspec.copies.marks import is_array, mark_of, random_state
from netspec.copies.resources import is_resource, named_resources
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import (
    Mark,
    Way,
    arguments_of,
    identity,
    inner_models,
    is_model,
    live_variables,
    origin,
    settings_of,
    state_of,
    vector_length,
)
from netspec.core import naming
from netspec.core.errors import SpecError, show
from netspec.io import fit
from netspec.io.container import Tensors, holds_dtype
from netspec.io.kinds import KINDS, kind_of, variables_in
from netspec.io.kinds.base import Node, Place, Unholdable
from netspec.params.parameterized import storage_of

_MOST_LEVELS = 100
_EPISODE_STATE = ("episodes", "waiting")


class FileWriter:
    """Writes values one by one; `finish` then completes `entries` and `tensors`.

    Args:
        roots: What the file holds, by name. A saved file has one, named "".
        keeps_state: Whether models keep more than their values: moments, streams, a buffer's rows.
        keeps_episodes: Whether policies keep their running episodes.

    Attributes:
        models: Each model that the roots hold, by the prefix of its tensors' names.
        spoilt: The places of weights that hold NaN, and of models that hold infinity too.
    """

    def __init__(self, roots: Mapping[str, Any], keeps_state: bool, keeps_episodes: bool) -> None:
        self.models: dict[str, Any] = {}
        self.entries: dict[str, Node] = {}
        self.tensors: Tensors = {}
        self.spoilt: list[Place] = []
        self._keeps_state = keeps_state
        self._keeps_episodes = keeps_episodes
        self._prefixes: dict[int, str] = {}
        self._required: list[
            Any
        ] = []  # the models that are held other than through a named resource
        self._name_models(roots)
        self._made: dict[int, Any] = {
            id(value): [prefix, list(way)]
            for prefix, model in self.models.items()  # a part comes after its maker, and knows its own best
            for way, value in made_by(model).items()
        }
        self._given = {key for model in self.models.values() for key in given_to(model)}
        self._written: dict[int, tuple[Any, Node]] = {}
        self._holders: dict[
            int, tuple[Any, int]
        ] = {}  # by a variable's id, its layer or module and its position
        self._left_out: dict[int, Any] = {}
        self._tasks: list[Callable[[], object]] = []
        self._shared = 0

    def _name_models(self, roots: Mapping[str, Any]) -> None:
        held = {name: models_in(root) for name, root in roots.items()}
        left_out = {name: _left_out_ways(models) for name, models in held.items()}
        found = [
            (name, way, model) for name, models in held.items() for way, model in models.items()
        ]
        for name, way, model in sorted(found, key=lambda entry: len(entry[1])):
            if not any(
                way[:length] in left_out[name] for length in range(len(way) + 1) if left_out[name]
            ):
                self._required.append(model)
            if identity(model) not in self._prefixes:
                path = (word(name) + "".join(way)) if name else text(way)
                self._add_model(path and f"{path}/", model)

    def _add_model(self, prefix: str, model: Any) -> None:
        self._prefixes[identity(model)] = prefix
        self.models[prefix] = model

    def own_names(self) -> list[str]:
        """The names that the user registered and that these models use."""
        return naming.own_names(list(self.models.values()))

    def finish(self) -> None:
        """Writes what only a closure or another resource holds."""
        for model in self._required:
            prefix = self._prefixes[identity(model)]
            if prefix in self.entries or (not self._keeps_state and not vector_length(model)):
                continue
            maker = self._made.get(id(model), [None])[0]
            if maker not in self.entries:
                raise Unholdable(
                    Place(model, prefix),
                    "it is a model that only a function or another resource holds",
                )
            self.entries[maker].setdefault("hidden", []).append(prefix)
            self._write_model(model, Place(model, prefix))
        for prefix, entry in list(self.entries.items()):
            if captured := self._captured_state(Place(self.models[prefix], prefix)):
                entry["captured"] = captured
        for task in self._tasks:
            task()

    def _captured_state(self, place: Place) -> list[Node]:
        """What a constructor made and only its functions hold: generators, variables, counters and logs."""
        nodes: list[Node] = []
        for way, value in made_by(place.owner).items():
            there = Place(place.owner, place.prefix, way)
            if way[0][1:] in named_resources(place.owner) or id(value) in self._written:
                continue
            if type(value) is types.FunctionType:
                nodes += self._variables_of_closure(value, there)
            elif way[-1] in (".cell_contents", ".__self__") and _has_state(value):
                nodes.append(self.write(value, there))
        return nodes

    def _variables_of_closure(self, function: Any, place: Place) -> Iterator[Node]:
        """Those that are plain data and have changed."""
        marks = origin(place.owner).marks
        for index, cell in enumerate(function.__closure__ or ()):
            there = place.at(".__closure__").at(f"[{index}]").at(".cell_contents")
            value = attributes_of(cell).get("cell_contents", function)
            has_changed = there.way in marks and marks[there.way] != mark_of(value)
            if (
                has_changed
                and id(value) not in self._written
                and (is_row(value) or is_row([value]))
            ):
                closure = {"made": [place.prefix, list(place.way)]}
                yield {
                    "kind": "cell",
                    "like": closure,
                    "index": index,
                    "state": self.write(value, there),
                }

    # What the kinds call

    def write(self, value: Any, place: Place) -> Any:
        if len(place.way) > _MOST_LEVELS:
            raise Unholdable(place, f"it is nested deeper than {_MOST_LEVELS} levels")
        if (
            value is None
            or type(value) in (bool, int, str)
            or (type(value) is float and not math.isnan(value))
        ):
            return value
        if id(value) in self._left_out:
            return {"kind": "resource"}
        if id(value) in self._written:
            return self._same(value)
        if is_model(value):
            return self._write_model(value, place)
        is_plain = type(value) in (list, tuple, dict)
        node = None if is_plain else self._live_variable(value) or self._description(value, place)
        node = node or self._write_kind(value, place)
        if id(value) in self._made:
            node["made"] = self._made[id(value)]
        return node

    def _write_kind(self, value: Any, place: Place) -> Node:
        kind = kind_of(value)
        if kind is None:
            raise Unholdable(place, f"it is {show(value)}, which a file cannot hold")
        node: Node = {"kind": kind.name}
        if kind.has_identity and not place.is_state and not isinstance(value, tuple | frozenset):
            self._written[id(value)] = value, node
        node |= kind.write(value, place, self)
        self._holders |= {id(x): (value, index) for index, x in enumerate(variables_in(value))}
        return node

    def _same(self, value: Any) -> Node:
        """A node for what has been written already."""
        first = self._written[id(value)][1]
        if "id" not in first:
            first["id"] = self._shared
            self._shared += 1
        return {"kind": "same", "as": first["id"]}

    def add_tensor(self, array: NDArray[Any], place: Place) -> str:
        if not holds_dtype(array.dtype):
            raise Unholdable(place, f"it is a tensor of {array.dtype}, which a file cannot hold")
        name = f"{place.name[:200]}#{len(self.tensors)}".encode(errors="backslashreplace").decode()
        self.tensors[name] = (
            np.asarray(array) if place.is_state else np.array(array)
        )  # another thread may write
        return name

    def was_made(self, value: Any) -> bool:
        return id(value) in self._made

    def was_given(self, value: Any) -> bool:
        return id(value) in self._given

    def has_counterpart(self, value: Any, place: Place) -> bool:
        if id(value) in self._made:
            maker, way = self._made[id(value)]
            mark = origin(self.models[maker]).marks.get(tuple(way))
            return (
                mark is None or " of " not in mark.kind or is_model(value) or _is_like(mark, value)
            )
        if id(value) in self._given:
            return True
        if place.owner is None:  # the caller can pass one to `restore`, but hardly a list of them
            return kind_of(value) is not KINDS["object"] or not any(
                x.startswith("[") for x in place.way
            )
        mark = origin(place.owner).marks.get(place.way)
        if mark is None or not _is_like(mark, value):
            return False
        self.at_the_end(lambda: self._require_vacant(place, value))
        return True

    def _require_vacant(self, place: Place, value: Any) -> None:
        """What the constructor leaves at a place cannot stand both for itself and for what took that place."""
        if id(made_by(place.owner).get(place.way)) in self._written:
            raise Unholdable(
                place, f"it is a {type(value).__name__}, which only a constructor can make"
            )

    def require_counterpart(self, value: Any, place: Place) -> None:
        if not self.has_counterpart(value, place):
            raise Unholdable(
                place,
                f"it is a {type(value).__name__} unlike any that the constructor leaves there",
            )

    def made_like(self, value: Any) -> Node | None:
        kind = mark_of(value).kind
        for prefix, model in self.models.items():
            for way, mark in origin(model).marks.items():
                if mark.kind == kind:
                    return {"made": [prefix, list(way)]}
        return None

    def note_weights(self, array: NDArray[Any], place: Place) -> None:
        if array.dtype.kind == "f" and np.isnan(array).any():
            self.spoilt.append(place)

    def at_the_end(self, task: Callable[[], object]) -> None:
        self._tasks.append(task)

    def reference_to(self, variable: Any) -> Node | None:
        if id(variable) in self._written:
            return self._same(variable)
        if id(variable) in self._holders:
            holder, index = self._holders[id(variable)]
            return self._same(holder) | {"variable": index}
        return self._live_variable(variable)

    def _live_variable(self, value: Any) -> Node | None:
        for prefix, model in self.models.items() if tensorflow.is_variable(value) else ():
            for name, variable in live_variables(model).items():
                if variable is value:
                    return {"kind": "live_variable", "model": prefix, "name": name}
        return None

    def _description(self, value: Any, place: Place) -> Node | None:
        """A space, a schedule or the like, which is its spec."""
        if not issubclass(type(value), Serializable) or is_resource(value):
            return None
        try:
            return {"kind": "description", **fit.exact_spec(value)}
        except SpecError as error:
            if self.was_made(value) or self.was_given(value):
                return {"kind": "resource"}
            raise Unholdable(place, str(error)) from None

    # Models

    def _write_model(self, model: Any, place: Place) -> Node:
        if identity(model) not in self._prefixes:  # a class's own `__getstate__` made it
            self._add_model(f"{place.name}/", model)
        prefix = self._prefixes[identity(model)]
        if prefix not in self.entries:
            entry = self.entries[prefix] = self._identification(model, place)
            own = Place(model, prefix)
            entry |= self._values(model, own)
            for where, argument in fit.models_among_arguments(model):
                name = self._write_model(argument, Place(None, own.name))["name"]
                entry.setdefault("arguments", []).append([where, name])
            entry |= self._attributes(model, own)
        return {"kind": "model", "name": prefix}

    def _identification(self, model: Any, place: Place) -> Node:
        """What tells the reader which of its models this is, or how to build one."""
        entry: Node = {"settings": settings} if (settings := settings_of(model)) else {}
        if id(model) in self._made:
            entry["made"] = self._made[id(model)]
        if self._prefixes[identity(model)] == "":  # a saved file has this one's spec at its top
            return entry
        entry |= {
            "class": type(model).__name__,
            "binding": fit.binding(model),
            "layout": fit.layout_of(model),
        }
        if (
            "made" in entry
            and tuple(entry["made"][1]) in origin(self.models[entry["made"][0]]).turns
        ):
            return entry
        try:
            return entry | fit.exact_spec(model)
        except SpecError as error:
            if place.owner is not None and not self.has_counterpart(model, place):
                raise Unholdable(
                    place, f"no constructor made it, and no spec describes it ({error})"
                ) from None
        return entry

    def _values(self, model: Any, place: Place) -> Node:
        state = dict(state_of(model))
        if "params" in state:
            values = state.pop("params")
            views = storage_of(model).layout.views(values)
            self.tensors |= {place.prefix + name: view for name, view in views.items()}
            if not np.isfinite(values).all():
                self.spoilt.append(place)
        kept = {
            key: x for key, x in state.items() if self._keeps_episodes or key not in _EPISODE_STATE
        }
        is_blank = all(key == "random" and x is None for key, x in kept.items())
        if is_blank or not self._keeps_state:
            return {}
        return {"state": self.write(kept, Place(None, place.name, (".state",), is_state=True))}

    def _attributes(self, model: Any, place: Place) -> Node:
        if records.has_hooks(model):
            return {"own_state": self.write(self._own_state(model), place.at("/__getstate__()"))}
        attributes = own_attributes(model)
        written = {}
        for name, value in attributes.items():
            if name in named_resources(model):
                written[name] = {"kind": "resource"}
            elif self._keeps_state or name not in inner_models(model):
                written[name] = self.write(value, place.at(f"/{word(name)}"))
        present = {(f"/{word(name)}",) for name in attributes}
        removed = [text(way) for way in origin(model).marks if len(way) == 1 and way not in present]
        found: Node = {"attributes": written, "removed": removed, "as_given": kept_arguments(model)}
        if found["as_given"]:
            found["shapes"] = fit.array_shapes(model)
        return {key: x for key, x in found.items() if x}

    def _own_state(self, model: Any) -> Any:
        """What a class's own `__getstate__` gives. Its named resources and netspec's notes in that are no data."""
        resources = [
            x for name, x in own_attributes(model).items() if name in named_resources(model)
        ]
        self._left_out |= {id(value): value for value in (arguments_of(model), *resources)}
        return records.attributes_state(model)


def _has_state(value: Any) -> bool:
    return random_state(value) is not None or is_array(value) or bool(variables_in(value))


def _is_like(mark: Mark, value: Any) -> bool:
    """Whether it has the class of what was marked, and the form too unless it is a container."""
    if isinstance(value, COLLECTIONS):
        return mark.kind.partition(" of ")[0] == type(value).__qualname__
    return mark.kind == mark_of(value).kind


def _left_out_ways(models: Mapping[Way, Any]) -> set[Way]:
    """The ways to named resources, and into classes that say themselves what they store."""
    named = {
        (*way, f"/{word(name)}") for way, model in models.items() for name in named_resources(model)
    }
    hooked = [(way, model) for way, model in models.items() if records.has_hooks(model)]
    return named | {(*way, label) for way, model in hooked for label in entries(model)}
