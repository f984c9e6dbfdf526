"""A TRPO step with its Fisher products in tiles, against the same step on the whole batch."""

import math
from collections.abc import Callable, Iterator
from unittest import mock

from benchmarks.measure import Row, seconds
from benchmarks.steps import step
from netspec.optimizers.tensors import tiles


def step_with_tiles_from(fewest_rows: float, samples: int) -> Callable[[], None]:
    return mock.patch.object(tiles, "_FEWEST_ROWS", fewest_rows)(step(samples))


def rows() -> Iterator[Row]:
    for samples in (5000, 20_000, 50_000, 200_000):
        tiled = step_with_tiles_from(0, samples)
        whole = step_with_tiles_from(math.inf, samples)
        times = seconds(tiled, whole, rounds=5, at_least=0.4)
        yield Row(f"a step in tiles, {samples:,} samples", "the whole batch", *times)
