"""How a TRPO step's time and memory grow. Linear growth is a ratio of about 10."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.measure import Row, new_process

# The first, tiny step pays for imports and traces. Writing 5 to clear_refs resets the peak.
PROGRAM = """
import re, statistics, timeit
from benchmarks.steps import step

def megabytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

step(*[50] * len({leading}), width=8)()
run = step(*{leading}, **{options})
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
run()
print(statistics.median(timeit.repeat(run, number=1, repeat=5)), megabytes("VmHWM") - before)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(*leading: int, **options: int) -> Cost:
    """That of `step(*leading, **options)`, in a new process."""
    printed = new_process(PROGRAM.format(leading=leading, options=options))
    return Cost(*map(float, printed.split()))


def rows() -> Iterator[Row]:
    base = cost(20_000)
    large = cost(200_000)
    for work, against, more, less in [
        ("200,000 samples", "20,000", large, base),
        ("a GRU on 50 x 1,000 steps", "50 x 100", cost(50, 1000), cost(50, 100)),
        ("57,000 parameters", "5,700", cost(20_000, width=227), base),
    ]:
        yield Row(f"a step, {work}", against, more.seconds, less.seconds, within=12)
        yield Row(f"a step, {work}", against, more.megabytes, less.megabytes, within=12, unit="MB")

    work = "a step, 200,000 samples"
    yield Row(work, "a budget of 298 MB", large.megabytes, 298, within=1, unit="MB")
    sliced = cost(200_000, num_slices=10)
    yield Row(f"{work}, `num_slices=10`", "1 slice", sliced.megabytes, large.megabytes, unit="MB")
