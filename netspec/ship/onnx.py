"""A model as an ONNX file."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import netspec
from netspec.core.errors import NetspecError
from netspec.core.imports import require
from netspec.engine.powered import LayersPowered
from netspec.ship.program import Value, needed
from netspec.ship.traced_model import TracedModel
from netspec.specs.metadata import to_metadata
from netspec.support import paths
from netspec.support.atomic import write_whole
from netspec.support.json_text import to_json

OPSET, _IR_VERSION = 13, 7  # ONNX 1.8
NATIVE = ("relu", "sigmoid", "softmax")

_SAME_NAME = "abs add cos equal erf exp gather less log relu sigmoid sin softmax sqrt tanh where"
_OPERATORS = {
    **{op: op.title() for op in _SAME_NAME.split()},
    **{
        op: op[:3].title()
        for op in ["divide", "maximum", "minimum", "multiply", "negative", "power", "subtract"]
    },
    **{f"logical_{op}": op.title() for op in ("and", "not", "or")},
    "less_equal": "LessOrEqual",
    "matmul": "MatMul",
    "rint": "Round",
}


def export_onnx(
    model: LayersPowered, path: paths.Path, *, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes one step of a model, for any batch size, as an ONNX file of opset 13, atomically.

    Normalization, clipping and action scaling are inside. The file also holds the spec and `metadata`, as JSON.
    """
    write_whole(path, to_onnx(model, TracedModel(model, NATIVE), metadata))


def input_names(traced: TracedModel) -> list[str]:
    """Inputs and outputs share their names' space, so a key that is taken gets its port's name in front."""
    taken, names = (
        {"", *traced.outputs, *(("state", "next_state") if traced.state is not None else ())},
        [],
    )
    for name, port, *_ in traced.inputs:
        while name in taken:
            name = f"{port.name}_{name}"
        taken.add(name)
        names.append(name)
    return names


def to_onnx(model: Any, traced: TracedModel, metadata: Mapping[str, Any] | None) -> bytes:
    onnx = require("onnx", "exporting to ONNX")
    inputs = dict(zip(input_names(traced), (x.value for x in traced.inputs), strict=True))
    outputs = dict(traced.outputs)
    if traced.state is not None:
        if "next_state" in outputs:
            raise NetspecError(
                "an output is named 'next_state', as the episode's state is in ONNX; rename that layer"
            )
        inputs["state"], outputs["next_state"] = traced.state, traced.next_state
    writer = _Writer(onnx, inputs, outputs)
    proto = onnx.helper.make_model(
        writer.graph(type(model).__name__),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="netspec",
        producer_version=netspec.__version__,
    )
    notes = {"metadata": to_json(to_metadata(metadata))} if metadata is not None else {}
    with contextlib.suppress(
        NetspecError, AttributeError
    ):  # a model with unregistered parts has no spec
        notes["spec"] = to_json(model.to_spec())
    onnx.helper.set_model_props(proto, notes)
    return bytes(proto.SerializeToString())


class _Writer:
    def __init__(
        self, onnx: Any, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> None:
        self._onnx, self._inputs, self._outputs = onnx, inputs, outputs
        self._fresh = (
            name
            for i in itertools.count()
            if (name := f"v{i}") not in inputs and name not in outputs
        )
        self._nodes, self._constants = list[Any](), list[Any]()
        self._names = {value: name for name, value in inputs.items()}

    def graph(self, title: str) -> Any:
        steps = needed(self._outputs.values(), self._names)
        if sum(x.detail.nbytes for x in steps if x.op == "constant") > 2**31 - 2**24:
            raise NetspecError(
                "the model's parameters are above the 2 GB that one ONNX file can hold"
            )
        for step in steps:
            self._names[step] = (
                self._constant(step.detail) if step.op == "constant" else self._step(step)
            )
        helper = self._onnx.helper
        self._nodes += [
            helper.make_node("Identity", [self._name(y)], [name])
            for name, y in self._outputs.items()
        ]
        inputs, outputs = (
            [self._port(*pair) for pair in ports.items()] for ports in (self._inputs, self._outputs)
        )
        return helper.make_graph(self._nodes, title, inputs, outputs, self._constants)

    def _port(self, name: str, value: Value) -> Any:
        return self._onnx.helper.make_tensor_value_info(
            name, self._type(value), ["batch", *value.dims[1:]]
        )

    def _type(self, value: Value) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(value.dtype))

    def _constant(self, array: Any) -> str:
        self._constants.append(self._onnx.numpy_helper.from_array(array, name := next(self._fresh)))
        return name

    def _name(self, x: Value | str | Sequence[int]) -> str:
        if isinstance(x, Value):
            return self._names[x]
        return x if isinstance(x, str) else self._constant(np.array(x, np.int64))

    def _node(self, operator: str, *args: Value | str | Sequence[int], **attributes: Any) -> str:
        names, name = [self._name(x) for x in args], next(self._fresh)
        self._nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def _step(self, value: Value) -> str:
        node, args, detail = self._node, value.args, value.detail
        match value.op:
            case "log1p":  # near 0, less what was lost in rounding 1 + x
                one, half = (self._constant(np.array(x, np.float32)) for x in (1, 0.5))
                rough = node("Log", total := node("Add", *args, one))
                error = node("Div", node("Sub", node("Sub", total, one), *args), total)
                return node(
                    "Where",
                    node("Less", node("Abs", *args), half),
                    node("Sub", rough, error),
                    rough,
                )
            case "fmod":
                return node("Mod", *args, fmod=1)
            case "cast":
                return node("Cast", *args, to=self._type(value))
            case "reshape":
                return node(
                    "Reshape", *args, [-1, *value.dims[1:]] if value.batched else value.dims
                )
            case "transpose":
                return node("Transpose", *args, perm=detail)
            case "concat":
                return node("Concat", *args, axis=detail)
            case "sum":
                return node("ReduceSum", *args, detail)
            case "max":
                return node("ReduceMax", *args, axes=detail)
            case "argmax":
                return node("ArgMax", *args, axis=-1, keepdims=0)
            case "slice":
                cuts = [
                    (axis, kept)
                    for axis, kept in enumerate(detail)
                    if kept != range(args[0].dims[axis])
                ]
                rows = [
                    (x.start, x.stop if x.stop >= 0 else -(2**62), axis, x.step) for axis, x in cuts
                ]
                return node("Slice", *args, *zip(*rows, strict=True))
            case "broadcast" if value.batched:
                rows = node("Slice", node("Shape", next(iter(self._inputs))), [0], [1])  # type: ignore[assignment]
                shape = node(
                    "Concat", node("Mul", str(rows), value.dims[:1]), value.dims[1:], axis=0
                )
                return node("Expand", *args, shape)
            case "broadcast":
                return node("Expand", *args, value.dims)
            case "conv2d":
                x, W = (
                    node("Transpose", x, perm=p)
                    for x, p in zip(args, [(0, 3, 1, 2), (3, 2, 0, 1)], strict=True)
                )
                y = node("Conv", x, W, strides=detail, kernel_shape=args[1].dims[:2])
                return node("Transpose", y, perm=(0, 2, 3, 1))
        return node(_OPERATORS[value.op], *args)
