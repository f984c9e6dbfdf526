"""Up to how many rows compiled code is faster than NumPy.

C saves NumPy's fixed cost for each call and its passes over memory, and its products are about as
fast as those of BLAS on one core. So NumPy wins only where BLAS has much work and several threads,
or where C must call the C library for each number.

The answer follows from sizes and the number of threads, never from a clock, so runs repeat exactly.
"""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from netspec.ship.c.math import SLOW
from netspec.ship.program import Conv2D, ElementWise, MatMul, Node

# In nanoseconds, as measured on an AMD EPYC with AVX-512
_CALL = 600  # of one NumPy function
_ENTRY = 0.25  # of an element-wise result, or of a convolution's windows, which NumPy copies
_LIBRARY_CALL = 15  # such as `sinf`, beyond its time in NumPy
_MULTIPLY_ADD = 0.012
_WAKING_THREADS = 10_000  # for each product

_GAIN_OF_A_THREAD = 0.5  # where 1 would be its whole share
_FEWEST_FOR_THREADS = 1 << 16  # weights in a matrix, below which threads gain next to nothing
_MOST_IN_CACHE = 1 << 21  # weights in a matrix. Beyond it C takes twice as long, and BLAS does not.


class Costs(NamedTuple):
    """Estimates in nanoseconds.

    Attributes:
        fixed_gain: What C saves for any number of rows.
        gain_per_row: What it saves on each row outside the products. It may be negative.
        loss_to_blas: What it loses on each row in the large products.
    """

    fixed_gain: float
    gain_per_row: float
    loss_to_blas: float

    @staticmethod
    def of(nodes: Sequence[Node]) -> "Costs":
        entry_wise = [node for node in nodes if isinstance(node.op, ElementWise) and node.batched]
        gains = [x.size * (-_LIBRARY_CALL if x.op in SLOW else _ENTRY) for x in entry_wise]
        gains += [_ENTRY * _work(x) / x.dims[-1] for x in nodes if isinstance(x.op, Conv2D)]
        products = [node for node in nodes if isinstance(node.op, MatMul | Conv2D)]
        large = [node for node in products if node.args[1].size >= _FEWEST_FOR_THREADS]
        of_blas = 1 / max(1, _GAIN_OF_A_THREAD * _blas_threads())
        slowness = [2 if node.args[1].size > _MOST_IN_CACHE else 1 for node in large]
        excess = [
            _work(node) * (of_c - of_blas) for node, of_c in zip(large, slowness, strict=True)
        ]
        return Costs(
            fixed_gain=_CALL * (10 + len(entry_wise)) + _WAKING_THREADS * len(large),
            gain_per_row=sum(gains),
            loss_to_blas=_MULTIPLY_ADD * sum(excess),
        )

    def most_rows(self, is_population: bool) -> int:
        """BLAS takes the members of a population one by one, and so gains nothing there."""
        loss_per_row = (0 if is_population else self.loss_to_blas) - self.gain_per_row
        if loss_per_row <= 0:
            return sys.maxsize
        return min(int(self.fixed_gain / loss_per_row), sys.maxsize)


def _work(product: Node) -> int:
    """Its multiply-adds for one row."""
    weights = product.args[1]
    terms = weights.dims[-2] if isinstance(product.op, MatMul) else weights.size // weights.dims[-1]
    return product.size * terms


def _blas_threads() -> int:
    """One for each core, unless the environment asks for fewer."""
    asked = [os.environ.get(f"{name}_NUM_THREADS", "") for name in ("OPENBLAS", "MKL", "OMP")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *(int(text) for text in asked if text.isdecimal())]))
