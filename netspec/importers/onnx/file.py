"""From a path to a `ModelProto` that is whole, has no dead nodes, and has a recent opset.

The `onnx` package does the work. This module bounds it beforehand, and words its errors.
"""

import copy
import functools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, inliner, numpy_helper, version_converter

from netspec.core.errors import show
from netspec.engine.graph import post_order
from netspec.importers.guards import DAMAGE_ERRORS, Budget, Unreadable, refusing_damage
from netspec.io import file_kinds
from netspec.specs import limits

DEFAULT_DOMAINS = ("", "ai.onnx")

ONNX_ERRORS = (
    *DAMAGE_ERRORS,
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    version_converter.ConvertError,
)
"""What the `onnx` package raises for a graph that is not sound."""

_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_OPSET = 18  # from here on, no operator of the table has changed its arguments


def read_model(path: str, max_bytes: int) -> onnx.ModelProto:
    """The file's model, with its external data."""
    budget = Budget(max_bytes, "bytes")
    size = os.stat(path).st_size  # which is 0 for a pipe
    budget.spend(size)
    with open(path, "rb") as file:
        content = file.read(size or max_bytes + 1)
    budget.spend(len(content) - size)
    kind = file_kinds.kind_by_head(content[: file_kinds.HEAD_BYTES])
    if kind not in (file_kinds.ONNX, file_kinds.UNKNOWN, file_kinds.SAVED_MODEL):
        raise Unreadable(f"it is no ONNX file, but {kind.what}; {kind.advice}")
    problem = "it is no ONNX file, or it is damaged or cut short"
    with refusing_damage(problem, errors=(DecodeError,)):
        model = onnx.load_model_from_string(content)
    if not model.graph.output or not model.opset_import:
        raise Unreadable(problem)
    _check_node_count(model)
    if not all(isinstance(name, str) for name in _names(model)):  # protobuf gives bytes for those
        raise Unreadable("it is damaged: it has a name that is not UTF-8")
    for tensor in _stored_tensors(model):
        if external_data_helper.uses_external_data(tensor):
            _load_external_data(tensor, os.path.dirname(path), budget)
    return model


def _load_external_data(tensor: onnx.TensorProto, folder: str, budget: Budget) -> None:
    with refusing_damage(f"the place of the tensor {show(tensor.name)} is damaged"):
        place = external_data_helper.ExternalDataInfo(tensor)
        folder = os.path.realpath(folder)
        path = os.path.realpath(os.path.join(folder, place.location))
    problem = f"its external data, {show(place.location)},"
    if os.path.commonpath([folder, path]) != folder:
        raise Unreadable(f"{problem} lies outside the file's own folder")
    if not os.path.isfile(path):
        raise Unreadable(f"{problem} is missing; it belongs beside the file")
    rest = os.path.getsize(path) - (place.offset or 0)
    if rest < (place.length or 0):
        raise Unreadable(f"{problem} is cut short, or is only a Git LFS pointer")
    budget.spend(place.length or rest)
    with refusing_damage(f"{problem} cannot be read", quote_error=True, errors=ONNX_ERRORS):
        external_data_helper.load_external_data_for_tensor(tensor, folder)
    tensor.data_location = onnx.TensorProto.DEFAULT  # or onnx 1.19 looks for the file again


def _check_node_count(model: onnx.ModelProto) -> None:
    """Refuses a graph that is too large once its functions are inlined, without inlining them."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    @functools.cache
    def size_of_function(key: tuple[str, str, str]) -> int:
        return size_of(bodies[key])

    def size_of(nodes: Sequence[onnx.NodeProto]) -> int:
        total = 0
        for node in _all_nodes(nodes):
            key = (node.domain, node.op_type, node.overload)
            total += size_of_function(key) if key in bodies else 1
            if total > limits.ONNX_NODES:
                raise Unreadable(f"it has more than the limit of {limits.ONNX_NODES:,} nodes")
        return total

    with refusing_damage("its functions call themselves", errors=(RecursionError,)):
        size_of(model.graph.node)


def without_dead_nodes(model: onnx.ModelProto, outputs: Collection[str]) -> onnx.ModelProto:
    """A copy that has only these outputs and what they need, with its own functions inlined."""
    with refusing_damage("its functions are damaged", quote_error=True, errors=ONNX_ERRORS):
        model = inliner.inline_local_functions(model, convert_version=True)
    graph = model.graph
    producers = {name: place for place, node in enumerate(graph.node) for name in node.output}
    producers.pop("", None)  # that is an optional output which is left out

    # Some tools leave the nodes out of order. `post_order` mends that too.
    def sources(place: int) -> list[int]:
        names = (name for node in _all_nodes([graph.node[place]]) for name in node.input)
        return [producers[name] for name in names if name in producers]

    with refusing_damage("its nodes form a cycle"):
        live = post_order([producers[name] for name in outputs if name in producers], sources)
    nodes = [graph.node[place] for place in live]
    kept_outputs = [output for output in graph.output if output.name in outputs]
    inner = set(outputs).difference(output.name for output in kept_outputs)
    kept_outputs += map(onnx.helper.make_empty_tensor_value_info, sorted(inner))
    for field, kept in ((graph.node, nodes), (graph.output, kept_outputs), (graph.value_info, [])):
        del field[:]
        field.extend(kept)
    return model


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in an opset that the table of operators reads."""
    opset = opset_of(model)
    newest = onnx.defs.onnx_opset_version()
    if not _OLDEST_OPSET <= opset <= newest:
        raise Unreadable(
            f"its opset is {opset}; netspec reads those from {_OLDEST_OPSET} to the {newest} of "
            "the installed onnx"
        )
    if opset >= _OPSET:
        return model
    # Runtimes overlook an output whose declared shape is wrong, but the converter would not.
    model = copy.deepcopy(model)
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    problem = f"onnx cannot convert it from opset {opset}"
    with refusing_damage(problem, quote_error=True, errors=ONNX_ERRORS):
        return version_converter.convert_version(model, _OPSET)


def for_one_row(model: onnx.ModelProto, rows: int) -> onnx.ModelProto:
    """A copy in which each stored shape that starts with the file's batch size starts with 1."""
    model = copy.deepcopy(model)
    graph = model.graph
    reshapes = [node for node in graph.node if node.op_type in ("Expand", "Reshape")]
    shapes = {name for node in reshapes for name in node.input[1:2]}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if _is_constant(node)}
    for name in shapes & stored.keys():
        lengths = array_of(stored[name]).copy()
        if lengths.size and lengths.flat[0] == rows:
            lengths.flat[0] = 1
            stored[name].CopyFrom(numpy_helper.from_array(lengths, stored[name].name))
    return model


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and [x.name for x in node.attribute] == ["value"]


def array_of(tensor: onnx.TensorProto) -> NDArray[Any]:
    with refusing_damage(f"its tensor {show(tensor.name)} is damaged", errors=ONNX_ERRORS):
        return numpy_helper.to_array(tensor)


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's own operators that the model uses."""
    versions = (x.version for x in model.opset_import if x.domain in DEFAULT_DOMAINS)
    return max(versions, default=_OPSET)


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in their branches and loops."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _all_nodes(graph.node)


def _names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    yield from (port.name for port in (*model.graph.input, *model.graph.output))
    for body in (model.graph, *model.functions):
        for node in _all_nodes(body.node):
            yield from (node.name, node.domain, node.op_type, *node.input, *node.output)
            yield from (attribute.name for attribute in node.attribute)


def _stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for body in (model.graph, *model.functions):
        for node in _all_nodes(body.node):
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for graph in _subgraphs(node):
                yield from graph.initializer
