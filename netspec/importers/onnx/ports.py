"""Where the rows lie in a file's inputs and outputs.

A file never says which axis is its batch axis. So this module offers its `Reading`s of the declared
shapes, the likeliest first. One is taken only if the network then agrees with the file.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray
from onnx import helper

from netspec.core.errors import show, unknown
from netspec.importers.guards import Unreadable, refusing_damage
from netspec.importers.onnx.drafts import Shape
from netspec.networks.interface import DTYPES, Length, Port

Shapes = Mapping[str, Sequence[int | None]]
"""The user's word on some inputs and outputs: their shapes, with None for the batch axis."""

_ROWS_IF_FREE = 2


class Reading(NamedTuple):
    """One way to find the rows in a file's inputs.

    Attributes:
        inputs: With their batch axes. They have no layers yet.
        rows: How many rows one run of the file takes.
        is_fixed: Whether the file declares that number.
    """

    inputs: list[Port]
    rows: int
    is_fixed: bool


class PortReader:
    """Reads the inputs and outputs of one graph."""

    def __init__(self, graph: onnx.GraphProto, shapes: Shapes) -> None:
        stored = {tensor.name for tensor in graph.initializer}  # old files list those as inputs
        self._inputs = [_port(info) for info in graph.input if info.name not in stored]
        self._outputs = {info.name: info for info in graph.output}
        self._shapes = shapes
        cells = [node for node in graph.node if node.op_type in ("GRU", "LSTM")]
        attributes = [attribute for cell in cells for attribute in cell.attribute]
        self._state_sizes = {x.i for x in attributes if x.name == "hidden_size"}
        self._time_major = {name for cell in cells for name in cell.input[:1]}
        if not self._inputs:
            raise Unreadable("it has no input")

    def readings(self) -> Iterator[Reading]:
        inputs = [self._with_given_shape(port) for port in self._inputs]
        if any(_free_axes(port) for port in inputs):
            inputs = _with_free_batch_axes(inputs)
            yield Reading(inputs, _ROWS_IF_FREE, is_fixed=False)
            return
        rows = self._fixed_batch_size(inputs)
        if rows:
            ports = [self._with_axis_of_length(port, port.shape, rows) for port in inputs]
            yield Reading(ports, rows, is_fixed=True)
        if not rows or (rows > 1 and not self._shapes):
            yield Reading(inputs, 1, is_fixed=True)  # the whole of each input is one row

    def output(self, name: str, reading: Reading, of_one: Shape, result: NDArray[Any]) -> Port:
        """An output's port, from its shape for one row and its value in one run."""
        of_run = result.shape
        port = _port(self._outputs[name], result.dtype.name)
        if reading.rows > 1:
            grown = [axis for axis, n in enumerate(of_run) if of_one[axis : axis + 1] != (n,)]
            is_batched = len(grown) == 1 and len(of_one) == len(of_run) and of_one[grown[0]] == 1
            port = replace(port, batch_axis=grown[0] if is_batched else None)
        elif any(other.batch_axis is not None for other in reading.inputs):
            port = self._with_axis_of_length(port, of_one, 1)
        if len(port.shape) == len(of_run):
            return port
        # The file declares no shape, or a wrong one.
        is_free = [axis == port.batch_axis and not reading.is_fixed for axis in range(len(of_run))]
        lengths = [None if free else n for free, n in zip(is_free, of_run, strict=True)]
        return replace(port, shape=tuple(lengths))

    def check_names(self, outputs: Sequence[str]) -> None:
        names = [*(port.name for port in self._inputs), *outputs]
        for name in self._shapes:
            if name not in names:
                raise Unreadable(f"shapes: {unknown('input or output', name, names)}")

    def _with_given_shape(self, port: Port) -> Port:
        """The input with the user's lengths for its free axes, and the user's batch axis."""
        given = self._shapes.get(port.name)
        if given is None:
            return port
        pairs = list(zip(port.shape, given, strict=False))
        clashes = [isinstance(own, int) and length not in (None, own) for own, length in pairs]
        if len(given) != len(port.shape) or any(clashes) or given.count(None) > 1:
            raise Unreadable(
                f"its input {show(port.name)} has the shape {show(list(port.shape))}, which "
                f"{list(given)} does not fit with at most one None"
            )
        shape = tuple(own if length is None else length for own, length in pairs)
        return replace(port, shape=shape, batch_axis=given.index(None) if None in given else None)

    def _fixed_batch_size(self, inputs: Sequence[Port]) -> int | None:
        """1 if the first input holds one row; or else its first length, if all inputs have it."""
        for port in inputs:
            if port.batch_axis is not None:
                return int(port.shape[port.batch_axis] or 1)
        first = inputs[0].shape
        if self._axis_of_length(inputs[0].name, first, 1) is not None:
            return 1
        if len(first) < 2 or not isinstance(first[0], int) or self._shapes:
            return None
        axes = [self._axis_of_length(port.name, port.shape, first[0]) for port in inputs]
        return None if None in axes else first[0]

    def _with_axis_of_length(self, port: Port, shape: Sequence[Length], rows: int) -> Port:
        given = self._shapes.get(port.name)
        if given is not None:
            return replace(port, batch_axis=given.index(None) if None in given else None)
        return replace(port, batch_axis=self._axis_of_length(port.name, shape, rows))

    def _axis_of_length(self, name: str, shape: Sequence[Length], rows: int) -> int | None:
        """The first axis; but the second for a cell's `[layers, rows, units]` or its sequence."""
        is_of_a_cell = len(shape) == 3 and (
            shape[2] in self._state_sizes
            or name in self._time_major
            or bool(self._state_sizes and shape[0] != rows)
        )
        if is_of_a_cell and shape[1] == rows:
            return 1
        return 0 if shape and shape[0] == rows else None


def _port(info: onnx.ValueInfoProto, dtype_found: str | None = None) -> Port:
    """An input as the file declares it; or an output, which has the dtype that a run has found."""
    is_output = dtype_found is not None
    title = f"its {'output' if is_output else 'input'} {show(info.name)}"
    tensor = info.type.tensor_type
    with refusing_damage(f"{title} is not a tensor of a known type"):
        dtype = dtype_found or helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    if dtype not in DTYPES:
        raise Unreadable(f"{title} is of {dtype}, which is not covered")
    if not is_output and not tensor.HasField("shape"):
        raise Unreadable(f"{title} has no declared shape")
    return Port(info.name, dtype, tuple(map(_length, tensor.shape.dim)), None)


def _length(dim: onnx.TensorShapeProto.Dimension) -> Length:
    is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0  # some tools write -1
    return dim.dim_value if is_fixed else dim.dim_param or None


def _free_axes(port: Port) -> list[int]:
    return [axis for axis, length in enumerate(port.shape) if not isinstance(length, int)]


def _with_free_batch_axes(inputs: Sequence[Port]) -> list[Port]:
    """An input's one free axis is its batch axis. One with none is shared by all rows."""
    for port in inputs:
        if len(_free_axes(port)) > 1:
            example = _example_shape(port)
            raise Unreadable(
                f"its input {show(port.name)} has the shape {show(list(port.shape))}, with several "
                f"free axes; give None for the batch axis and a length for each other, "
                f"as in shapes={show({port.name: example})} (--shapes)"
            )
    return [replace(port, batch_axis=next(iter(_free_axes(port)), None)) for port in inputs]


def _example_shape(port: Port) -> list[Length]:
    """The shape with None for the likeliest batch axis, and 8 for each other free one."""
    free = _free_axes(port)
    named = [axis for axis in free if "batch" in str(port.shape[axis]).lower()]
    lengths = dict.fromkeys(free, 8) | {(named or free)[0]: None}
    return [lengths.get(axis, length) for axis, length in enumerate(port.shape)]


def shape_for(port: Port, rows: int) -> Shape:
    """The shape of an input in a run on that many rows."""
    lengths = [rows if axis == port.batch_axis else n for axis, n in enumerate(port.shape)]
    return tuple(int(length or 0) for length in lengths)


def row_of(port: Port, shape: Shape) -> Shape:
    """A shape of the port's array without the batch axis."""
    return tuple(length for axis, length in enumerate(shape) if axis != port.batch_axis)
