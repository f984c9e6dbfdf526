"""The array that formulas work on while they are traced, and the functions behind its operators."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from netspec.core.errors import show
from netspec.ops.backends.numpy import NUMPY
from netspec.ship.program import (
    BOOL,
    FLOAT,
    INT,
    LARGEST_EXACT_INTEGER,
    Broadcast,
    Constant,
    Dims,
    DType,
    ElementWise,
    Input,
    MatMul,
    Node,
    Primitive,
    Reshape,
    Slice,
)
from netspec.ship.tracer import dtypes
from netspec.ship.tracer.indexing import ranges_kept
from netspec.ship.tracer.tape import Tape, TraceError, mixes_rows

Operand = Any
"""A `TracedArray`, a NumPy array or a number."""


@dataclass(frozen=True)
class Rows:
    """The length of a batch axis: `times` the number of rows, which is not known."""

    times: int

    def __mul__(self, n: int) -> "Rows":
        return Rows(self.times * operator.index(n))

    __rmul__ = __mul__


def _operator(function: ElementWise) -> Callable[..., "TracedArray"]:
    """The method for an operator such as `x + y` or `-x`."""
    return lambda *operands: element_wise(function, *operands)


def _reflected(function: ElementWise) -> Callable[..., "TracedArray"]:
    """The method that applies `function` with the two operands swapped, such as `__rsub__`."""
    return lambda self, other: element_wise(function, other, self)


class TracedArray:
    """The result of one node of a tape. It holds no numbers, and each operator adds nodes.

    Attributes:
        dims, dtype, batched, size: As for the node.
        shape: What formulas see: `dims`, with `Rows` for a batch axis.
    """

    __array_ufunc__ = None  # NumPy's operators then leave the work to those below

    def __init__(self, tape: Tape, node: Node) -> None:
        self.tape = tape
        self.node = node
        self.dims = node.dims
        self.dtype = node.dtype
        self.batched = node.batched
        self.size = node.size
        self.ndim = len(node.dims)

    @property
    def shape(self) -> tuple[int | Rows, ...]:
        return (Rows(self.dims[0]), *self.dims[1:]) if self.batched else self.dims

    def apply(
        self, op: Primitive, dims: Iterable[int], dtype: DType | None = None
    ) -> "TracedArray":
        """Adds a node whose only argument is this array. By default it keeps the dtype."""
        dtype = self.dtype if dtype is None else dtype
        return record(op, [self], dims, dtype, self.batched)

    def with_dims(self, dims: Sequence[int]) -> "TracedArray":
        """This array reshaped. Reshapes in a row become one node, or none."""
        source = self
        if isinstance(self.node.op, Reshape):
            source = TracedArray(self.tape, self.node.args[0])
        return source if tuple(dims) == source.dims else source.apply(Reshape(), dims)

    def __getitem__(self, index: Any) -> "TracedArray":
        ranges, dims = ranges_kept(self.node, index)
        keeps_all = ranges == tuple(map(range, self.dims))
        kept = self if keeps_all else self.apply(Slice(ranges), map(len, ranges))
        return kept.with_dims(dims)

    __neg__ = _operator(ElementWise.NEGATIVE)
    __abs__ = _operator(ElementWise.ABS)
    __add__ = _operator(ElementWise.ADD)
    __radd__ = _reflected(ElementWise.ADD)
    __sub__ = _operator(ElementWise.SUBTRACT)
    __rsub__ = _reflected(ElementWise.SUBTRACT)
    __mul__ = _operator(ElementWise.MULTIPLY)
    __rmul__ = _reflected(ElementWise.MULTIPLY)
    __truediv__ = _operator(ElementWise.DIVIDE)
    __rtruediv__ = _reflected(ElementWise.DIVIDE)
    __rpow__ = _reflected(ElementWise.POWER)
    __lt__ = _operator(ElementWise.LESS)
    __gt__ = _reflected(ElementWise.LESS)
    __le__ = _operator(ElementWise.LESS_EQUAL)
    __ge__ = _reflected(ElementWise.LESS_EQUAL)
    __eq__: Any = _operator(ElementWise.EQUAL)
    __invert__ = _operator(ElementWise.NOT)
    __and__ = __rand__ = _operator(ElementWise.AND)
    __or__ = __ror__ = _operator(ElementWise.OR)

    def __hash__(self) -> int:
        return id(self)  # no two share it, so a dict never asks `==`

    def __ne__(self, other: Operand) -> Any:
        return ~(self == other)

    def __xor__(self, other: Operand) -> "TracedArray":
        return (self | other) & ~(self & other)

    def __pos__(self) -> "TracedArray":
        return self

    def __pow__(self, exponent: Operand) -> "TracedArray":
        if isinstance(exponent, int) and 0 < exponent <= 4:
            return math.prod([self] * (exponent - 1), start=self)
        return element_wise(ElementWise.POWER, self, exponent)

    def __mod__(self, divisor: Operand) -> "TracedArray":
        """Python's remainder has the sign of the divisor, where `fmod` has that of `self`."""
        remainder = element_wise(ElementWise.FMOD, self, divisor)
        has_wrong_sign = (remainder != 0) & ((remainder < 0) ^ (divisor < 0))
        return where(has_wrong_sign, remainder + divisor, remainder)

    def __floordiv__(self, divisor: Operand) -> "TracedArray":
        """As in NumPy, the quotient comes from the remainder, so that the two agree."""
        quotient = element_wise(ElementWise.RINT, (self - self % divisor) / divisor)
        return as_traced(self.tape, quotient, common_dtype(self, divisor))

    def __matmul__(self, other: Operand) -> "TracedArray":
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> "TracedArray":
        return matmul(other, self)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "it needs an array's numbers, which are not known yet; write it with netspec.ops"
        )

    __bool__ = __float__ = __int__ = __array__


def new_input(
    tape: Tape, label: str, row: Sequence[int], dtype: DType = FLOAT, *, batched: bool = True
) -> TracedArray:
    """An input of `[batch, *row]`, or of the shape `row` if all rows share it."""
    dims = (1, *row) if batched else row
    return TracedArray(tape, tape.add(Input(label), [], dims, dtype, batched))


def as_traced(tape: Tape, x: Operand, dtype: DType) -> TracedArray:
    """`x` as a traced array of `dtype`. A NumPy array or a number becomes a constant."""
    node = tape.cast(x.node, dtype) if isinstance(x, TracedArray) else tape.constant(x, dtype)
    return TracedArray(tape, node)


def record(
    op: Primitive, args: Sequence[TracedArray], dims: Iterable[int], dtype: DType, batched: bool
) -> TracedArray:
    """Adds a node to the tape of `args`, and gives its result."""
    tape = args[0].tape
    return TracedArray(tape, tape.add(op, [x.node for x in args], dims, dtype, batched))


def require(condition: TracedArray) -> None:
    """Makes the program fail unless every entry of `condition` is true."""
    condition.tape.check(condition.node)


def broadcast(x: TracedArray, dims: Dims, batched: bool) -> TracedArray:
    return TracedArray(x.tape, x.tape.broadcast(x.node, dims, batched))


def tape_of(*operands: Operand) -> Tape:
    """The tape of the first operand that is traced."""
    return next(x.tape for x in operands if isinstance(x, TracedArray))


def common_dtype(*operands: Operand) -> DType:
    """Float32 if any operand holds floats, bool if all hold bools, and otherwise int64."""
    arrays = [x if isinstance(x, TracedArray) else np.asarray(x) for x in operands]
    kinds = {x.dtype.kind for x in arrays}
    if not kinds <= set("fiub"):
        raise TraceError(
            f"it computes with the length of the batch, or with what is no number: {show(operands)}"
        )
    if "f" in kinds:
        return FLOAT
    return BOOL if kinds == {"b"} else INT


def element_wise(function: ElementWise, *operands: Operand) -> TracedArray:
    """Applies `function` to each entry, after casting the operands to one dtype."""
    tape = tape_of(*operands)
    common = common_dtype(*operands)
    if common == BOOL:
        function = dtypes.ARITHMETIC_ON_BOOLS.get(function, function)
    dtype = dtypes.argument_dtype(function, common)
    dtypes.require_supported(function, [x.dtype for x in operands if isinstance(x, TracedArray)])
    args = [as_traced(tape, x, dtype) for x in operands]
    return _fold_or_record(function, args, dtypes.result_dtype(function, dtype))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> TracedArray:
    """NumPy's `where`. Bools are chosen as integers, since ONNX Runtime cannot choose bools."""
    tape = tape_of(condition, if_true, if_false)
    common = common_dtype(if_true, if_false)
    dtype = dtypes.argument_dtype(ElementWise.WHERE, common)
    args = [
        as_traced(tape, condition, BOOL),
        as_traced(tape, if_true, dtype),
        as_traced(tape, if_false, dtype),
    ]
    return as_traced(tape, _fold_or_record(ElementWise.WHERE, args, dtype), common)


def _fold_or_record(function: ElementWise, args: list[TracedArray], dtype: DType) -> TracedArray:
    """Computes `function` now if its arguments are all constants, and otherwise adds its node."""
    dims, batched = _joint_dims(args, [x.dims for x in args])
    constants = [_known_value(x.node) for x in args]
    if all(constant is not None for constant in constants):
        compute = getattr(NUMPY, function.value, None) or getattr(np, function.value)
        with np.errstate(all="ignore"):
            folded = compute(*constants)
        return broadcast(as_traced(args[0].tape, folded, dtype), dims, batched)
    result = record(function, args, dims, dtype, batched)
    if function is ElementWise.MULTIPLY and dtype == INT:
        require(abs(result) <= LARGEST_EXACT_INTEGER)
    return result


def _known_value(node: Node) -> Any:
    """The NumPy array that `node` is or repeats, or None if it is only known at run time."""
    if isinstance(node.op, Broadcast):
        node = node.args[0]
    return node.op.array if isinstance(node.op, Constant) else None


def _joint_dims(args: Sequence[TracedArray], shapes: Sequence[Dims]) -> tuple[Dims, bool]:
    """What `shapes`, one for each argument, broadcast to, and whether that has a batch axis."""
    dims = np.broadcast_shapes(*shapes)
    batched = any(x.batched for x in args)
    for x, shape in zip(args, shapes, strict=True):
        reaches_first_axis = len(shape) == len(dims) > 0
        if x.batched:
            keeps_rows = reaches_first_axis and shape[0] == dims[0]
        else:
            keeps_rows = not (batched and reaches_first_axis) or shape[0] == 1
        if not keeps_rows:
            raise mixes_rows(f"broadcasting shape {x.shape}")
    return dims, batched


def matmul(left: Operand, right: Operand) -> TracedArray:
    """NumPy's `left @ right`, in float32."""
    tape = tape_of(left, right)
    x = as_traced(tape, left, FLOAT)
    y = as_traced(tape, right, FLOAT)
    if y.batched and y.ndim < 3:
        raise mixes_rows("a matrix product")
    if x.ndim == 1:
        return matmul(x[None], y)[..., 0, :]
    if y.ndim == 1:
        return matmul(x, y[:, None])[..., 0]
    if x.dims[-1] != y.dims[-2]:
        raise TraceError(f"it multiplies matrices of shapes {x.shape} and {y.shape}")
    # The rows of `x` take part in the broadcast, since they may be the batch axis.
    leading, batched = _joint_dims([x, y], [x.dims[:-1], (*y.dims[:-2], 1)])
    return record(MatMul(), [x, y], (*leading, y.dims[-1]), FLOAT, batched)
