"""The ONNX target: a traced program as an ONNX file, with an operator or a few for each node.

The file has a free batch axis. It leaves the program's checks out, since ONNX cannot fail.
"""

import contextlib
import importlib.util
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import netspec
from netspec.core.errors import NetspecError
from netspec.core.imports import require
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named
from netspec.ship import program
from netspec.ship.checks import CannotCheck, Runner
from netspec.ship.program import ElementWise, Node, Primitive, Program
from netspec.ship.targets import Export, Options, render_export
from netspec.ship.traced_model import STATE_INPUT, STATE_OUTPUT, TracedModel
from netspec.specs.metadata import to_metadata
from netspec.support import paths
from netspec.support.atomic import write_whole
from netspec.support.json_text import to_json

# Those of ONNX 1.8
_OPSET = 13
_IR_VERSION = 7

_MOST_CONSTANT_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the operators
_BEFORE_THE_START = -(2**62)  # ends a backward slice, where -1 would mean the last entry

# The primitives that are one operator with no attributes
_OPERATORS: dict[Primitive, str] = {
    ElementWise.ABS: "Abs",
    ElementWise.ADD: "Add",
    ElementWise.AND: "And",
    ElementWise.COS: "Cos",
    ElementWise.DIVIDE: "Div",
    ElementWise.EQUAL: "Equal",
    ElementWise.ERF: "Erf",
    ElementWise.EXP: "Exp",
    ElementWise.LESS: "Less",
    ElementWise.LESS_EQUAL: "LessOrEqual",
    ElementWise.LOG: "Log",
    ElementWise.MAXIMUM: "Max",
    ElementWise.MINIMUM: "Min",
    ElementWise.MULTIPLY: "Mul",
    ElementWise.NEGATIVE: "Neg",
    ElementWise.NOT: "Not",
    ElementWise.OR: "Or",
    ElementWise.POWER: "Pow",
    ElementWise.RELU: "Relu",
    ElementWise.RINT: "Round",
    ElementWise.SIGMOID: "Sigmoid",
    ElementWise.SIN: "Sin",
    ElementWise.SQRT: "Sqrt",
    ElementWise.SUBTRACT: "Sub",
    ElementWise.TANH: "Tanh",
    ElementWise.WHERE: "Where",
    program.Gather(): "Gather",
    program.MatMul(): "MatMul",
    program.Softmax(): "Softmax",
}


def export_onnx(
    model: LayersPowered, path: paths.Path, *, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes one step of a model, for any batch size, as an ONNX file of opset 13, atomically.

    Normalization, clipping and action scaling are inside. The file also holds the spec and
    `metadata`, as JSON.
    """
    write_whole(path, render_export(model, ".onnx", Options(metadata=metadata)).content)


def render(traced: TracedModel, options: Options) -> bytes:
    """The content of the ONNX file: the graph, with the spec and the metadata as properties."""
    onnx = require("onnx", "exporting to ONNX")
    graph = _GraphWriter(onnx, traced.program).write(title=type(traced.model).__name__)
    proto = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="netspec",
        producer_version=netspec.__version__,
    )
    onnx.helper.set_model_props(proto, _properties(traced.model, options.metadata))
    return bytes(proto.SerializeToString())


def load(export: Export) -> Runner:
    """The file under ONNX Runtime."""
    if not importlib.util.find_spec("onnxruntime"):
        raise CannotCheck("onnxruntime is not installed")
    runtime = require("onnxruntime", "checking")
    session = runtime.InferenceSession(export.content, providers=["CPUExecutionProvider"])
    output_names = [output.name for output in session.get_outputs()]
    state = export.traced.program.state
    carried = {STATE_INPUT: np.zeros(state.before.dims, np.float32)} if state else {}

    def step(inputs: Named) -> Named:
        outputs = dict(zip(output_names, session.run(None, inputs | carried), strict=True))
        if state:
            carried[STATE_INPUT] = outputs.pop(STATE_OUTPUT)
        return outputs

    return Runner("under ONNX Runtime", step)


def _properties(model: Any, metadata: Mapping[str, Any] | None) -> dict[str, str]:
    """The JSON texts that the file holds beside its graph."""
    properties = {}
    if metadata is not None:
        properties["metadata"] = to_json(to_metadata(metadata))
    # A plain graph has no spec, and nor has a model with unregistered parts.
    with contextlib.suppress(NetspecError, AttributeError):
        properties["spec"] = to_json(model.to_spec())
    return properties


class _GraphWriter:
    """Writes one program as an ONNX graph, in which each tensor is known by a name.

    A node here is always the program's, and ONNX's own nodes are called operators. Each method that
    adds an operator or a constant returns the name of its result.
    """

    def __init__(self, onnx: Any, source: Program) -> None:
        self._onnx = onnx
        self._nodes = source.nodes()
        self._inputs = dict(source.inputs)
        self._outputs = dict(source.outputs)
        if source.state:
            if STATE_OUTPUT in source.outputs:
                raise NetspecError(
                    "an output is named 'next_state', as the episode's state is in ONNX; "
                    "rename that layer"
                )
            self._inputs[STATE_INPUT] = source.state.before
            self._outputs[STATE_OUTPUT] = source.state.after
        self._names = {node: name for name, node in self._inputs.items()}
        self._name_numbers = itertools.count()
        self._operators: list[Any] = []
        self._constants: list[Any] = []

    def write(self, title: str) -> Any:
        """The whole graph, as a `GraphProto`."""
        _require_constants_fit(self._nodes)
        for node in self._nodes:
            if not isinstance(node.op, program.Input):
                self._names[node] = self._translate(node)
        helper = self._onnx.helper
        # One node may be several outputs, or an input, so each output is named by an Identity.
        for name, node in self._outputs.items():
            self._operators.append(helper.make_node("Identity", [self._names[node]], [name]))
        inputs = [self._declaration(name, node) for name, node in self._inputs.items()]
        outputs = [self._declaration(name, node) for name, node in self._outputs.items()]
        return helper.make_graph(self._operators, title, inputs, outputs, self._constants)

    def _translate(self, node: Node) -> str:
        """Adds the operators for `node`, whose arguments have been translated already."""
        args = [self._names[arg] for arg in node.args]
        match node.op:
            case program.Constant(array):
                return self._constant(array)
            case ElementWise.LOG1P:
                return self._log1p(args[0])
            case ElementWise.FMOD:
                return self._emit("Mod", *args, fmod=1)
            case ElementWise.CAST:
                return self._emit("Cast", *args, to=self._element_type(node))
            case program.Slice(ranges):
                return self._slice(node.args[0], ranges)
            case program.Reshape():
                shape = (-1, *node.dims[1:]) if node.batched else node.dims
                return self._emit("Reshape", *args, self._integers(shape))
            case program.Transpose(axes):
                return self._emit("Transpose", *args, perm=axes)
            case program.Broadcast():
                return self._emit("Expand", *args, self._shape_at_run_time(node))
            case program.Concat(axis):
                return self._emit("Concat", *args, axis=axis)
            case program.Sum(axes):
                return self._emit("ReduceSum", *args, self._integers(axes))
            case program.Max(axes):
                return self._emit("ReduceMax", *args, axes=axes)
            case program.ArgMax():
                return self._emit("ArgMax", *args, axis=-1, keepdims=0)
            case program.Conv2D(stride):
                return self._conv2d(node.args[0], node.args[1], stride)
        return self._emit(_OPERATORS[node.op], *args)

    # Primitives that take more than one operator, or constants

    def _log1p(self, x: str) -> str:
        """`log(1 + x)`, since ONNX has no log1p. Near 0 it corrects for the rounding of `1 + x`."""
        one = self._constant(np.array(1, np.float32))
        half = self._constant(np.array(0.5, np.float32))
        total = self._emit("Add", x, one)
        rough = self._emit("Log", total)
        rounding = self._emit("Sub", self._emit("Sub", total, one), x)
        error = self._emit("Div", rounding, total)
        is_near_zero = self._emit("Less", self._emit("Abs", x), half)
        return self._emit("Where", is_near_zero, self._emit("Sub", rough, error), rough)

    def _slice(self, x: Node, ranges: Sequence[range]) -> str:
        """Adds a Slice. It names only the axes that are cut, which leaves the batch axis free."""
        cuts = {axis: kept for axis, kept in enumerate(ranges) if kept != range(x.dims[axis])}
        starts = [kept.start for kept in cuts.values()]
        ends = [kept.stop if kept.stop >= 0 else _BEFORE_THE_START for kept in cuts.values()]
        steps = [kept.step for kept in cuts.values()]
        settings = [self._integers(values) for values in (starts, ends, list(cuts), steps)]
        return self._emit("Slice", self._names[x], *settings)

    def _shape_at_run_time(self, node: Node) -> str:
        """A tensor that holds the shape of the result of `node`, for the batch that is given."""
        if not node.batched:
            return self._integers(node.dims)
        input_shape = self._emit("Shape", next(iter(self._inputs)))
        rows = self._emit("Slice", input_shape, self._integers([0]), self._integers([1]))
        first_length = self._emit("Mul", rows, self._integers(node.dims[:1]))
        return self._emit("Concat", first_length, self._integers(node.dims[1:]), axis=0)

    def _conv2d(self, images: Node, filters: Node, stride: Sequence[int]) -> str:
        """Adds a Conv between transpositions, since ONNX puts channels before height and width."""
        x = self._emit("Transpose", self._names[images], perm=(0, 3, 1, 2))
        W = self._emit("Transpose", self._names[filters], perm=(3, 2, 0, 1))
        y = self._emit("Conv", x, W, strides=stride, kernel_shape=filters.dims[:2])
        return self._emit("Transpose", y, perm=(0, 2, 3, 1))

    # The parts of a graph

    def _emit(self, operator: str, *args: str, **attributes: Any) -> str:
        """Adds an operator, such as "Add", on the tensors that `args` name."""
        name = self._new_name()
        self._operators.append(self._onnx.helper.make_node(operator, args, [name], **attributes))
        return name

    def _constant(self, array: NDArray[Any]) -> str:
        name = self._new_name()
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def _integers(self, values: Sequence[int]) -> str:
        return self._constant(np.array(values, np.int64))

    def _new_name(self) -> str:
        """The next of `v0`, `v1` and so on that is not the name of an input or an output."""
        while True:
            name = f"v{next(self._name_numbers)}"
            if name not in self._inputs and name not in self._outputs:
                return name

    def _declaration(self, name: str, node: Node) -> Any:
        """The name, element type and shape of an input or an output."""
        shape = ["batch", *node.dims[1:]]
        return self._onnx.helper.make_tensor_value_info(name, self._element_type(node), shape)

    def _element_type(self, node: Node) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(node.dtype))


def _require_constants_fit(nodes: Sequence[Node]) -> None:
    arrays = [node.op.array for node in nodes if isinstance(node.op, program.Constant)]
    if sum(array.nbytes for array in arrays) > _MOST_CONSTANT_BYTES:
        raise NetspecError("the model's parameters are above the 2 GB that one ONNX file can hold")
