"""A table as text."""

import io
from collections.abc import Sequence

from netspec.core.errors import printable


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, the last to the right. Cells are shown as they are, never read as markup; the rest is ASCII."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    ruled_head = Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
    grid = Table(*(Column(title, overflow="fold") for title in header), box=ruled_head, show_edge=False, pad_edge=False)
    grid.columns[-1].justify = "right"
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    out = io.StringIO()
    Console(file=out, width=400, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
