"""The errors that netspec raises, and the phrases that their messages share."""

import difflib
import reprlib
from collections.abc import Iterable
from types import TracebackType
from typing import Any

FieldPath = tuple[str | int, ...]


class NetspecError(ValueError):
    """The base of every error that netspec raises."""


class SpecError(NetspecError):
    """A spec, or a constructor's argument, is wrong.

    Attributes:
        problem: What was found and what was expected.
        path: The keys and list positions that lead to the value.
        file: The spec's file, if it came from one.
        line: The line in that file or text, from 1.
    """

    def __init__(
        self, problem: str, path: FieldPath = (), file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(problem)
        self.problem, self.path, self.file, self.line = problem, path, file, line

    @property
    def field(self) -> str:
        """The path as text, such as `feature_network[1].num_units`."""
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{printable(step)}" for step in self.path
        )
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        place = ", ".join(
            filter(None, [printable(self.file or ""), f"line {self.line}" if self.line else ""])
        )
        return ": ".join(filter(None, [place, self.field, self.problem]))


class SignatureError(SpecError, TypeError):
    """An argument is unknown or missing: also a `TypeError`, as it would be for any Python call."""


class LoadError(NetspecError):
    """A stored model cannot be opened. The message names the file and what is wrong with it."""


class MissingDependencyError(NetspecError, ImportError):
    """A package that this feature needs is not installed."""


class at:
    """Puts `path` in front of the field of any `SpecError` raised inside the block."""

    def __init__(self, *path: str | int) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, SpecError):
            error.path = self._path + error.path


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
_short.maxlevel = 3


def show(value: Any) -> str:
    """A short, one-line form of a value for a message."""
    return printable(" ".join(_short.repr(value).split()))


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a terminal shows them and does not obey them."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def expected(what: str, found: Any, hint: str = "") -> SpecError:
    return SpecError(f"expected {what}, found {show(found)}{hint and '; '}{hint}")


def unknown(what: str, name: Any, known: Iterable[str]) -> str:
    """Says that `name` is not a known `what`, with the nearest name or else the valid ones."""
    names = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower()[:100], names, n=1)
    if nearest:
        return f"unknown {what} {show(name)}; did you mean {show(names[nearest[0]])}?"
    valid = ", ".join(printable(option) for option in list(names.values())[:40])
    return f"unknown {what} {show(name)}; " + (
        f"expected one of {valid}" if names else "there are none"
    )
