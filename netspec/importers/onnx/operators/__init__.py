"""The table of ONNX's operators. Each entry is a formula over the tensors of one row.

An entry takes the node's inputs by position, with None for one that is left out, and at least one
of them is a `Tensor`. It takes attributes by keyword, with ONNX's names and defaults. A node with
an attribute that its entry does not take is refused. More keywords tell of the node itself:

    shape    that of its first output, as ONNX infers it
    shapes   those of all its outputs
    dtype    that of its first output; `input_dtype` is that of its first input

The results need only have the right numbers in row-major order, since they are then given the
shapes that ONNX infers. So `Reshape` is the identity, and no entry heeds `keepdims`.

An operator that has no entry is still covered if ONNX defines it as a function of others.
"""

from collections.abc import Callable

from netspec.importers.onnx.operators import cells, elementwise, images, linear, moves, reductions
from netspec.importers.onnx.tensors import Value

Entry = Callable[..., Value]

OPERATORS: dict[str, Entry] = {
    **elementwise.TABLE,
    **moves.TABLE,
    **reductions.TABLE,
    **linear.TABLE,
    **images.TABLE,
    **cells.TABLE,
}

KEEP_NUMBERS = {*moves.TABLE, "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Where"}
"""Those whose results are among their inputs' numbers, and so are right in any dtype."""
