"""A function of a batch and some vectors, traced once for all batch sizes and sequence lengths.

Every loss, gradient and curvature product that an optimizer computes is a call of a `Traced`:
NumPy arrays go in, a TensorFlow graph runs, and NumPy arrays come out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.imports import tf, traced
from netspec.ops import Array
from netspec.optimizers.batch import Batch, Structure, rebuild
from netspec.optimizers.watching.traces import Traces

ConcreteFunction = Any
"""One trace of a `tf.function`. TensorFlow ships no types."""

_Spec = tuple[tuple[int | None, ...], np.dtype[Any]]
"""An argument's shape and dtype. One is made for each at every call, so it is a bare tuple."""

_FLOAT32 = np.dtype(np.float32)


class Traced:
    """Calls `function(batch, *vectors)` as a graph.

    The function gets the user's nest with tensors in it, and each vector in float32. It returns a
    sequence or a dict of tensors, and a call gives a list or a dict of NumPy arrays.

    The first axis of the batch's arrays may vary without a new trace. So may the second, if the
    batch holds sequences.
    """

    def __init__(self, function: Callable[..., Any], traces: Traces) -> None:
        self._function = function
        self._traces = traces

    def __call__(self, batch: Batch, *vectors: NDArray[Any]) -> Any:
        """Runs the graph for these arguments, and gives its results in NumPy."""
        graph = self.graph(batch, *vectors)
        with np.errstate(over="ignore"):  # the caller checks what comes out for infinities
            tensors = [tf.constant(vector.astype(np.float32, copy=False)) for vector in vectors]
        try:
            results = graph(*tensors, *batch.tensors)
        except tf.errors.InvalidArgumentError as error:
            raise _misfit_error(batch, error.message) from error
        if isinstance(results, dict):
            return {key: tensor.numpy() for key, tensor in results.items()}
        return [tensor.numpy() for tensor in results]

    def graph(self, batch: Batch, *vectors: NDArray[Any]) -> ConcreteFunction:
        """The graph that a call with these arguments runs, traced now if it is new.

        Its own arguments are the vectors, and then the batch's leaves.
        """
        free_axes = 2 if self.holds_sequences(batch) else 1
        specs: list[_Spec] = [(vector.shape, _FLOAT32) for vector in vectors]
        for leaf in batch.leaves.values():
            shape = (None,) * min(free_axes, leaf.ndim) + leaf.shape[free_axes:]
            specs.append((shape, leaf.dtype))
        key = (self, batch.structure, tuple(specs))
        return self._traces.traced(key, lambda: self._trace(batch.structure, len(vectors), specs))

    def holds_sequences(self, batch: Batch) -> bool:
        """Whether the second axis is time: the model is recurrent, or `valids` has two axes."""
        return self._traces.recurrent or (batch.valids is not None and batch.valids.ndim > 1)

    def _trace(
        self, structure: Structure, vector_count: int, specs: Sequence[_Spec]
    ) -> ConcreteFunction:
        """Runs the function on symbolic tensors: `vector_count` vectors, and then the leaves."""

        def of_tensors(*tensors: Array) -> Any:
            vectors = tensors[:vector_count]
            batch = rebuild(structure, tensors[vector_count:])
            return self._function(batch, *vectors)

        signature = [tf.TensorSpec(shape, dtype) for shape, dtype in specs]
        return traced(of_tensors, *signature)


def _misfit_error(batch: Batch, message: str) -> NetspecError:
    """The error for a batch that a graph refused, from TensorFlow's long `message`."""
    shapes = ", ".join(f"{name} {leaf.shape}" for name, leaf in batch.leaves.items())
    # The indented lines are a stack trace. The last of the others says what went wrong.
    lines = [line for line in message.splitlines() if line and not line.startswith((" ", "\t"))]
    cause = lines[-1] if lines else ""
    return NetspecError(f"the batch ({shapes}) does not fit the function: {cause}")
