"""How a pair is timed, and what is reported of it."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from netspec import EnvSpec
from netspec.spaces import Box

ENV_SPEC = EnvSpec(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))


@dataclass
class Row:
    """One comparison. It has at most one of the three targets.

    Attributes:
        ours: netspec's cost, in `unit`: seconds, or such as "MB".
        theirs: The peer's.
        faster: The least that `theirs / ours` should be.
        within: The most that `ours / theirs` should be.
        at_most: The most that `ours` should be.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    faster: float | None = None
    within: float | None = None
    unit: str = "s"
    at_most: float | None = None

    def cells(self) -> list[str]:
        amounts = [self._amount(self.ours), self._amount(self.theirs)]
        return [self.work, self.peer, *amounts, self._ratio(), self._target()]

    def _ratio(self) -> str:
        if self.within:
            return f"{self.ours / self.theirs:.2f}x the cost"
        return f"{self.theirs / self.ours:.1f}x {'faster' if self.unit == 's' else 'less'}"

    def _target(self) -> str:
        if self.within:
            target = f"at most {self.within:g}x"
            is_missed = self.ours > self.within * self.theirs
        elif self.at_most:
            target = f"at most {self.at_most:g}"
            is_missed = self.ours > self.at_most
        elif self.faster:
            target = f"{self.faster:g}x"
            is_missed = self.ours * self.faster > self.theirs
        else:
            return ""
        return f"{target} (missed)" if is_missed else target

    def _amount(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:.{0 if value >= 10 else 2}f} {self.unit}"
        if value >= 1:
            return f"{value:.3g} s"
        if value >= 1e-3:
            return f"{value * 1e3:.3g} ms"
        return f"{value * 1e6:.3g} µs"


def seconds(
    *functions: Callable[[], object], rounds: int = 15, at_least: float = 0.03
) -> list[float]:
    """The median time of one call of each function.

    They take turns, so that a slow moment falls on all alike. In each of the `rounds`, each is
    called for about `at_least` seconds.
    """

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
    """Runs code in a new Python, and gives what it printed."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return done.stdout


def process_seconds(*programs: str, rounds: int = 15) -> list[float]:
    """The median time of a new process for each program."""
    return seconds(*(partial(new_process, code) for code in programs), rounds=rounds)


def first_call(maker: str) -> float:
    """The seconds of the first call, with all its compiling, of what `benchmarks.steps` makes."""
    lines = [
        "import tensorflow, time, benchmarks.steps",
        f"run = benchmarks.steps.{maker}",
        "start = time.perf_counter()",
        "run()",
        "print(time.perf_counter() - start)",
    ]
    return float(new_process("\n".join(lines)))


def peak_megabytes(code: str) -> float:
    """The peak resident memory of a new process. Its `ru_maxrss` would start from this one's."""
    peak_line = "next(line for line in open('/proc/self/status') if line.startswith('VmHWM'))"
    printed = new_process(f"{code}\nprint({peak_line}.split()[1])")
    return int(printed.split()[-1]) / 1024
