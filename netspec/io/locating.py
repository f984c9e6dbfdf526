"""Finds the counterpart of each stored model, and of each object that a constructor made.

`FileReader` asks for a model by its prefix. Its counterpart is the first of these:

1. the model that the caller passed to `restore` for it;
2. the one that the reader's run of the same constructor made;
3. the one that the reader has at the same place, if it has the same spec;
4. a new one, built from the stored spec.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from netspec.copies.attributes import ABSENT
from netspec.copies.contents import is_bulk
from netspec.copies.key_paths import walk
from netspec.copies.notes import made_by
from netspec.copies.origins import origin
from netspec.copies.rerun import unharmed
from netspec.copies.stateful import Stateful, adopt, identity, is_model, settings_of
from netspec.core.errors import NetspecError, show
from netspec.io import fit
from netspec.io.kinds.base import cannot_make
from netspec.io.schema import Birthplace, HasBirthplace, ModelEntry
from netspec.io.stored_specs import ModelArgument, build_stored, models_among_arguments


class Locator:
    """Finds or builds the models of one file.

    Args:
        birthplaces: All that the file refers to.
        on_failure: Takes a function that undoes a change to a model.

    Attributes:
        models: The counterparts found so far, by prefix.
        filled: The ids of those that have their stored values already.
    """

    def __init__(
        self,
        entries: Mapping[str, ModelEntry],
        birthplaces: Collection[Birthplace],
        max_params: int,
        on_failure: Callable[[Callable[[], object]], None],
    ) -> None:
        self.models: dict[str, Stateful] = {}
        self.filled: set[int] = set()
        self._entries = entries
        self._birthplaces = birthplaces
        self._max_params = max_params
        self._on_failure = on_failure
        self._made: dict[Birthplace, Any] = {}
        self._model_identities: set[int] = set()
        # These two are keyed by id, and hold the objects so that no id is reused.
        self._claimed: dict[int, Any] = {}
        self._borrowed: dict[int, Any] = {}

    def claim(self, value: Any) -> None:
        """Notes that an object is the counterpart of a stored one, and so of no other."""
        self._claimed[id(value)] = value

    def is_claimed(self, value: Any) -> bool:
        return id(value) in self._claimed

    def is_borrowed(self, value: Any) -> bool:
        """Whether a model shares this container or array with a class, a module or a caller."""
        return id(value) in self._borrowed

    def locate(self, prefix: str, at_place: Any = ABSENT, is_given: bool = False) -> Stateful:
        """The counterpart of a stored model.

        Args:
            at_place: What the reader has at the place where the model lay.
            is_given: Whether the caller passed `at_place`, which then must fit.
        """
        entry = self._entries[prefix]
        if prefix in self.models:
            return self.models[prefix]
        made = self.made_for(entry)
        if prefix in self.models:  # locating its maker has located it too, as an argument
            return self.models[prefix]

        is_free = is_model(at_place) and not self.is_claimed(at_place)
        if is_model(made):
            model = made
        elif is_free and (is_given or "spec" not in entry or fit.has_spec(at_place, entry)):
            model = at_place
        else:
            model = self._build(entry)
        self.assign(prefix, model)
        return self.models[prefix]

    def made_for(self, stored: HasBirthplace) -> Any:
        """What the reader's constructor left at the birthplace of a node or entry, or ABSENT."""
        if "made" not in stored:
            return ABSENT
        birthplace = Birthplace.from_json(stored["made"])
        # The maker may be an item of the checkpoint that is not being restored.
        with contextlib.suppress(NetspecError):
            self.locate(birthplace.maker)
        return self._made.get(birthplace, ABSENT)

    def assign(self, prefix: str, model: Any) -> None:
        """Makes `model` the counterpart of the stored one, or raises if it does not fit."""
        if prefix in self.models:
            if identity(self.models[prefix]) != identity(model):
                raise NetspecError(
                    f"{_shown(prefix)} was one model with another, but two were given"
                )
            return
        entry = self._entries[prefix]
        self._adopt_settings(entry, model)
        fit.require_fit(entry, model, prefix)
        if identity(model) in self._model_identities:
            raise NetspecError(
                f"{_shown(prefix)} was a model of its own, but is now one with another"
            )
        self._model_identities.add(identity(model))
        self.models[prefix] = model
        self.claim(model)
        self._note_what_it_made(prefix, model)
        if "arguments" in entry:
            self._assign_arguments(entry, model)

    def _adopt_settings(self, entry: ModelEntry, model: Any) -> None:
        """Gives a model the stored `rescale_actions`, so that its values mean what they did."""
        before = settings_of(model) if is_model(model) else {}
        if before:
            self._on_failure(lambda: adopt(model, before))
            adopt(model, entry.get("settings", {}))

    def _note_what_it_made(self, prefix: str, model: Stateful) -> None:
        """Notes the counterparts that this model's constructor made, and what it only borrowed."""
        for path, value in made_by(model).items():
            birthplace = Birthplace(prefix, path)
            if birthplace in self._birthplaces:
                self._made[birthplace] = value
                self.claim(value)
        borrowed = origin(model).borrowed
        if borrowed:  # seldom, and the walk would slow each load
            for _, value in walk(borrowed, _is_entered):
                self._borrowed[id(value)] = value

    def _assign_arguments(self, entry: ModelEntry, model: Stateful) -> None:
        """Pairs the models among the stored arguments with those that `model` was given."""
        given = {repr(path): argument for path, argument in models_among_arguments(model)}
        for path, prefix in entry["arguments"]:
            if repr(path) not in given:
                raise NetspecError(f"only the stored one was given {_shown(prefix)}")
            self.assign(prefix, given[repr(path)])

    def _build(self, entry: ModelEntry) -> Any:
        """A new model from its spec. The models among its arguments are located, not built anew."""
        if "spec" not in entry:
            if "made" in entry and Birthplace.from_json(entry["made"]).maker in self.models:
                raise NetspecError(
                    f"it has a {show(entry['class'])} that its constructor no longer makes"
                )
            raise cannot_make(entry["class"])
        arguments = [
            ModelArgument(path, self.locate(prefix)) for path, prefix in entry.get("arguments", ())
        ]
        restored = [model for _, model in arguments if id(model) in self.filled]
        if not restored:
            return build_stored(entry, self._max_params, arguments)
        with unharmed(restored):  # a constructor may write into the models that it is given
            return build_stored(entry, self._max_params, arguments)


def _is_entered(value: Any) -> bool:
    return not is_model(value) and not is_bulk(value)


def _shown(prefix: str) -> str:
    return show(prefix.removesuffix("/"))
