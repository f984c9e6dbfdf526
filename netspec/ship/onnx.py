"""The ONNX target: a traced program as an ONNX file, with a node or a few for each step.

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
from netspec.ship.program import ElementWise, Primitive, Program, Step
from netspec.ship.targets import Export, Options, render_export
from netspec.ship.traced_model import STATE_INPUT, STATE_OUTPUT, TracedModel
from netspec.specs.metadata import to_metadata
from netspec.support import paths
from netspec.support.atomic import write_whole
from netspec.support.json_text import to_json

# Those of ONNX 1.8
_OPSET = 13
_IR_VERSION = 7

_MOST_CONSTANT_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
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

    The methods that add a node or a constant give the name of its result.
    """

    def __init__(self, onnx: Any, source: Program) -> None:
        self._onnx = onnx
        self._steps = source.steps()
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
        self._names = {step: name for name, step in self._inputs.items()}
        self._name_numbers = itertools.count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def write(self, title: str) -> Any:
        """The whole graph, as a `GraphProto`."""
        _require_constants_fit(self._steps)
        for step in self._steps:
            if not isinstance(step.op, program.Input):
                self._names[step] = self._translate(step)
        helper = self._onnx.helper
        # One step may be several outputs, or an input, so each output's name gets its own node.
        for name, step in self._outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._names[step]], [name]))
        inputs = [self._declaration(name, step) for name, step in self._inputs.items()]
        outputs = [self._declaration(name, step) for name, step in self._outputs.items()]
        return helper.make_graph(self._nodes, title, inputs, outputs, self._constants)

    def _translate(self, step: Step) -> str:
        """Adds the nodes for one step, whose arguments have theirs."""
        args = [self._names[arg] for arg in step.args]
        match step.op:
            case program.Constant(array):
                return self._constant(array)
            case ElementWise.LOG1P:
                return self._log1p(args[0])
            case ElementWise.FMOD:
                return self._node("Mod", *args, fmod=1)
            case ElementWise.CAST:
                return self._node("Cast", *args, to=self._element_type(step))
            case program.Slice(ranges):
                return self._slice(step.args[0], ranges)
            case program.Reshape():
                shape = (-1, *step.dims[1:]) if step.batched else step.dims
                return self._node("Reshape", *args, self._integers(shape))
            case program.Transpose(axes):
                return self._node("Transpose", *args, perm=axes)
            case program.Broadcast():
                return self._node("Expand", *args, self._shape_at_run_time(step))
            case program.Concat(axis):
                return self._node("Concat", *args, axis=axis)
            case program.Sum(axes):
                return self._node("ReduceSum", *args, self._integers(axes))
            case program.Max(axes):
                return self._node("ReduceMax", *args, axes=axes)
            case program.ArgMax():
                return self._node("ArgMax", *args, axis=-1, keepdims=0)
            case program.Conv2D(stride):
                return self._conv2d(step.args[0], step.args[1], stride)
        return self._node(_OPERATORS[step.op], *args)

    # Primitives that take more than one node, or constants

    def _log1p(self, x: str) -> str:
        """`log(1 + x)`, since ONNX has no log1p. Near 0 it corrects for the rounding of `1 + x`."""
        one = self._constant(np.array(1, np.float32))
        half = self._constant(np.array(0.5, np.float32))
        total = self._node("Add", x, one)
        rough = self._node("Log", total)
        rounding = self._node("Sub", self._node("Sub", total, one), x)
        error = self._node("Div", rounding, total)
        is_near_zero = self._node("Less", self._node("Abs", x), half)
        return self._node("Where", is_near_zero, self._node("Sub", rough, error), rough)

    def _slice(self, x: Step, ranges: Sequence[range]) -> str:
        """A Slice node. It names only the axes that are cut, which leaves the batch axis free."""
        cuts = {axis: kept for axis, kept in enumerate(ranges) if kept != range(x.dims[axis])}
        starts = [kept.start for kept in cuts.values()]
        ends = [kept.stop if kept.stop >= 0 else _BEFORE_THE_START for kept in cuts.values()]
        steps = [kept.step for kept in cuts.values()]
        settings = [self._integers(values) for values in (starts, ends, list(cuts), steps)]
        return self._node("Slice", self._names[x], *settings)

    def _shape_at_run_time(self, step: Step) -> str:
        """A tensor that holds the shape of the result of `step`, for the batch that is given."""
        if not step.batched:
            return self._integers(step.dims)
        input_shape = self._node("Shape", next(iter(self._inputs)))
        rows = self._node("Slice", input_shape, self._integers([0]), self._integers([1]))
        first_length = self._node("Mul", rows, self._integers(step.dims[:1]))
        return self._node("Concat", first_length, self._integers(step.dims[1:]), axis=0)

    def _conv2d(self, images: Step, filters: Step, stride: Sequence[int]) -> str:
        """A Conv node between transpositions, since ONNX puts channels before height and width."""
        x = self._node("Transpose", self._names[images], perm=(0, 3, 1, 2))
        W = self._node("Transpose", self._names[filters], perm=(3, 2, 0, 1))
        y = self._node("Conv", x, W, strides=stride, kernel_shape=filters.dims[:2])
        return self._node("Transpose", y, perm=(0, 2, 3, 1))

    # The parts of a graph

    def _node(self, operator: str, *args: str, **attributes: Any) -> str:
        name = self._new_name()
        self._nodes.append(self._onnx.helper.make_node(operator, args, [name], **attributes))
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

    def _declaration(self, name: str, step: Step) -> Any:
        """The name, element type and shape of an input or an output."""
        shape = ["batch", *step.dims[1:]]
        return self._onnx.helper.make_tensor_value_info(name, self._element_type(step), shape)

    def _element_type(self, step: Step) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(step.dtype))


def _require_constants_fit(steps: Sequence[Step]) -> None:
    arrays = [step.op.array for step in steps if isinstance(step.op, program.Constant)]
    if sum(array.nbytes for array in arrays) > _MOST_CONSTANT_BYTES:
        raise NetspecError("the model's parameters are above the 2 GB that one ONNX file can hold")
