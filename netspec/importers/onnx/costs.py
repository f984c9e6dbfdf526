"""What a node costs ONNX's reference evaluator, told from its shapes before it is run.

A file of a few bytes can ask for any amount. A node that is only translated is charged too, since
the check will run it.
"""

import math
from collections.abc import Sequence

import onnx
from onnx import helper

from netspec.importers.guards import Budget, Unreadable
from netspec.importers.onnx.drafts import Draft, Shape
from netspec.importers.onnx.operators.linear import subscripts
from netspec.importers.onnx.slots import Inputs, Slot, Type
from netspec.importers.onnx.tensors import Tensor
from netspec.specs import limits

_WORK_FOR_A_BYTE = 32  # multiplications
_WORK_IN_PYTHON = 1_000  # what a step of the reference evaluator's own loops counts as
_MOST_DRAFTS = 4 * limits.LAYERS  # several may yet be joined into one layer


class Costs:
    """The budgets of one walk through a graph."""

    def __init__(self, max_bytes: int) -> None:
        self._most_bytes = 2 * max_bytes
        self._memory = Budget(self._most_bytes, "bytes of tensors")
        self._work = Budget(_WORK_FOR_A_BYTE * max_bytes, "multiplications")
        self._drafts: set[Draft] = set()

    def charge(self, node: onnx.NodeProto, inputs: Inputs, results: Sequence[Type]) -> None:
        """Raises `Unreadable` if the node would take more memory or work than is left."""
        size = sum(math.prod(result.shape) for result in results)
        shapes = [slot.type.shape for slot in inputs if slot and slot.type]
        work = _multiplications(node, shapes, size)
        self._memory.spend(sum(math.prod(x.shape) * x.dtype.itemsize for x in results))
        self._work.spend(work)
        if node.op_type == "Conv":  # it copies out all its windows, for the time of the node
            entries = work // max(shapes[1][0], 1)
            Budget(self._most_bytes, "bytes of windows").spend(entries * results[0].dtype.itemsize)

    def count_layers(self, results: Sequence[Slot]) -> None:
        """Raises `Unreadable` once there are too many, as one node may become thousands."""
        waiting = [value.draft for value, _ in results if isinstance(value, Tensor)]
        while waiting:
            draft = waiting.pop()
            if draft not in self._drafts:
                self._drafts.add(draft)
                waiting += draft.incoming
        if len(self._drafts) > _MOST_DRAFTS:
            raise Unreadable(f"it would take more than the limit of {limits.LAYERS:,} layers")


def _multiplications(node: onnx.NodeProto, shapes: Sequence[Shape], size: int) -> int:
    """About how many the node takes, for inputs of these shapes and results of that size."""
    match node.op_type:
        case "MatMul":
            return size * shapes[0][-1]
        case "Gemm":
            is_transposed = any(x.name == "transA" and x.i for x in node.attribute)
            return size * shapes[0][0 if is_transposed else -1]
        case "Conv":
            return size * math.prod(shapes[1][1:])
        case "GRU" | "LSTM":
            return size * 8 * shapes[1][2]
        case "Einsum":
            return _einsum_terms(helper.get_node_attr_value(node, "equation").decode(), shapes)
        case "AveragePool" | "MaxPool":
            window = math.prod(helper.get_node_attr_value(node, "kernel_shape"))
            return size * window * _WORK_IN_PYTHON
    return size


def _einsum_terms(equation: str, shapes: Sequence[Shape]) -> int:
    """The product of the lengths of all its letters."""
    terms, _ = subscripts(equation, [len(shape) for shape in shapes])
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, length in zip(term, shape, strict=True):
            lengths[letter] = max(length, lengths.get(letter, 1))
    return math.prod(lengths.values())
