"""Statements as small C functions on `n` rows. Those that differ only in their arrays share one.

A compiler takes about 10 ms for each function. So a model of very many parts, such as a long
`MultiDiscrete`, passes the lengths of its loops as arguments too, and then needs only a few.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netspec.ship.c.loops import block, write_statement
from netspec.ship.c.statements import (
    Assign,
    Formula,
    Product,
    Require,
    Statement,
    View,
    row_major_strides,
    views_of,
)


class Functions:
    """The functions of one source file.

    Args:
        take_lengths: Whether lengths and strides are arguments, and not constants.
    """

    def __init__(self, take_lengths: bool) -> None:
        self._take_lengths = take_lengths
        self._names: dict[str, str] = {}  # by the rest of the definition

    def __len__(self) -> int:
        return len(self._names)

    def definitions(self) -> list[str]:
        return [f"static NETSPEC_APART int {name}{rest}" for rest, name in self._names.items()]

    def call(
        self,
        statement: Statement,
        rows: str,
        row_sizes: Mapping[str, int],
        address: Callable[[View], str],
    ) -> str:
        """The C that runs the statement on that many rows. It gives 1 if a check fails.

        Args:
            row_sizes: For each array that has a part for each row, the size of that.
        """
        views = dict.fromkeys(views_of(statement))
        names = {view: f"a{place}" for place, view in enumerate(views)}
        lengths: list[int] = []

        def length(n: int) -> Any:
            if n in (0, 1) or not self._take_lengths or isinstance(statement, Product):
                return n
            lengths.append(n)
            return f"m{len(lengths) - 1}"

        body = _body(statement, names, row_sizes, length)
        pointers = [f"float *NETSPEC_RESTRICT {name}" for name in names.values()]
        first_read = 0 if isinstance(statement, Require) else 1
        pointers[first_read:] = [f"const {pointer}" for pointer in pointers[first_read:]]
        parameters = ["intptr_t n", *pointers, *(f"intptr_t m{i}" for i in range(len(lengths)))]
        rest = f"({', '.join(parameters)}) {block(body, 'return 0;')}"
        name = self._names.setdefault(rest, f"statement{len(self._names)}")
        return f"{name}({', '.join([rows, *map(address, views), *map(str, lengths)])})"


def _body(
    statement: Statement,
    names: Mapping[View, str],
    row_sizes: Mapping[str, int],
    length: Callable[[int], Any],
) -> str:
    """The loops, on the pointers of these `names`. `length` gives the C for a length or stride."""
    is_entry_wise = isinstance(statement, Assign | Require) and math.prod(statement.dims) > 1
    if is_entry_wise and all(_is_gapless(view, statement.dims, row_sizes) for view in names):
        # All rows are then one long loop, which fills the vectors however short a row is.
        flat = _with_views(statement, lambda view: View(names[view], 0, (int(any(view.strides)),)))
        return write_statement(flat._replace(dims=(f"n * {length(math.prod(statement.dims))}",)))

    views = {view: View(name, 0, tuple(map(length, view.strides))) for view, name in names.items()}
    one_row = _with_views(statement, views.__getitem__)
    loops = write_statement(one_row._replace(dims=tuple(map(length, statement.dims))))
    batched = [view for view in names if view.array in row_sizes]
    steps = [f"{names[view]} += {length(row_sizes[view.array])};" for view in batched]
    return f"for (; n; n--) {block(loops, *steps)}"


def _is_gapless(view: View, dims: Sequence[int], row_sizes: Mapping[str, int]) -> bool:
    """Whether the view is one number for all rows, or runs straight on from row to row."""
    if view.array not in row_sizes:
        return not any(view.strides)
    is_whole = row_sizes[view.array] == math.prod(dims)
    return is_whole and view.strides == row_major_strides(tuple(dims))


def _with_views(part: Any, replace: Callable[[View], View]) -> Any:
    """A statement or an expression, with each of its views replaced."""
    if isinstance(part, View):
        return replace(part)
    if isinstance(part, Formula):
        return part._replace(operands=tuple(_with_views(x, replace) for x in part.operands))
    if isinstance(part, Statement):
        return type(part)(*(_with_views(field, replace) for field in part))
    return part
