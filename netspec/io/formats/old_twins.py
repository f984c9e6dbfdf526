"""Makes one object of two that were one when they were stored in format 1 or 2.

A model that is both a part of one object and held by another arrives twice: once from the pickle
or the file, and once from the constructor that runs again.
"""

import warnings
import weakref
from collections.abc import Iterable
from typing import Any

from netspec.copies.attributes import attributes_of, own_attributes, set_attribute
from netspec.copies.origins import KeyPath, Origin, origin
from netspec.copies.pickling import Tag
from netspec.copies.replacing import replace_everywhere
from netspec.copies.stateful import Stateful, identity, is_constructed, is_model, live_variables


class Progress:
    """How far one model has come in a pickle of format 2.

    Attributes:
        parts: The tag of each model that its constructor makes, by path.
        holders: Likewise for the containers that hold models.
        made: Those models themselves, once the constructor has run.
        repeats: How many more records of it the pickle has. They are skipped, since its maker's
            record has served for them.
    """

    def __init__(self) -> None:
        self.parts: dict[KeyPath, Tag] = {}
        self.holders: dict[KeyPath, Tag] = {}
        self.made: dict[KeyPath, Stateful] | None = None
        self.repeats = 0

    def tagged_parts(self) -> list[tuple[Tag, Any]]:
        """Each part's tag, with the part that the constructor made."""
        made = self.made or {}
        return [(tag, made[path]) for path, tag in self.parts.items()]

    def finish(self) -> None:
        """Lets go of the objects, once the model's record has been read."""
        self.parts = {}
        self.holders = {}
        self.made = None


_progress = weakref.WeakKeyDictionary[Origin, Progress]()  # merged models share their `Origin`


def progress_of(model: Stateful) -> Progress:
    return _progress.setdefault(origin(model), Progress())


def unite(root: object, twins: Iterable[tuple[Any, Any]]) -> None:
    """For each `(kept, other)`, puts `kept` wherever `root` reaches `other`."""
    replacements = {}
    for kept, other in list(twins):
        if kept is other or type(kept) is not type(other):
            continue
        if not is_model(kept) or _merge(kept, other):
            replacements[id(other)] = kept
    replace_everywhere(root, replacements)


def _merge(kept: Stateful, other: Stateful) -> bool:
    """Gives two copies of a model one `__dict__`, and returns whether that could be done.

    Then even a holder that cannot be made to let go of `other` sees the same values.
    """
    if identity(kept) == identity(other):
        return True
    if _is_tied(kept) and _is_tied(other):
        warnings.warn(
            f"a {type(kept).__name__} that was held in two places is two equal ones here, since "
            "both holders took its variables or gave it a loss",
            stacklevel=2,
        )
        return False
    if _is_tied(kept):
        _share_attributes(source=kept, follower=other)
    else:
        _share_attributes(source=other, follower=kept)
    return True


def _share_attributes(source: Stateful, follower: Stateful) -> None:
    """Has `follower` use the `__dict__` of `source`."""
    awaits_its_record = origin(follower) in _progress and not is_constructed(follower)
    progress_of(source).repeats += progress_of(follower).repeats + int(awaits_its_record)
    for name, value in own_attributes(follower).items():
        vars(source).setdefault(name, value)  # such as a reference back to its holder
    object.__setattr__(follower, "__dict__", vars(source))
    for name, value in attributes_of(source).items():  # for the sake of any slots
        set_attribute(follower, name, value)


def _is_tied(model: Stateful) -> bool:
    """Whether something outside may refer to its internals, which then cannot be exchanged."""
    has_loss = vars(model).get("_attached") is not None
    return has_loss or bool(live_variables(model))
