"""Building a model from a file, from YAML text or from a mapping, with errors that point into the text."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from netspec.core import plain
from netspec.core.errors import FieldPath, SpecError, expected

if TYPE_CHECKING:
    from netspec.core.yaml_text import Document

Path = str | os.PathLike[str]


def build(path_or_mapping: Path | Mapping[str, Any], /, **overrides: Any) -> Any:
    """The object that a spec describes. `overrides` replace the spec's top-level keys."""
    if isinstance(path_or_mapping, Mapping):
        return plain.build({**path_or_mapping, **overrides})
    if not isinstance(path_or_mapping, str | os.PathLike):
        raise expected("the path of a spec, or a mapping", path_or_mapping)
    return _build(_read_text(path_or_mapping), os.fspath(path_or_mapping), overrides)


def from_yaml(text: str, /, **overrides: Any) -> Any:
    """As `build`, from YAML text."""
    if not isinstance(text, str):
        raise expected("YAML text", text, "netspec.build takes a path or a mapping")
    return _build(text, None, overrides)


def read_spec(path: Path) -> plain.Spec:
    """The content of a spec file as plain data, without building it."""
    with _in_file(os.fspath(path)):
        return _parse(_read_text(path)).data


def _read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read()
    except OSError as error:
        if "\n" in os.fspath(path):
            raise expected("the path of a spec", path, "netspec.from_yaml takes YAML text") from None
        raise SpecError(f"cannot read the spec: {error.strerror}", file=os.fspath(path)) from error
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise SpecError("not UTF-8 text; save it as UTF-8", file=os.fspath(path), line=line) from None


def _parse(text: str) -> "Document":
    from netspec.core.yaml_text import Document

    document = Document(text)
    if not isinstance(document.data, dict):
        error = expected("a mapping with a `type`", document.data)
        error.line = document.lines[()]
        raise error
    return document


def _build(text: str, file: str | None, overrides: dict[str, Any]) -> Any:
    with _in_file(file):
        document = _parse(text)
        try:
            return plain.build(document.data | overrides)
        except SpecError as error:
            if not (error.path and error.path[0] in overrides):
                error.line = _line_of(error.path, document.lines)
            raise


@contextmanager
def _in_file(file: str | None) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        error.file = file
        raise


def _line_of(path: FieldPath, lines: dict[FieldPath, int]) -> int:
    """The line of the deepest part of `path` that the text has. A short form leaves some steps out."""
    found: FieldPath = ()
    for step in path:
        if (*found, step) in lines:
            found = (*found, step)
    return lines[found]
