"""Nodes of a program as C for this process, on a block of rows at a time.

It starts from the same plan as a header does. But a header takes one row through all statements,
and here each statement takes all `n` rows of a block, so that a product can use each weight for
several rows. A product is a call of the runtime's `multiply`. Any other statement is a call of
one of `functions`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netspec.ship.c.function import table_definition
from netspec.ship.c.loops import block
from netspec.ship.c.math import standalone
from netspec.ship.c.plan import Placed, Plan, make_plan
from netspec.ship.c.scratch import find_buffers, place_buffers
from netspec.ship.c.statements import (
    Assign,
    Product,
    Statement,
    View,
    row_major_strides,
    views_of,
)
from netspec.ship.native.functions import Functions
from netspec.ship.native.products import runtime_fields
from netspec.ship.program import Node
from netspec.support.arrays import SPARE_FLOATS

_MOST_BLOCK_ROWS = 48  # a multiple of a tile's 6
_BLOCK_FLOATS = 1 << 16  # a block's scratch, if it can be, so that it stays in the level 2 cache
_LARGEST_INDEX = 2**31 - 1  # loops count in a `long`, which has 32 bits on Windows

# Beyond these, a model has so many parts that the compiler's time comes first.
_MOST_FUNCTIONS = 40
_MOST_CALLS_TO_OPTIMIZE = 100

_PRELUDE = """\
#if defined(__clang__)
#define NETSPEC_APART __attribute__((noinline))
#define NETSPEC_AS_IT_IS __attribute__((optnone))
#elif defined(__GNUC__)
#define NETSPEC_APART __attribute__((noinline, noclone))
#define NETSPEC_AS_IT_IS __attribute__((optimize("O0")))
#else
#define NETSPEC_APART
#define NETSPEC_AS_IT_IS
#endif
typedef void Multiply(const intptr_t *, intptr_t, float *, const float *, const float *,
                      const float *);
"""


class Slot(NamedTuple):
    """An array that the C code reads or writes: its place among the slots, and what it holds."""

    position: int
    node: Node


class Stage(NamedTuple):
    """What one exported function does. `step.c` has its signature."""

    name: str
    reads: Sequence[Slot]
    writes: Sequence[Slot]
    checks: Sequence[Node] = ()


class Source(NamedTuple):
    """A model's C.

    Attributes:
        block_rows: The most rows that a stage takes at once.
        scratch_size: How many floats of working memory that needs.
    """

    text: str
    block_rows: int
    scratch_size: int


def write_source(params: Node, stages: Sequence[Stage]) -> Source:
    """The C for these stages, which all read the vector `params`."""
    plans = [_plan(params, stage) for stage in stages]
    scratch_for_one = max(_placed_buffers(plan, 1)[1] for plan in plans)
    rows_in_cache = _BLOCK_FLOATS // max(scratch_for_one, 1)
    sizes = [slot.node.size for stage in stages for slot in (*stage.reads, *stage.writes)]
    countable_rows = _LARGEST_INDEX // max(1, *sizes)
    block_rows = max(1, min(_MOST_BLOCK_ROWS, rows_in_cache, countable_rows))

    layouts = [_placed_buffers(plan, block_rows) for plan in plans]
    for take_lengths in (False, True):
        functions = Functions(take_lengths)
        exported = [
            _StageWriter(stage, plan, offsets, functions).definition()
            for stage, plan, (offsets, _) in zip(stages, plans, layouts, strict=True)
        ]
        if len(functions) <= _MOST_FUNCTIONS:
            break
    tables = [
        table_definition(name, np.pad(array.ravel(), (0, SPARE_FLOATS)))
        for plan in plans
        for name, array in plan.tables.items()
    ]
    text = "\n\n".join([_PRELUDE, *tables, *functions.definitions(), *exported])
    return Source(standalone(text, "netspec"), block_rows, max(size for _, size in layouts))


def _array_name(slot: Slot) -> str:
    return f"slot{slot.position}"


def _plan(params: Node, stage: Stage) -> Plan:
    def placed(slots: Iterable[Slot]) -> list[Placed]:
        return [
            Placed(slot.node, View(_array_name(slot), 0, row_major_strides(slot.node.dims)))
            for slot in slots
        ]

    vector = Placed(params, View("params", 0, row_major_strides(params.dims)))
    inputs = [vector, *placed(stage.reads)]
    return make_plan(inputs, placed(stage.writes), stage.checks, f"$_{stage.name}_")


def _placed_buffers(plan: Plan, rows: int) -> tuple[dict[str, int], int]:
    """Each buffer's offset in the scratch for a block of rows, and the size of that scratch."""
    sizes = {
        name: size * (rows if name in plan.batched_buffers else 1) + SPARE_FLOATS
        for name, size in plan.buffer_sizes.items()
    }
    buffers = find_buffers(plan._replace(buffer_sizes=sizes))
    place_buffers(buffers)
    size = max((buffer.end for buffer in buffers), default=0)
    return {buffer.name: buffer.offset for buffer in buffers}, size


class _StageWriter:
    """Writes the exported function of one stage, and adds those that it calls to `functions`."""

    def __init__(
        self, stage: Stage, plan: Plan, offsets: Mapping[str, int], functions: Functions
    ) -> None:
        self._stage = stage
        self._plan = plan
        self._functions = functions
        self._addresses = {name: f"scratch + {offset}" for name, offset in offsets.items()}
        self._row_sizes = {name: plan.buffer_sizes[name] for name in plan.batched_buffers}
        self._result_slots = {_array_name(slot): slot.position for slot in stage.writes}
        for slot in (*stage.reads, *stage.writes):
            name = _array_name(slot)
            self._addresses[name] = f"slots[{slot.position}] + first * {slot.node.size}"
            self._row_sizes[name] = slot.node.size

    def definition(self) -> str:
        parameters = (
            "Multiply *multiply, intptr_t first, intptr_t n, float *scratch, const float *params, "
            "float *const *slots"
        )
        calls = [self._call(statement) for statement in self._plan.statements]
        attribute = "NETSPEC_AS_IT_IS " if len(calls) > _MOST_CALLS_TO_OPTIMIZE else ""
        return f"{attribute}int {self._stage.name}({parameters}) {block(*calls, 'return 0;')}"

    def _call(self, statement: Statement) -> str:
        is_batched = any(view.array in self._row_sizes for view in views_of(statement))
        rows = "n" if is_batched else "1"
        if isinstance(statement, Product) and (
            fields := runtime_fields(statement, self._row_sizes)
        ):
            arrays = (statement.target, statement.x, statement.weights, statement.bias)
            pointers = ", ".join(self._address(view) if view else "0" for view in arrays)
            description = f"static const intptr_t product[] = {{{', '.join(map(str, fields))}}};"
            return block(description, f"multiply(product, {rows}, {pointers});")
        call = self._functions.call(statement, rows, self._row_sizes, self._address)
        if isinstance(statement, Assign) and statement.target.array in self._result_slots:
            return f"if (slots[{self._result_slots[statement.target.array]}]) {call};"  # if wanted
        return f"if ({call}) return 1;"

    def _address(self, view: View) -> str:
        return f"{self._addresses.get(view.array, view.array)} + {view.offset}"
