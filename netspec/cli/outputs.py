"""What a command must not write over."""

import os

from netspec.core.errors import MissingDependencyError, NetspecError, SpecError, printable
from netspec.io.container import looks_like_container
from netspec.specs import building


def check(output: str, source: str, plugins: list[str], rewrites: bool) -> None:
    """Refuses an output that is an input, or a spec. A command that `rewrites` loses nothing of a saved file."""
    target = os.path.realpath(output)  # where the writers write
    if not os.path.isfile(target) or not os.access(target, os.R_OK):
        return
    with open(target, "rb") as file:
        is_saved = looks_like_container(file.read(9))
    for path in plugins if rewrites and is_saved else [source, *plugins]:
        if os.path.exists(path) and os.path.samefile(path, target):
            raise NetspecError(
                f"the output {printable(output)} is the input {printable(path)}; choose another path"
            )
    if not is_saved and _is_spec(target):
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
