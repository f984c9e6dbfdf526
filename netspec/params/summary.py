"""A model as a table of text."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from netspec.core.errors import printable
from netspec.core.imports import require


class Row(NamedTuple):
    name: str
    kind: str
    incoming: list[str]
    shape: tuple[Any, ...]
    size: int


class Summary(str):
    """Text that a prompt or a notebook shows as it is, without quotes and escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarize(model: Any, rows: Iterable[Row]) -> Summary:
    """Names are shown as they are, never read as markup. The rest is ASCII."""
    require("rich", "a summary")
    from rich.box import Box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    ruled_head = Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
    columns = (
        Column(title, overflow="fold")
        for title in ("Layer", "Type", "Incoming", "Output shape", "Parameters")
    )
    grid = Table(*columns, box=ruled_head, show_edge=False, pad_edge=False)
    grid.columns[-1].justify = "right"
    for row in rows:
        cells = row.name, row.kind, ", ".join(row.incoming), str(row.shape), f"{row.size:,}"
        grid.add_row(*(Text(printable(cell)) for cell in cells))
    Console(file=(out := io.StringIO()), width=400, color_system=None, force_jupyter=False).print(
        grid
    )
    whole, trainable = (
        sum(x.size for x in model.param_layout(trainable=on)) for on in (None, True)
    )
    totals = f"{type(model).__name__}: {whole:,} parameters, {trainable:,} trainable"
    return Summary("\n".join([*(line.rstrip() for line in out.getvalue().splitlines()), totals]))
