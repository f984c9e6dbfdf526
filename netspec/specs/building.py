"""Building a model from a file, from YAML text or from a mapping, with errors that point into the text."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from netspec.copies.contents import models_in
from netspec.copies.stateful import vector_length
from netspec.core import plain, registry, text_limits
from netspec.core.errors import SpecError, expected
from netspec.core.imports import require
from netspec.specs import limits, parameters
from netspec.support.paths import Path, to_path

if TYPE_CHECKING:
    from netspec.specs.yaml_text import Blank, Document


def build(
    path_or_mapping: Path | Mapping[str, Any],
    /,
    *,
    max_params: int = limits.PARAMS,
    **overrides: Any,
) -> Any:
    """The object that a spec describes. `overrides` replace the spec's top-level keys.

    A model with more than `max_params` parameters is refused before any is allocated.
    """
    if isinstance(path_or_mapping, Mapping):
        return _build({**path_or_mapping, **overrides}, max_params)
    if not isinstance(path_or_mapping, str | os.PathLike):
        raise expected("the path of a spec, or a mapping", path_or_mapping)
    with in_file(file := to_path(path_or_mapping)):
        return build_document(read_document(file), max_params, overrides)


def from_yaml(text: str, /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """As `build`, from YAML or JSON text."""
    if not isinstance(text, str):
        raise expected("YAML text", text, "netspec.build takes a path or a mapping")
    return build_document(_parse(text), max_params, overrides)


def build_builtin(spec: Mapping[str, Any]) -> Any:
    """As `build`, for a spec that netspec wrote itself: its names are netspec's, whatever the user has registered."""
    with registry.meaning([]):
        return build(spec)


def build_document(document: "Document", max_params: int, overrides: dict[str, Any]) -> Any:
    spec = document.data | overrides
    refuse_blanks(spec, [blank for blank in document.blanks if blank.path[0] not in overrides])
    try:
        return _build(spec, max_params)
    except SpecError as error:
        if not (error.path and error.path[0] in overrides):
            error.line = document.line_of(error.path)
        raise


def read_spec(path: Path) -> plain.Spec:
    """The content of a spec file as plain data, without building it."""
    with in_file(file := to_path(path)):
        document = read_document(file)
        refuse_blanks(document.data, document.blanks)
    return document.data


def refuse_blanks(spec: plain.Spec, blanks: Iterable["Blank"]) -> None:
    """A key with no value may be meant as null or as the default. This raises where the two differ."""
    for blank in blanks:
        *steps, key = blank.path
        holder: Any = spec
        for step in steps:
            holder = holder[step]
        if isinstance(holder, dict) and parameters.null_replaces_default(
            holder.get("type"), str(key)
        ):
            problem = "this key has no value; give it one, remove it for the default, or write `null` if that is meant"
            raise SpecError(problem, blank.path, line=blank.line)


def _build(spec: plain.Spec, max_params: int) -> Any:
    limits.check_extent(spec)
    built = plain.build(spec)
    size = sum(vector_length(model) for model in models_in(built).values())
    if size > max_params:
        raise SpecError(
            f"the model has {size:,} parameters, above the limit of {max_params:,}; raise max_params to allow it"
        )
    return built


def read_document(path: str) -> "Document":
    try:
        with open(path, "rb") as file:
            raw = file.read(text_limits.MOST_BYTES + 1)
    except OSError as error:
        if "\n" in path:
            raise expected(
                "the path of a spec", path, "netspec.from_yaml takes YAML text"
            ) from None
        raise SpecError(f"cannot read the spec: {error.strerror}") from error
    return parse_bytes(raw)


def parse_bytes(raw: bytes) -> "Document":
    # Bytes that do not decode may stand in a comment. Anywhere else, the parser refuses their replacement.
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    return _parse(text, len(raw))


def _parse(text: str, byte_count: int = 0) -> "Document":
    require("yaml", "reading a spec's text", "pyyaml")
    from netspec.specs.yaml_text import Document

    text_limits.check_text(text)
    text_limits.check_length(byte_count)  # a longer file was cut short as it was read
    document = Document(text.lstrip("\ufeff").rstrip("\x1a"))
    if not isinstance(document.data, dict):
        error = expected("a mapping with a `type`", document.data)
        error.line = document.line_of(())
        raise error
    return document


@contextmanager
def in_file(path: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        error.file = None if "\n" in path else path
        raise
