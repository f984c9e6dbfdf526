"""Putting one object in the place of another, wherever something holds that."""

import copy
from collections.abc import Mapping
from typing import Any

from netspec.copies.attributes import set_attribute
from netspec.copies.birth import made_by, remember
from netspec.copies.contents import content_of, is_frozen, places, refill
from netspec.copies.stateful import arguments_of, is_model, origin
from netspec.core.nests import ATOMS, map_leaves


def replace_everywhere(root: Any, replacements: Mapping[int, Any]) -> None:
    """Gives all that `root` reaches the replacement for each object, which is named by its id."""
    if not replacements:
        return
    within = {
        id(x): x for x in (root, *(value for _, value in places(root))) if type(x) not in ATOMS
    }
    # With this memo, `deepcopy` makes anew only the tuples, methods and the like that must change.
    rebuilt = {
        key
        for key, x in within.items()
        if is_frozen(x) and any(id(y) in replacements for _, y in places(x))
    }
    memo = {key: x for key, x in within.items() if key not in rebuilt} | dict(replacements)
    for holder in within.values():
        if not is_frozen(holder):
            _replace_in(holder, memo)
        if is_model(holder):
            vars(holder)["_init_arguments"] = map_leaves(
                lambda x: replacements.get(id(x), x), arguments_of(holder)
            )
            remember(
                origin(holder),
                {way: replacements.get(id(x), x) for way, x in made_by(holder).items()},
            )


def _replace_in(holder: Any, memo: dict[int, Any]) -> None:
    content = content_of(holder)
    for name, value in content.attributes.items():
        if name != "__closure__" and (new := copy.deepcopy(value, memo)) is not value:
            set_attribute(holder, name, new)
    items = [copy.deepcopy(item, memo) for item in content.items or ()]
    if list(map(id, items)) != list(map(id, content.items or ())):
        refill(holder, items)
