"""Building a model from a file, from YAML text or from a mapping, with errors that point into the text."""

import json
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from netspec.core import plain
from netspec.core.copies.outline import models_of_new
from netspec.core.errors import FieldPath, SpecError, expected
from netspec.core.imports import require
from netspec.core.paths import Path, to_path
from netspec.core.stateful import vector_length
from netspec.specs import limits

if TYPE_CHECKING:
    from netspec.specs.yaml_text import Document


def build(path_or_mapping: Path | Mapping[str, Any], /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """The object that a spec describes. `overrides` replace the spec's top-level keys.

    A model with more than `max_params` parameters is refused before any is allocated.
    """
    if isinstance(path_or_mapping, Mapping):
        return _build({**path_or_mapping, **overrides}, max_params)
    if not isinstance(path_or_mapping, str | os.PathLike):
        raise expected("the path of a spec, or a mapping", path_or_mapping)
    with in_file(file := to_path(path_or_mapping)):
        document = read_document(file)
        built = build_document(document, max_params, overrides)
    warn_of_doubts(document, file, [(key,) for key in overrides])
    return built


def from_yaml(text: str, /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """As `build`, from YAML or JSON text."""
    if not isinstance(text, str):
        raise expected("YAML text", text, "netspec.build takes a path or a mapping")
    document = _parse(text)
    built = build_document(document, max_params, overrides)
    warn_of_doubts(document, None, [(key,) for key in overrides])
    return built


def build_document(document: "Document", max_params: int, overrides: dict[str, Any]) -> Any:
    try:
        return _build(document.data | overrides, max_params)
    except SpecError as error:
        if not (error.path and error.path[0] in overrides):
            error.line = document.line_of(error.path)
        raise


def read_spec(path: Path) -> plain.Spec:
    """The content of a spec file as plain data, without building it."""
    with in_file(file := to_path(path)):
        document = read_document(file)
    warn_of_doubts(document, file)
    return document.data


def warn_of_doubts(document: "Document", file: str | None, replaced: Collection[FieldPath] = ()) -> None:
    """Warns of each value that may not be what was meant, unless the caller has replaced it."""
    for doubt in document.doubts:
        if not any(doubt.path[: len(path)] == path for path in replaced):
            doubt.file = file
            warnings.warn(str(doubt), stacklevel=3)


def _build(spec: plain.Spec, max_params: int) -> Any:
    limits.check_extent(spec)
    built = plain.build(spec)
    size = sum(vector_length(model) for model in models_of_new(built).values())
    if size > max_params:
        raise SpecError(
            f"the model has {size:,} parameters, above the limit of {max_params:,}; raise max_params to allow it"
        )
    return built


def read_document(path: str) -> "Document":
    try:
        with open(path, "rb") as file:
            raw = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        if "\n" in path:
            raise expected("the path of a spec", path, "netspec.from_yaml takes YAML text") from None
        raise SpecError(f"cannot read the spec: {error.strerror}") from error
    return parse_bytes(raw)


def parse_bytes(raw: bytes) -> "Document":
    _check_size(len(raw))
    # Bytes that do not decode may stand in a comment. In a value, the parser refuses their replacement.
    return _parse(raw.decode(json.detect_encoding(raw), errors="replace"))


def _check_size(size: int) -> None:
    if size > limits.SPEC_BYTES:
        raise SpecError(f"the spec is larger than the limit of {limits.SPEC_BYTES >> 20} MB")


def _parse(text: str) -> "Document":
    require("yaml", "reading a spec's text", "pyyaml")
    from netspec.specs.yaml_text import Document

    _check_size(len(text))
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
