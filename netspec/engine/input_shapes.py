"""Checks the arrays that a user feeds to a subgraph, before `evaluate` runs it.

An array for a layer of `(None, 3)` may be `[3]`, `[batch, 3]`, `[batch, time, 3]` and so on. Its
last axes are one row, and the axes before those are its leading axes.
"""

from collections.abc import Sequence
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.engine.graph import Subgraph
from netspec.layers.base import Layer
from netspec.layers.history import History
from netspec.ops import Array
from netspec.ops.backends.base import Backend

Lengths = tuple[Any, ...]
"""A shape. In a TensorFlow graph, a length that is not yet known is None or a tensor."""


def checked_input(subgraph: Subgraph, layer: Layer, given: Any, backend: Backend) -> Array:
    """The array `given` for a fed layer, as float32, if it has rows of the layer's shape."""
    name = subgraph.graph.names[layer]
    array = backend.floats(given, repr(name))
    shape = tuple(array.shape)
    row = layer.output_shape[1:]
    last_axes = shape[len(shape) - len(row) :]
    if last_axes == row:
        return array
    if len(shape) < len(row) or not shapes_agree(last_axes, row):
        raise NetspecError(f"expected {show(name)} with rows of shape {row}, found shape {shape}")
    return backend.ensure_shape(array, shape[: -len(row)] + row)  # some lengths were not known


def leading_axes(subgraph: Subgraph, arrays: Sequence[Array], backend: Backend) -> Lengths:
    """The leading axes that all the fed arrays share. With a cell, they are `(batch, time)`."""
    all_leading = []
    for layer, array in zip(subgraph.fed, arrays, strict=True):
        row_rank = len(layer.output_shape) - 1
        all_leading.append(tuple(array.shape)[: len(array.shape) - row_rank])
    first, *others = all_leading
    if not all(shapes_agree(first, other) for other in others):
        raise _shape_error("the inputs must have the same leading axes", subgraph, arrays)
    if subgraph.cells and (len(first) != 2 or first[1] == 0):
        problem = "a recurrent model takes [batch, time, ...] with at least one step"
        if isinstance(subgraph.cells[0], History):
            problem = (
                "a policy with history cannot learn from single steps (join paths with "
                "rl.pad_paths, not rl.concat_paths; for a replay buffer, stack the observations "
                f"in the environment); {problem}"
            )
        raise _shape_error(problem, subgraph, arrays)
    return backend.shape(arrays[0])[: len(first)]


def shapes_agree(first: Lengths, second: Lengths) -> bool:
    """Whether they have the same rank, and the same lengths wherever both are known."""
    if len(first) != len(second):
        return False
    return all(m is None or n is None or m == n for m, n in zip(first, second, strict=True))


def _shape_error(problem: str, subgraph: Subgraph, arrays: Sequence[Array]) -> NetspecError:
    shapes = [
        f"{show(subgraph.graph.names[layer])} of shape {tuple(array.shape)}"
        for layer, array in zip(subgraph.fed, arrays, strict=True)
    ]
    return NetspecError(f"{problem}, found {', '.join(shapes)}")
