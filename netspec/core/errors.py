"""The errors that netspec raises, and the phrases that their messages share.

A check raises `expected("a positive integer", value)` and knows nothing of where the value stood.
Each enclosing `with at(key)` adds a step to the error's path, and `specs.building` adds the line.
"""

import difflib
import reprlib
from collections.abc import Iterable
from types import TracebackType
from typing import Any

FieldPath = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a spec to one value."""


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
        self.problem = problem
        self.path = path
        self.file = file
        self.line = line

    @property
    def field(self) -> str:
        """The path as text, such as `feature_network[1].num_units`."""
        text = ""
        for step in self.path:
            text += f"[{step}]" if isinstance(step, int) else f".{printable(step)}"
        return text.removeprefix(".")

    def __str__(self) -> str:
        place = []
        if self.file:
            place.append(printable(self.file))
        if self.line:
            place.append(f"line {self.line}")
        parts = [", ".join(place), self.field, self.problem]
        return ": ".join(part for part in parts if part)


class SignatureError(SpecError, TypeError):
    """An argument is unknown or missing. It is a `TypeError` too, as for any Python call."""


class LoadError(NetspecError):
    """A stored model cannot be opened. The message names the file and what is wrong with it."""


class MissingDependencyError(NetspecError, ImportError):
    """A package that this feature needs is not installed."""


class at:
    """Puts `path` in front of the field of any `SpecError` raised inside the block.

    It is a class because every construction enters it, and `contextmanager` is slower.
    """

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
    """`text` with control characters escaped, so that a terminal does not obey them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def expected(what: str, found: Any, hint: str = "") -> SpecError:
    """The error `expected <what>, found <found>; <hint>`, for the caller to raise."""
    problem = f"expected {what}, found {show(found)}"
    return SpecError(f"{problem}; {hint}" if hint else problem)


def module_hint(found: Any) -> str:
    """The hint for a module from `to_torch` where its model is needed. Empty for anything else."""
    is_module = hasattr(found, "state_dict") and hasattr(found, "model")
    return "pass the module's .model" if is_module else ""


def unknown(what: str, name: Any, known: Iterable[str]) -> str:
    """The message that `name` is no known `what`. It suggests a near name, or lists valid ones."""
    problem = f"unknown {what} {show(name)}"
    by_lower_case = {option.lower(): option for option in known}
    if not by_lower_case:
        return f"{problem}; there are none"
    nearest = difflib.get_close_matches(str(name).lower()[:100], by_lower_case, n=1)
    if nearest:
        return f"{problem}; did you mean {show(by_lower_case[nearest[0]])}?"
    valid = list(by_lower_case.values())[:40]
    return f"{problem}; expected one of {', '.join(map(printable, valid))}"
