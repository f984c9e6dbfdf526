"""Random inputs like those that a model meets in use.

An entry lies within its space. If the model normalizes it, it lies around that mean, by that
standard deviation, and if it is an index, anywhere in its table. Both are read from the program,
so they are found in an imported network too.
"""

import numpy as np
from numpy.typing import NDArray

from netspec.engine.signatures import Named
from netspec.ship import program
from netspec.ship.interpreter import compute
from netspec.ship.program import Constant, ElementWise, Node, Program
from netspec.ship.traced_model import Part, TracedModel
from netspec.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from netspec.spaces.composite import slices_of

LARGEST_INPUT = 1e6
"""A Box's bound beyond this only stands for none."""

_MOVES = program.Slice | program.Reshape | program.Transpose | program.Concat
_NO_ENTRY = -1


class TypicalInputs:
    """Draws the inputs of `exact`, which is a program of `traced` with constant parameters.

    With `positive`, numbers in [0, 1) take the place of standard normal ones.
    """

    def __init__(self, traced: TracedModel, exact: Program, *, positive: bool = False) -> None:
        self._traced = traced
        self._inputs = exact.inputs
        self._rng = np.random.default_rng(0)
        self._positive = positive
        # These have an entry for each number of all inputs, end to end.
        size = sum(node.size for node in exact.inputs.values())
        self._mean = np.zeros(size)
        self._std = np.ones(size)
        self._table_length = np.zeros(size, int)
        self._origins = _origins(exact)
        for node in exact.nodes():
            self._learn_from(node)

    def draw(self, rows: int) -> Named:
        inputs = {}
        for part, (name, node) in zip(self._traced.parts, self._inputs.items(), strict=True):
            entries = self._origins[node].ravel()
            flat = self._draw_part(part, entries, rows)
            inputs[name] = flat.reshape(rows, *node.dims[1:]).astype(node.dtype)
        return inputs

    def _learn_from(self, node: Node) -> None:
        """Notes what a lookup, `(x - mean) / std` or `(x - mean) * scale` says of its inputs."""
        if isinstance(node.op, program.Gather):
            table, indices = node.args
            self._note(self._table_length, indices, table.dims[0])
        elif (
            node.op in (ElementWise.DIVIDE, ElementWise.MULTIPLY)
            and node.args[0].op is ElementWise.SUBTRACT
        ):
            difference, scale = node.args
            x, mean = difference.args
            if isinstance(mean.op, Constant) and isinstance(scale.op, Constant):
                std = np.where(scale.op.array > 0, scale.op.array, 1)
                self._note(self._mean, x, mean.op.array)
                self._note(self._std, x, std if node.op is ElementWise.DIVIDE else 1 / std)

    def _note(self, facts: NDArray[np.generic], node: Node, values: object) -> None:
        entries, repeated = np.broadcast_arrays(self._origins[node], np.asarray(values))
        is_input = entries != _NO_ENTRY
        facts[entries[is_input]] = repeated[is_input]

    def _draw_part(self, part: Part, entries: NDArray[np.intp], rows: int) -> NDArray[np.generic]:
        """`[rows, size]` for one input."""
        rng = self._rng
        space = part.space
        shape = (rows, len(entries))
        if _is_action_mask(part):
            return np.ones(shape)
        if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
            return np.array([space.sample(rng) for _ in range(rows)])

        mean = self._mean[entries]
        std = self._std[entries]
        noise = rng.random(shape) if self._positive else rng.standard_normal(shape)
        values = mean + std * noise
        if isinstance(space, Box):
            low, high = (np.ravel(bound).astype(float) for bound in (space.low, space.high))
            is_measured = (mean != 0) | (np.abs(std - 1) > 0.02)  # a new one has only an epsilon
            fills_box = ~is_measured & (np.maximum(-low, high) < LARGEST_INPUT)
            spread = rng.uniform(np.where(fills_box, low, 0), np.where(fills_box, high, 0), shape)
            values = np.clip(np.where(fills_box, spread, values), low, high)
        if self._holds_integers(part):
            values = np.rint(values) if space is not None else np.rint(rng.random(shape))
        lengths = self._table_length[entries]
        return np.where(lengths > 0, np.floor(lengths * rng.random(shape)), values)

    def _holds_integers(self, part: Part) -> bool:
        if isinstance(part.space, Box):
            return part.space.dtype.kind != "f"
        original = self._traced.signature.original
        declared = [x.dtype for x in original.inputs if x.name == part.name] if original else []
        return any(np.dtype(dtype).kind != "f" for dtype in declared)


def _is_action_mask(part: Part) -> bool:
    port = part.port
    if port.mask is None or port.space is None:
        return False
    return slices_of(port.space)[part.path[0]] == port.mask


def _origins(exact: Program) -> dict[Node, NDArray[np.intp]]:
    """For each entry of each node, which number of the inputs it is a copy of, or `_NO_ENTRY`."""
    origins = {}
    start = 0
    for node in exact.inputs.values():
        origins[node] = np.arange(start, start + node.size).reshape(node.dims)
        start += node.size
    for node in exact.nodes():
        args = [origins[arg] for arg in node.args]
        if isinstance(node.op, _MOVES) or node.op is ElementWise.CAST:
            origins[node] = compute(node, args, rows=1)
        elif node.op is ElementWise.WHERE:  # a guard, which passes valid values on
            origins[node] = np.broadcast_to(args[1], node.dims)
        elif node not in origins:
            origins[node] = np.broadcast_to(_NO_ENTRY, node.dims)
    return origins
