"""A traced model with its weights rounded to float16 or int8, so that they take less flash.

The weights are the matrices of its products, the filters of its convolutions and the tables of its
embeddings. Biases, statistics, tables of integers and all arithmetic stay float32. With int8,
`x @ W` becomes `(x @ Q) * scale`, which has a scale for each output unit.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.ship.program import (
    FLOAT,
    Constant,
    Conv2D,
    ElementWise,
    Gather,
    MatMul,
    Node,
    Program,
    State,
    nodes_for,
)
from netspec.ship.traced_model import TracedModel, trace_program
from netspec.ship.tracer import Tape
from netspec.support.arrays import Floats

Precision = Literal["float16", "int8"]

_READERS = MatMul | Conv2D | Gather  # the primitives that read weights
_LARGEST_INT8 = 127


def with_rounded_weights(traced: TracedModel, precision: Precision) -> TracedModel:
    """`traced` on a new tape, with each of its weights rounded."""
    rounder = _Rounder(precision, _exact_constants(traced))
    return traced._replace(
        program=rounder.program(traced.program),
        sampler=traced.sampler and rounder.program(traced.sampler),
        noise=[rounder.node(draw) for draw in traced.noise],
        state_entries={},
        unrounded=traced.program,
    )


def _exact_constants(traced: TracedModel) -> set[bytes]:
    """The constants that no matrix among the parameters enters, such as a formula's own table.

    Tracing has folded the parameters into constants, as with weight normalization. So these are
    found by tracing again with other matrices: they are the constants that come out the same.
    """
    others = {name: x if x.ndim < 2 else 0.75 * x + 0.3 for name, x in traced.params.items()}
    program, _ = trace_program(traced.signature, others, traced.parts, Tape(for_c=True))
    return {node.op.array.tobytes() for node in program.nodes() if isinstance(node.op, Constant)}


class _Rounder:
    """Copies nodes to a tape of its own, and rounds the weights on the way."""

    def __init__(self, precision: Precision, exact_constants: set[bytes]) -> None:
        self._precision = precision
        self._exact_constants = exact_constants
        self._tape = Tape(for_c=True)
        self._copies: dict[Node, Node] = {}

    def program(self, program: Program) -> Program:
        return Program(
            inputs={name: self.node(node) for name, node in program.inputs.items()},
            outputs={name: self.node(node) for name, node in program.outputs.items()},
            state=program.state and State(*map(self.node, program.state)),
            checks=[self.node(check) for check in program.checks],
        )

    def node(self, result: Node) -> Node:
        for node in nodes_for([result], self._copies):
            self._copies[node] = self._copy(node)
        return self._copies[result]

    def _copy(self, node: Node) -> Node:
        args = [self._copies[arg] for arg in node.args]
        place = 0 if isinstance(node.op, Gather) else 1
        weights = self._weights(args[place], node) if isinstance(node.op, _READERS) else None
        scales = None
        if weights is not None and self._precision == "float16":
            args[place] = self._tape.constant(_to_float16(weights), np.dtype(np.float16))
        elif weights is not None:
            scales = _scales(weights, node)
            args[place] = self._tape.constant(np.rint(weights / scales), np.dtype(np.int8))
        copy = self._tape.add(node.op, args, node.dims, node.dtype, node.batched)
        if scales is None:
            return copy
        factors = [copy, self._tape.constant(scales, FLOAT)]
        return self._tape.add(ElementWise.MULTIPLY, factors, node.dims, FLOAT, node.batched)

    def _weights(self, node: Node, reader: Node) -> Floats | None:
        """The node's array, if it is a constant that is to be rounded."""
        if not isinstance(node.op, Constant) or node.dtype != FLOAT or len(node.dims) < 2:
            return None
        array = node.op.array
        if isinstance(reader.op, Gather) and (array == np.rint(array)).all():
            return None  # such as the ids of actions, where one that is near is no answer
        return None if array.tobytes() in self._exact_constants else array


def _to_float16(weights: Floats) -> NDArray[np.float16]:
    with np.errstate(over="ignore"):
        rounded = weights.astype(np.float16)
    if not np.isfinite(rounded).all():
        raise NetspecError(
            f"float16 holds no number beyond ±65504, but the weights of shape {weights.shape} "
            f'reach ±{np.abs(weights).max():g}; use weights="int8" or "float32"'
        )
    return rounded


def _scales(weights: Floats, reader: Node) -> Floats:
    """For each output unit, the step at which int8 just reaches its largest weight."""
    magnitudes = np.abs(weights)
    if isinstance(reader.op, MatMul):  # an ensemble's matrices each have their own
        largest = magnitudes.max(axis=-2, keepdims=True, initial=0)
    else:
        largest = magnitudes.max(axis=0 if isinstance(reader.op, Gather) else (0, 1, 2))
    return np.maximum(largest / _LARGEST_INT8, np.finfo(np.float32).tiny)
