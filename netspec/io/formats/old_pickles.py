"""Reads the pickles of formats 1 and 2.

Those hold no attributes. The constructor always runs, and the record then gives the state of each model
that it made, by the way to it. Format 2 adds the changes since, to the containers that hold models.

Stored pickles name `construct_early` in this module's predecessor: see `module_names`.
"""

import warnings
from collections.abc import Iterable
from typing import Any

from netspec.copies import pickling, records
from netspec.copies.arrival import Record
from netspec.copies.attributes import ABSENT, attributes_of, is_ours, own_attributes, set_attribute
from netspec.copies.birth import is_older, made_by, parts_of
from netspec.copies.contents import entries, places, put, refill, text
from netspec.copies.replacing import replace_everywhere
from netspec.copies.rerun import construct_harmlessly
from netspec.copies.stateful import (
    State,
    Way,
    arguments_of,
    identity,
    is_model,
    live_variables,
    origin,
)
from netspec.core import formats
from netspec.core.errors import LoadError, printable, show
from netspec.core.nests import ATOMS


def construct_early(model: Any, record: Record) -> None:
    """Constructs a model before the rest of its record, where others may be given it or its parts."""
    if not _arrival(model).repeats:
        _construct(model, record)


def arrive(model: Any, record: Record) -> None:
    """Makes an empty object the model that `record` describes."""
    if record.get("blank"):  # it only carries what a class's own `__getstate__` added
        return
    if model._stateless:
        with formats.reading(record["version"]):
            model._construct(pickling.unpacked(record["arguments"]))
        return
    arrival = _arrival(model)
    if arrival.repeats:
        arrival.repeats -= 1
        return
    if arrival.made is None:
        _construct(model, record)
    hooked = [(_made_at(model, way), state) for way, state in record.get("hooks", {}).items()]
    if "changes" in record:
        _apply_changes(model, *record["changes"][:2])
    for part, state in reversed(hooked):
        records.set_attributes_state(part, state)
    holders = [(tag, _find(model, way)) for way, tag in arrival.holders.items()]
    _claim(
        model,
        [*_tagged_parts(model, arrival), *((tag, x) for tag, x in holders if x is not ABSENT)],
    )
    arrival.parts, arrival.holders, arrival.made = {}, {}, None


def _arrival(model: Any) -> pickling.Arrival:
    origin(model).arrival = origin(model).arrival or pickling.Arrival({}, {})
    return origin(model).arrival


def _construct(model: Any, record: Record) -> None:
    arguments, state = pickling.unpacked(record["arguments"]), pickling.unpacked(record["state"])
    with formats.reading(record["version"]):
        model._construct(arguments) if is_ours(type(model)) else construct_harmlessly(
            model, arguments
        )
    stored = record.get("parts", {})
    made = {way: _made_at(model, way) for way, own in stored.items() if own is not None}
    states = [*((made[way], stored[way]) for way in made), (model, state)]
    if record["version"] == 1:
        states = nested_states(model, state)
    elif len({identity(part) for part, _ in states}) < len(states):
        raise LoadError(
            f"the constructor of this {type(model).__name__} now makes one model where it had made two; "
            "it must put its models in the same places each time"
        )
    _restore_constants(model, record.get("constants", {}))
    for part, own in states:
        part._set_state(pickling.unpacked(own))
    known = {identity(part) for part, _ in states} | {identity(_find(model, way)) for way in stored}
    warn_of_fresh(
        {text(way): part for way, part in parts_of(model).items() if identity(part) not in known}
    )
    arrival = _arrival(model)
    arrival.made = made
    _claim(model, _tagged_parts(model, arrival))


def _tagged_parts(model: Any, arrival: pickling.Arrival) -> list[tuple[Any, Any]]:
    return [(tag, (arrival.made or {})[way]) for way, tag in arrival.parts.items()]


def _find(root: Any, way: Way) -> Any:
    """As `contents.find`, but these ways may also lead to a model's insides."""
    for label in way:
        insides = vars(root) if is_model(root) else {}
        root = entries(root).get(label, insides.get(label[1:], ABSENT))
    return root


def _made_at(model: Any, way: Way) -> Any:
    value = (_arrival(model).made or {}).get(way, _find(model, way))
    if value is ABSENT:
        raise LoadError(
            f"the stored {type(model).__name__} has {show(text(way))}, which its constructor no longer makes; "
            "has the class changed?"
        )
    return value


def _restore_constants(model: Any, constants: dict[Way, Any]) -> None:
    """The numbers and text that the constructor put beside a model. It may have drawn them at random."""
    for way, stored in constants.items():
        made = _find(model, way)
        if type(made) in ATOMS and repr(made) != repr(stored):
            _set_constant(model, way, stored)


def _set_constant(root: Any, way: Way, value: Any) -> None:
    holder = _find(root, way[:-1])
    if isinstance(holder, tuple | frozenset | set):
        items = (entries(holder) | {way[-1]: value}).values()
        unite(root, [(getattr(holder, "_make", type(holder))(items), holder)])
    else:
        put(holder, way[-1], value)


def _apply_changes(model: Any, payload: bytes, references: list[Any]) -> None:
    """Each change is a holder, the name of an attribute or None for its items, and the new content."""

    def resolve(kind: str, value: Any, name: str = "") -> Any:
        if kind == "variable":
            return live_variables(resolve(*value), make=True)[name]
        return _made_at(model, value) if kind == "renewed" else pickling.unpacked(value)

    # What another object's constructor left too, such as a singleton, is not this copy's to change.
    singletons = [x for x in made_by(model).values() if not is_model(x) and is_older(x, model)]
    shared = {
        id(x) for _, x in places(singletons, lambda value: not is_model(value)) if not is_model(x)
    }
    for holder, name, value in pickling.loads(
        payload, [resolve(*reference) for reference in references]
    ):
        if id(holder) not in shared:
            refill(holder, value) if name is None else set_attribute(holder, name, value)


def _claim(root: Any, pairs: Iterable[tuple[list[Any], Any]]) -> None:
    """Takes tags, each with the object that `root` has for it. Where another came first, `root` gets that."""
    twins = []
    for tag, value in pairs:
        if tag:
            twins.append((tag[0], value))
        else:
            tag.append(value)
    unite(root, twins)


def unite(root: Any, twins: Iterable[tuple[Any, Any]]) -> None:
    """For each `(kept, other)`, makes the two one object, with `kept` wherever `root` reaches `other`."""
    pairs = [
        (kept, other) for kept, other in twins if kept is not other and type(kept) is type(other)
    ]
    replace_everywhere(
        root,
        {id(other): kept for kept, other in pairs if not is_model(kept) or _merge(kept, other)},
    )


def _merge(kept: Any, other: Any) -> bool:
    """Gives two copies of a model one `__dict__`, so that even what cannot be made to let go of one sees both."""
    if identity(kept) == identity(other):
        return True
    if _is_tied(kept) and _is_tied(other):
        warnings.warn(
            f"a {type(kept).__name__} that was held in two places is two equal ones here, since both holders "
            "took its variables or gave it a loss",
            stacklevel=2,
        )
        return False
    source, follower = (kept, other) if _is_tied(kept) else (other, kept)
    is_on_its_way = origin(follower).arrival is not None and not hasattr(
        follower, "_init_arguments"
    )
    _arrival(source).repeats += _arrival(follower).repeats + is_on_its_way
    for name, value in own_attributes(follower).items():
        vars(source).setdefault(name, value)  # such as a way back to its holder
    object.__setattr__(follower, "__dict__", vars(source))
    for name, value in attributes_of(source).items():  # its slots
        set_attribute(follower, name, value)
    return True


def _is_tied(model: Any) -> bool:
    """Whether something outside may refer to its insides, which then cannot be exchanged."""
    return bool(live_variables(model)) or vars(model).get("_attached") is not None


def warn_of_fresh(models: dict[str, Any]) -> None:
    """For models that a constructor makes, and of which an old format says nothing."""
    if names := [
        name.removesuffix("/") for name, model in models.items() if model._vector_length()
    ]:
        warnings.warn(
            f"nothing was stored for {printable(', '.join(names))}, so the values there are not the stored object's; "
            "its class has changed, or an earlier netspec did not find them",
            stacklevel=3,
        )


# Format 1 held the models under an attribute or argument, or in one list or dict there.


def nested_states(model: Any, state: State) -> list[tuple[Any, State]]:
    """Each model with its own state, from a state of format 1, which has those of its parts nested in it."""
    stored = state.get("parts", {})
    parts = [(part, stored[name]) for name, part in _parts(model).items() if name in stored]
    return [(model, state), *(pair for part, own in parts for pair in nested_states(part, own))]


def format1_models(
    root: Any, with_parts: bool, prefix: str = "", above: tuple[int, ...] = ()
) -> dict[str, Any]:
    """`root` and the models among its arguments, and maybe its parts, by the prefix of their names."""
    found = {prefix: root}
    above = (*above, identity(root))
    for name, model in ((_parts(root) if with_parts else {}) | _arguments(root)).items():
        if identity(model) not in above:
            found |= format1_models(model, with_parts, f"{prefix}{name}/", above)
    return found


def _arguments(model: Any) -> dict[str, Any]:
    return {
        name + key: x
        for name, value in arguments_of(model).items()
        for key, x in _one_level(value).items()
    }


def _parts(model: Any) -> dict[str, Any]:
    given = set(map(identity, _arguments(model).values()))
    found: dict[str, Any] = {}
    for name, value in own_attributes(model).items():
        was_constructed = (f"/{name}",) in origin(model).marks
        if was_constructed and not given.issuperset(map(identity, _one_level(value).values())):
            found |= {name + key: part for key, part in _one_level(value).items()}
    return found


def _one_level(value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key}]": item for key, item in items if is_model(item)}
    return {"": value} if is_model(value) else {}
