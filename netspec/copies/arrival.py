"""Fills an empty object from a model's record in a pickle: `__setstate__`.

`records.py` writes the record. A worker that only loads a policy needs nothing more than this.

A record is the dict that `__getstate__` gave. A model's "notes" are its `Origin`: which objects its
constructor left in its attributes, and a checksum of each. "Internals" are the attributes that
netspec's own code sets, such as a policy's layers. They are never pickled, so a class that has them
must run its constructor on loading.
"""

from collections.abc import Callable
from typing import Any

from netspec.copies import pickling
from netspec.copies.attributes import Attributes, has_internals, is_ours, set_own_attributes
from netspec.copies.origins import Origin, origin
from netspec.copies.rerun import Call, Remade, construct, construct_from
from netspec.copies.stateful import State, Stateful, is_constructed, set_arguments
from netspec.core import formats
from netspec.core.errors import LoadError, show


class Record(Call, total=False):
    """What `Serializable.__getstate__` gives. A pickler loads its entries in this order.

    Attributes:
        rerun: It is written as a `Rerun`. It is loaded as a `Remade` if the constructor had to run
            for the attributes' sake, and as None otherwise.
        attributes: The attributes that the user's code has set.
        origin: The notes on the constructor, for a class of the user's.
        membership: For a member of a group, its place there and its values.
        state: What `_get_state` gave. It and the `Call` are missing from a clone's record.
        end: Tells the writer that the record is done. Arrives as None.
    """

    version: int
    rerun: Any
    attributes: Attributes
    origin: Origin
    membership: Any
    state: State
    end: object


def version_of(model: Stateful, record: Record) -> int:
    """The record's format version. It raises for one that this netspec cannot read."""
    version = record.get("version", 0)
    if version not in range(1, formats.FORMAT_VERSION + 1):
        raise LoadError(
            f"this pickle of a {type(model).__name__} has format version {show(version)}, "
            f"and this netspec reads up to version {formats.FORMAT_VERSION}; upgrade netspec"
        )
    return int(version)


def arrive(model: Stateful, record: Record) -> None:
    """Fills `model` from the record: first its arguments, then its state, then its attributes.

    One of netspec's stateless objects, such as a space, only has its constructor called.
    """
    is_our_class = is_ours(type(model))
    if model._stateless and is_our_class:
        construct_from(model, pickling.unpacked(record["arguments"]))
        return
    if "arguments" in record:
        needs_constructor = has_internals(type(model))
        has_own_notes = needs_constructor or is_constructed(model)  # a constructor takes notes
        _construct_or_store_arguments(model, record, needs_constructor)
        if "origin" in record:
            _merge_stored_origin(model, record["origin"], has_own_notes)
    if "membership" in record:
        model._adopt_membership(record["membership"])
    if "state" in record:
        model._set_state(pickling.unpacked(record["state"]))
    if "attributes" in record or not (model._stateless or is_our_class):
        set_own_attributes(model, record.get("attributes", {}))


def _construct_or_store_arguments(model: Stateful, record: Record, needs_constructor: bool) -> None:
    """Runs the constructor on the record's arguments if it is needed, or else only keeps them."""
    if not needs_constructor:
        set_arguments(model, pickling.unpacked(record["arguments"]))
    elif not isinstance(record.get("rerun"), Remade):  # a `Remade` shows that it has run already
        construct(model, record)


def _merge_stored_origin(model: Stateful, stored: Origin, has_own_notes: bool) -> None:
    """Merges `stored`, the original's `Origin` from the pickle, into the copy's own.

    `has_own_notes` says that the copy's constructor has run and taken its own checksums, which then
    stay. Otherwise the copy gets the original's.
    """
    notes = origin(model)
    # The objects that arrived take the places of those that the constructor made, if it ran.
    notes.objects = notes.objects | stored.objects
    if not has_own_notes:
        notes.fingerprints = stored.fingerprints
        notes.kept = stored.kept
        notes.turns = stored.turns


def may_share_internals(model: Stateful, record: Record) -> bool:
    """Whether the record's attributes may refer to another model's internals, such as its layers.

    They may if the record came straight from that model's `__getstate__`, as in `copy.copy`.
    """
    was_pickled = isinstance(record.get("rerun"), Remade | None)
    return not was_pickled and "arguments" in record and has_internals(type(model))


arrive_from_old_format: Callable[[Stateful, Any], None]
"""The same as `arrive`, for formats 1 and 2. `io/formats`, which has that reader, sets it."""

attributes_from_old_format: Callable[[object, dict[str, Any]], dict[str, Any]]
"""Converts the attributes of a `Population` or `FlatObjective` from a pickle of formats 1 and 2.

`io/formats` sets this too.
"""
