"""Keeps an object that is held in two places one object in the copy, though a constructor makes it anew."""

import copy
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

from netspec.core.copies.contents import Content, content_of, is_frozen, put
from netspec.core.copies.survey import Survey
from netspec.core.stateful import identity, is_model, origin


class Tag:
    """Stands for one object wherever a pickle mentions it, and arrives as one empty list.

    Whoever makes the object's copy first puts it into that list, and the others find it there.
    """

    def __init__(self, value: Any) -> None:
        self._value = value  # so that its id is not reused

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


_tags = weakref.WeakValueDictionary[int, Tag]()  # a pickler's memo keeps each alive for as long as it matters


def tag_of(value: Any) -> Tag:
    return _tags.setdefault(identity(value), Tag(value))


def claim(root: Any, pairs: Iterable[tuple[Any, Any]]) -> None:
    """Takes arrived tags, each with the object that `root` has for it. Where another came first, `root` gets that."""
    twins = []
    for box, value in pairs:
        if box:
            twins.append((box[0], value))
        else:
            box.append(value)
    unite(root, twins)


def unite(root: Any, twins: Iterable[tuple[Any, Any]]) -> None:
    """For each `(kept, other)`, makes the two one object, with `kept` wherever `root` reaches `other`."""
    pairs = [(kept, other) for kept, other in twins if kept is not other and type(kept) is type(other)]
    replacements = {id(other): kept for kept, other in pairs if not is_model(kept) or _merge(kept, other)}
    if not replacements:
        return
    survey = Survey(root)
    holders = [holder for holder in survey.holders() if identity(holder) in survey.contents]
    # With this memo, `deepcopy` makes only tuples, methods and the like anew.
    memo = {id(x): x for holder in holders for x in survey.contents[identity(holder)]}
    memo = {key: x for key, x in memo.items() if not (is_frozen(x) and survey.holds(x))} | replacements
    for holder in (holder for holder in holders if not is_frozen(holder)):
        content = survey.contents[identity(holder)]
        for name, value in content.attributes.items():
            if name != "__closure__" and (new := copy.deepcopy(value, memo)) is not value:
                put(holder, name, new)
        items = [copy.deepcopy(item, memo) for item in content.items or ()]
        if any(new is not old for new, old in zip(items, content.items or (), strict=True)):
            put(holder, None, items)
        if is_model(holder):
            content.fixed.update({name: copy.deepcopy(value, memo) for name, value in content.fixed.items()})


def _merge(kept: Any, other: Any) -> bool:
    """Gives two copies of a model one `__dict__`, so that even what cannot be made to let go of one sees both."""
    if identity(kept) == identity(other):
        return True
    if kept._is_tied() and other._is_tied():
        warnings.warn(
            f"a {type(kept).__name__} that was held in two places is two equal ones in the copy, since both holders "
            "took its variables or gave it a loss; put the object that made it before the one that was given it",
            stacklevel=2,
        )
        return False
    source, follower = (kept, other) if kept._is_tied() else (other, kept)
    origin(source).repeats += origin(follower).repeats + (origin(follower).arrival is not None)
    for name in vars(follower).keys() - vars(source).keys() - set(source._remade_attributes):
        vars(source)[name] = vars(follower)[name]  # such as a way back to its holder
    object.__setattr__(follower, "__dict__", vars(source))
    for name, value in (content_of(source) or Content({})).attributes.items():  # its slots
        put(follower, name, value)
    return True
