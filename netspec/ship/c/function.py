"""Nodes of a program as a C function of one row. This runs the three stages, and joins their text.

No text of a user's, such as a layer's name, enters the C.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netspec.ship.c.loops import block, write_statement
from netspec.ship.c.math import literals
from netspec.ship.c.plan import Placed, make_plan
from netspec.ship.c.scratch import find_buffers, place_buffers
from netspec.ship.c.statements import Product, Statement, View, row_major_strides
from netspec.ship.c.tables import Table, initializer
from netspec.ship.c.tiles import write_in_tiles
from netspec.ship.program import Node

Argument = Sequence[Node]
"""The nodes whose results lie end to end behind one pointer, each row-major."""


class Routine(NamedTuple):
    """What a function is to do. An input may be any node: it is then read, not computed."""

    inputs: Sequence[Argument]
    output: Argument
    checks: Sequence[Node]

    @property
    def results(self) -> list[Node]:
        return [*self.output, *self.checks]


class CFunction(NamedTuple):
    """A function in C.

    Attributes:
        source: Its definition, for `math.standalone`.
        scratch_size: How many floats of scratch its caller must give it.
    """

    source: str
    scratch_size: int


def write_function(name: str, routine: Routine, tables: Mapping[Node, Table]) -> CFunction:
    """Writes `static inline int $_name(s, x0, x1, ..., y)`, whose arguments point at floats.

    `s` is the scratch, each `x` is one of the inputs, and `y` is the output. The function gives 0,
    or 1 if a check fails, in which case it has written no output. `tables` has its constants.
    """
    input_pointers = {f"x{i}": nodes for i, nodes in enumerate(routine.inputs)}
    constants = [Placed(node, table.view) for node, table in tables.items()]
    given = [*_placed(input_pointers), *constants]
    plan = make_plan(given, _placed({"y": routine.output}), routine.checks, table_prefix="")
    buffers = find_buffers(plan)
    place_buffers(buffers)

    pointers = ["s", *input_pointers, "y"]
    parameters = [_parameter(pointer, pointer in input_pointers) for pointer in pointers]
    body = block(
        *[f"float *const {buffer.name} = s + {buffer.offset};" for buffer in buffers],
        " ".join(f"(void){pointer};" for pointer in pointers),  # some may go unused
        *[_for_any_processor(statement) for statement in plan.statements],
        "return 0;",
    )
    return CFunction(
        source=f"static inline int $_{name}({','.join(parameters)}) {body}",
        scratch_size=max((buffer.end for buffer in buffers), default=0),
    )


def _for_any_processor(statement: Statement) -> str:
    """A product is written twice: for a processor with no vector unit, and for one with."""
    loops = write_statement(statement)
    if not isinstance(statement, Product):
        return loops
    return f"#ifdef NETSPEC_SCALAR\n{write_in_tiles(statement)}\n#else\n{loops}\n#endif"


def _placed(pointers: dict[str, Argument]) -> list[Placed]:
    """Each node of the arguments, with the view of its place behind its pointer."""
    placed = []
    for pointer, nodes in pointers.items():
        offset = 0
        for node in nodes:
            placed.append(Placed(node, View(pointer, offset, row_major_strides(node.dims))))
            offset += node.size
    return placed


def _parameter(pointer: str, is_input: bool) -> str:
    """The declaration of a pointer, on a line of its own. No two pointers may overlap."""
    entry_type = "const float" if is_input else "float"
    return f"\n    {entry_type} *NETSPEC_RESTRICT {pointer}"


def table_definition(name: str, array: NDArray[Any]) -> str:
    """The definition of a constant array of floats, which is read as any other array is."""
    return f"static const float {name}[{array.size}] = {initializer(literals(array))};"
