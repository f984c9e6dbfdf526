"""Building a model from a file, from YAML text or from a mapping.

Text becomes a `Document` (`specs.yaml_text`), whose data goes to `core.plain.build` within the
bounds of `specs.limits`. An error comes back with the path to its value, and gets its line and its
file here. The command line calls the steps one by one, to apply `--set` between them.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from netspec.copies.key_paths import models_in
from netspec.copies.stateful import total_length
from netspec.core import formats, plain, registry, text_limits
from netspec.core.errors import SpecError, expected
from netspec.core.imports import require
from netspec.specs import limits, parameters
from netspec.support.paths import Path, to_path

if TYPE_CHECKING:
    from netspec.specs.yaml_text import Blank, Document

_SUFFIXES = (".yaml", ".yml", ".json")


def build(
    path_or_mapping: Path | Mapping[str, Any],
    /,
    *,
    max_params: int = limits.PARAMS,
    **overrides: Any,
) -> Any:
    """Builds the object that a spec describes, such as a policy with freshly initialized weights.

    ```python
    policy = netspec.build("policy.yaml", env_spec="Pendulum-v1", seed=0)
    ```

    Args:
        path_or_mapping: The path of a YAML or JSON file, or the spec as a dict. Its `type` names
            the class, and its other keys are the constructor's arguments.
        max_params: A model with more parameters than this raises an error before any is allocated.
        **overrides: Replace or add top-level keys of the spec.

    Raises:
        SpecError: The spec is invalid. The message names the key, and the line if it is in a file.
    """
    if isinstance(path_or_mapping, Mapping):
        return _build_within_limits({**path_or_mapping, **overrides}, max_params)
    if not isinstance(path_or_mapping, str | os.PathLike):
        raise expected("the path of a spec, or a mapping", path_or_mapping)
    file = to_path(path_or_mapping)
    with in_file(file):
        return build_document(read_document(file), max_params, overrides)


def from_yaml(text: str, /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """Builds the object that a string of YAML or JSON describes.

    ```python
    policy = netspec.from_yaml("{type: GaussianMLPPolicy, env_spec: Pendulum-v1}")
    ```

    The other arguments are those of `build`, which reads a file or a dict.
    """
    if not isinstance(text, str):
        raise expected("YAML text", text, "netspec.build takes a path or a mapping")
    return build_document(_parse(text), max_params, overrides)


def build_builtin(spec: Mapping[str, Any]) -> Any:
    """As `build`, for a spec that netspec wrote itself.

    Each name in it means netspec's own class or function, even if a user has registered that name.
    """
    with registry.meaning(own_names=[]):
        return build(spec)


def build_document(document: "Document", max_params: int, overrides: dict[str, Any]) -> Any:
    """As `build`, from parsed text. An error gets its line, unless it lies in an override."""
    spec = document.data | overrides
    not_overridden = [blank for blank in document.blanks if blank.path[0] not in overrides]
    refuse_blanks(spec, not_overridden)
    try:
        return _build_within_limits(spec, max_params)
    except SpecError as error:
        is_in_override = error.path and error.path[0] in overrides
        if not is_in_override:
            error.line = document.line_of(error.path)
        raise


def read_spec(path: Path) -> plain.Spec:
    """Reads a spec file into a dict, without building anything."""
    file = to_path(path)
    with in_file(file):
        document = read_document(file)
        refuse_blanks(document.data, document.blanks)
    return document.data


def refuse_blanks(spec: plain.Spec, blanks: Iterable["Blank"]) -> None:
    """Raises for a key with nothing after it, such as `min_std:`, if its default is not None.

    YAML reads such a key as null, but the writer may just as well have meant the default.
    """
    for blank in blanks:
        *steps, key = blank.path
        holder: Any = spec
        for step in steps:
            holder = holder[step]
        type_name = holder.get("type") if isinstance(holder, dict) else None
        if parameters.null_replaces_default(type_name, str(key)):
            problem = (
                "this key has no value; give it one, remove it for the default, "
                "or write `null` if that is meant"
            )
            raise SpecError(problem, blank.path, line=blank.line)


def _build_within_limits(spec: plain.Spec, max_params: int) -> Any:
    """Builds a spec, unless it is too deep, expands too far, or has too many parameters."""
    limits.check_extent(spec)
    with formats.building_spec():
        built = plain.build(spec)
    # A model allocates its values when they are first read, so it can be made and then measured.
    size = total_length(models_in(built).values())
    if size > max_params:
        raise SpecError(
            f"the model has {size:,} parameters, above the limit of {max_params:,}; "
            "raise max_params to allow it"
        )
    return built


def read_document(path: str) -> "Document":
    """Parses a spec's file. It reads no more than one byte past the limit on its length."""
    try:
        with open(path, "rb") as file:
            raw = file.read(text_limits.MOST_BYTES + 1)
    except OSError as error:
        if _is_text_not_path(path):
            hint = "netspec.from_yaml takes YAML text"
            raise expected("the path of a spec", path, hint) from None
        raise SpecError(f"cannot read the spec: {error.strerror}") from error
    return parse_bytes(raw)


def parse_bytes(raw: bytes) -> "Document":
    """Parses a spec in UTF-8, UTF-16 or UTF-32.

    Bytes that do not decode may stand in a comment. Anywhere else, `Document` refuses them.
    """
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    return _parse(text, byte_count=len(raw))


def _parse(text: str, byte_count: int = 0) -> "Document":
    """Parses text that must hold a mapping. `byte_count` is its length in its file, if any."""
    require("yaml", "reading a spec's text", "pyyaml")
    from netspec.specs.yaml_text import Document

    text_limits.check_text(text)
    text_limits.check_length(byte_count)  # a longer file was cut short as it was read
    # Some editors start a file with a byte order mark, or end it with Ctrl-Z.
    document = Document(text.lstrip("\ufeff").rstrip("\x1a"))
    if not isinstance(document.data, dict):
        is_file_name = isinstance(document.data, str) and document.data.endswith(_SUFFIXES)
        hint = "netspec.build reads a file" if is_file_name else ""
        error = expected("a mapping with a `type`", document.data, hint)
        error.line = document.line_of(())
        raise error
    return document


@contextmanager
def in_file(path: str) -> Iterator[None]:
    """Sets `path` as the `file` of any `SpecError` that is raised inside the block."""
    try:
        yield
    except SpecError as error:
        error.file = None if _is_text_not_path(path) else path
        raise


def _is_text_not_path(path: str) -> bool:
    """Whether the caller seems to have passed a spec's text in place of its path."""
    return "\n" in path
