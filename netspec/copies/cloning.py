"""A copy with some arguments replaced. It keeps whatever those have no say in.

The twin is constructed with the new arguments. Wherever its constructor has left something else than
the original's did, the overrides have decided that place. Then the original's attributes are copied
over the twin's as for any copy, and the decided places are put back.
"""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from netspec.copies import construction, records
from netspec.copies.attributes import ABSENT, is_ours
from netspec.copies.birth import made_by, marks_of, parts_of, survey
from netspec.copies.contents import entries, find, is_frozen, places, put, text
from netspec.copies.departure import prepared
from netspec.copies.marks import is_array, is_sampled, mark_of, random_state
from netspec.copies.replacing import replace_everywhere
from netspec.copies.rerun import construct_harmlessly
from netspec.copies.resources import is_resource
from netspec.copies.stand_ins import tag_of
from netspec.copies.stateful import (
    Mark,
    Way,
    adopt,
    arguments_of,
    held,
    is_model,
    origin,
    settings_of,
)
from netspec.core.alike import alike
from netspec.core.errors import NetspecError, printable
from netspec.core.nests import ATOMS, leaves
from netspec.core.signature import snapshot


class Pair(NamedTuple):
    """A model, and its counterpart in the clone. `route` leads to both from the roots, as they were constructed."""

    old: Any
    new: Any
    route: tuple[Way, ...] = ()


def clone(source: Any, overrides: dict[str, Any]) -> Any:
    cls = type(source)
    twin = (
        object.__new__(cls)
        if source._stateless
        else construction.allocate(cls, lambda: object.__new__(cls))
    )
    memo: dict[int, Any] = {id(source): twin}
    if not source._stateless:
        tag = tag_of(source)
        memo |= {id(tag): [twin], id(memo): [tag]}
    kept = copy.deepcopy(
        {name: x for name, x in arguments_of(source).items() if name not in overrides}, memo
    )
    if is_ours(cls):
        twin._construct(kept | overrides)
    else:
        construct_harmlessly(twin, kept, overrides)
    if not source._stateless:
        _Cloning(Pair(source, twin), kept, overrides, memo).run()
    return twin


class _Cloning:
    def __init__(
        self, root: Pair, kept: dict[str, Any], overrides: dict[str, Any], memo: dict[int, Any]
    ) -> None:
        self._root = root
        self._kept = kept
        self._overrides = overrides
        self._given = {
            id(x) for x in (*overrides.values(), *leaves(overrides)) if type(x) not in ATOMS
        }
        self._memo = memo

    def run(self) -> None:
        pairs = list(self._pairs(self._root))
        # An argument may refer to a part, which was then copied with it, before its counterpart existed.
        early = {
            id(self._memo[id(pair.old)]): pair.new
            for pair in pairs[1:]
            if id(pair.old) in self._memo
        }
        replace_everywhere(self._kept, early)
        self._memo.update({id(pair.old): pair.new for pair in pairs})
        decided = [self._decided(pair) for pair in pairs]
        with held(pair.old for pair in pairs):
            for pair in pairs:
                self._copy_state(pair)
        for pair, values in reversed(list(zip(pairs, decided, strict=True))):
            self._copy_attributes(pair, values)

    def _pairs(self, pair: Pair) -> Iterator[Pair]:
        """The pair, and those of the models that both constructors made at the same places."""
        yield pair
        news = parts_of(pair.new)
        for way, old in parts_of(pair.old).items():
            is_direct = len(origin(pair.old).turns[way]) == 1
            # One that is named after an override was made from that, as a regressor's optimizer is.
            is_replaced = is_model(self._overrides.get(_name(way)))
            if is_direct and type(old) is type(news.get(way)) and not is_replaced:
                yield from self._pairs(Pair(old, news[way], (*pair.route, way)))

    def _overridden(self, pair: Pair) -> set[str]:
        were, are = arguments_of(pair.old), arguments_of(pair.new)
        return {
            *self._overrides,
            *(name for name in are if name != "seed" and not alike(were.get(name), are[name])),
        }

    def _copy_state(self, pair: Pair) -> None:
        named = set(self._overrides)
        settings = {name: x for name, x in settings_of(pair.old).items() if name not in named}
        # A setting that the twin's constructor left at its default is the one that was stored.
        adopt(
            pair.new,
            {name: x for name, x in settings.items() if settings_of(pair.new)[name] is None},
        )
        pair.new._set_state(
            copy.deepcopy(pair.new._state_for_clone(pair.old, self._overridden(pair)))
        )

    def _copy_attributes(self, pair: Pair, decided: dict[Way, Any]) -> None:
        state = prepared(pair.old, records.attributes_state(pair.old), self._memo)
        records.set_attributes_state(pair.new, copy.deepcopy(state, self._memo))
        for way, value in decided.items():
            with contextlib.suppress(KeyError, ValueError):  # its holder has been removed since
                put(find(pair.new, way[:-1]), way[-1], value)

    # Which places the overrides decide

    def _decided(self, pair: Pair) -> dict[Way, Any]:
        """What the twin's constructor left at each of them."""
        left = survey(pair.new, _parts(pair.new))
        decided: dict[Way, Any] = {}
        for way in self._differences(pair, left):
            while len(way) > 1 and _is_replaced_whole(left[way[:-1]]):
                way = way[:-1]
            is_covered = any(way[:length] in decided for length in range(1, len(way) + 1))
            value = left.get(way, ABSENT)
            if not is_covered and self._takes_effect(pair, way, value):
                decided[way] = value
        named = self._overridden(pair) & origin(pair.new).public.keys()
        return decided | {(f"/{name}",): x for name, x in vars(pair.new).items() if name in named}

    def _differences(self, pair: Pair, left: dict[Way, Any]) -> Iterator[Way]:
        """The places that hold an override, or something that follows from one. Holders come first."""
        for way in sorted(origin(pair.new).marks | origin(pair.old).marks, key=len):
            has_holder = len(way) == 1 or way[:-1] in left
            value = left.get(way, ABSENT)
            if has_holder and (
                self._holds_override(pair, way, value) or self._is_derived(pair, way, value)
            ):
                yield way

    def _holds_override(self, pair: Pair, way: Way, value: Any) -> bool:
        is_named_after_one = pair is self._root and len(way) == 1 and _name(way) in self._overrides
        return id(value) in self._given or (is_named_after_one and type(value) in ATOMS)

    def _is_derived(self, pair: Pair, way: Way, value: Any) -> bool:
        """Whether the two constructors left different things there, and not by chance."""
        was, now = origin(pair.old).marks.get(way), origin(pair.new).marks.get(way)
        if was == now or not origin(pair.old).marks:
            return False
        has_other_form = was is None or now is None or was.kind != now.kind
        equals_an_override = any(
            now == mark_of(x) for x in self._overrides.values() if type(x) in ATOMS
        )
        if has_other_form or equals_an_override or is_model(value):
            return True
        return self._marks_of_another_run(pair).get(way) == now

    def _marks_of_another_run(self, pair: Pair) -> dict[Way, Mark]:
        """Where these differ from the twin's, the constructor draws at random."""
        model = self._another_run
        for way in pair.route:
            model = made_by(model).get(way, pair.new)
        return origin(model).marks

    @functools.cached_property
    def _another_run(self) -> Any:
        model = object.__new__(type(self._root.new))
        construct_harmlessly(model, snapshot(self._kept | self._overrides))
        return model

    def _takes_effect(self, pair: Pair, way: Way, value: Any) -> bool:
        """Whether the twin's value stays. It raises if the original has something there that would be lost."""
        try:
            present = find(pair.old, way)
        except KeyError:
            return way not in origin(pair.old).marks
        if id(value) in self._given or type(present) in ATOMS:
            return True
        is_part = is_model(present) and id(present) in self._memo  # which has its own counterpart
        if is_part or present is value:
            return False
        if _has_nothing_to_lose(present) or _is_unchanged(pair.old, way):
            self._exchange(present, value)
            return True
        if is_array(present) and mark_of(present).kind == mark_of(value).kind:
            return False  # trained values that still fit
        call = ", ".join(f"{name}=..." for name in self._overrides)
        raise NetspecError(
            f"the attribute {printable(text(way))} of this {type(pair.old).__name__} has changed since construction, "
            f"and clone({call}) would make it anew; construct a new one, and copy over what still fits"
        )

    def _exchange(self, old: Any, new: Any) -> None:
        """Has all that refers to `old`, or to something in it, refer to the counterpart in `new`."""
        news = {(): new} | dict(places(new, lambda value: not is_model(value)))
        for way, value in {(): old, **dict(places(old, lambda value: not is_model(value)))}.items():
            if (
                type(value) not in ATOMS
                and type(news.get(way)) is type(value)
                and not is_model(value)
            ):
                self._memo.setdefault(id(value), news[way])


def _name(way: Way) -> str:
    return way[-1].lstrip("/_")


def _parts(model: Any) -> set[int]:
    return set(map(id, parts_of(model).values()))


def _is_replaced_whole(holder: Any) -> bool:
    return is_frozen(holder) or isinstance(holder, set)


def _has_nothing_to_lose(value: Any) -> bool:
    """Whether it is a resource, a generator that an override seeds anew, or a simple value such as a path."""
    is_simple = not (entries(value) or is_array(value) or is_model(value))
    return is_simple or is_resource(value) or random_state(value) is not None


def _is_unchanged(model: Any, top: Way) -> bool:
    """Whether all at and below `top` is as the constructor left it. Its models may have been trained."""
    parts = _parts(model)
    found = {way: x for way, x in survey(model, parts).items() if way[: len(top)] == top}
    were = {way: mark for way, mark in origin(model).marks.items() if way[: len(top)] == top}
    are_parts = all(id(x) in parts for way, x in found.items() if way in origin(model).turns)
    return (
        are_parts
        and not any(map(is_sampled, found.values()))
        and marks_of(model, found, parts) == were
    )
