"""How a pair is timed, and what is reported of it."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netspec import EnvSpec
from netspec.spaces import Box

ENV_SPEC = EnvSpec(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))


@dataclass
class Row:
    """`ours` and `theirs` are seconds, or megabytes. The target is a least speed-up or a greatest cost ratio."""

    work: str
    peer: str
    ours: float
    theirs: float
    faster: float | None = None
    within: float | None = None
    unit: str = "s"

    def cells(self) -> list[str]:
        cost = self.ours / self.theirs
        ratio = (
            f"{cost:.2f}x the cost"
            if self.within
            else f"{1 / cost:.1f}x {'faster' if self.unit == 's' else 'less'}"
        )
        target = (
            f"at most {self.within:g}x"
            if self.within
            else f"{self.faster:g}x"
            if self.faster
            else ""
        )
        missed = bool(cost > (self.within or 1 / (self.faster or 1e-9)))
        return [
            self.work,
            self.peer,
            self._amount(self.ours),
            self._amount(self.theirs),
            ratio,
            target + " (missed)" * missed,
        ]

    def _amount(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:.0f} {self.unit}"
        scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
        return f"{value * scale:.3g} {unit}"


def seconds(
    *functions: Callable[[], object], rounds: int = 15, at_least: float = 0.03
) -> list[float]:
    """The median time of one call of each function. They take turns, so that a slow moment falls on all alike."""

    def timed(function: Callable[[], object], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    for function in functions:
        function()  # tracing, imports and caches
    calls = [max(1, int(at_least / timed(function, 1))) for function in functions]
    times = [
        [timed(function, n) for function, n in zip(functions, calls, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def new_process(code: str) -> str:
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def first_call(maker: str) -> float:
    """The seconds that the first call of one of `benchmarks.steps` takes in a new process, with all its compiling."""
    code = f"import tensorflow, time, benchmarks.steps as s; run = s.{maker}; t = time.perf_counter(); run()"
    return float(new_process(code + "; print(time.perf_counter() - t)"))


def peak_megabytes(code: str) -> float:
    """The peak resident memory of a new process. `ru_maxrss` would include this one's, which it starts from."""
    report = "\nprint(next(line for line in open('/proc/self/status') if line.startswith('VmHWM')).split()[1])"
    return int(new_process(code + report).split()[-1]) / 1024
