"""Arrays that hold no numbers, and only record what is done to them. The record is a flat program of primitives."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.ops.backends.numpy import NUMPY

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
EXACT = 2**23
"""Integers up to this, and their sums, are exact as floats, which is how C holds them."""

# Element-wise primitives have the names of NumPy's functions, or of its backend's.
ON_FLOATS = [
    "cos",
    "divide",
    "erf",
    "exp",
    "log",
    "log1p",
    "power",
    "relu",
    "rint",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
]
ON_NUMBERS = ["abs", "add", "fmod", "maximum", "minimum", "multiply", "negative", "subtract"]
COMPARISONS = ["equal", "less", "less_equal"]
ON_BOOLS = ["logical_and", "logical_not", "logical_or"]
ELEMENT_WISE = {*ON_FLOATS, *ON_NUMBERS, *COMPARISONS, *ON_BOOLS, "cast", "where"}

_FOR_BOOLS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
}


class TraceError(NetspecError):
    """What a program of fixed steps, which treats rows apart, cannot do."""


def mixes_rows(what: str) -> TraceError:
    return TraceError(f"{what} moves or mixes the rows of the batch")


@dataclass(frozen=True)
class Rows:
    """The length of a batch axis: `times` the number of rows, which is not known."""

    times: int

    def __mul__(self, n: int) -> "Rows":
        return Rows(self.times * operator.index(n))

    __rmul__ = __mul__


def _operator(op: str, swapped: bool = False) -> Callable[..., "Value"]:
    return lambda *xs: element_wise(op, *(xs[::-1] if swapped else xs))


class Value:
    """One step of a program, and the array that it gives.

    Attributes:
        detail: What `op` needs beside `args`: an input's name, a constant's array, axes, ranges or strides.
        dims: The shape for a batch of one row.
        batched: Whether the first axis grows with the batch. No other ever does.
    """

    __array_ufunc__ = None  # NumPy's operators then leave the work to these

    def __init__(
        self,
        tape: "Tape",
        op: str,
        args: Sequence["Value"],
        detail: Any,
        dims: Iterable[int],
        dtype: Any,
        batched: bool,
    ) -> None:
        self.tape, self.op, self.args, self.detail = tape, op, args, detail
        self.dims, self.dtype, self.batched = tuple(map(int, dims)), np.dtype(dtype), batched
        self.ndim, self.size, self.number = len(self.dims), math.prod(self.dims), len(tape.values)
        self.shape = (Rows(self.dims[0]), *self.dims[1:]) if batched else self.dims

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("logical_not")
    __rpow__ = _operator("power", True)
    __eq__: Any = _operator("equal")

    def __hash__(self) -> int:
        return id(self)  # no two share it, so a dict never asks `==`

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __xor__(self, other: Any) -> "Value":
        return (self | other) & ~(self & other)

    def __pos__(self) -> "Value":
        return self

    def __pow__(self, exponent: Any) -> "Value":
        if isinstance(exponent, int) and 0 < exponent <= 4:
            return math.prod([self] * (exponent - 1), start=self)
        return element_wise("power", self, exponent)

    def __floordiv__(self, other: Any) -> "Value":
        quotient = element_wise(
            "rint", (self - self % other) / other
        )  # as NumPy's, it agrees with the remainder
        return self.tape.take(quotient, common_dtype(self, other))

    def __mod__(self, other: Any) -> "Value":
        rest = element_wise("fmod", self, other)
        return element_wise("where", (rest != 0) & ((rest < 0) ^ (other < 0)), rest + other, rest)

    def __matmul__(self, other: Any) -> "Value":
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Value":
        return matmul(other, self)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TraceError(
            "it needs an array's numbers, which are not known yet; write it with netspec.ops"
        )

    __bool__ = __float__ = __int__ = __array__

    def __getitem__(self, index: Any) -> "Value":
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(
            x is None or x is ... or (isinstance(x, slice | int | np.integer) and x is not True)
            for x in items
        ):
            raise TraceError("it indexes by an array; use slices, or ops.gather")
        dims = np.broadcast_to(False, self.dims)[index].shape
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (
            self.ndim - sum(x is not None and x is not ... for x in items)
        )
        if self.batched and items[0] != slice(None):
            raise mixes_rows("an index")
        kept = [
            range(n)[x] for n, x in zip(self.dims, (x for x in items if x is not None), strict=True)
        ]
        ranges = tuple(x if isinstance(x, range) else range(x, x + 1) for x in kept)
        whole = ranges == tuple(map(range, self.dims))
        return (self if whole else self.then("slice", ranges, map(len, ranges))).with_dims(dims)

    def then(self, op: str, detail: Any, dims: Iterable[int], dtype: Any = None) -> "Value":
        """A step on this value alone."""
        return self.tape.add(
            op, [self], detail, dims, self.dtype if dtype is None else dtype, self.batched
        )

    def with_dims(self, dims: Sequence[int]) -> "Value":
        source = self.args[0] if self.op == "reshape" else self
        return source if tuple(dims) == source.dims else source.then("reshape", None, dims)


class Tape:
    """The steps so far, in order. One that was taken before is not taken again.

    Attributes:
        native: The operations that stay one step, though they have a formula.
        for_c: Whether it becomes C, which has no such operation, runs the checks, and holds integers as floats.
        checks: Booleans that must all be true, or C could not give what NumPy does.
    """

    def __init__(self, native: Collection[str] = ()) -> None:
        self.values: dict[Any, Value] = {}
        self.native = native
        self.for_c = not native
        self.checks: list[Value] = []

    def add(
        self,
        op: str,
        args: Sequence[Value],
        detail: Any,
        dims: Iterable[int],
        dtype: Any,
        batched: bool,
    ) -> Value:
        value = Value(self, op, args, detail, dims, dtype, batched)
        known = detail.tobytes() if op == "constant" else detail
        return self.values.setdefault(
            (op, *(x.number for x in args), known, value.shape, value.dtype), value
        )

    def input(self, name: str, row: Sequence[int], dtype: Any = FLOAT) -> Value:
        return self.add("input", [], name, (1, *row), dtype, True)

    def take(self, x: Any, dtype: Any) -> Value:
        """A value, an array or a number, as a value of `dtype`."""
        if not isinstance(x, Value):
            with np.errstate(all="ignore"):
                array = np.asarray(x, dtype, order="C")
            return self.add("constant", [], array, array.shape, dtype, False)
        if x.dtype == np.float16:
            raise TraceError("it computes in float16")
        if x.op == "constant":
            return self.take(x.detail, dtype)
        return x if x.dtype == dtype else x.then("cast", None, x.dims, dtype)

    def require(self, condition: Value) -> None:
        self.checks.append(condition.then("require", None, condition.dims))


def needed(roots: Iterable[Value], given: Collection[Value] = ()) -> list[Value]:
    """The steps that lead from `given`, and from inputs and constants, to `roots`, in order."""
    found, waiting = set[Value](), list(roots)
    while waiting:
        if (value := waiting.pop()) not in found and value not in given:
            found.add(value)
            waiting += value.args
    return sorted(found, key=lambda value: value.number)


def tape_of(*xs: Any) -> Tape:
    return next(x.tape for x in xs if isinstance(x, Value))


def common_dtype(*xs: Any) -> Any:
    kinds = {(x if isinstance(x, Value) else np.asarray(x)).dtype.kind for x in xs}
    if not kinds <= set("fiub"):
        raise TraceError(
            f"it computes with the length of the batch, or with what is no number: {show(xs)}"
        )
    return FLOAT if "f" in kinds else BOOL if kinds == {"b"} else INT


def element_wise(op: str, *xs: Any) -> Value:
    """With NumPy's broadcasting. What is the same for every row is done once, and what is constant is done here."""
    tape, dtype = tape_of(*xs), common_dtype(*(xs[1:] if op == "where" else xs))
    op = _FOR_BOOLS.get(op, op) if dtype == BOOL else op
    if op in ON_BOOLS and dtype != BOOL:
        raise TraceError("it works on the bits of integers")
    if op in ON_FLOATS or op in ON_NUMBERS:
        for x in xs:
            if isinstance(x, Value) and x.dtype not in (BOOL, FLOAT, INT, np.int32):
                raise TraceError(f"it computes in {x.dtype}; cast to float32 first")
    inner = BOOL if op in ON_BOOLS else FLOAT if op in ON_FLOATS or dtype == FLOAT else INT
    args = [tape.take(x, BOOL if op == "where" and not i else inner) for i, x in enumerate(xs)]
    dims, batched = joint_dims(args, [x.dims for x in args])
    result = BOOL if op in COMPARISONS else inner
    sources = [x.args[0] if x.op == "broadcast" else x for x in args]
    if all(x.op == "constant" for x in sources):
        with np.errstate(all="ignore"):
            function = getattr(NUMPY, op, None) or getattr(np, op)
            value = broadcast(
                tape.take(function(*(x.detail for x in sources)), result), dims, batched
            )
    else:
        value = tape.add(op, args, None, dims, result, batched)
        if op == "multiply" and result == INT:
            tape.require(abs(value) <= EXACT)
    return tape.take(value, BOOL) if op == "where" and dtype == BOOL else value


def joint_dims(
    args: Sequence[Value], shapes: Sequence[tuple[int, ...]]
) -> tuple[tuple[int, ...], bool]:
    """What the `shapes` of `args` broadcast to, and whether that is batched."""
    dims, batched = np.broadcast_shapes(*shapes), any(x.batched for x in args)
    for x, shape in zip(args, shapes, strict=True):
        first = shape[0] if len(shape) == len(dims) > 0 else None
        if (
            (first != dims[0] if x.batched else batched and first not in (None, 1))
            if dims
            else x.batched
        ):
            raise mixes_rows(f"broadcasting shape {x.shape}")
    return dims, batched


def broadcast(x: Value, dims: Sequence[int], batched: bool) -> Value:
    same = (x.dims, x.batched) == (tuple(dims), batched)
    return x if same else x.tape.add("broadcast", [x], None, dims, x.dtype, batched)


def matmul(x: Any, y: Any) -> Value:
    tape = tape_of(x, y)
    x, y = tape.take(x, FLOAT), tape.take(y, FLOAT)
    if y.batched and y.ndim < 3:
        raise mixes_rows("a matrix product")
    if x.ndim == 1:
        return matmul(x[None], y)[..., 0, :]
    if y.ndim == 1:
        return matmul(x, y[:, None])[..., 0]
    if x.dims[-1] != y.dims[-2]:
        raise TraceError(f"it multiplies matrices of shapes {x.shape} and {y.shape}")
    leading, batched = joint_dims([x, y], [x.dims[:-1], (*y.dims[:-2], 1)])
    return tape.add("matmul", [x, y], None, (*leading, y.dims[-1]), FLOAT, batched)
