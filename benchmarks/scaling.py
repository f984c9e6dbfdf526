"""How a TRPO step's time and memory grow. Linear growth is a ratio of about 10."""

from collections.abc import Iterator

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


def cost(*leading: int, **options: int) -> list[float]:
    return [
        float(word)
        for word in new_process(PROGRAM.format(leading=leading, options=options)).split()
    ]


def rows() -> Iterator[Row]:
    base, large = cost(20_000), cost(200_000)
    for work, against, more, less in [
        ("200,000 samples", "20,000", large, base),
        ("a GRU on 50 x 1,000 steps", "50 x 100", cost(50, 1000), cost(50, 100)),
        ("57,000 parameters", "5,700", cost(20_000, width=227), base),
    ]:
        yield Row(f"a step, {work}", against, more[0], less[0], within=12)
        yield Row(f"a step, {work}", against, more[1], less[1], within=12, unit="MB")
    yield Row("a step, 200,000 samples", "a budget of 298 MB", large[1], 298, within=1, unit="MB")
    yield Row(
        "a step, 200,000 samples, `num_slices=10`",
        "1 slice",
        cost(200_000, num_slices=10)[1],
        large[1],
        unit="MB",
    )
