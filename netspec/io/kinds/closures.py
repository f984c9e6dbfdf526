"""The variables of a closure that a constructor made, such as a counter or a log.

A file holds no function: the reader's constructor makes the closure again. The file only has those
of its variables that are plain data and have changed since. `entries` looks for them.
"""

import types
from typing import Any, TypedDict

from netspec.copies.attributes import ABSENT, attributes_of
from netspec.copies.contents import is_flat_data
from netspec.copies.fingerprints import fingerprint_of
from netspec.copies.origins import origin
from netspec.core.errors import NetspecError
from netspec.io.kinds.base import Kind, Place, Reader, Writer
from netspec.io.schema import Birthplace, HasBirthplace, Stored


class CellFields(TypedDict):
    like: HasBirthplace  # the function
    index: int  # in its `__closure__`
    state: Stored


class Cell(Kind[CellFields]):
    """No value is of this kind. Its nodes come from `write_changed_cells`."""

    name = "cell"
    has_identity = False

    def takes(self, value: Any) -> bool:
        return False

    def read(self, node: CellFields, existing: Any, reader: Reader) -> Any:
        function = reader.made_for(node["like"])
        if type(function) is not types.FunctionType or not function.__closure__:
            return ABSENT
        cell = function.__closure__[node["index"]]
        before = cell.cell_contents
        if not _is_plain_data(before):
            raise NetspecError(
                "a closure's variable is no longer plain data; has the class changed?"
            )
        reader.on_failure(lambda: setattr(cell, "cell_contents", before))
        cell.cell_contents = reader.read(node["state"], before)
        return ABSENT


def write_changed_cells(function: types.FunctionType, place: Place, writer: Writer) -> list[Any]:
    """A node for each changed variable of the function that a constructor left at `place`."""
    fingerprints = origin(place.owner).fingerprints
    birthplace = Birthplace(place.prefix, place.path)
    nodes = []
    for index, cell in enumerate(function.__closure__ or ()):
        cell_place = place.at(".__closure__", f"[{index}]", ".cell_contents")
        value = attributes_of(cell).get("cell_contents", ABSENT)
        original = fingerprints.get(cell_place.path)
        has_changed = original is not None and original != fingerprint_of(value)
        if has_changed and not writer.is_written(value) and _is_plain_data(value):
            fields: CellFields = {
                "like": {"made": birthplace.to_json()},
                "index": index,
                "state": writer.write(value, cell_place),
            }
            nodes.append({"kind": Cell.name, **fields})
    return nodes


def _is_plain_data(value: Any) -> bool:
    """Whether it is a number, text or an array, or a plain container of those."""
    return is_flat_data([value]) or is_flat_data(value)


KINDS = (Cell(),)
