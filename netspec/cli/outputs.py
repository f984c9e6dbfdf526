"""What a command must not write over."""

import os
from collections.abc import Sequence

from netspec.core.errors import MissingDependencyError, NetspecError, SpecError, printable
from netspec.io.file_kinds import HEAD_BYTES, looks_like_container
from netspec.specs import building


def require_harmless(
    output: str, source: str, plugins: Sequence[str] = (), may_rewrite: bool = False
) -> None:
    """Raises if writing `output` would destroy the source, a plugin, or any spec.

    Args:
        may_rewrite: Whether the output may be the source, if that is a saved file. `build` then
            loses nothing of it.
    """
    target = os.path.realpath(output)  # the writers follow links
    if not os.path.isfile(target) or not os.access(target, os.R_OK):
        return
    with open(target, "rb") as file:
        is_saved_file = looks_like_container(file.read(HEAD_BYTES))
    inputs = plugins if may_rewrite and is_saved_file else [source, *plugins]
    for path in inputs:
        if os.path.exists(path) and os.path.samefile(path, target):
            raise NetspecError(
                f"the output {printable(output)} is the input {printable(path)}; "
                "choose another path"
            )
    if not is_saved_file and _is_spec(target):
        raise NetspecError(
            f"the output {printable(output)} looks like a spec; choose another path, or remove it"
        )


def _is_spec(path: str) -> bool:
    if path.lower().endswith((".yaml", ".yml", ".json")):  # even one with a mistake in it
        return os.path.getsize(path) > 0
    try:
        return "type" in building.read_document(path).data
    except (SpecError, MissingDependencyError):  # where YAML cannot be read, only the name tells
        return False
