"""A function of vectors and a batch, traced once for all batch sizes and sequence lengths."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.imports import tf, traced
from netspec.optimizers.batch import Batch
from netspec.optimizers.watching.traces import Traces

Doubles = NDArray[np.float64]


class Traced:
    """Calls `function(batch, *vectors)` as a graph, and gives its list or dict of results as NumPy.

    The first axis of every array may vary without a new trace. So may the second, if the batch holds sequences: that
    is, if the model is `recurrent` or `valids` has two axes.
    """

    def __init__(self, function: Callable[..., Any], traces: Traces) -> None:
        self._function = function
        self._traces = traces

    def graph(self, batch: Batch, *vectors: NDArray[Any]) -> Any:
        """What a call with these arguments would run. It takes the vectors, then the leaves."""
        free = 2 if self.holds_sequences(batch) else 1
        specs = [(vector.shape, np.dtype(np.float32)) for vector in vectors]
        specs += [
            ((None,) * min(free, x.ndim) + x.shape[free:], x.dtype) for x in batch.leaves.values()
        ]
        key = (self, batch.structure, tuple(specs))
        return self._traces.traced(
            key, lambda: self._trace(Batch(batch.structure, {}), len(vectors), specs)
        )

    def holds_sequences(self, batch: Batch) -> bool:
        return self._traces.recurrent or (batch.valids is not None and batch.valids.ndim > 1)

    def __call__(self, batch: Batch, *vectors: NDArray[Any]) -> Any:
        graph = self.graph(batch, *vectors)
        with np.errstate(over="ignore"):
            tensors = [tf.constant(vector.astype(np.float32, copy=False)) for vector in vectors]
        try:
            results = graph(*tensors, *batch.tensors)
        except tf.errors.InvalidArgumentError as error:
            shapes = ", ".join(f"{name} {leaf.shape}" for name, leaf in batch.leaves.items())
            cause = [
                line
                for line in error.message.splitlines()
                if line and not line.startswith((" ", "\t"))
            ][-1:]
            raise NetspecError(
                f"the batch ({shapes}) does not fit the function: {''.join(cause)}"
            ) from error
        if isinstance(results, dict):
            return {key: tensor.numpy() for key, tensor in results.items()}
        return [tensor.numpy() for tensor in results]

    def _trace(self, outline: Batch, count: int, specs: Sequence[Any]) -> Any:
        def flat(*tensors: Any) -> Any:
            return self._function(outline.rebuild(tensors[count:]), *tensors[:count])

        signature = [tf.TensorSpec(shape, dtype) for shape, dtype in specs]
        return traced(flat, *signature)


Share = tuple[float, list[Any]]
"""A number of samples, and some means over them."""


def average(shares: Sequence[Share]) -> Share:
    if len(shares) == 1:
        return shares[0][0], [np.asarray(x, np.float64) for x in shares[0][1]]
    total = sum(weight for weight, _ in shares)
    with np.errstate(invalid="ignore"):
        weighted = [
            [weight / total * np.asarray(x, np.float64) for x in results]
            for weight, results in shares
        ]
        return total, [np.asarray(sum(column)) for column in zip(*weighted, strict=True)]
