"""Replaces one object by another in every attribute and container that holds it.

A mutable holder is changed in place. A tuple or a bound method must be made anew, and so must a
tuple that holds such a tuple. `copy.deepcopy` does that, given a memo that maps each replaced
object to the new one, and every object that can stay to itself.
"""

import copy
from collections.abc import Mapping
from typing import Any

from netspec.copies.attributes import set_attribute
from netspec.copies.contents import content_of, is_frozen, refill, same_objects
from netspec.copies.key_paths import walk
from netspec.copies.notes import made_by, remember
from netspec.copies.origins import origin
from netspec.copies.stateful import Stateful, arguments_of, is_model, set_arguments
from netspec.core.nests import ATOMS, map_leaves

Replacements = Mapping[int, Any]
"""The new object, by the id of the old one."""


def replace_everywhere(root: object, replacements: Replacements) -> None:
    """Wherever `root` refers, at any depth, to an object in `replacements`, puts the new one."""
    if not replacements:
        return
    reached = [root] + [value for _, value in walk(root)]
    holders = {id(value): value for value in reached if type(value) not in ATOMS}
    memo = {key: x for key, x in holders.items() if not _must_be_made_anew(x, replacements)}
    memo.update(replacements)
    for holder in holders.values():
        if not is_frozen(holder):
            _replace_in(holder, memo)
        if is_model(holder):
            _replace_in_records(holder, replacements)  # type: ignore[arg-type]


def _must_be_made_anew(holder: object, replacements: Replacements) -> bool:
    """Whether it is immutable, as a tuple is, and leads to an object that is being replaced."""
    return is_frozen(holder) and any(id(value) in replacements for _, value in walk(holder))


def _replace_in(holder: object, memo: dict[int, Any]) -> None:
    """Exchanges a mutable holder's attributes and items, in place, for what `memo` maps them to."""
    content = content_of(holder)
    for name, old in content.attributes.items():
        if name == "__closure__":  # it cannot be set, but each of its cells is a holder too
            continue
        new = copy.deepcopy(old, memo)
        if new is not old:
            set_attribute(holder, name, new)
    old_items = content.items or []
    new_items = [copy.deepcopy(item, memo) for item in old_items]
    if not same_objects(old_items, new_items):
        refill(holder, new_items)


def _replace_in_records(model: Stateful, replacements: Replacements) -> None:
    """Makes the replacements in netspec's own references from a model.

    Those are its recorded arguments, and its `Origin`'s table of what the constructor made.
    """

    def replaced(value: object) -> object:
        return replacements.get(id(value), value)

    set_arguments(model, map_leaves(replaced, arguments_of(model)))
    remember(origin(model), {path: replaced(value) for path, value in made_by(model).items()})
