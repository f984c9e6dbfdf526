"""Finds the places in a clone that its new arguments have decided.

After `agent.clone(width=64)`, `self.buffer = np.zeros(width)` must stay as the twin's constructor
made it, while `self.steps` comes from the original. The two constructors' fingerprints tell which
is which: where they differ, an override is the cause, unless the constructor draws at random.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from netspec.copies.attributes import ABSENT
from netspec.copies.contents import is_frozen
from netspec.copies.fingerprints import (
    fingerprint_of,
    have_one_form,
    is_array,
    is_sampled,
    random_state,
)
from netspec.copies.key_paths import children, follow, format_path, is_no_model, walk
from netspec.copies.notes import Survey, made_by, parts_of
from netspec.copies.origins import Fingerprint, KeyPath, origin
from netspec.copies.rerun import construct_harmlessly
from netspec.copies.resources import is_resource
from netspec.copies.stateful import Stateful, arguments_of, is_model
from netspec.core.alike import alike
from netspec.core.errors import NetspecError, printable
from netspec.core.nests import ATOMS, leaves
from netspec.core.signature import Arguments, snapshot

Memo = dict[int, Any]
"""As `copy.deepcopy` has it: each copy, by the id of its original."""


class Pair(NamedTuple):
    """A model, and its counterpart in the clone.

    Attributes:
        route: From the cloned model to this part: the path within each maker on the way.
    """

    old: Stateful
    new: Stateful
    route: tuple[KeyPath, ...] = ()


class Overrides:
    """The new arguments of one clone, and their effects.

    Args:
        root: The cloned model and its twin.
        kept: The copies of the other arguments.
        memo: The clone's. Where a new object takes an old one's place, that is entered here.
    """

    def __init__(self, root: Pair, kept: Arguments, arguments: Arguments, memo: Memo) -> None:
        self.arguments = arguments
        self._root = root
        self._kept = kept
        self._memo = memo
        objects = [*arguments.values(), *leaves(arguments)]
        self._object_ids = {id(value) for value in objects if type(value) not in ATOMS}

    def changed_arguments(self, pair: Pair) -> set[str]:
        """The overrides' names, and those of the arguments in which the two models differ."""
        old = arguments_of(pair.old)
        new = arguments_of(pair.new)
        differing = {name for name in new if name != "seed" and not alike(old.get(name), new[name])}
        return differing | self.arguments.keys()

    def decided_places(self, pair: Pair) -> dict[KeyPath, Any]:
        """What the new model's constructor left at each place where that value is to stay."""
        left = Survey(pair.new, _part_ids(pair.new)).values
        decided: dict[KeyPath, Any] = {}
        for path in self._affected_places(pair, left):
            while len(path) > 1 and _is_replaced_whole(left[path[:-1]]):
                path = path[:-1]
            is_covered = any(path[:length] in decided for length in range(1, len(path) + 1))
            value = left.get(path, ABSENT)
            if not is_covered and self._new_value_stays(pair, path, value):
                decided[path] = value
        # netspec's own classes show some arguments as public attributes, which a user may have set.
        shown = self.changed_arguments(pair) & origin(pair.new).public.keys()
        return decided | {(f"/{name}",): x for name, x in vars(pair.new).items() if name in shown}

    def _affected_places(self, pair: Pair, left: dict[KeyPath, Any]) -> Iterator[KeyPath]:
        """The places that hold an override, or something that follows from one. Holders first."""
        paths = origin(pair.new).fingerprints | origin(pair.old).fingerprints
        for path in sorted(paths, key=len):
            if len(path) > 1 and path[:-1] not in left:
                continue
            value = left.get(path, ABSENT)
            if self._holds_override(pair, path, value) or self._is_derived(pair, path, value):
                yield path

    def _holds_override(self, pair: Pair, path: KeyPath, value: object) -> bool:
        """Whether it is an override itself. A number has no identity, so it goes by its name."""
        if id(value) in self._object_ids:
            return True
        is_top_attribute = pair is self._root and len(path) == 1
        return is_top_attribute and attribute_name(path) in self.arguments and type(value) in ATOMS

    def _is_derived(self, pair: Pair, path: KeyPath, value: object) -> bool:
        """Whether the two constructors left different things there, and not by chance."""
        old = origin(pair.old).fingerprints.get(path)
        new = origin(pair.new).fingerprints.get(path)
        if old == new or not origin(pair.old).fingerprints:
            return False
        if old is None or new is None or not old.has_form_of(new) or is_model(value):
            return True
        if any(new == fingerprint_of(x) for x in self.arguments.values() if type(x) in ATOMS):
            return True
        return self._fingerprints_of_another_run(pair).get(path) == new

    def _fingerprints_of_another_run(self, pair: Pair) -> dict[KeyPath, Fingerprint]:
        """Where these differ from the twin's, the constructor draws at random."""
        model = self._another_twin
        for path in pair.route:
            model = made_by(model).get(path, pair.new)
        return origin(model).fingerprints

    @functools.cached_property
    def _another_twin(self) -> Stateful:
        model = object.__new__(type(self._root.new))
        construct_harmlessly(model, snapshot(self._kept | self.arguments))
        return model

    def _new_value_stays(self, pair: Pair, path: KeyPath, new: object) -> bool:
        """Whether `new` stays at an affected place, in place of a copy of the original's value.

        It raises if the original has changed its value there, and the change would be lost.
        """
        try:
            old = follow(pair.old, path)
        except KeyError:  # the original has either deleted it, or never had it
            return path not in origin(pair.old).fingerprints
        if id(new) in self._object_ids or type(old) in ATOMS:
            return True
        has_counterpart = is_model(old) and id(old) in self._memo
        if has_counterpart or old is new:
            return False
        if _has_nothing_to_lose(old) or _is_unchanged(pair.old, path):
            self._redirect(old, new)
            return True
        if is_array(old) and have_one_form(old, new):
            return False  # trained values that still fit
        call = ", ".join(f"{name}=..." for name in self.arguments)
        raise NetspecError(
            f"the attribute {printable(format_path(path))} of this {type(pair.old).__name__} has "
            f"changed since construction, and clone({call}) would make it anew; construct a new "
            "one, and copy over what still fits"
        )

    def _redirect(self, old: object, new: object) -> None:
        """Has all that refers to `old`, or to something in it, get the counterpart in `new`."""
        counterparts = _with_contents(new)
        for path, value in _with_contents(old).items():
            has_counterpart = type(counterparts.get(path)) is type(value)
            if has_counterpart and type(value) not in ATOMS and not is_model(value):
                self._memo.setdefault(id(value), counterparts[path])


def attribute_name(path: KeyPath) -> str:
    """The name of the argument that an attribute would hold: `rate` for `self._rate`."""
    return path[-1].lstrip("/_")


def _with_contents(root: object) -> dict[KeyPath, Any]:
    return {(): root} | dict(walk(root, is_no_model))


def _part_ids(model: Stateful) -> set[int]:
    return set(map(id, parts_of(model).values()))


def _is_replaced_whole(holder: object) -> bool:
    """Whether one of its items cannot be replaced by label."""
    return is_frozen(holder) or isinstance(holder, set)


def _has_nothing_to_lose(value: object) -> bool:
    """Whether it is a resource, a random generator, or a simple value such as a file's path."""
    is_simple = not (children(value) or is_array(value) or is_model(value))
    return is_simple or is_resource(value) or random_state(value) is not None


def _is_unchanged(model: Stateful, top: KeyPath) -> bool:
    """Whether all at and below `top` is as the constructor left it. Parts may have been trained."""
    notes = origin(model)
    parts = _part_ids(model)
    survey = Survey(model, parts, below=top)
    for path, value in survey.values.items():
        is_another_model = path in notes.turns and id(value) not in parts
        if is_another_model or is_sampled(value):
            return False
    first = {path: x for path, x in notes.fingerprints.items() if path[: len(top)] == top}
    return survey.fingerprints() == first
