"""Walks an ONNX graph node by node, on constants and on the tensors of one row.

ONNX first infers each node's shapes, so that its cost is known before it is paid. A node whose
inputs are all constants is then run by ONNX's reference evaluator. Any other is translated by its
entry in the table of operators, or else through the function that ONNX defines it as.

A walk whose inputs are constants too is thus a run of the reference evaluator, within limits. That
is how an import is checked.
"""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator

from netspec.core.errors import show
from netspec.importers.guards import Unreadable, refusing_damage, shortened
from netspec.importers.onnx.costs import Costs
from netspec.importers.onnx.drafts import Stored, sources_of
from netspec.importers.onnx.entries import translate
from netspec.importers.onnx.file import DEFAULT_DOMAINS, ONNX_ERRORS, array_of, opset_of
from netspec.importers.onnx.operators import OPERATORS
from netspec.importers.onnx.slots import Inputs, Lost, Slot, Type, known_type, type_proto
from netspec.importers.onnx.tensors import NotCovered, Tensor

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
# These read only the shape or the dtype of the input at this place.
_READS_ONLY_TYPE = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}
_ONLY_FOLDED = {
    *("Asinh", "Constant", "ConstantOfShape", "DequantizeLinear"),
    *("NonZero", "Range", *_READS_ONLY_TYPE),
}

_MOST_FOR_INFERENCE = 10_000  # the entries of a constant that may hold a shape or axes


_UNUSED = Slot(Lost(), None)  # for an optional output that has no name

Scope = MutableMapping[str, Slot]


class Interpreter:
    """Walks one model as often as asked. Each walk has its own budget."""

    def __init__(self, model: onnx.ModelProto, max_bytes: int) -> None:
        self._graph = model.graph
        self._opsets = [helper.make_opsetid("", opset_of(model))]
        self._max_bytes = max_bytes
        self._stored = _initializers(model.graph)

    def walk(self, inputs: Mapping[str, Slot]) -> dict[str, Slot]:
        """The graph's outputs by name."""
        self._costs = Costs(self._max_bytes)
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

    def _results(
        self, node: onnx.NodeProto, inputs: Inputs, scope: Scope, title: str
    ) -> list[Slot]:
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
        schema: OpSchema,
        node: onnx.NodeProto,
        inputs: Inputs,
        types: Sequence[Type | None],
        scope: Scope,
        title: str,
    ) -> list[Slot]:
        """The results of a node whose inputs are all there."""
        op = node.op_type
        is_constant = not any(isinstance(slot.value, Tensor) for slot in inputs if slot)
        if op == "If" and is_constant:
            return self._walk_branch(node, inputs, scope)
        if op not in OPERATORS and op not in _ONLY_FOLDED and _has_function(schema):
            return self._walk_function(node, inputs, title)
        if op not in OPERATORS and not (is_constant and op in _ONLY_FOLDED):
            raise NotCovered
        named = [known for name, known in zip(node.output, types, strict=True) if name]
        if None in named and op != "NonZero":
            raise NotCovered("a result whose shape depends on the inputs")
        self._costs.charge(node, inputs, [known for known in types if known])
        if is_constant:
            return self._evaluate(node, inputs)
        results = translate(OPERATORS[op], schema, node, inputs, types, title)
        self._costs.count_layers(results)
        return results

    def _walk_branch(self, node: onnx.NodeProto, inputs: Inputs, scope: Scope) -> list[Slot]:
        """The results of an `If` whose condition is constant."""
        branch = "then_branch" if inputs[0] and inputs[0].value else "else_branch"
        graph = helper.get_node_attr_value(node, branch)
        return self._walk_graph(graph, ChainMap(_initializers(graph), scope))

    def _walk_function(self, node: onnx.NodeProto, inputs: Inputs, title: str) -> list[Slot]:
        """The results of a node, by the function that ONNX defines its operator as."""
        alone = self._alone(node, inputs)
        body = inliner.inline_selected_functions(alone, [("", node.op_type)], False, True).graph
        if any(inner.op_type == node.op_type for inner in body.node):
            raise NotCovered
        results = iter(self._walk_graph(body, _by_name(node, inputs), caller=title))
        return [next(results) if name else _UNUSED for name in node.output]

    def _schema(self, node: onnx.NodeProto) -> OpSchema:
        version = self._opsets[0].version
        if node.domain not in DEFAULT_DOMAINS or not onnx.defs.has(node.op_type, version):
            raise NotCovered
        return onnx.defs.get_schema(node.op_type, version)

    def _infer(self, schema: OpSchema, node: onnx.NodeProto, inputs: Inputs) -> list[Type | None]:
        """The type of each output, or None where ONNX cannot tell it."""
        if any(attribute.HasField("g") for attribute in node.attribute):
            return [None] * len(node.output)
        slots = _by_name(node, inputs)
        types = {name: type_proto(slot) for name, slot in slots.items()}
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
        return [known_type(inferred.get(name)) for name in node.output]

    def _alone(self, node: onnx.NodeProto, inputs: Inputs) -> onnx.ModelProto:
        """A model of this one node."""
        slots = _by_name(node, inputs)
        declared = [helper.make_value_info(name, type_proto(slot)) for name, slot in slots.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, outputs)
        return helper.make_model(graph, opset_imports=self._opsets)

    def _evaluate(self, node: onnx.NodeProto, inputs: Inputs) -> list[Slot]:
        feeds = {name: np.asarray(slot.value) for name, slot in _by_name(node, inputs).items()}
        arrays = iter(ReferenceEvaluator(self._alone(node, inputs)).run(None, feeds))
        sources = [source for slot in inputs if slot for source in sources_of(slot.value)]
        if node.op_type == "Constant":
            sources = list(node.output)
        return [Slot.of(Stored.of(next(arrays), sources)) if x else _UNUSED for x in node.output]


def _has_function(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _without_unread_values(op: str, inputs: Inputs) -> Inputs:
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
    return {x.name: Slot.of(Stored.of(array_of(x), [x.name])) for x in graph.initializer}


def _look_up(name: str, scope: Scope) -> Slot:
    if name not in scope:
        raise Unreadable(f"it is damaged: nothing gives the tensor {show(name)}")
    return scope[name]


def _by_name(node: onnx.NodeProto, inputs: Inputs) -> dict[str, Slot]:
    return {name: slot for name, slot in zip(node.input, inputs, strict=True) if slot}
