"""A model's record in a pickle, and the model from that record. `copy.deepcopy` goes the same way.

Stored pickles name `construct_early` in this module: it must stay here, and keep its meaning.
"""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

from netspec.core import formats, pickling
from netspec.core.copies import changes, format1, hooks
from netspec.core.copies.birth import Birth, unharmed
from netspec.core.copies.contents import is_code, is_frozen
from netspec.core.copies.hooks import PICKLE_VERSION
from netspec.core.copies.outline import warn_of_fresh
from netspec.core.copies.sharing import claim, tag_of
from netspec.core.copies.survey import Survey, Way, text
from netspec.core.errors import LoadError, show
from netspec.core.stateful import held, identity, is_model, origin

Record = dict[str, Any]


def record_of(model: Any, tags: list[Any] | None = None) -> Record:
    """`tags`, for a pickler: it gets the arguments of an `Arrival`."""
    record: Record = {"version": PICKLE_VERSION, "arguments": pickling.packed(model._init_arguments)}
    birth: Birth | None = None if model._stateless else birth_of(model)
    if birth is None:
        return record | {"state": {}}
    now = birth.look_again(model)
    parts = {birth.survey.way_to(part): part for part in birth.parts.values() if part in now}
    with held([model, *parts.values()]):
        record["state"] = pickling.detached(model._get_state())
        if birth.parts:
            record["parts"] = dict.fromkeys(map(birth.survey.way_to, birth.parts.values()))
            record["parts"] |= {way: pickling.detached(part._get_state()) for way, part in parts.items()}
    if constants := birth.constants(model):
        record["constants"] = constants
    late: Record = {}
    if found := birth.changes(model, now):
        late["changes"] = changes.pack(model, now, found, functools.partial(birth.renews, now))
    if own := {way: hooks.own_state(part) for way, part in parts.items() if hooks.has_hooks(part)}:
        late["hooks"] = own
    if tags is not None:
        tags += [{way: tag_of(part) for way, part in parts.items()}, holder_tags(model, now)]
        if late:
            late = {"early": _Early(model, record), **late}
    return record | late


def birth_of(model: Any) -> Birth:
    """A model that its own `__setstate__` filled had no constructor. What it holds now is all that is known."""
    if origin(model).birth is None:
        origin(model).birth = Birth(model, None)
    return origin(model).birth


def holder_tags(model: Any, now: Survey) -> dict[Way, Any]:
    """For the containers of models, which another model may hold too."""
    holders = filter(now.holds, birth_of(model).owned(model, now))
    return {now.way_to(holder): tag_of(holder) for holder in holders if _can_be_shared(holder)}


def tagged_holders(model: Any, tags: dict[Way, Any]) -> Iterator[tuple[Any, Any]]:
    """Each of `holder_tags`, as it arrived, with the copy's container."""
    if tags:
        now = birth_of(model).look_again(model)
        for way, tag in tags.items():
            with contextlib.suppress(KeyError):  # it was left out
                yield tag, now.find(model, way)


def _can_be_shared(holder: Any) -> bool:
    return not (is_model(holder) or is_frozen(holder) or is_code(holder) or isinstance(holder, types.CellType))


class _Early:
    """Has a model constructed before the rest of its record is unpickled, where others may be given it or its parts."""

    def __init__(self, model: Any, record: Record) -> None:
        self._arguments = model, record

    def __reduce__(self) -> tuple[Any, ...]:
        return construct_early, self._arguments


def construct_early(model: Any, record: Record) -> None:
    if not origin(model).repeats:
        with formats.reading(record["version"]):
            _construct(model, record)


def arrive(model: Any, record: Record) -> None:
    """Makes an empty object the model that `record` describes."""
    if record.get("version") not in range(1, PICKLE_VERSION + 1):
        raise LoadError(
            f"this pickle of a {type(model).__name__} has format version {show(record.get('version'))}, "
            f"and this netspec reads up to version {PICKLE_VERSION}; upgrade netspec"
        )
    if record.get("blank"):
        return
    if model._stateless:
        model._construct(pickling.unpacked(record["arguments"]))
    elif origin(model).repeats:
        origin(model).repeats -= 1
    else:
        _complete(model, record)


def _complete(model: Any, record: Record) -> None:
    arrival = origin(model).arrival or pickling.Arrival()
    if not arrival.constructed:
        _construct(model, record)
    if "changes" in record:
        changes.apply(model, record["changes"])
    for way, state in reversed(record.get("hooks", {}).items()):
        hooks.set_own_state(changes.made_at(model, way), state)
    claim(model, [*_tagged_parts(model, arrival), *tagged_holders(model, arrival.holders)])
    origin(model).arrival = None


def _construct(model: Any, record: Record) -> None:
    arguments, state = pickling.unpacked(record["arguments"]), pickling.unpacked(record["state"])
    with contextlib.nullcontext() if type(model).__module__.startswith("netspec.") else unharmed(arguments):
        model._construct(arguments)
    if record["version"] == 1:
        states = format1.states(model, state)
    else:
        states = [(changes.made_at(model, way), x) for way, x in record.get("parts", {}).items() if x is not None]
        states.append((model, state))
    if len({identity(part) for part, _ in states}) < len(states) and record["version"] > 1:
        raise LoadError(
            f"the constructor of this {type(model).__name__} now makes one model where it had made two; "
            "it must put its models in the same places each time"
        )
    changes.restore_constants(model, record.get("constants", {}))
    for part, own in states:
        part._set_state(pickling.unpacked(own))
    birth, covered = birth_of(model), {identity(part) for part, _ in states}
    rest = {birth.survey.way_to(part): part for key, part in birth.parts.items() if key not in covered}
    warn_of_fresh({text(way): part for way, part in rest.items() if way not in record.get("parts", ())})
    if arrival := origin(model).arrival:
        arrival.constructed = True
        claim(model, _tagged_parts(model, arrival))


def _tagged_parts(model: Any, arrival: pickling.Arrival) -> list[tuple[Any, Any]]:
    return [(tag, changes.made_at(model, way)) for way, tag in arrival.parts.items()]
