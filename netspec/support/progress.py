"""A progress bar that appears only on a terminal, and only once the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from netspec.core.imports import require


@contextmanager
def progress(
    total: float, enabled: bool = True, delay: float = 2.0
) -> Iterator[Callable[[float, str], None]]:
    """Gives `report(done, text)`, which shows a bar once `delay` seconds have passed.

    The bar goes to standard error, and is erased at the end.
    """
    is_shown = enabled and sys.stderr is not None and sys.stderr.isatty()
    bar = _Bar(total, due=time.monotonic() + delay if is_shown else None)
    try:
        yield bar.report
    finally:
        bar.close()


class _Bar:
    """Appears at the first report after the time `due`, or never if that is None."""

    def __init__(self, total: float, due: float | None) -> None:
        self._total = total
        self._due = due
        self._display: Any = None

    def report(self, done: float, text: str) -> None:
        if self._display is None:
            if self._due is None or time.monotonic() < self._due:
                return
            self._open(text)
        self._display.update(self._task, completed=done, description=text)

    def _open(self, text: str) -> None:
        console = require("rich.console", "a progress bar").Console(stderr=True)
        rich_progress = require("rich.progress", "a progress bar")
        self._display = rich_progress.Progress(console=console, transient=True)
        self._display.start()
        self._task = self._display.add_task(text, total=self._total)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
