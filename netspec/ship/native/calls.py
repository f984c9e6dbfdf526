"""A kernel with a parameter vector, as a function that Python calls.

    step = bind(kernel, vector, ["action", {"mean": "mean"}], batched=False)
    action, info = step(observation, bit_generator)

The function is `step` of `step.c`. This module only describes to it what to check and to give.
"""

import ctypes
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ship.native.kernel import Kernel
from netspec.ship.native.runtime import address_of, python_function
from netspec.ship.native.source import Slot
from netspec.ship.program import Draw
from netspec.support.arrays import SPARE_FLOATS, Floats

Step = Callable[..., Any]
"""Takes the kernel's inputs, then its state, and then a NumPy bit generator, or None for no noise.

Each array must be float32 and contiguous. It gives None, having changed nothing, if one is not, if
NumPy is faster on so many rows, or if a check fails. So None means that NumPy is to take the step.
"""

Group = Slot | Mapping[str, Slot]
"""One of a step's results: an array, or a dict of arrays."""

_MOST_AXES = 16
_NOISES = {"random_normal": 1, "random_uniform": 2, "random_gumbel": 3}
_Integer = ctypes.c_ssize_t


class _Slot(ctypes.Structure):
    _fields_ = (
        ("size", _Integer),
        ("rank", _Integer),
        ("shape", _Integer * _MOST_AXES),
        ("noise", _Integer),
        ("group", _Integer),
        ("key", ctypes.py_object),
        ("dtype", ctypes.py_object),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("run", "sample", "is_loaded", "params")),
        *((name, _Integer) for name in ("params_stride", "block_rows", "scratch_size")),
        *((name, _Integer) for name in ("has_batch_axis", "fewest_rows", "most_rows")),
        *((name, _Integer) for name in ("input_count", "slot_count", "group_count")),
        ("slots", ctypes.POINTER(_Slot)),
    )


def bind(kernel: Kernel, vector: Floats, results: Sequence[Group], *, batched: bool) -> Step:
    """A step that gives these results: one as it is, or several as a tuple.

    Args:
        vector: The parameters, from `spacious_floats`: `[n]`, or `[rows, n]` if each row has its
            own. It is read in place.
        batched: Whether the arrays have a batch axis, or are one row.
    """
    _require_spare_floats(vector)
    slots = (_Slot * len(kernel.slots))(*map(_described, kernel.slots))
    for place, group in enumerate(results):
        members = group.items() if isinstance(group, Mapping) else [(None, group)]
        for key, slot in members:
            slots[slot.position].group = place
            if key is not None:
                slots[slot.position].key = key

    is_population = vector.ndim > 1
    most_rows = kernel.costs.most_rows(is_population)
    call = _Call(
        run=address_of(kernel.library.run),
        sample=address_of(kernel.library.sample),
        is_loaded=ctypes.addressof(vars(kernel.library)["is_loaded"]),
        params=vector.ctypes.data,
        params_stride=vector.shape[1] if is_population else 0,
        block_rows=1 if is_population else kernel.block_rows,
        scratch_size=kernel.scratch_size,
        has_batch_axis=batched,
        fewest_rows=len(vector) if is_population else 1,
        most_rows=min(most_rows, len(vector)) if is_population else most_rows,
        input_count=len(kernel.inputs) + len(kernel.state),
        slot_count=len(slots),
        group_count=len(results),
        slots=slots,
    )
    step = python_function(kernel.runtime, call, kept=(kernel.library, vector))
    return _locking_the_generator(step) if sysconfig.get_config_var("Py_GIL_DISABLED") else step


def _require_spare_floats(vector: Floats) -> None:
    """The product reads past the last weights, so that memory must be the vector's own."""
    memory = vector.base if isinstance(vector.base, np.ndarray) else vector
    spare_bytes = (memory.ctypes.data + memory.nbytes) - (vector.ctypes.data + vector.nbytes)
    if not vector.flags.c_contiguous or spare_bytes < SPARE_FLOATS * vector.itemsize:
        raise NetspecError("compiled code cannot read a vector that `spacious_floats` did not make")


def _locking_the_generator(step: Step) -> Step:
    """For a free-threaded Python, where no other lock keeps two steps from drawing at once."""

    def locked(*arguments: Any) -> Any:
        generator = arguments[-1]
        if generator is None:
            return step(*arguments)
        with generator.lock:
            return step(*arguments)

    return locked


def _described(slot: Slot) -> _Slot:
    node = slot.node
    row = node.dims[1:]
    noise = _NOISES[node.op.kind] if isinstance(node.op, Draw) else 0
    dtype = np.dtype(node.dtype.name)  # C compares it with float32 by identity
    return _Slot(node.size, len(row), row, noise, group=-1, dtype=dtype)
