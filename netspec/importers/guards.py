"""How an importer refuses a file that is damaged, hostile or too large.

Code at any depth raises `Unreadable` with the problem alone. The public function wraps its work in
`reading(path)`, which turns that into a `LoadError` that names the file. Before anything is made
whose size the file decides, that size is charged to a `Budget`, which raises when it runs out.
"""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

from netspec.core.errors import NetspecError, printable, show
from netspec.io.container import load_error
from netspec.support import paths

DAMAGE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
"""What Python and NumPy raise when a stored value does not have the type or form that it should."""


class Unreadable(NetspecError):
    """Something is wrong with a file. The message does not name the file; `reading` adds that."""


class Budget:
    """A limit that follows from `max_bytes`, and what is left of it.

    Args:
        limit: How much may be spent in all.
        unit: What is counted, for the message: "bytes", "pickle instructions".
    """

    def __init__(self, limit: int, unit: str) -> None:
        self.left = limit
        self._problem = (
            f"it holds more than the limit of {limit:,} {unit}; raise max_bytes to allow that"
        )

    def spend(self, amount: int) -> None:
        """Raises `Unreadable` if `amount` is more than what is left."""
        self.left -= amount
        if self.left < 0:
            raise Unreadable(self._problem)


@contextlib.contextmanager
def reading(path: paths.Path) -> Iterator[None]:
    """Turns an `Unreadable` or `OSError` inside the block into a `LoadError` that names `path`."""
    try:
        yield
    except Unreadable as error:
        raise load_error(path, str(error)) from error
    except OSError as error:
        problem = f"cannot read {show(str(error.filename))}: {error.strerror}"
        raise load_error(path, problem) from error


@contextlib.contextmanager
def refusing_damage(
    problem: str, *, quote_error: bool = False, errors: tuple[type[Exception], ...] = DAMAGE_ERRORS
) -> Iterator[None]:
    """Turns any of `errors` inside the block into `Unreadable(problem)`.

    The block can then use stored values as if they were sound. With `quote_error`, the error's own
    text is added to `problem`. An `Unreadable` from the block keeps its more exact message.
    """
    try:
        yield
    except Unreadable:
        raise
    except errors as error:
        if quote_error:
            problem += f": {shortened(str(error))}"
        raise Unreadable(problem) from error


def unnested(value: Any) -> Any:
    """Returns `value`, or raises `ValueError` for a dict or a sequence that holds a non-number.

    Call it before NumPy converts a stored value. After `a = [b, b]`, `b = [c, c]` and so on, NumPy
    would walk through every repeat, so a file of 300 bytes could keep it busy for hours.
    """
    is_sequence = isinstance(value, list | tuple)
    is_nested = is_sequence and not all(isinstance(item, numbers.Real) for item in value)
    if is_nested or isinstance(value, dict):
        raise ValueError(f"expected numbers, found {show(value)}")
    return value


def shortened(text: str) -> str:
    """Text from a file, made safe for a message: 200 characters, with control codes escaped."""
    return printable(text[:200])
