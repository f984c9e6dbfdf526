"""What every path argument goes through."""

import os
import warnings

from netspec.core.errors import NetspecError, expected, show

Path = str | os.PathLike[str]


def to_path(path: Path) -> str:
    """The path as text, with a leading `~` replaced by the home directory."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise expected("a path", path)
    written = os.fsdecode(path)
    if "\0" in written:
        raise expected("a path", path, "a file's content goes in io.BytesIO")
    expanded = os.path.expanduser(written)
    if expanded != written and os.path.lexists(written):  # a directory here is called `~`
        here = show("./" + written)
        if not os.path.lexists(expanded):
            raise NetspecError(
                f"{show(written)} means {show(expanded)}, which does not exist, but this directory "
                f"has a {here}; write the one that you mean"
            )
        warnings.warn(
            f"using {show(expanded)}; for the one in this directory, write {here}", stacklevel=3
        )
    return expanded
