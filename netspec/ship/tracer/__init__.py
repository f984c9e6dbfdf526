"""The tracer: a backend of `netspec.ops` that computes nothing, and records a program instead.

    tape = Tape()
    x = new_input(tape, "x", (3,))
    y = ops.relu(x @ W)
    nodes_for([y.node])

NumPy arrays are the program's constants, so work on those alone is done at once and leaves no
nodes. What a program cannot do, such as mixing the rows of a batch, raises a `TraceError`.

| Module | Holds |
|---|---|
| `tape` | The nodes recorded so far |
| `array` | The array that formulas work on, with Python's operators |
| `dtypes`, `indexing` | The rules that those operators follow |
| `shapes`, `images` | Reshaping and joining; convolution and pooling |
| `backend` | The table of primitives that `netspec.ops` calls |
"""

from netspec.ship.tracer.array import TracedArray, new_input, require
from netspec.ship.tracer.backend import TRACE
from netspec.ship.tracer.tape import Tape, TraceError

__all__ = ["TRACE", "Tape", "TraceError", "TracedArray", "new_input", "require"]
