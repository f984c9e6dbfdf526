"""The memory that a kernel works on, set up once so that a step costs next to nothing in Python.

    bound = BoundKernel(kernel, vector)
    buffers = bound.buffers[x.shape]  # None where NumPy is faster
    buffers.inputs[0][...] = x
    failed = buffers.run()
    y = buffers.readers["output"]()

A whole step takes about 2 microseconds. So whatever a step calls here is made ahead of time, and
is, where possible, a callable that is written in C: a partial, a bound method, a `methodcaller`.
"""

import ctypes
import functools
import math
import operator
import threading
from collections.abc import Callable
from typing import cast

import numpy as np

from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.ship.native.kernel import Kernel
from netspec.ship.program import Draw, Node
from netspec.support.arrays import Floats

Shape = tuple[int, ...]

_FLOAT32 = np.dtype(np.float32)
_CACHE_LINE = 64  # in bytes
_MOST_SHAPES = 8
_GENERATOR_METHODS = {"random_normal": "standard_normal", "random_uniform": "random"}


class Buffers:
    """A float32 array for each slot of a kernel, and the calls that work on them.

    Args:
        vector: The parameters, `[n]`, or `[rows, n]` if each row has its own. It is read in place.
        leading: The arrays' leading axes: `(rows,)`, or `()` for one row with no batch axis.

    Attributes:
        inputs: The caller fills these, and `state`, before `run`.
        run: Takes a deterministic step. It returns 1 if a check fails, else 0.
        draws: Each fills a buffer with random numbers from the generator that it is given.
        sample: After `run` and `draws`, turns the results into those of a random step.
        readers: For each output, a function that gives a copy of it in its own dtype.
        next_state: The episode state after the step. The next step overwrites it.
    """

    def __init__(self, kernel: Kernel, vector: Floats, leading: Shape) -> None:
        arrays = [np.zeros(leading + slot.node.dims[1:], np.float32) for slot in kernel.slots]
        self.inputs = [arrays[slot.position] for slot in kernel.inputs]
        self.state = {name: arrays[slot.position] for name, slot in kernel.state.items()}
        self.next_state = {name: arrays[slot.position] for name, slot in kernel.next_state.items()}
        self.draws = [_drawer(arrays[slot.position], slot.node) for slot in kernel.draws]
        self.readers = {
            name: _reader(arrays[slot.position], slot.node.dtype)
            for name, slot in kernel.outputs.items()
        }

        # The table holds bare addresses, so this keeps what they point to alive.
        self._memory = [_aligned_zeros(kernel.scratch_size), vector, *arrays]
        params_stride = vector.shape[-1] if vector.ndim > 1 else 0
        entries = [math.prod(leading), params_stride, *(x.ctypes.data for x in self._memory)]
        table = ctypes.byref((ctypes.c_ssize_t * len(entries))(*entries))
        self._library = kernel.library  # which is unloaded once nothing refers to it
        self.run: Callable[[], int] = functools.partial(kernel.library.run, table)
        self.sample: Callable[[], int] = functools.partial(kernel.library.sample, table)


class BoundKernel(threading.local):
    """A kernel with one parameter vector. Each thread that uses it gets buffers of its own.

    Attributes:
        buffers: Those for each shape of the first input, made when first asked for. They are None
            for a shape on which NumPy is faster.
    """

    def __init__(self, kernel: Kernel, vector: Floats) -> None:
        self.buffers = _BuffersByShape(kernel, vector)


class _BuffersByShape(dict[Shape, Buffers | None]):
    def __init__(self, kernel: Kernel, vector: Floats) -> None:
        self._kernel = kernel
        self._vector = vector

    def __missing__(self, shape: Shape) -> Buffers | None:
        if len(self) >= _MOST_SHAPES:
            self.clear()
        has_batch_axis = len(shape) == len(self._kernel.inputs[0].node.dims)
        leading = shape[:1] if has_batch_axis else ()
        rows = math.prod(leading)
        if rows and self._kernel.beats_numpy(rows, vector_per_row=self._vector.ndim > 1):
            self[shape] = Buffers(self._kernel, self._vector, leading)
        else:
            self[shape] = None
        return self[shape]


def _aligned_zeros(size: int) -> Floats:
    """At least `size` floats that start at a cache line."""
    padded = np.zeros(size + _CACHE_LINE // _FLOAT32.itemsize, np.float32)
    bytes_to_skip = -padded.ctypes.data % _CACHE_LINE
    return padded[bytes_to_skip // _FLOAT32.itemsize :]


def _drawer(buffer: Floats, node: Node) -> Callable[[np.random.Generator], object]:
    """A function that fills `buffer` with the numbers that NumPy's backend would draw."""
    kind = cast(Draw, node.op).kind
    if kind in _GENERATOR_METHODS:  # these write in place; the arguments are size, dtype and out
        return operator.methodcaller(_GENERATOR_METHODS[kind], None, _FLOAT32, buffer)
    draw = getattr(NUMPY, kind)
    return lambda generator: np.copyto(buffer, draw(buffer, generator))


def _reader(buffer: Floats, dtype: np.dtype[np.generic]) -> Callable[[], Array]:
    """A function that copies `buffer` as `dtype`. A lone integer becomes a scalar, as in NumPy."""
    if dtype == _FLOAT32:
        return buffer.copy
    if buffer.ndim == 0:
        return lambda: dtype.type(buffer.item())
    return functools.partial(buffer.astype, dtype)
