"""Finds the places in a clone that its new arguments have decided.

`agent.clone(width=64)` constructs a new agent, the twin. There `self.buffer = np.zeros(width)` must
stay as the twin's constructor made it, while `self.steps` comes from the original. Each constructor
left a fingerprint (class, size and checksum) for each place, that is, each attribute or item. Where
the two differ, an override is the cause, unless the constructor draws at random.

An "override" is an argument passed to `clone`. A place is named by a path, such as
`("/critics", "[1]")`. A "part" is a model that another's constructor made. `origin(model)` holds
the fingerprints. A "resource" belongs to the running program, as a lock or a file does.
"""

import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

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
    """A model, and its counterpart: the model at the same place in the clone.

    Attributes:
        route: The way from the cloned model to this part, as one path for each model on the way.
    """

    old: Stateful
    new: Stateful
    route: tuple[KeyPath, ...] = ()


class Overrides:
    """The new arguments of one clone, and their effects.

    Args:
        root: The cloned model and its twin.
        kept: The copies of the other arguments.
        arguments: The overrides.
        memo: The clone's `deepcopy` memo. A new object that replaces an old one is entered here.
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
        """By path, the values of `pair.new` that follow from an override and so must stay.

        The caller overwrites all others with copies of the original's. This also adds to
        `deepcopy`'s memo, and raises if a change to the original would be lost; see
        `_choose_value`.
        """
        new_values = Survey(pair.new, _part_ids(pair.new)).values
        decided: dict[KeyPath, Any] = {}
        for path in self._affected_places(pair, new_values):
            while len(path) > 1 and _is_replaced_whole(new_values[path[:-1]]):
                path = path[:-1]
            is_covered = any(path[:length] in decided for length in range(1, len(path) + 1))
            value = new_values.get(path, ABSENT)
            if not is_covered and self._choose_value(pair, path, value) == "new":
                decided[path] = value
        # netspec's own classes show some arguments as public attributes, which a user may have set.
        shown = self.changed_arguments(pair) & origin(pair.new).public.keys()
        return decided | {(f"/{name}",): x for name, x in vars(pair.new).items() if name in shown}

    def _affected_places(self, pair: Pair, new_values: dict[KeyPath, Any]) -> Iterator[KeyPath]:
        """The paths that hold an override, or something that follows from one. Shortest first.

        `new_values` is all that `pair.new` holds, by path.
        """
        paths = origin(pair.new).fingerprints | origin(pair.old).fingerprints
        for path in sorted(paths, key=len):
            if len(path) > 1 and path[:-1] not in new_values:  # the new model lacks its holder
                continue
            value = new_values.get(path, ABSENT)
            if self._holds_override(pair, path, value) or self._is_derived(pair, path, value):
                yield path

    def _holds_override(self, pair: Pair, path: KeyPath, value: object) -> bool:
        """Whether `value` is one of the objects passed to `clone`, or an item of one.

        Identity says nothing for a number or text. That counts if it is directly in the cloned
        model's attribute of an override's name: `self.rate` or `self._rate` for `clone(rate=...)`.
        """
        if id(value) in self._object_ids:
            return True
        is_top_attribute = pair is self._root and len(path) == 1
        return is_top_attribute and attribute_name(path) in self.arguments and type(value) in ATOMS

    def _is_derived(self, pair: Pair, path: KeyPath, value: object) -> bool:
        """Whether the two constructors left different values at `path`, and not by chance."""
        old = origin(pair.old).fingerprints.get(path)
        new = origin(pair.new).fingerprints.get(path)
        # Nothing differs, or the original has no fingerprints to compare with.
        if old == new or not origin(pair.old).fingerprints:
            return False
        # Chance is taken to change only contents: not what exists, its class or its size. A model's
        # fingerprint covers only its arguments, and none of its random values.
        if old is None or new is None or not old.has_form_of(new) or is_model(value):
            return True
        # The value is an override under another name, as in `self.lr = learning_rate`.
        if any(new == fingerprint_of(x) for x in self.arguments.values() if type(x) in ATOMS):
            return True
        # Only the contents differ. They are not random if one more run gives the same again.
        return self._fingerprints_of_another_run(pair).get(path) == new

    def _fingerprints_of_another_run(self, pair: Pair) -> dict[KeyPath, Fingerprint]:
        """The fingerprints that `pair.new` gets when the clone's constructor runs once more."""
        model = self._another_twin
        for path in pair.route:
            model = made_by(model).get(path, pair.new)
        return origin(model).fingerprints

    @functools.cached_property
    def _another_twin(self) -> Stateful:
        """A throwaway model, constructed from the same arguments as the clone."""
        model = object.__new__(type(self._root.new))
        construct_harmlessly(model, snapshot(self._kept | self.arguments))
        return model

    def _choose_value(self, pair: Pair, path: KeyPath, new: object) -> Literal["old", "new"]:
        """Chooses what the clone holds at `path`, and updates `deepcopy`'s memo to match.

        It returns "new" for `new`, which the clone's constructor computed from an override, and
        "old" for a copy of the original's value. Where `new` replaces an object that has nothing to
        lose, the memo makes other references to that object get `new` too. It raises if the
        original has changed its value there, and the change would be lost.
        """
        try:
            old = follow(pair.old, path)
        except KeyError:  # the original has either deleted it, or never had it
            return "old" if path in origin(pair.old).fingerprints else "new"
        if id(new) in self._object_ids or type(old) in ATOMS:  # an override or a number always wins
            return "new"
        has_counterpart = is_model(old) and id(old) in self._memo
        if has_counterpart or old is new:  # a paired part gets the original's state by itself
            return "old"
        if _has_nothing_to_lose(old) or _is_unchanged(pair.old, path):
            self._memoize_as_copy(old, new)
            return "new"
        if is_array(old) and have_one_form(old, new):
            return "old"  # trained values that still fit
        call = ", ".join(f"{name}=..." for name in self.arguments)
        raise NetspecError(
            f"the attribute {printable(format_path(path))} of this {type(pair.old).__name__} has "
            f"changed since construction, and clone({call}) would make it anew; construct a new "
            "one, and copy over what still fits"
        )

    def _memoize_as_copy(self, old: object, new: object) -> None:
        """Enters in the memo that `new` is the copy of `old`, and likewise for what they hold."""
        counterparts = _contents_by_path(new)
        for path, value in _contents_by_path(old).items():
            has_counterpart = type(counterparts.get(path)) is type(value)
            if has_counterpart and type(value) not in ATOMS and not is_model(value):
                self._memo.setdefault(id(value), counterparts[path])


def attribute_name(path: KeyPath) -> str:
    """The name of the argument that an attribute would hold: `rate` for `self._rate`."""
    return path[-1].lstrip("/_")


def _contents_by_path(root: object) -> dict[KeyPath, Any]:
    """`root` and all that it holds, by path. Models are listed, but not entered."""
    return {(): root} | dict(walk(root, is_no_model))


def _part_ids(model: Stateful) -> set[int]:
    return set(map(id, parts_of(model).values()))


def _is_replaced_whole(holder: object) -> bool:
    """Whether a holder, such as a tuple or a set, allows no single item to be replaced."""
    return is_frozen(holder) or isinstance(holder, set)


def _has_nothing_to_lose(value: object) -> bool:
    """Whether it is a resource, a random generator, or a simple value such as a file's path."""
    is_simple = not (children(value) or is_array(value) or is_model(value))
    return is_simple or is_resource(value) or random_state(value) is not None


def _is_unchanged(model: Stateful, top: KeyPath) -> bool:
    """Whether all at and below the path `top` still matches the constructor's fingerprints.

    A part may have been trained, but not replaced. An array too large to check counts as changed.
    """
    notes = origin(model)
    parts = _part_ids(model)
    survey = Survey(model, parts, below=top)
    for path, value in survey.values.items():
        is_another_model = path in notes.turns and id(value) not in parts
        if is_another_model or is_sampled(value):
            return False
    first = {path: x for path, x in notes.fingerprints.items() if path[: len(top)] == top}
    return survey.fingerprints() == first
