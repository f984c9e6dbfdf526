"""A model from its record in a pickle. It is all that a worker needs in order to load a policy."""

from typing import Any

from netspec.copies import pickling
from netspec.copies.attributes import has_insides, is_ours, set_own_attributes
from netspec.copies.rerun import Remade, construct
from netspec.copies.stateful import is_constructed, origin
from netspec.core import formats
from netspec.core.errors import LoadError, show

Record = dict[str, Any]


def version_of(model: Any, record: Record) -> int:
    version = record.get("version", 0)
    if version not in range(1, formats.FORMAT_VERSION + 1):
        raise LoadError(
            f"this pickle of a {type(model).__name__} has format version {show(version)}, "
            f"and this netspec reads up to version {formats.FORMAT_VERSION}; upgrade netspec"
        )
    return int(version)


def arrive(model: Any, record: Record) -> None:
    """Makes `model` what the record describes."""
    if model._stateless and is_ours(type(model)):
        model._construct(pickling.unpacked(record["arguments"]))
        return
    if "arguments" in record:
        _take_arguments(model, record)
    if "state" in record:
        model._set_state(pickling.unpacked(record["state"]))
    if "attributes" in record or not (model._stateless or is_ours(type(model))):
        set_own_attributes(model, record.get("attributes", {}))


def is_unpickled(model: Any, record: Record) -> bool:
    """False for a record straight from `__getstate__`, if it would give `model` another's insides."""
    is_direct = not isinstance(record.get("rerun"), Remade | None)
    return not (is_direct and "arguments" in record and has_insides(type(model)))


def _take_arguments(model: Any, record: Record) -> None:
    has_run = is_constructed(model)
    if not has_insides(type(model)):
        vars(model)["_init_arguments"] = pickling.unpacked(record["arguments"])
    elif not isinstance(record.get("rerun"), Remade):
        construct(model, record)
    if "origin" in record:
        # The objects that arrived take the places of those that the constructor made, if it ran.
        notes, theirs = origin(model), record["origin"]
        notes.objects = notes.objects | theirs.objects
        if not has_run and not has_insides(type(model)):
            notes.marks = theirs.marks
            notes.kept = theirs.kept
            notes.turns = theirs.turns
