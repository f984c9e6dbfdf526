"""The inputs and outputs of a file or a module from which a network was imported.

A network's layers take float32 rows with the batch axis first. A file may have other dtypes, a
batch axis in second place or none at all, and names that are no layer's. A `Port` says how one of
its arrays relates to a layer. `predict` goes by the ports, and so does the export that takes the
file's place.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import at, expected
from netspec.core.kinds import COUNT, NAME, Kind, is_list, one_of, optional, tuple_of
from netspec.engine.signatures import Declaration

Length = int | str | None
"""The length of an axis as a file declares it: a number, or a name or None if it is free."""

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ("float16", "float32", "float64", "bool", *_INTEGERS)

LARGEST_EXACT_INTEGER = 2**24  # in float32


@dataclass(frozen=True)
class Port(Declaration):
    """One input or output of the original.

    Attributes:
        layer: The layer that takes or gives its rows. None for an input that nothing reads.
    """

    layer: str | None = None

    @property
    def holds_floats(self) -> bool:
        return np.dtype(self.dtype).kind == "f"


class Interface(NamedTuple):
    """All that a caller of the original relies on.

    Attributes:
        left_out: The original's outputs that the network lacks, each with the reason.
        metadata: The texts that the file held beside its graph.
    """

    inputs: list[Port]
    outputs: list[Port]
    left_out: dict[str, str]
    metadata: dict[str, str]

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "Interface":
        """Reads what `INTERFACE` has checked."""
        inputs, outputs = (
            [Port(**port | {"shape": tuple(port["shape"])}) for port in data[side]]
            for side in ("inputs", "outputs")
        )
        return Interface(inputs, outputs, dict(data["left_out"]), dict(data["metadata"]))

    def to_data(self) -> dict[str, Any]:
        """As plain data, which is how specs and pickles hold it."""
        data = self._asdict()
        for side in ("inputs", "outputs"):
            data[side] = [asdict(port) | {"shape": list(port.shape)} for port in data[side]]
        return data


def _to_fields(value: Any, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    """A mapping with exactly these keys, each of its kind."""
    if not isinstance(value, Mapping) or set(value) != set(kinds):
        raise expected(f"a mapping with the keys {', '.join(kinds)}", value)
    fields = {}
    for key, kind in kinds.items():
        with at(key):
            fields[key] = kind.convert(value[key])
    return fields


def _to_length(value: Any) -> Length:
    return value if value is None or isinstance(value, str) else COUNT.convert(value)


def _to_texts(value: Any) -> dict[str, str]:
    is_mapping = isinstance(value, Mapping)
    if not is_mapping or not all(isinstance(text, str) for item in value.items() for text in item):
        raise expected("a mapping of names to texts", value)
    return dict(value)


_PORT_FIELDS = {
    "name": NAME,
    "layer": Kind(lambda name: None if name is None else NAME.convert(name), {}),
    "dtype": one_of(*DTYPES),
    "shape": tuple_of(Kind(_to_length, {})),
    "batch_axis": optional(COUNT),
}


def _to_port(value: Any) -> dict[str, Any]:
    fields = _to_fields(value, _PORT_FIELDS)
    if fields["batch_axis"] is not None and fields["batch_axis"] >= len(fields["shape"]):
        raise expected(f"a batch_axis within the shape {fields['shape']}", fields["batch_axis"])
    return fields | {"shape": list(fields["shape"])}


def _to_ports(value: Any) -> list[dict[str, Any]]:
    ports = list(tuple_of(Kind(_to_port, {}), 1).convert(value if is_list(value) else [value]))
    names = [port["name"] for port in ports]
    if len(set(names)) < len(names):
        raise expected("names that differ", names)
    return ports


_FIELDS = {
    "inputs": Kind(_to_ports, {}),
    "outputs": Kind(_to_ports, {}),
    "left_out": Kind(_to_texts, {}),
    "metadata": Kind(_to_texts, {}),
}

INTERFACE = Kind(lambda value: _to_fields(value, _FIELDS), {"type": "object"})
