"""Runs a traced program in NumPy, on a batch of rows.

A model's own methods know only its own parameters. This gives the outputs of the program itself,
such as one whose weights are rounded, and needs no compiler.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.engine.signatures import Named
from netspec.ops.backends.numpy import NUMPY
from netspec.ship import program
from netspec.ship.program import Node, Program, nodes_for
from netspec.support.arrays import Floats


class Step(NamedTuple):
    """One time step of a program. Each array has the rows first.

    Attributes:
        state, next_state: The episode's state before and after. Each may have no columns.
        passed: For each row, whether it has passed every check so far in its episode.
    """

    inputs: Named
    state: Floats
    outputs: Named
    next_state: Floats
    passed: NDArray[np.bool_]

    @property
    def answered(self) -> NDArray[np.bool_]:
        """For each row, whether it has passed, and has no NaN in an output."""
        nans = [np.isnan(y).reshape(len(self.passed), -1) for y in self.outputs.values()]
        return np.logical_and(self.passed, ~np.hstack(nans).any(axis=1))


class Episodes:
    """Several episodes of a program side by side, from their start.

    `shared` has the values of any input that all rows and steps share, such as the flat vector.
    """

    def __init__(
        self, program: Program, rows: int, shared: Mapping[Node, Floats] | None = None
    ) -> None:
        self._shared = shared or {}
        self._program = program
        self._rows = rows
        state_size = program.state.before.size if program.state else 0
        self._state = np.zeros((rows, state_size), np.float32)
        self._passed = np.ones(rows, bool)

    def step(self, inputs: Named) -> Step:
        input_nodes, output_nodes, state, checks = self._program
        values = {node: inputs[name] for name, node in input_nodes.items()}
        values.update(self._shared)
        results = [*output_nodes.values(), *checks]
        before = self._state
        if state:
            values[state.before] = before
            results.append(state.after)
        with np.errstate(all="ignore"):
            for node in nodes_for(results, values):
                result = compute(node, [values[arg] for arg in node.args], self._rows)
                values[node] = np.asarray(result, node.dtype)
        for check in checks:
            by_row = values[check].reshape(self._rows if check.batched else 1, -1)
            self._passed = self._passed & by_row.all(axis=1)
        if state:
            self._state = values[state.after]
        outputs = {name: values[node] for name, node in output_nodes.items()}
        return Step(inputs, before, outputs, self._state, self._passed)


def compute(node: Node, args: Sequence[NDArray[Any]], rows: int) -> NDArray[Any]:
    """The result of a node for that many rows, before any cast to its dtype."""
    shape = (rows * node.dims[0], *node.dims[1:]) if node.batched else node.dims
    match node.op:
        case program.Constant(array):
            return array
        case program.ElementWise.CAST | program.Check():
            return args[0]
        case program.ElementWise(value=name):
            function = getattr(NUMPY, name, None) or getattr(np, name)
            return np.asarray(function(*args))
        case program.Slice(ranges):
            kept = [range(shape[0]), *ranges[1:]] if node.batched else ranges
            return args[0][np.ix_(*kept)]
        case program.Reshape():
            return args[0].reshape(shape)
        case program.Transpose(axes):
            return args[0].transpose(axes)
        case program.Broadcast():
            return np.broadcast_to(args[0], shape)
        case program.Concat(axis):
            return np.concatenate(args, axis)
        case program.Gather():
            return np.take(args[0], args[1], axis=0, mode="clip")  # a check fails such a row
        case program.Sum(axes):
            return args[0].sum(axes, keepdims=True)
        case program.Max(axes):
            return args[0].max(axes, keepdims=True)
        case program.ArgMax():
            return args[0].argmax(-1)
        case program.MatMul():
            return args[0] @ args[1].astype(np.float32, copy=False)
        case program.Conv2D((down, across)):
            filters = args[1].astype(np.float32, copy=False)
            return np.asarray(NUMPY.conv2d(args[0], filters, (down, across), "VALID"))
    raise NotImplementedError(f"the interpreter has no form of {node.op}")
