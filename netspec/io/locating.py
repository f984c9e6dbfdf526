"""Which of the reader's objects stands for each stored model, and for each thing that a constructor made.

A stored model is the one that the caller gave; or the one that the same constructor made; or the one
at the same place, if that is like it; or else it is built from its spec.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from netspec.copies.attributes import ABSENT
from netspec.copies.birth import made_by
from netspec.copies.contents import is_bulk, places
from netspec.copies.rerun import unharmed
from netspec.copies.stateful import adopt, identity, is_model, origin, settings_of
from netspec.core.errors import NetspecError, show
from netspec.io import fit
from netspec.io.kinds.base import Node, cannot_make


class Locator:
    """Finds or builds the models of one file.

    Args:
        wanted: Each maker's prefix and way that the file refers to.
        on_failure: Takes what undoes a change to a model.

    Attributes:
        models: Those located so far, by prefix.
        filled: Those that have their stored values already.
        taken: By id, the reader's objects that stand for a stored one.
        borrowed: By id, the containers and arrays that these models share with a class, a module or a caller.
    """

    def __init__(
        self,
        entries: Mapping[str, Node],
        wanted: Collection[tuple[str, ...]],
        max_params: int,
        on_failure: Callable[[Callable[[], object]], None],
    ) -> None:
        self.models: dict[str, Any] = {}
        self.filled: dict[int, Any] = {}
        self.taken: dict[int, Any] = {}
        self.borrowed: dict[int, Any] = {}
        self._entries = entries
        self._wanted = wanted
        self._max_params = max_params
        self._on_failure = on_failure
        self._made: dict[tuple[str, ...], Any] = {}
        self._identities: set[int] = set()

    def assign(self, name: str, model: Any) -> None:
        """Has `model` stand for the stored one of that name. It raises if it does not fit."""
        if name in self.models:
            if identity(self.models[name]) != identity(model):
                raise NetspecError(f"{_shown(name)} was one model with another, but two were given")
            return
        entry = self._entries[name]
        settings = settings_of(model) if is_model(model) else {}
        self._on_failure(lambda: adopt(model, settings))
        if settings:
            adopt(model, entry.get("settings", {}))
        fit.require_fit(entry, model, name)
        if identity(model) in self._identities:
            raise NetspecError(
                f"{_shown(name)} was a model of its own, but is now one with another"
            )
        self._identities.add(identity(model))
        self.models[name] = self.taken[id(model)] = model
        self._note_birth(name, model)
        if "arguments" in entry:
            self._assign_arguments(entry, model)

    def _note_birth(self, name: str, model: Any) -> None:
        for way, value in made_by(model).items():
            if (name, *way) in self._wanted:
                self._made[(name, *way)] = self.taken[id(value)] = value
        within = places(
            origin(model).borrowed, lambda value: not is_model(value) and not is_bulk(value)
        )
        self.borrowed |= {id(value): value for _, value in within}

    def _assign_arguments(self, entry: Node, model: Any) -> None:
        arguments = {repr(where): x for where, x in fit.models_among_arguments(model)}
        for where, argument in entry["arguments"]:
            if repr(where) not in arguments:
                raise NetspecError(f"only the stored one was given {_shown(argument)}")
            self.assign(argument, arguments[repr(where)])

    def made(self, node: Node) -> Any:
        """What the same constructor made for a node or an entry, or ABSENT."""
        if "made" not in node:
            return ABSENT
        maker, way = node["made"]
        with contextlib.suppress(
            NetspecError
        ):  # its maker need not be among the objects that are restored
            self.locate(maker)
        return self._made.get((maker, *way), ABSENT)

    def locate(self, name: str, at_place: Any = ABSENT, is_the_caller_s: bool = False) -> Any:
        """The model for a prefix. `at_place` is what the reader has where it lies."""
        entry = self._entries[name]
        made = ABSENT if name in self.models else self.made(entry)
        if name in self.models:  # maybe as an argument of its maker's
            return self.models[name]
        is_free = is_model(at_place) and id(at_place) not in self.taken
        if is_model(made):
            self.assign(name, made)
        elif is_free and (is_the_caller_s or "spec" not in entry or fit.has_spec(at_place, entry)):
            self.assign(name, at_place)
        else:
            self.assign(name, self._build(entry))
        return self.models[name]

    def _build(self, entry: Node) -> Any:
        if "spec" not in entry and "made" in entry and entry["made"][0] in self.models:
            raise NetspecError(
                f"it has a {show(entry['class'])} that its constructor no longer makes"
            )
        if "spec" not in entry:
            raise cannot_make(entry["class"])
        arguments = [
            (where, self.locate(argument)) for where, argument in entry.get("arguments", ())
        ]
        with unharmed([model for _, model in arguments if id(model) in self.filled]):
            return fit.build_stored(entry, self._max_params, arguments)


def _shown(name: str) -> str:
    return show(name.removesuffix("/"))
