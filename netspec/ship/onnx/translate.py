"""Writes the nodes between a file's ports as ONNX operators.

The graph keeps to what OpenCV 4's `dnn` also runs right, which rules out some plainer forms:

| OpenCV | So |
|---|---|
| Fixes `Shape` when it loads a file | The number of rows comes from a column of zeros |
| Loads a named axis as 0, -1 or 1 | The parts of a `Concat` are multiplied by 1, to agree |
| Confuses a vector's axes | One number for each row is held as a column, `[rows, 1]` |
| Holds all as floats, and skips `Cast` | A value is made whole, or 0 or 1, before its cast |
| Has no `And`, `Or` or backward `Slice` | They are `Min`, `Max` and `Gather` |
| Fails to `Expand` some images | Only that column is expanded |
"""

import math
from collections.abc import Sequence
from typing import Any

from netspec import ops
from netspec.ship import program
from netspec.ship.onnx import fusions
from netspec.ship.onnx.graph import Graph
from netspec.ship.onnx.ports import Port, Ports
from netspec.ship.program import BOOL, FLOAT, INT, Dims, ElementWise, Node, Primitive, nodes_for

_SOFTPLUS_IS_LINEAR = 30.0  # from here on, in float32

# The primitives that are one operator with no attributes
_OPERATORS: dict[Primitive, str] = {
    ElementWise.ABS: "Abs",
    ElementWise.ADD: "Add",
    ElementWise.ATAN: "Atan",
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
    ElementWise.POWER: "Pow",
    ElementWise.RELU: "Relu",
    ElementWise.RINT: "Round",
    ElementWise.SIGMOID: "Sigmoid",
    ElementWise.SIN: "Sin",
    ElementWise.SQRT: "Sqrt",
    ElementWise.SUBTRACT: "Sub",
    ElementWise.TANH: "Tanh",
    ElementWise.WHERE: "Where",
    program.MatMul(): "MatMul",
}


def write_graph(onnx: Any, ports: Ports, title: str) -> Any:
    """The `GraphProto` that computes the outputs from the inputs."""
    graph = Graph(onnx, ports)
    writer = _Writer(graph, ports)
    given = {port.node for port in ports.inputs}
    for node in nodes_for([port.node for port in ports.outputs], given):
        writer.add(node)
    return graph.finish([writer.output(port) for port in ports.outputs], title)


def _held_dims(node: Node) -> Dims:
    """The dims of the tensor that holds a node's result."""
    return (*node.dims, 1) if node.batched and len(node.dims) == 1 else node.dims


class _Writer:
    """Gives each node a tensor. A node is always the program's, and ONNX's own are operators."""

    def __init__(self, graph: Graph, ports: Ports) -> None:
        self._graph = graph
        self._emit = graph.emit
        self._inputs = inputs = ports.inputs
        self._has_named_batch = isinstance(ports.batch_length, str)
        self._tensors = {port.node: self._rows_in_front(port) for port in inputs}
        self._zeros = self._zero_for_each_row()
        if any(port.batch_axis is not None for port in inputs):
            for node in [port.node for port in inputs if port.batch_axis is None]:
                self._tensors[node] = self._repeated(node, node)

    def add(self, node: Node) -> None:
        """Adds the operators for `node`, whose arguments have been added already."""
        self._tensors[node] = self._fused(node) or self._translated(node)

    def output(self, port: Port) -> str:
        """The result of the port's node, in the form that the port declares."""
        for source in self._inputs:
            if port.repeats(source):  # not through float32, which might round it
                return source.name
        node = port.node
        y = self._tensors[node]
        if port.batch_axis is None:
            if any(source.batch_axis is not None for source in self._inputs):
                y = self._slice(y, {0: range(1)})
            y = self._emit("Reshape", y, self._graph.integers(node.dims[1:]))
        else:
            y = self._reshaped(y, _held_dims(node), node.dims)
            y = self._moved(y, len(node.dims), 0, port.batch_axis)
        return self._graph.cast(y, node.dtype, port.dtype)

    # Rows

    def _rows_in_front(self, port: Port) -> str:
        """An input in its node's dtype and layout. One with no batch axis becomes one row."""
        node = port.node
        x = self._graph.cast(port.name, port.dtype, node.dtype)
        if port.batch_axis is None:
            return self._emit("Reshape", x, self._graph.integers(_held_dims(node)))
        x = self._moved(x, len(node.dims), port.batch_axis, 0)
        return self._reshaped(x, node.dims, _held_dims(node))

    def _zero_for_each_row(self) -> str:
        """Zeros of `[rows, 1]`. They come from `x < x`, which is false even for NaN."""
        nodes = [x.node for x in self._inputs if x.batch_axis is not None and x.node.size]
        if not nodes:
            return self._graph.constant([[0]])
        node = min(nodes, key=lambda node: node.size)
        flat = self._reshaped(self._tensors[node], _held_dims(node), (1, node.size))
        column = self._slice(flat, {1: range(1)})
        return self._graph.cast(self._emit("Less", column, column), BOOL, FLOAT)

    def _repeated(self, source: Node, like: Node) -> str:
        """`source` less zeros in the shape of `like`, which repeats it for every row."""
        first, *row = dims = _held_dims(like)
        if list(_held_dims(source)[-len(row) :]) == row:
            dims = (first, *[1] * len(row))
        size = math.prod(dims)
        zeros = self._zeros
        if size > 1:
            zeros = self._emit("Expand", zeros, self._graph.integers([1, size]))
        zeros = self._reshaped(zeros, (1, size), dims)
        dtype = INT if like.dtype.kind in "iu" else FLOAT  # ONNX subtracts few others
        zeros = self._graph.cast(zeros, FLOAT, dtype)
        repeated = self._emit("Sub", self._in_dtype(source, dtype), zeros)
        return self._graph.cast(repeated, dtype, like.dtype)

    def _in_dtype(self, node: Node, dtype: program.DType) -> str:
        """A node's tensor in a dtype that holds its values. A constant is stored in that dtype."""
        if isinstance(node.op, program.Constant):
            return self._graph.constant(node.op.array, dtype)
        return self._graph.cast(self._tensors[node], node.dtype, dtype)

    # Nodes

    def _fused(self, node: Node) -> str | None:
        """The tensor for a node that ends a formula which runtimes have a kernel for."""
        tensors = self._tensors
        if weights := fusions.dense(node):
            return self._emit("Gemm", *(tensors[arg] for arg in weights))
        if x := fusions.argument_of(ops.elu, node):
            return self._emit("Elu", tensors[x])
        if x := fusions.argument_of(ops.selu, node):
            return self._emit("Selu", tensors[x])
        if x := fusions.argument_of(ops.softplus, node):
            return self._softplus(tensors[x])
        if x := fusions.argument_of(ops.gelu, node):
            return self._gelu(tensors[x])
        if leaky := fusions.leaky_relu(node):
            return self._emit("LeakyRelu", tensors[leaky[0]], alpha=leaky[1])
        if taken := fusions.taken(node):
            return self._take(tensors[taken.source], taken.indices, taken.axis)
        # With the next three, ONNX Runtime finds a layer norm.
        if x := fusions.argument_of(ops.square, node):
            return self._emit("Pow", tensors[x], self._graph.constant(2))
        if mean := fusions.mean(node):
            return self._reduced("ReduceMean", *mean)
        if variance := fusions.variance(node):
            return tensors[variance]
        return None

    def _translated(self, node: Node) -> str:
        args = [self._tensors[arg] for arg in node.args]
        dims = _held_dims(node)
        match node.op:
            case program.Constant(array):
                return self._graph.constant(array, array.dtype)
            case ElementWise.LOG1P:
                return self._log1p(args[0])
            case ElementWise.FMOD:
                return self._emit("Mod", *args, fmod=1)
            case ElementWise.AND | ElementWise.OR:
                numbers = [self._in_dtype(arg, FLOAT) for arg in node.args]
                operator = "Min" if node.op is ElementWise.AND else "Max"
                return self._graph.cast(self._emit(operator, *numbers), FLOAT, BOOL)
            case ElementWise.CAST:
                return self._cast(node.args[0], node.dtype)
            case program.Slice(ranges):
                whole = [range(length) for length in node.args[0].dims]
                cuts = {axis: kept for axis, kept in enumerate(ranges) if kept != whole[axis]}
                return self._slice(args[0], cuts)
            case program.Reshape() if node.batched:
                return self._reshaped(args[0], _held_dims(node.args[0]), dims)
            case program.Reshape():
                return self._emit("Reshape", *args, self._graph.integers(dims))
            case program.Transpose(axes):
                return self._emit("Transpose", *args, perm=axes) if len(axes) > 1 else args[0]
            case program.Broadcast() if node.batched:
                return self._repeated(node.args[0], node)
            case program.Broadcast():
                return self._emit("Expand", *args, self._graph.integers(dims))
            case program.Concat(axis):
                return self._concat(args, axis, node)
            case program.Gather():
                table, indices = node.args
                gathered = _held_dims(indices) + table.dims[1:]
                return self._reshaped(self._emit("Gather", *args), gathered, dims)
            case program.Sum(axes):
                return self._emit("ReduceSum", *args, self._graph.integers(axes))
            case program.Max(axes):
                return self._reduced("ReduceMax", node.args[0], axes)
            case program.ArgMax():
                choices = self._emit("ArgMax", *args, axis=len(node.dims), keepdims=1)
                if not node.batched:
                    return self._emit("Reshape", choices, self._graph.integers(dims))
                return self._reshaped(choices, (*node.dims, 1), dims)
            case program.Softmax():
                return self._emit("Softmax", *args, axis=len(dims) - 1)
            case program.Conv2D(stride):
                return self._conv2d(node.args[0], node.args[1], stride)
        return self._emit(_OPERATORS[node.op], *args)

    # Arithmetic that takes more than one operator

    def _log1p(self, x: str) -> str:
        """`log(1 + x)`, since ONNX has no log1p. Near 0 it corrects for the rounding of `1 + x`."""
        one = self._graph.constant(1)
        total = self._emit("Add", x, one)
        rough = self._emit("Log", total)
        rounding = self._emit("Sub", self._emit("Sub", total, one), x)
        error = self._emit("Div", rounding, total)
        is_near_zero = self._emit("Less", self._emit("Abs", x), self._graph.constant(0.5))
        return self._emit("Where", is_near_zero, self._emit("Sub", rough, error), rough)

    def _softplus(self, x: str) -> str:
        """The operator gets no large number, on which some runtimes overflow."""
        bounded = self._emit("Min", x, self._graph.constant(_SOFTPLUS_IS_LINEAR))
        return self._emit("Max", x, self._emit("Softplus", bounded))

    def _gelu(self, x: str) -> str:
        """In the order of operators that runtimes know, since opset 13 has no Gelu."""
        erf = self._emit("Erf", self._emit("Div", x, self._graph.constant(math.sqrt(2))))
        doubled = self._emit("Mul", x, self._emit("Add", erf, self._graph.constant(1)))
        return self._emit("Mul", doubled, self._graph.constant(0.5))

    def _cast(self, source: Node, dtype: program.DType) -> str:
        x = self._tensors[source]
        zero = self._graph.constant(0)
        if dtype == BOOL:
            is_zero = self._emit("Equal", self._in_dtype(source, FLOAT), zero)
            return self._emit("Not", is_zero)
        if source.dtype == FLOAT and dtype.kind != "f" and source.op is not ElementWise.RINT:
            is_negative = self._emit("Less", x, zero)
            x = self._emit("Where", is_negative, self._emit("Ceil", x), self._emit("Floor", x))
        return self._graph.cast(x, source.dtype, dtype)

    def _reduced(self, operator: str, x: Node, axes: Sequence[int]) -> str:
        """A reduction that keeps its axes, and counts them from the end."""
        return self._emit(operator, self._tensors[x], axes=[axis - len(x.dims) for axis in axes])

    def _conv2d(self, images: Node, filters: Node, stride: Sequence[int]) -> str:
        """Adds a Conv between transpositions, since ONNX puts channels before height and width."""
        x = self._emit("Transpose", self._tensors[images], perm=(0, 3, 1, 2))
        W = self._emit("Transpose", self._tensors[filters], perm=(3, 2, 0, 1))
        y = self._emit("Conv", x, W, strides=stride, kernel_shape=filters.dims[:2])
        return self._emit("Transpose", y, perm=(0, 2, 3, 1))

    # Moves

    def _concat(self, parts: Sequence[str], axis: int, node: Node) -> str:
        if self._has_named_batch and node.batched and node.dtype in (FLOAT, INT):
            one = self._graph.constant(1, node.dtype)
            parts = [self._emit("Mul", x, one) for x in parts]  # which ONNX Runtime drops
        return self._emit("Concat", *parts, axis=axis)

    def _slice(self, x: str, cuts: dict[int, range]) -> str:
        """Keeps a range of some axes. The others, such as the batch axis, stay free."""
        forward = {}
        for axis, kept in cuts.items():
            if kept.step > 0:
                forward[axis] = kept
            else:
                x = self._take(x, kept, axis)
        if not forward:
            return x
        starts = [kept.start for kept in forward.values()]
        ends = [kept.stop for kept in forward.values()]
        steps = [kept.step for kept in forward.values()]
        settings = [self._graph.integers(values) for values in (starts, ends, list(forward), steps)]
        return self._emit("Slice", x, *settings)

    def _take(self, x: str, indices: Sequence[int], axis: int) -> str:
        return self._emit("Gather", x, self._graph.integers(indices), axis=axis)

    def _reshaped(self, x: str, old: Dims, new: Dims) -> str:
        """`x` with other dims, of which the first grows with the batch."""
        return x if old == new else self._emit("Reshape", x, self._graph.integers([-1, *new[1:]]))

    def _moved(self, x: str, rank: int, source: int, destination: int) -> str:
        """NumPy's `moveaxis`."""
        if source == destination:
            return x
        order = [axis for axis in range(rank) if axis != source]
        order.insert(destination, source)
        return self._emit("Transpose", x, perm=order)
