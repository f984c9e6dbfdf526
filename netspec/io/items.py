"""The named objects of one checkpoint: their record, and their restore, all or none."""

import contextlib
from collections.abc import Mapping
from typing import Any

from netspec.copies.attributes import ABSENT
from netspec.copies.contents import word
from netspec.copies.stateful import is_model
from netspec.core import formats, registry
from netspec.core.errors import NetspecError, expected, printable, show, unknown
from netspec.io.container import Tensors
from netspec.io.formats.old_checkpoints import OldRestore
from netspec.io.kinds import KINDS, kind_of
from netspec.io.kinds.base import Accessed, Node, Place, Unholdable
from netspec.io.reading import FileReader
from netspec.io.writing import FileWriter
from netspec.specs import limits


def describe(objects: Mapping[str, Any], writer: FileWriter) -> Node:
    """The record of these objects. Their arrays go to `writer.tensors`."""
    record: Node = {"items": {}, "spoilt": [], "own_names": writer.own_names()}
    name = ""
    try:
        with registry.meaning(record["own_names"]):
            for name, value in objects.items():
                if not isinstance(name, str):
                    raise expected("text as the name of an object", name)
                count = len(writer.spoilt)
                record["items"][name] = writer.write(value, Place(None, word(name)))
                record["spoilt"] += [name] if len(writer.spoilt) > count else []
            writer.finish()
    except Unholdable as error:
        item = next(
            (other for other in objects if error.place.prefix.partition("/")[0] == word(other)),
            name,
        )
        raise _refusal(item, error) from None
    return record | {"models": writer.entries}


def _refusal(item: str, error: Unholdable) -> NetspecError:
    within = printable(error.place.name.removeprefix(word(item)).removeprefix("/"))
    if error.place.owner is not None:
        return NetspecError(
            f"cannot checkpoint {show(item)}: the attribute {within}: {error}; {error.way_out}"
        )
    return NetspecError(
        f"cannot checkpoint {show(item)}: {f'at {within[:200]}, ' if within else ''}{error}"
    )


def restore(record: Node, tensors: Tensors, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given objects restored, or with none given, all of them built anew."""
    wanted = dict(given) or dict.fromkeys(record["items"], ABSENT)
    for name in wanted.keys() - record["items"].keys():
        raise NetspecError(
            f"cannot restore {show(name)}: {unknown('object', name, record['items'])}"
        )
    restored = {}
    with formats.reading(record["format_version"]), contextlib.ExitStack() as stack:
        is_old = formats.is_reading_old()
        if not is_old:
            stack.enter_context(registry.meaning(record["own_names"]))
        run = OldRestore(record) if is_old else _Restore(record, tensors, in_place=bool(given))
        try:
            for name, value in wanted.items():
                with run.reader.restoring(name):
                    run.prepare(name, value)
            for name, value in wanted.items():
                with run.reader.restoring(name):
                    restored[name] = run.restore(name, value)
                    _require_in_place(value, restored[name])
            run.reader.finish()
        except BaseException:
            run.reader.undo()
            raise
    return restored


def _require_in_place(given: Any, restored: Any) -> None:
    """Data may make way for other data. A caller who gave a model or an optimizer goes on using that one."""
    kind = None if given is ABSENT or is_model(given) else kind_of(given)
    must_stay = (
        is_model(given) or isinstance(kind, Accessed) or kind in (KINDS["variable"], KINDS["keras"])
    )
    if must_stay and restored is not given:
        raise NetspecError(
            f"it was {show(restored)}, which the given {show(given)} cannot be made into"
        )


class _Restore:
    """Restores the items of a checkpoint of the present format."""

    def __init__(self, record: Node, tensors: Tensors, in_place: bool) -> None:
        self._items = record["items"]
        size = sum(tensor.size for tensor in tensors.values())
        self.reader = FileReader(record, tensors, max(limits.PARAMS, size), in_place)

    def prepare(self, name: str, given: Any) -> None:
        """The given models are all assigned before any is filled, since one may hold another."""
        node = self._items[name]
        if isinstance(node, dict) and node["kind"] == "model" and given is not ABSENT:
            self.reader.locator.assign(node["name"], given)

    def restore(self, name: str, given: Any) -> Any:
        return self.reader.read(self._items[name], given)
