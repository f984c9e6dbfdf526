"""Walks an ONNX graph node by node, on constants and on the tensors of one row.

ONNX first infers each node's shapes, so that its cost is known before it is paid. A node whose
inputs are all constants is then run by ONNX's reference evaluator. Any other is translated by its
entry in the table of operators, or else through the function that ONNX defines it as.

A walk whose inputs are constants too is thus a run of the reference evaluator, within limits. That
is how an import is checked.
"""

import functools
import inspect
import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from netspec.core.errors import show
from netspec.importers.guards import Budget, Unreadable, refusing_damage, shortened
from netspec.importers.onnx.drafts import Shape, Stored, sources_of
from netspec.importers.onnx.file import DEFAULT_DOMAINS, ONNX_ERRORS, opset_of
from netspec.importers.onnx.operators import KEEP_NUMBERS, OPERATORS, Entry
from netspec.importers.onnx.tensors import NotCovered, Tensor, Value

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
# These read only the shape or the dtype of the input at this place.
_READS_ONLY_TYPE = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}
_ONLY_FOLDED = {
    *("Acos", "Asin", "Asinh", "Atan", "Constant", "ConstantOfShape", "DequantizeLinear"),
    *("NonZero", "Range", *_READS_ONLY_TYPE),
}
# These attributes decide only the results' shapes and dtypes, or the precision on the way.
_NEED_NO_ENTRY = {"allowzero", "keepdims", "num_outputs", "saturate", "sorted", "stash_type", "to"}
_COMPUTED_DTYPES = ("float32", "float64", "int32", "int64", "bool")

_MOST_FOR_INFERENCE = 10_000  # the entries of a constant that may hold a shape or axes
_WORK_FOR_A_BYTE = 32  # multiplications
_WORK_IN_PYTHON = 1_000  # what a step of the reference evaluator's own loops counts as


class Type(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape


class Lost(NamedTuple):
    """The value of a result that no layer gives, since it or something before it is random or
    not covered.

    Attributes:
        problems: Each operator that is not covered, with its node's name.
    """

    problems: frozenset[tuple[str, str]] = frozenset()
    is_random: bool = False


class Slot(NamedTuple):
    """What a name of the graph stands for. Only a `Lost` value may have no known type."""

    value: Value | Lost
    type: Type | None

    @staticmethod
    def of(array: Any) -> "Slot":
        return Slot(array, Type(array.dtype, array.shape))


_UNUSED = Slot(Lost(), None)  # for an optional output that has no name

Scope = MutableMapping[str, Slot]
_Inputs = Sequence[Slot | None]


class Interpreter:
    """Walks one model as often as asked. Each walk has its own budget."""

    def __init__(self, model: onnx.ModelProto, max_bytes: int) -> None:
        self._graph = model.graph
        self._opsets = [helper.make_opsetid("", opset_of(model))]
        self._max_bytes = max_bytes
        self._stored = _initializers(model.graph)

    def walk(self, inputs: Mapping[str, Slot]) -> dict[str, Slot]:
        """The graph's outputs by name."""
        self._memory = Budget(2 * self._max_bytes, "bytes of tensors")
        self._work = Budget(_WORK_FOR_A_BYTE * self._max_bytes, "multiplications")
        with np.errstate(all="ignore"):
            results = self._walk_graph(self._graph, {**self._stored, **inputs})
        return {output.name: slot for output, slot in zip(self._graph.output, results, strict=True)}

    def _walk_graph(self, graph: onnx.GraphProto, scope: Scope, caller: str = "") -> list[Slot]:
        for node in graph.node:
            inputs = [_look_up(name, scope) if name else None for name in node.input]
            title = caller or node.name or ", ".join(node.output)
            problem = f"its node {show(title)}, {shortened(node.op_type)}, is not sound"
            with refusing_damage(problem, quote_error=True, errors=ONNX_ERRORS):
                results = self._results(node, inputs, scope, title)
            scope.update(zip(node.output, results, strict=False))
        return [_look_up(output.name, scope) for output in graph.output]

    def _results(self, node: onnx.NodeProto, inputs: _Inputs, scope: Scope, title: str) -> Any:
        """A slot for each output of the node. Whatever is not covered gives `Lost` ones."""
        op = node.op_type
        inputs = _without_unread_values(op, inputs)
        values = [slot.value for slot in inputs if slot]
        lost = [value for value in values if isinstance(value, Lost)]
        problems = frozenset().union(*(value.problems for value in lost))
        is_random = any(value.is_random for value in lost)
        types: Sequence[Type | None] = [None] * len(node.output)
        try:
            schema = self._schema(node)
            if all(slot.type for slot in inputs if slot):
                types = self._infer(schema, node, inputs)
            if op in _RANDOM:
                is_random = True
            elif not lost:
                return self._computed(schema, node, inputs, types, scope, title)
            elif op not in (*OPERATORS, *_ONLY_FOLDED, "If") and not _has_function(schema):
                raise NotCovered
        except NotCovered as refusal:
            name = op if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{op}"
            problems |= {(f"{name}, with {refusal}" if refusal.args else name, title)}
        return [Slot(Lost(problems, is_random), known) for known in types]

    def _computed(
        self,
        schema: Any,
        node: onnx.NodeProto,
        inputs: _Inputs,
        types: Sequence[Type | None],
        scope: Scope,
        title: str,
    ) -> list[Slot]:
        """The results of a node whose inputs are all there."""
        op = node.op_type
        is_constant = not any(isinstance(slot.value, Tensor) for slot in inputs if slot)
        if op == "If" and is_constant:
            branch = "then_branch" if inputs[0] and inputs[0].value else "else_branch"
            graph = helper.get_node_attr_value(node, branch)
            return self._walk_graph(graph, ChainMap(_initializers(graph), scope))
        if op not in OPERATORS and op not in _ONLY_FOLDED and _has_function(schema):
            alone = self._alone(node, inputs)
            expanded = inliner.inline_selected_functions(alone, [("", op)], False, True).graph
            if any(inner.op_type == op for inner in expanded.node):
                raise NotCovered
            results = iter(self._walk_graph(expanded, _by_name(node, inputs), caller=title))
            return [next(results) if name else _UNUSED for name in node.output]
        if op not in OPERATORS and not (is_constant and op in _ONLY_FOLDED):
            raise NotCovered
        named = [known for name, known in zip(node.output, types, strict=True) if name]
        if None in named and op != "NonZero":
            raise NotCovered("a result whose shape depends on the inputs")
        self._spend(node, inputs, [known for known in types if known])
        if is_constant:
            return self._evaluate(node, inputs)
        return _translate(OPERATORS[op], schema, node, inputs, types, title)

    def _schema(self, node: onnx.NodeProto) -> Any:
        version = self._opsets[0].version
        if node.domain not in DEFAULT_DOMAINS or not onnx.defs.has(node.op_type, version):
            raise NotCovered
        return onnx.defs.get_schema(node.op_type, version)

    def _infer(self, schema: Any, node: onnx.NodeProto, inputs: _Inputs) -> list[Type | None]:
        """The type of each output, or None where ONNX cannot tell it."""
        if any(attribute.HasField("g") for attribute in node.attribute):
            return [None] * len(node.output)
        slots = _by_name(node, inputs)
        types = {name: _type_proto(slot) for name, slot in slots.items()}
        data = {
            name: numpy_helper.from_array(np.asarray(value))
            for name, (value, _) in slots.items()
            if isinstance(value, np.ndarray)
            and value.ndim <= 1
            and value.size <= _MOST_FOR_INFERENCE
        }
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=self._opsets
        )
        return [_known_type(inferred.get(name)) for name in node.output]

    def _spend(self, node: onnx.NodeProto, inputs: _Inputs, results: Sequence[Type]) -> None:
        """Charges the node's memory and work. That is for the check, if not for this walk."""
        size = sum(math.prod(result.shape) for result in results)
        self._memory.spend(sum(math.prod(x.shape) * x.dtype.itemsize for x in results))
        shapes = [slot.type.shape for slot in inputs if slot and slot.type]
        self._work.spend(size * _work_for_each_result(node, shapes))

    def _alone(self, node: onnx.NodeProto, inputs: _Inputs) -> onnx.ModelProto:
        """A model of this one node."""
        slots = _by_name(node, inputs)
        declared = [helper.make_value_info(name, _type_proto(slot)) for name, slot in slots.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, outputs)
        return helper.make_model(graph, opset_imports=self._opsets)

    def _evaluate(self, node: onnx.NodeProto, inputs: _Inputs) -> list[Slot]:
        feeds = {name: np.asarray(slot.value) for name, slot in _by_name(node, inputs).items()}
        arrays = iter(ReferenceEvaluator(self._alone(node, inputs)).run(None, feeds))
        sources = [source for slot in inputs if slot for source in sources_of(slot.value)]
        if node.op_type == "Constant":
            sources = list(node.output)
        return [Slot.of(Stored.of(next(arrays), sources)) if x else _UNUSED for x in node.output]


def _translate(
    entry: Entry,
    schema: Any,
    node: onnx.NodeProto,
    inputs: _Inputs,
    types: Sequence[Type | None],
    title: str,
) -> list[Slot]:
    """Calls an entry of the table, and gives its results the types that ONNX has inferred."""
    known = [x for x in types if x]
    operands = [slot.type for slot in inputs if slot and slot.type]
    for dtype in {x.dtype.name for x in known} - set(_COMPUTED_DTYPES):
        if node.op_type not in KEEP_NUMBERS:
            raise NotCovered(f"a result in {dtype}")
    facts = {
        "shape": known[0].shape,
        "shapes": [x.shape for x in known],
        "dtype": known[0].dtype,
        "input_dtype": operands[0].dtype,
    }
    results = []
    if any(math.prod(x.shape) for x in known):
        keywords = _keywords(entry, schema, node, facts)
        result = entry(*(slot.value if slot else None for slot in inputs), **keywords)
        results = result if isinstance(result, list) else [result]

    slots = []
    for place, result_type in enumerate(types):
        if result_type and not math.prod(result_type.shape):
            slots.append(Slot.of(np.empty(result_type.shape, result_type.dtype)))
        elif result_type and place < len(results):
            slots.append(Slot(results[place].reshape(result_type.shape), result_type))
        else:
            problem = f"{node.op_type}, with its output {schema.outputs[place].name}"
            slots.append(Slot(Lost(frozenset({(problem, title)})), result_type))
    return slots


def _keywords(entry: Entry, schema: Any, node: onnx.NodeProto, facts: dict[str, Any]) -> Any:
    """What the entry takes by keyword. It raises for an attribute that would go unheeded."""
    names, takes_all = _keyword_names(entry)
    defaults = {name: _plain(known.default_value) for name, known in schema.attributes.items()}
    attributes = defaults | {attribute.name: _plain(attribute) for attribute in node.attribute}
    for name, value in attributes.items():
        is_heeded = takes_all or name in names or name in _NEED_NO_ENTRY
        if not is_heeded and value != defaults.get(name):
            raise NotCovered(f"the attribute {shortened(name)}")
    keywords = {name: facts.get(name, attributes.get(name)) for name in names}
    return attributes | keywords if takes_all else keywords


@functools.cache
def _keyword_names(entry: Entry) -> tuple[list[str], bool]:
    """The entry's keyword-only parameters, and whether it takes any other keyword too."""
    parameters = inspect.signature(entry).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def _work_for_each_result(node: onnx.NodeProto, shapes: Sequence[Shape]) -> int:
    """About how many multiplications an entry of the node's result takes."""
    match node.op_type:
        case "MatMul":
            return shapes[0][-1]
        case "Gemm":
            is_transposed = any(x.name == "transA" and x.i for x in node.attribute)
            return shapes[0][0 if is_transposed else -1]
        case "Conv" | "GRU" | "LSTM":
            return math.prod(shapes[1][1:]) if node.op_type == "Conv" else 8 * shapes[1][2]
        case "Einsum":
            return max(map(max, filter(None, shapes)), default=1)
        case "AveragePool" | "MaxPool":
            return _WORK_IN_PYTHON * math.prod(helper.get_node_attr_value(node, "kernel_shape"))
    return 1


def _has_function(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _without_unread_values(op: str, inputs: _Inputs) -> _Inputs:
    """The inputs, with zeros in place of one of which the operator reads only the type."""
    inputs = list(inputs)
    place = _READS_ONLY_TYPE.get(op, len(inputs))
    slot = inputs[place] if place < len(inputs) else None
    if slot and slot.type:
        inputs[place] = Slot.of(np.broadcast_to(np.zeros((), slot.type.dtype), slot.type.shape))
    return inputs


def _initializers(graph: onnx.GraphProto) -> dict[str, Slot]:
    if graph.sparse_initializer:
        raise Unreadable("it has sparse tensors, which are not covered")
    slots = {}
    for tensor in graph.initializer:
        with refusing_damage(f"its tensor {show(tensor.name)} is damaged", errors=ONNX_ERRORS):
            slots[tensor.name] = Slot.of(Stored.of(numpy_helper.to_array(tensor), [tensor.name]))
    return slots


def _look_up(name: str, scope: Scope) -> Slot:
    if name not in scope:
        raise Unreadable(f"it is damaged: nothing gives the tensor {show(name)}")
    return scope[name]


def _by_name(node: onnx.NodeProto, inputs: _Inputs) -> dict[str, Slot]:
    return {name: slot for name, slot in zip(node.input, inputs, strict=True) if slot}


def _type_proto(slot: Slot) -> onnx.TypeProto:
    dtype, shape = slot.type or Type(np.dtype(np.float32), ())
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _known_type(proto: onnx.TypeProto | None) -> Type | None:
    if proto is None or not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return None
    dtype = helper.tensor_dtype_to_np_dtype(proto.tensor_type.elem_type)
    return Type(dtype, tuple(dim.dim_value for dim in dims))
