"""Reads the pickles of formats 1 and 2.

Those hold no attributes. The constructor always runs, and the record then gives the state of each
part, by its key path. Format 2 adds the later changes to the containers that hold models.

A part that is also pickled elsewhere has a tag, as in format 3. But a constructor does not take
the part that came first: it makes its own, and `old_twins.py` then merges the two.

Such pickles name `new`, `builtin`, `revive` and `construct_early`: see `module_names.py`.
"""

from collections.abc import Iterable
from typing import Any, TypedDict

from netspec.copies import pickling, records
from netspec.copies.attributes import ABSENT, is_ours, set_attribute
from netspec.copies.contents import refill
from netspec.copies.key_paths import children, format_path, is_no_model, put, walk
from netspec.copies.notes import is_older, made_by, parts_of
from netspec.copies.origins import KeyPath
from netspec.copies.pickling import Tag
from netspec.copies.pickling import builtin as builtin
from netspec.copies.pickling import revive as revive
from netspec.copies.rerun import construct_from, construct_harmlessly
from netspec.copies.stateful import State, Stateful, identity, is_model, live_variables, set_state
from netspec.core import formats
from netspec.core.errors import LoadError, show
from netspec.core.nests import ATOMS
from netspec.core.signature import Arguments
from netspec.io.formats.old_parts import nested_states, warn_of_fresh
from netspec.io.formats.old_twins import progress_of, unite


class OldRecord(TypedDict, total=False):
    """What `__getstate__` gave in these formats. Format 1 has only the first three entries.

    Attributes:
        parts: The state of each part. None for one that is only to be located.
        constants: The numbers and text that the constructor put beside a model.
        changes: What happened to the holders of models since: a cloudpickle, and its references.
        hooks: What the own `__getstate__` of a part's class added.
        blank: Set if the record only carries what a class's own `__getstate__` added.
    """

    version: int
    arguments: Arguments
    state: State
    parts: dict[KeyPath, State | None]
    constants: dict[KeyPath, Any]
    changes: tuple[bytes, list[tuple[Any, ...]]]
    hooks: dict[KeyPath, Any]
    blank: bool


def new(
    cls: Any,
    tag: Tag | None = None,
    parts: dict[KeyPath, Tag] | None = None,
    holders: dict[KeyPath, Tag] | None = None,
) -> Any:
    """As `pickling.new`. Format 2 also gives the tags of the parts, and of what holds them."""
    if not isinstance(tag, list):  # a description, or format 1
        return pickling.new(cls)
    was_made_by_another = bool(tag)
    model = pickling.new(cls, tag)
    if parts is None:
        return model
    progress = progress_of(model)
    if was_made_by_another:
        progress.repeats += 1
    else:
        progress.parts = parts
        progress.holders = holders or {}
    return model


def construct_early(model: Stateful, record: OldRecord) -> None:
    """Constructs a model before the rest of its record, where others may be given its parts."""
    if not progress_of(model).repeats:
        _construct(model, record)


def arrive(model: Stateful, record: OldRecord) -> None:
    """Makes an empty object the model that `record` describes."""
    if record.get("blank"):
        return
    if not is_model(model):
        with formats.reading(record["version"]):
            construct_from(model, pickling.unpacked(record["arguments"]))
        return
    progress = progress_of(model)
    if progress.repeats:
        progress.repeats -= 1
        return
    if progress.made is None:
        _construct(model, record)
    hooked = [(_made_at(model, path), state) for path, state in record.get("hooks", {}).items()]
    if "changes" in record:
        _apply_changes(model, record["changes"][0], record["changes"][1])
    for part, state in reversed(hooked):
        records.set_attributes_state(part, state)
    holders = [(tag, _follow(model, path)) for path, tag in progress.holders.items()]
    present_holders = [(tag, holder) for tag, holder in holders if holder is not ABSENT]
    _claim(model, progress.tagged_parts() + present_holders)
    progress.finish()


def _construct(model: Stateful, record: OldRecord) -> None:
    """Runs the constructor, and gives the model and each of its parts the stored state."""
    arguments = pickling.unpacked(record["arguments"])
    with formats.reading(record["version"]):
        if is_ours(type(model)):
            construct_from(model, arguments)
        else:
            construct_harmlessly(model, arguments)

    stored = record.get("parts", {})
    made = {path: _made_at(model, path) for path, state in stored.items() if state is not None}
    states = _states(model, record, made)
    _restore_constants(model, record.get("constants", {}))
    for part, state in states:
        set_state(part, pickling.unpacked(state))

    known = {identity(part) for part, _ in states}
    known |= {identity(_follow(model, path)) for path in stored}
    fresh = {path: part for path, part in parts_of(model).items() if identity(part) not in known}
    warn_of_fresh({format_path(path): part for path, part in fresh.items()})

    progress = progress_of(model)
    progress.made = made
    _claim(model, progress.tagged_parts())


def _states(
    model: Stateful, record: OldRecord, made: dict[KeyPath, Stateful]
) -> list[tuple[Stateful, Any]]:
    """The model and each part, with its stored state."""
    own_state = pickling.unpacked(record["state"])
    if record["version"] == 1:
        return nested_states(model, own_state)
    states = [(part, record["parts"][path]) for path, part in made.items()]
    states.append((model, own_state))
    if len({identity(part) for part, _ in states}) < len(states):
        raise LoadError(
            f"the constructor of this {type(model).__name__} now makes one model where it had made "
            "two; it must put its models in the same places each time"
        )
    return states


def _follow(root: object, path: KeyPath) -> Any:
    """What lies at `path`, or `ABSENT`. Unlike today's paths, these may lead to internals."""
    for label in path:
        internals = vars(root) if is_model(root) else {}
        root = children(root).get(label, internals.get(label[1:], ABSENT))
    return root


def _made_at(model: Stateful, path: KeyPath) -> Any:
    """What the constructor left at `path`. It raises if there is nothing."""
    made = progress_of(model).made or {}
    value = made[path] if path in made else _follow(model, path)
    if value is ABSENT:
        raise LoadError(
            f"the stored {type(model).__name__} has {show(format_path(path))}, which its "
            "constructor no longer makes; has the class changed?"
        )
    return value


def _restore_constants(model: Stateful, constants: dict[KeyPath, Any]) -> None:
    """Puts back the stored numbers and text, which the constructor may have drawn at random."""
    for path, stored in constants.items():
        made = _follow(model, path)
        if type(made) not in ATOMS or repr(made) == repr(stored):
            continue
        holder = _follow(model, path[:-1])
        if isinstance(holder, tuple | frozenset | set):  # it must be made anew, and replaced
            items = (children(holder) | {path[-1]: stored}).values()
            make = getattr(holder, "_make", type(holder))  # a named tuple has `_make`
            unite(model, [(make(items), holder)])
        else:
            put(holder, path[-1], stored)


def _apply_changes(model: Stateful, payload: bytes, references: list[tuple[Any, ...]]) -> None:
    """Each change is a holder, the name of an attribute or None for its items, and the content."""

    def resolve(kind: str, value: Any, name: str = "") -> Any:
        if kind == "variable":  # `value` is a reference to its model
            return live_variables(resolve(*value), make=True)[name]
        if kind == "renewed":  # `value` is a path
            return _made_at(model, value)
        return pickling.unpacked(value)

    shared = _shared_with_others(model)
    objects = [resolve(*reference) for reference in references]
    for holder, name, content in pickling.loads(payload, objects):
        if id(holder) in shared:
            continue
        if name is None:
            refill(holder, content)
        else:
            set_attribute(holder, name, content)


def _shared_with_others(model: Stateful) -> set[int]:
    """The ids of what another object's constructor left too, which is not this copy's to change."""
    singletons = [x for x in made_by(model).values() if not is_model(x) and is_older(x, model)]
    return {id(value) for _, value in walk(singletons, is_no_model) if not is_model(value)}


def _claim(root: Stateful, tagged: Iterable[tuple[Tag, Any]]) -> None:
    """Puts each of `root`'s objects into its tag. If another came first, `root` gets that one."""
    twins = []
    for tag, value in tagged:
        if tag:
            twins.append((tag[0], value))
        else:
            tag.append(value)
    unite(root, twins)
