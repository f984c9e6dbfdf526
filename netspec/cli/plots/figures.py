"""Makes and writes Matplotlib's figures, without `pyplot`, which would look for a display."""

import warnings
from pathlib import Path
from typing import Any

from netspec.core.errors import NetspecError
from netspec.core.imports import require
from netspec.support.atomic import replacing

Figure = Any
"""A `matplotlib.figure.Figure`. Matplotlib is optional."""

_FORMATS = ("png", "svg", "pdf")


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches."""
    return require("matplotlib.figure", "plotting").Figure((width, height), layout="constrained")


def write(figure: Figure, path: str) -> None:
    """Writes it atomically, in the format that the path's suffix names."""
    suffix = Path(path).suffix.removeprefix(".").lower()
    if suffix not in _FORMATS:
        raise NetspecError(
            f"expected a picture's name to end in one of {', '.join(_FORMATS)}; found {path!r}"
        )
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(draft, format=suffix, dpi=110)
