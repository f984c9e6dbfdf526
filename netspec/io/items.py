"""The named objects of one checkpoint, its *items*: their record, and their restore, all or none.

`Checkpoints` sees to the directory and the files, and calls this for what is in them.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from netspec.copies.attributes import ABSENT
from netspec.copies.key_paths import format_key
from netspec.copies.stateful import is_model
from netspec.core import formats, registry
from netspec.core.errors import NetspecError, expected, printable, show, unknown
from netspec.io.formats.old_checkpoints import OldItemReader
from netspec.io.kinds import kind_of
from netspec.io.kinds.base import Place, Unholdable
from netspec.io.reading import FileReader
from netspec.io.schema import Record, Tensors
from netspec.io.writing import FileWriter
from netspec.specs import limits


def record_of(step: int, objects: Mapping[str, Any], writer: FileWriter) -> Record:
    """The record of a checkpoint of these objects. Their arrays go to `writer.tensors`."""
    own_names = writer.inventory.own_names()
    record: Record = {"step": step, "items": {}, "spoilt": [], "own_names": own_names}
    name = ""
    try:
        with registry.meaning(own_names):
            for name, value in objects.items():
                if not isinstance(name, str):
                    raise expected("text as the name of an object", name)
                spoilt_before = len(writer.spoilt)
                record["items"][name] = writer.write(value, Place(None, format_key(name)))
                if len(writer.spoilt) > spoilt_before:
                    record["spoilt"].append(name)
            record["models"] = writer.finish()
    except Unholdable as error:
        raise _refusal(error, objects, being_written=name) from None
    return record


def _refusal(error: Unholdable, objects: Mapping[str, Any], being_written: str) -> NetspecError:
    """The error for the caller, which names the item and the place in it."""
    # A model that two items share is named after one of them, which may not be the present one.
    first_word = error.place.prefix.partition("/")[0]
    item = next((name for name in objects if format_key(name) == first_word), being_written)
    within = printable(error.place.name.removeprefix(format_key(item)).removeprefix("/"))
    if error.place.owner is not None:
        problem = f"the attribute {within}: {error}; {error.way_out}"
    elif within:
        problem = f"at {within[:200]}, {error}"
    else:
        problem = str(error)
    return NetspecError(f"cannot checkpoint {show(item)}: {problem}")


class _ItemReader(Protocol):
    """Restores the items of a checkpoint of one format. `given` is the caller's, or ABSENT."""

    reader: FileReader

    def prepare(self, name: str, given: Any) -> None:
        """Runs for each item before any is restored, since one item may hold another."""

    def restore(self, name: str, given: Any) -> Any:
        """The item's value: `given` itself, if that could be restored in place."""


class _CurrentItemReader:
    """The `_ItemReader` for the format that netspec writes."""

    def __init__(self, record: Record, tensors: Tensors, in_place: bool) -> None:
        self._items = record["items"]
        stored_numbers = sum(tensor.size for tensor in tensors.values())
        self.reader = FileReader(record, tensors, max(limits.PARAMS, stored_numbers), in_place)

    def prepare(self, name: str, given: Any) -> None:
        node = self._items[name]
        if isinstance(node, dict) and node["kind"] == "model" and given is not ABSENT:
            self.reader.locator.assign(node["name"], given)

    def restore(self, name: str, given: Any) -> Any:
        return self.reader.read(self._items[name], given)


def restore(record: Record, tensors: Tensors, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given objects restored. An item that is given as ABSENT is built anew.

    With none given, all the items are built anew.
    """
    wanted = dict(given) or dict.fromkeys(record["items"], ABSENT)
    for name in wanted:
        if name not in record["items"]:
            problem = f"the checkpoint lacks it; {unknown('object', name, record['items'])}"
            raise NetspecError(f"cannot restore {show(name)}: {problem}")
    in_place = any(value is not ABSENT for value in wanted.values())
    with formats.reading(record["format_version"]):
        if formats.is_reading_old():
            return _restore_all_or_none(OldItemReader(record), wanted)
        with registry.meaning(record["own_names"]):
            items = _CurrentItemReader(record, tensors, in_place)
            return _restore_all_or_none(items, wanted)


def _restore_all_or_none(items: _ItemReader, wanted: Mapping[str, Any]) -> dict[str, Any]:
    restored = {}
    try:
        for name, given in wanted.items():
            with items.reader.restoring(name):
                items.prepare(name, given)
        for name, given in wanted.items():
            with items.reader.restoring(name):
                restored[name] = items.restore(name, given)
                if _must_stay(given) and restored[name] is not given:
                    raise NetspecError(
                        f"it was {show(restored[name])}, "
                        f"which the given {show(given)} cannot be made into"
                    )
        items.reader.finish()
    except BaseException:
        items.reader.undo()
        raise
    return restored


def _must_stay(given: Any) -> bool:
    """Whether the caller goes on using this very object, as with a model. Data may be replaced."""
    if given is ABSENT:
        return False
    if is_model(given):
        return True
    kind = kind_of(given)
    return kind is not None and kind.must_stay
