"""An ONNX graph while it is written. Each tensor is known by its name."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netspec.core.errors import NetspecError
from netspec.ship.onnx.ports import Port, Ports

_MOST_CONSTANT_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the operators


class _Operator(NamedTuple):
    kind: str
    args: Sequence[str]
    attributes: Mapping[str, Any]


class Graph:
    """Operators and constants between some ports. A method that adds one gives its tensor's name.

    What no output needs is left out in the end, so a writer may add what it might not use.
    """

    def __init__(self, onnx: Any, ports: Ports) -> None:
        self._onnx = onnx
        self._ports = ports
        taken = {port.name for port in [*ports.inputs, *ports.outputs]}
        names = (f"v{number}" for number in itertools.count())
        self._free_names = (name for name in names if name not in taken)
        self._operators: dict[str, _Operator] = {}
        self._constants: dict[str, NDArray[Any]] = {}

    def emit(self, kind: str, *args: str, **attributes: Any) -> str:
        """Adds an operator, such as "Add", on the tensors that `args` name."""
        name = next(self._free_names)
        self._operators[name] = _Operator(kind, args, attributes)
        return name

    def constant(self, value: Any, dtype: DTypeLike = np.float32) -> str:
        name = next(self._free_names)
        self._constants[name] = np.asarray(value, dtype)
        return name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(values, np.int64)

    def cast(self, x: str, source: DTypeLike, target: DTypeLike) -> str:
        """`x`, which is of the dtype `source`, in `target`."""
        if np.dtype(source) == np.dtype(target):
            return x
        return self.emit("Cast", x, to=self._element_type(target))

    def finish(self, results: Sequence[str], title: str) -> Any:
        """The `GraphProto` whose outputs are the tensors `results`."""
        readers = self._count_readers(results)
        operators = {name: op for name, op in self._operators.items() if name in readers}
        for port, result in zip(self._ports.outputs, results, strict=True):
            if result in operators and readers[result] == 1:
                operators[port.name] = operators.pop(result)
            elif result != port.name:
                operators[port.name] = _Operator("Identity", [result], {})

        constants = {name: array for name, array in self._constants.items() if name in readers}
        if sum(array.nbytes for array in constants.values()) > _MOST_CONSTANT_BYTES:
            raise NetspecError(
                "the model's parameters are above the 2 GB that one ONNX file can hold"
            )
        make_node = self._onnx.helper.make_node
        return self._onnx.helper.make_graph(
            [make_node(x.kind, x.args, [name], **x.attributes) for name, x in operators.items()],
            title,
            [self._declaration(port) for port in self._ports.inputs],
            [self._declaration(port) for port in self._ports.outputs],
            [self._onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
        )

    def _count_readers(self, results: Sequence[str]) -> collections.Counter[str]:
        """For each tensor that the `results` need, how many operators and outputs read it."""
        readers = collections.Counter(results)
        for name, operator in reversed(self._operators.items()):
            if name in readers:
                readers.update(operator.args)
        return readers

    def _declaration(self, port: Port) -> Any:
        element_type = self._element_type(port.dtype)
        return self._onnx.helper.make_tensor_value_info(port.name, element_type, port.shape)

    def _element_type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
