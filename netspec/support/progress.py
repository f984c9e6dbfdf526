"""A progress bar that appears only on a terminal, and only once the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from netspec.core.imports import require


@contextmanager
def progress(
    total: float, enabled: bool = True, delay: float = 2.0
) -> Iterator[Callable[[float, str], None]]:
    """Gives `report(done, text)`. The bar goes to standard error and is erased at the end."""
    due, bar = time.monotonic() + delay, list[Any]()
    enabled = enabled and sys.stderr is not None and sys.stderr.isatty()

    def report(done: float, text: str) -> None:
        if enabled and not bar and time.monotonic() >= due:
            console = require("rich.console", "a progress bar").Console(stderr=True)
            display = require("rich.progress", "a progress bar").Progress(
                console=console, transient=True
            )
            stack.enter_context(display)
            bar.extend([display, display.add_task(text, total=total)])
        if bar:
            bar[0].update(bar[1], completed=done, description=text)

    with ExitStack() as stack:
        yield report
