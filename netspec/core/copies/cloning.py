"""A copy with some arguments replaced. It keeps whatever those have no say in."""

import copy
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from netspec.core.alike import alike, made_alike
from netspec.core.copies import changes, hooks
from netspec.core.copies.birth import Change, unharmed
from netspec.core.copies.contents import ABSENT, is_data, put
from netspec.core.copies.sharing import claim, tag_of
from netspec.core.copies.survey import leaves
from netspec.core.copies.travel import birth_of, holder_tags, tagged_holders
from netspec.core.errors import NetspecError
from netspec.core.stateful import held, identity, is_model


def clone(source: Any, overrides: dict[str, Any]) -> Any:
    twin = object.__new__(type(source))
    memo = {id(source): twin}
    kept = copy.deepcopy({name: x for name, x in source._init_arguments.items() if name not in overrides}, memo)
    with unharmed(kept):
        twin._construct(kept | overrides)
    if not source._stateless:
        _Cloning(source, twin, overrides, memo).run()
    return twin


class _Cloning:
    """Pairs what the source's constructor made with what the twin's did, by the way to each."""

    def __init__(self, source: Any, twin: Any, overrides: dict[str, Any], memo: dict[int, Any]) -> None:
        self._source, self._twin, self._overrides, self._memo = source, twin, overrides, memo
        self._old, self._new = birth_of(source), birth_of(twin)
        self._now = self._old.look_again(source)
        self._given = {identity(value) for value in leaves(overrides)}

    def run(self) -> None:
        parts = [(x, self._counterpart(x)) for x in self._old.parts.values() if x in self._now]
        parts = [(old, new) for old, new in parts if new is not ABSENT and not self._was_just_given(old, new)]
        pairs = [(self._source, self._twin), *parts]
        with held(old for old, _ in pairs):
            for old, new in pairs:
                new._set_state(copy.deepcopy(new._state_for_clone(old, self._overridden(old, new))))
        tagged = [(copy.deepcopy(tag_of(old), self._memo), new) for old, new in parts]
        claim(self._twin, tagged)
        if found := list(filter(self._applies, self._old.changes(self._source, self._now))):
            packed = changes.pack(self._source, self._now, found, self._is_renewed)
            changes.apply(self._twin, copy.deepcopy(packed, self._memo))
        holders = copy.deepcopy(holder_tags(self._source, self._now), self._memo)
        claim(self._twin, [*tagged, *tagged_holders(self._twin, holders)])
        for old, new in reversed(pairs):
            if hooks.has_hooks(old):
                self._run_hooks(old, new)

    def _counterpart(self, value: Any) -> Any:
        try:
            found = self._new.survey.find(self._twin, self._old.survey.way_to(value))
        except KeyError:
            return ABSENT
        return found if type(found) is type(value) else ABSENT

    def _is_renewed(self, value: Any) -> bool:
        return self._old.renews(self._now, value) and self._counterpart(value) is not ABSENT

    def _was_just_given(self, old: Any, new: Any) -> bool:
        """A part that is named after an override and a model was made from that, as a regressor's optimizer is."""
        name = self._old.survey.way_to(old)[-1].lstrip("/_")
        return identity(new) not in self._new.parts or is_model(self._overrides.get(name))

    def _overridden(self, old: Any, new: Any) -> Collection[str]:
        were, are = (vars(model).get("_init_arguments", {}) for model in (old, new))
        return {*self._overrides, *(name for name in are if name != "seed" and not alike(were.get(name), are[name]))}

    def _applies(self, change: Change) -> bool:
        """Whether the overrides leave alone the place that was changed."""
        old, new = change.holder, self._counterpart(change.holder)
        if new is old:  # the constructor shares it between them
            return False
        if new is not ABSENT and change.attribute:
            old, new = self._as_constructed(old, new, change.attribute)
            if identity(new) in self._given:
                return False
        elif new is ABSENT:
            old = None
        if self._similar(old, new, set()):
            return True
        warnings.warn(
            f"{changes.place_of(self._source, change)} was changed after construction, but clone("
            f"{', '.join(f'{name}=...' for name in self._overrides)}) makes it anew; the copy lacks that change",
            stacklevel=5,
        )
        return False

    def _as_constructed(self, old: Any, new: Any, name: str) -> list[Any]:
        """What each constructor put into that attribute."""
        pairs = (self._old, old), (self._new, new)
        return [birth.survey.contents[identity(holder)].attributes.get(name, ABSENT) for birth, holder in pairs]

    def _similar(self, old: Any, new: Any, seen: set[int]) -> bool:
        if type(old) is not type(new) or old not in self._old.survey or getattr(type(old), "_stateless", False):
            return alike(old, new)
        if identity(old) in seen or old is self._source:
            return True
        seen.add(identity(old))
        if is_model(old):
            return made_alike(old, new) and identity(new) not in self._given
        if not self._old.survey.holds(old) and (isinstance(old, np.ndarray) or not is_data(old)):
            return getattr(old, "shape", 0) == getattr(new, "shape", 0) and (
                self._old.digests.get(id(old)) == self._new.digests.get(id(new))
            )
        were, are = self._old.survey.entries(old), self._new.survey.entries(new)
        return list(were) == list(are) and all(self._similar(were[label], are[label], seen) for label in were)

    def _run_hooks(self, old: Any, new: Any) -> None:
        """The hooks know nothing of the overrides, so the attributes that those decided are put back."""
        names = [name for name in vars(new) if name != "_netspec_origin"]
        decided = {
            name: vars(new)[name]
            for name in names
            if name == "_init_arguments"
            or (new is self._twin and name.lstrip("_") in self._overrides)
            or not self._similar(*self._as_constructed(old, new, name), seen=set())  # type: ignore[misc]
        }
        try:
            hooks.set_own_state(new, copy.deepcopy(hooks.own_state(old), self._memo))
        except NetspecError as error:  # such as a vector for the old layout
            warnings.warn(f"what {type(old).__name__}.__getstate__ gave does not fit the clone: {error}", stacklevel=5)
        for name, value in decided.items():
            put(new, name, value)
