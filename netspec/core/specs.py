"""Building a model from a file, from YAML text or from a mapping, with errors that point into the text."""

import codecs
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from netspec.core import limits, plain
from netspec.core.errors import SpecError, expected
from netspec.core.survey import Survey

if TYPE_CHECKING:
    from netspec.core.yaml_text import Document

Path = str | os.PathLike[str]


def build(path_or_mapping: Path | Mapping[str, Any], /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """The object that a spec describes. `overrides` replace the spec's top-level keys.

    A model with more than `max_params` parameters is refused before any is allocated.
    """
    if isinstance(path_or_mapping, Mapping):
        return _build({**path_or_mapping, **overrides}, max_params)
    if not isinstance(path_or_mapping, str | os.PathLike):
        raise expected("the path of a spec, or a mapping", path_or_mapping)
    with _in_file(path_or_mapping):
        return from_yaml(_read_text(path_or_mapping), max_params=max_params, **overrides)


def from_yaml(text: str, /, *, max_params: int = limits.PARAMS, **overrides: Any) -> Any:
    """As `build`, from YAML or JSON text."""
    if not isinstance(text, str):
        raise expected("YAML text", text, "netspec.build takes a path or a mapping")
    document = _parse(text)
    try:
        return _build(document.data | overrides, max_params)
    except SpecError as error:
        if not (error.path and error.path[0] in overrides):
            error.line = document.line_of(error.path)
        raise


def read_spec(path: Path) -> plain.Spec:
    """The content of a spec file as plain data, without building it."""
    with _in_file(path):
        return _parse(_read_text(path)).data


def _build(spec: plain.Spec, max_params: int) -> Any:
    limits.check_extent(spec)
    built = plain.build(spec)
    size = sum(model._vector_length() for model in Survey(built).models.values())
    if size > max_params:
        raise SpecError(
            f"the model has {size:,} parameters, above the limit of {max_params:,}; raise max_params to allow it"
        )
    return built


def _read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        if "\n" in os.fspath(path):
            raise expected("the path of a spec", path, "netspec.from_yaml takes YAML text") from None
        raise SpecError(f"cannot read the spec: {error.strerror}") from error
    _check_size(len(raw))
    # Bytes that do not decode may stand in a comment. In a value, the parser refuses their replacement.
    return raw.decode(_encoding(raw), errors="replace")


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get(
        (raw[:1] == b"\0", raw[1:2] == b"\0"), "utf-8-sig"
    )


def _check_size(size: int) -> None:
    if size > limits.SPEC_BYTES:
        raise SpecError(f"the spec is larger than the limit of {limits.SPEC_BYTES >> 20} MB")


def _parse(text: str) -> "Document":
    from netspec.core.yaml_text import Document

    _check_size(len(text))
    document = Document(text.removeprefix("\ufeff").rstrip("\x1a"))
    if not isinstance(document.data, dict):
        error = expected("a mapping with a `type`", document.data)
        error.line = document.line_of(())
        raise error
    return document


@contextmanager
def _in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        error.file = None if "\n" in os.fspath(path) else os.fspath(path)
        raise
