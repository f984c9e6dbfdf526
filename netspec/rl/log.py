"""A training run's progress line and scalars."""

import os
from typing import Any, SupportsFloat

from netspec.core.errors import printable
from netspec.core.imports import require
from netspec.support.paths import to_path


class Log:
    """A context manager that shows a progress bar of `total` steps, with your metrics beside it.

    Call it to report them: `log(step, reward=1.5)`.

    Args:
        logdir: Also writes the metrics to this directory for TensorBoard, which must be installed.
        quiet: Shows and writes nothing, as for all ranks of an MPI run except the first.
    """

    _bound_to_its_maker = True

    def __init__(
        self, total: int, logdir: str | os.PathLike[str] | None = None, quiet: bool = False
    ) -> None:
        progress = require("rich.progress", "a Log")
        self._writer: Any = None
        if logdir is not None and not quiet:
            self._writer = require("tensorboard.summary", "a logdir").Writer(to_path(logdir))
        columns = (
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        self._bar = progress.Progress(*columns, disable=quiet, refresh_per_second=2)
        self._line = self._bar.add_task("", total=total)

    def __enter__(self) -> "Log":
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._writer:
            self._writer.close()

    def __call__(self, step: int, /, **scalars: SupportsFloat) -> None:
        text = ", ".join(f"{printable(name)} {float(value):.4g}" for name, value in scalars.items())
        self._bar.update(self._line, completed=step, description=text)
        if self._writer:
            for name, value in scalars.items():
                self._writer.add_scalar(name, float(value), step)
            self._writer.flush()
