"""A model as a table of text."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from netspec.core.errors import printable
from netspec.core.imports import require


class Row(NamedTuple):
    """One layer: its name and type, the layers that it reads, its output shape and its size."""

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
    """A table of the rows, and a last line with the number of parameters of `model`."""
    lines = [line.rstrip() for line in _table(rows).splitlines()]
    total = sum(record.size for record in model.param_layout())
    trainable = sum(record.size for record in model.param_layout(trainable=True))
    lines.append(f"{type(model).__name__}: {total:,} parameters, {trainable:,} trainable")
    return Summary("\n".join(lines))


def _table(rows: Iterable[Row]) -> str:
    """Names are shown as they are, never read as markup. The rest is ASCII."""
    require("rich", "a summary")
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rule_under_head = Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
    table = Table(box=rule_under_head, show_edge=False, pad_edge=False)
    for title in ("Layer", "Type", "Incoming", "Output shape"):
        table.add_column(title, overflow="fold")
    table.add_column("Parameters", overflow="fold", justify="right")
    for row in rows:
        cells = [row.name, row.kind, ", ".join(row.incoming), str(row.shape), f"{row.size:,}"]
        table.add_row(*(Text(printable(cell)) for cell in cells))
    text = io.StringIO()
    Console(file=text, width=400, color_system=None, force_jupyter=False).print(table)
    return text.getvalue()
