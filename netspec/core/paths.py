"""What every path argument goes through."""

import os
import warnings

from netspec.core.errors import expected, show

Path = str | os.PathLike[str]


def to_path(path: Path) -> str:
    """The path as text, with `~` for the home directory."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise expected("a path", path)
    if "\0" in (written := os.fsdecode(path)):
        raise expected("a path", path, "a file's content goes in io.BytesIO")
    expanded = os.path.expanduser(written)
    if expanded != written and os.path.lexists(written):
        warnings.warn(
            f"using {show(expanded)}; for the one in this directory, write {show('./' + written)}", stacklevel=3
        )
    return expanded
