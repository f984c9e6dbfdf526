"""A function of a batch and some vectors, traced as seldom as its framework allows.

Every loss, gradient and curvature product that an optimizer computes is a call of a `Traced`:
NumPy arrays go in, the framework computes, and NumPy arrays come out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.ops import Array
from netspec.ops.transforms.base import Compiled, Spec, Transforms
from netspec.optimizers.batch import Batch, Structure, rebuild
from netspec.optimizers.watching.traces import Traces

_FLOAT32 = np.dtype(np.float32)


class Traced:
    """Calls `function(batch, *vectors)` on tensors.

    The function gets the user's nest with tensors in it, and each vector in float32. It returns a
    sequence or a dict of tensors, and a call gives a list or a dict of NumPy arrays.

    In TensorFlow, the first axis of the batch's arrays may vary without a new trace. So may the
    second, if the batch holds sequences. JAX traces again for each shape, and PyTorch never traces.
    """

    def __init__(self, function: Callable[..., Any], traces: Traces) -> None:
        self._function = function
        self._traces = traces
        self._transforms = traces.transforms

    def __call__(self, batch: Batch, *vectors: NDArray[Any]) -> Any:
        """Runs the function for these arguments, and gives its results in NumPy."""
        transforms = self._transforms
        compiled = self.compiled(batch, *vectors)
        with np.errstate(over="ignore"):  # the caller checks what comes out for infinities
            tensors = [transforms.tensor(x.astype(np.float32, copy=False)) for x in vectors]
        try:
            results = compiled(*tensors, *batch.tensors(transforms))
        except transforms.failures as error:
            _raise_if_misfit(batch, error, transforms)
            raise
        if isinstance(results, dict):
            return {key: transforms.to_numpy(tensor) for key, tensor in results.items()}
        return [transforms.to_numpy(tensor) for tensor in results]

    def compiled(self, batch: Batch, *vectors: NDArray[Any]) -> Compiled:
        """What a call with these arguments runs, traced now if it is new.

        Its own arguments are the vectors, and then the batch's leaves.
        """
        free_axes = self._free_axes(batch)
        specs = [Spec(vector.shape, _FLOAT32) for vector in vectors]
        for leaf in batch.leaves.values():
            shape = (None,) * min(free_axes, leaf.ndim) + leaf.shape[free_axes:]
            specs.append(Spec(shape, leaf.dtype))
        key = (self, batch.structure, tuple(specs))
        return self._traces.traced(key, lambda: self._trace(batch.structure, len(vectors), specs))

    def holds_sequences(self, batch: Batch) -> bool:
        """Whether the second axis is time: the model is recurrent, or `valids` has two axes."""
        return self._traces.recurrent or (batch.valids is not None and batch.valids.ndim > 1)

    def _free_axes(self, batch: Batch) -> int:
        """How many leading axes of the batch's arrays a trace leaves open."""
        if self._transforms.needs_fixed_shapes:
            return 0
        return 2 if self.holds_sequences(batch) else 1

    def _trace(self, structure: Structure, vector_count: int, specs: Sequence[Spec]) -> Compiled:
        """The function as one of tensors: `vector_count` vectors, and then the leaves."""

        def of_tensors(*tensors: Array) -> Any:
            vectors = tensors[:vector_count]
            batch = rebuild(structure, tensors[vector_count:])
            return self._function(batch, *vectors)

        return self._transforms.jit(of_tensors, specs)


def _raise_if_misfit(batch: Batch, error: Exception, transforms: Transforms) -> None:
    """Names the batch's shapes, if the framework's `error` says that a trace refused them."""
    cause = transforms.misfit_in(error)
    if cause is not None:
        shapes = ", ".join(f"{name} {leaf.shape}" for name, leaf in batch.leaves.items())
        raise NetspecError(f"the batch ({shapes}) does not fit the function: {cause}") from error
