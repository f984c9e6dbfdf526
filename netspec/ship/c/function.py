"""Nodes of a program as a C function of one row. This runs the three stages, and joins their text.

Exports and compiled acting share it. No text of a user's, such as a layer's name, enters the C.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netspec.ship.c.loops import block, write_statement
from netspec.ship.c.math import literals
from netspec.ship.c.plan import Placed, make_plan
from netspec.ship.c.scratch import find_buffers, place_buffers
from netspec.ship.c.statements import View, row_major_strides
from netspec.ship.program import Node

_LITERALS_PER_LINE = 8

Argument = Sequence[Node]
"""The nodes whose results lie end to end behind one pointer, each row-major."""


class CFunction(NamedTuple):
    """A function in C.

    Attributes:
        source: Its constants and its definition, for `math.standalone`.
        scratch_size: How many floats of scratch its caller must give it.
        constants_size: How many floats its constants hold.
    """

    source: str
    scratch_size: int
    constants_size: int


def write_function(
    name: str, inputs: Sequence[Argument], outputs: Sequence[Argument], checks: Sequence[Node]
) -> CFunction:
    """Writes `static inline int $_name(s, x0, x1, ..., y0, y1, ...)`, whose arguments are floats.

    `s` is the scratch, each `x` is one of `inputs`, and each `y` is one of `outputs`. An input may
    be any node: it is then read, not computed. The function gives 0, or 1 if one of `checks` fails,
    in which case it has written no output.
    """
    input_pointers = {f"x{i}": nodes for i, nodes in enumerate(inputs)}
    output_pointers = {f"y{i}": nodes for i, nodes in enumerate(outputs)}
    plan = make_plan(_placed(input_pointers), _placed(output_pointers), checks, f"$_{name}_")
    buffers = find_buffers(plan)
    place_buffers(buffers)

    pointers = ["s", *input_pointers, *output_pointers]
    parameters = [_parameter(pointer, pointer in input_pointers) for pointer in pointers]
    body = block(
        *[f"float *const {buffer.name} = s + {buffer.offset};" for buffer in buffers],
        " ".join(f"(void){pointer};" for pointer in pointers),  # some may go unused
        *[write_statement(statement) for statement in plan.statements],
        "return 0;",
    )
    definition = f"static inline int $_{name}({','.join(parameters)}) {body}"
    tables = [table_definition(table, array) for table, array in plan.tables.items()]
    return CFunction(
        source="\n\n".join([*tables, definition]),
        scratch_size=max((buffer.end for buffer in buffers), default=0),
        constants_size=sum(array.size for array in plan.tables.values()),
    )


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
    """The definition of a constant array."""
    numbers = literals(array)
    starts = range(0, len(numbers), _LITERALS_PER_LINE)
    lines = [", ".join(numbers[start : start + _LITERALS_PER_LINE]) + "," for start in starts]
    return f"static const float {name}[{array.size}] = {block(*lines)};"
