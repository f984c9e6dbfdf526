"""A traced program as a C function of one row. Exports and compiled policies share it, and no user's text enters it.

Slices, transpositions and most reshapes only change how an array is read. A chain of element-wise steps becomes one
loop. What must be stored shares one scratch array, in which a place is used again once its value is dead.
"""

import collections
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.ship.c.math import EXPRESSIONS
from netspec.ship.program import ELEMENT_WISE, EXACT, TraceError, Value, needed

_TILE = 64  # the sums of a product that stay in registers
_LINE = 16  # floats in a cache line
_DEPTH = 16  # of an expression; compilers need only take 63 brackets

Index = Sequence[str]
"""The name of a loop's variable for each axis."""


class _Place(NamedTuple):
    array: str
    offset: int
    strides: Sequence[int]

    def __call__(self, index: Index) -> str:
        pairs = zip(index[len(index) - len(self.strides) :], self.strides, strict=True)
        terms = [
            i if stride == 1 else f"{i} * {stride}" for i, stride in pairs if stride and i != "0"
        ]
        return f"{self.array}[{' + '.join([*terms, str(self.offset)] if self.offset or not terms else terms)}]"


def _dense(array: str, dims: Sequence[int], offset: int = 0) -> _Place:
    """Row-major. An axis of length 1 has no stride, so it broadcasts."""
    return _Place(array, offset, [math.prod(dims[i + 1 :]) * (n > 1) for i, n in enumerate(dims)])


def _names(dims: Sequence[int], letter: str = "i") -> list[str]:
    return [f"{letter}{axis}" if n != 1 else "0" for axis, n in enumerate(dims)]


def _loops(index: Index, dims: Sequence[int], *body: str) -> str:
    text = "\n".join(body)
    for i, n in reversed([pair for pair in zip(index, dims, strict=True) if pair[0] != "0"]):
        text = f"for (long {i} = 0; {i} < {n}; {i}++) {_block(text)}"
    return text


def _block(*body: str) -> str:
    return "{\n" + textwrap.indent("\n".join(body), "  ") + "\n}"


def _literals(array: Any) -> list[str]:
    if array.dtype.kind in "iu" and np.abs(array, dtype=float).max(initial=0) > EXACT:
        raise TraceError("C holds integers as floats, so each must lie within 2**23 of 0")
    words = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    return [words.get(text, f"{text}f") for text in np.float32(array).ravel().astype(str).tolist()]


def _cast(source: np.dtype[Any], target: np.dtype[Any]) -> str:
    """The expression for a cast. Every value stays a float."""
    if source.kind == "b" or target.kind == "f":
        return "{}"
    if target.kind == "b":
        return "(float)({} != 0.0f)"
    if source.kind == "f":
        return "truncf({})"
    return (
        f"(float)({target.name}_t)(int32_t){{}}" if target.itemsize < 4 else "{}"
    )  # a narrow integer wraps


class Function:
    """`static inline int $_name(scratch, *inputs, *outputs)`, which gives 1 if a check fails.

    The values of each group lie end to end behind one pointer.

    Attributes:
        source: It, and the constants that it reads.
        scratch: How many floats it needs.
        constants: How many it reads.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Sequence[Value]],
        outputs: Sequence[Sequence[Value]],
        checks: Sequence[Value],
    ) -> None:
        self._name, self._tables, self._statements = name, list[str](), list[str]()
        self._sizes: dict[str, int] = {}
        self.constants = 0
        self._readers: dict[Value, Any] = dict(_places("x", inputs))  # an expression for each index
        self._depths: dict[Value, int] = collections.defaultdict(int)
        roots = [*checks, *(value for group in outputs for value in group)]
        steps = needed(roots, self._readers)
        self._uses = collections.Counter([*roots, *(x for step in steps for x in step.args)])
        for step in steps:
            getattr(self, "_element_wise" if step.op in ELEMENT_WISE else f"_{step.op}")(step)
        for value, place in _places("y", outputs):
            self._copy(value, place)
        offsets = self._allot()
        self.scratch = max(
            (offset + self._sizes[key] for key, offset in offsets.items()), default=0
        )
        pointers = {"s": "float", **{f"x{i}": "const float" for i in range(len(inputs))}}
        pointers |= {f"y{i}": "float" for i in range(len(outputs))}
        body = [f"float *const {key} = s + {offset};" for key, offset in offsets.items()]
        body += [" ".join(f"(void){key};" for key in pointers), *self._statements, "return 0;"]
        arguments = ",".join(
            f"\n    {kind} *NETSPEC_RESTRICT {key}" for key, kind in pointers.items()
        )
        self.source = "\n\n".join(
            [*self._tables, f"static inline int $_{name}({arguments}) {_block(*body)}"]
        )

    def _allot(self) -> dict[str, int]:
        """The lowest offset for each array that no other holds during its life."""
        named = [
            (key, i)
            for i, text in enumerate(self._statements)
            for key in re.findall(r"\b(t\d+)\[", text)
        ]
        last, offsets, live = dict(named), dict[str, int](), list[str]()
        for key, now in named:
            if key not in offsets:
                offset, live = (
                    0,
                    sorted((x for x in live if last[x] >= now), key=offsets.__getitem__),
                )
                for other in live:
                    if offsets[other] < offset + self._sizes[key]:
                        offset = -(-(offsets[other] + self._sizes[other]) // _LINE) * _LINE
                offsets[key] = offset
                live.append(key)
        return offsets

    def _new(self, value: Value) -> _Place:
        self._sizes[key := f"t{len(self._sizes)}"] = value.size
        self._readers[value], self._depths[value] = (place := _dense(key, value.dims)), 0
        return place

    def _copy(self, value: Value, target: _Place | None = None) -> _Place:
        index = _names(value.dims)
        source, target = self._readers[value](index), target or self._new(value)
        self._statements.append(_loops(index, value.dims, f"{target(index)} = {source};"))
        return target

    def _stored(self, value: Value) -> _Place:
        return reader if isinstance(reader := self._readers[value], _Place) else self._copy(value)

    def _constant(self, value: Value) -> None:
        literals = _literals(value.detail) or ["0.0f"]
        if value.size <= 1:
            self._readers[value] = lambda index: literals[0]
            return
        rows = (", ".join(literals[i : i + 8]) + "," for i in range(0, value.size, 8))
        self._readers[value] = _dense(array := f"$_{self._name}_{len(self._tables)}", value.dims)
        self._tables.append(f"static const float {array}[{value.size}] = {_block(*rows)};")
        self.constants += value.size

    def _element_wise(self, value: Value) -> None:
        form = (
            _cast(value.args[0].dtype, value.dtype) if value.op == "cast" else EXPRESSIONS[value.op]
        )
        # One that is broadcast would be computed again for each place.
        readers = [
            self._stored(x) if x.size < value.size and self._depths[x] else self._readers[x]
            for x in value.args
        ]
        self._readers[value] = lambda index: form.format(*(read(index) for read in readers))
        self._depths[value] = 1 + max(self._depths[x] for x in value.args)
        if self._uses[value] > 1 or self._depths[value] > _DEPTH:
            self._copy(value)

    def _require(self, value: Value) -> None:
        [x] = value.args
        index = _names(x.dims)
        loop = _loops(index, x.dims, f"failed |= {self._readers[x](index)} == 0.0f;")
        self._statements.append(_block("int failed = 0;", loop, "if (failed) return 1;"))

    def _slice(self, value: Value) -> None:
        array, offset, strides = self._stored(value.args[0])
        pairs = list(zip(value.detail, strides, strict=True))
        offset += sum(kept.start * stride for kept, stride in pairs)
        self._readers[value] = _Place(
            array, offset, [kept.step * stride * (len(kept) > 1) for kept, stride in pairs]
        )

    def _transpose(self, value: Value) -> None:
        place = self._stored(value.args[0])
        self._readers[value] = place._replace(
            strides=[place.strides[axis] for axis in value.detail]
        )

    def _broadcast(self, value: Value) -> None:
        [x] = value.args
        if x.op == "constant" and x.size == 1:
            self._readers[value] = self._readers[x]
        else:
            place = self._stored(x)
            self._readers[value] = place._replace(
                strides=[*[0] * (value.ndim - x.ndim), *place.strides]
            )

    def _reshape(self, value: Value) -> None:
        [x] = value.args
        place = self._stored(x)
        place = place if place.strides == _dense("", x.dims).strides else self._copy(x)
        self._readers[value] = _dense(place.array, value.dims, place.offset)

    def _concat(self, value: Value) -> None:
        place = self._new(value)
        for x in value.args:
            self._copy(x, place)
            place = place._replace(
                offset=place.offset + x.dims[value.detail] * place.strides[value.detail]
            )

    def _sum(self, value: Value, start: str = "0.0f", form: str = "a + {}") -> None:
        [x] = value.args
        index, outer = _names(x.dims), _names(value.dims)
        inner = [i if axis in value.detail else "0" for axis, i in enumerate(index)]
        loop = _loops(inner, x.dims, f"a = {form.format(self._readers[x](index))};")
        body = f"float a = {start};", loop, f"{self._new(value)(outer)} = a;"
        self._statements.append(_block(_loops(outer, value.dims, *body)))

    def _max(self, value: Value) -> None:
        self._sum(value, "-INFINITY", "$_max(a, {})")

    def _argmax(self, value: Value) -> None:
        x, index = self._stored(value.args[0]), _names(value.dims)
        better = "if (!({0} <= {1}) && {1} == {1}) best = k;".format(
            *(x([*index, k]) for k in ("k", "best"))
        )  # or NaN
        loop = _loops(["k"], value.args[0].dims[-1:], better)
        body = "long best = 0;", loop, f"{self._new(value)(index)} = (float)best;"
        self._statements.append(_block(_loops(index, value.dims, *body)))

    def _gather(self, value: Value) -> None:
        (table, indices), index, rank = (
            map(self._stored, value.args),
            _names(value.dims),
            value.args[1].ndim,
        )
        entry = table([f"(long){indices(index[:rank])}", *index[rank:]])
        self._statements.append(_loops(index, value.dims, f"{self._new(value)(index)} = {entry};"))

    def _matmul(self, value: Value) -> None:
        (x, W), outer = map(self._stored, value.args), _names(value.dims[:-1])
        self._product(
            value, value.args[0].dims[-1:], x([*outer, "k0"]), lambda j: W([*outer[:-1], "k0", j])
        )

    def _conv2d(self, value: Value) -> None:
        (x, W), (down, across), size = (
            map(self._stored, value.args),
            value.detail,
            value.args[1].dims[:3],
        )
        image, row, column, channel = x.strides
        windows = x._replace(strides=[image, row * down, column * across, row, column, channel])
        inner = ["k0", "k1", "k2"]
        self._product(
            value, size, windows([*_names(value.dims[:-1]), *inner]), lambda j: W([*inner, j])
        )

    def _product(self, value: Value, size: Sequence[int], x: str, W: Callable[[str], str]) -> None:
        """Sums `x` times `W(j)` over the axes of `size`, a tile of columns at a time, so `W` is read in rows."""
        y, outer, inner = (
            self._new(value),
            _names(value.dims[:-1]),
            [f"k{i}" for i in range(len(size))],
        )

        def tile(width: int, first: str) -> list[str]:
            add = _loops(["j"], [width], f"a[j] += x * {W(f'({first} + j)')};")
            store = _loops(["j"], [width], f"{y([*outer, f'({first} + j)'])} = a[j];")
            return [
                f"float a[{width}] = {{0.0f}};",
                _loops(inner, size, f"const float x = {x};", add),
                store,
            ]

        count, rest = divmod(value.dims[-1], _TILE)
        tiles = [_loops(["n"], [count], *tile(_TILE, f"n * {_TILE}"))] if count else []
        tiles += [_block(*tile(rest, str(count * _TILE)))] if rest else []
        self._statements.append(_loops(outer, value.dims[:-1], *tiles))


def _places(letter: str, groups: Sequence[Sequence[Value]]) -> list[tuple[Value, _Place]]:
    return [
        (value, _dense(f"{letter}{i}", value.dims, sum(x.size for x in group[:n])))
        for i, group in enumerate(groups)
        for n, value in enumerate(group)
    ]
