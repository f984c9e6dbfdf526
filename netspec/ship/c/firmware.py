"""What a header computes, and the memory that this takes.

Each call of a header has a C function of its own, so that a program pays in flash only for those
that it makes. They share their tables, and the arrays of one context.
"""

import zlib
from collections.abc import Iterable, Sequence

from netspec.ship.c.function import Routine, write_function
from netspec.ship.c.tables import tables_for
from netspec.ship.program import Conv2D, MatMul, Node, Program, nodes_for
from netspec.ship.traced_model import TracedModel

FLOAT_BYTES = 4
_POINTER_BYTES = 4  # on a microcontroller


class Firmware:
    """The functions of one header.

    Each takes the scratch, the input, the state, any noise and any flat vector, and then the
    result. That holds the output, followed by the next state if the function takes a step.

    Attributes:
        outputs: What a step gives, by name.
        heads: A policy's heads, by the user's names for them.
        functions: `step`, and for a policy that has them, `sample` and `heads`.
        tables: The constants of all of those.
        array_sizes: How many floats each array of the context holds.
    """

    def __init__(self, traced: TracedModel) -> None:
        self.traced = traced
        program = traced.program
        signature = traced.signature
        self.outputs = returned_outputs(traced)
        self.heads = {name: program.outputs[output] for name, output in signature.heads.items()}
        self.input_size = total_size(program.inputs.values())
        self.output_size = total_size(self.outputs.values())
        self.state_size = program.state.before.size if program.state else 0

        self._routines = {"step": self._step(program)}
        if traced.sampler:
            self._routines["sample"] = self._step(traced.sampler, traced.noise)
        if self.heads:
            heads = list(self.heads.values())
            self._routines["heads"] = Routine(self._inputs(), heads, _checks_for(heads, program))
        routines = self._routines.values()
        self.tables = tables_for(node for routine in routines for node in routine.results)
        self.functions = {
            name: write_function(name, routine, self.tables)
            for name, routine in self._routines.items()
        }
        self.array_sizes = {  # C has no array of length 0
            "scratch": max(1, *(function.scratch_size for function in self.functions.values())),
            "result": max(total_size(routine.output) for routine in routines),
            "state": max(1, self.state_size),
        }

    @property
    def flash_bytes(self) -> int:
        """The size of the constants that a step reads."""
        tables = tables_for(self._routines["step"].results)
        return sum(table.stored.nbytes for table in tables.values())

    @property
    def context_bytes(self) -> int:
        pointer = _POINTER_BYTES if self.traced.vector else 0
        return FLOAT_BYTES * sum(self.array_sizes.values()) + pointer

    @property
    def code_crc32(self) -> int:
        """A checksum of the functions, their constants, and the order of their inputs and outputs.

        With external weights, two models that have the same one can use each other's vector.
        """
        tables = [table.definition() for table in self.tables.values()]
        functions = [function.source for function in self.functions.values()]
        names = [*self.traced.program.inputs, *self.outputs, *self.heads]
        return zlib.crc32(ascii([tables, functions, names]).encode())

    def _inputs(self, *noise: Sequence[Node]) -> list[Sequence[Node]]:
        program = self.traced.program
        state = [program.state.before] if program.state else []
        vector = [[self.traced.vector]] if self.traced.vector else []
        return [list(program.inputs.values()), state, *noise, *vector]

    def _step(self, program: Program, *noise: Sequence[Node]) -> Routine:
        result = [program.outputs[name] for name in self.outputs]
        if program.state:
            result.append(program.state.after)
        return Routine(self._inputs(*noise), result, program.checks)


def returned_outputs(traced: TracedModel) -> dict[str, Node]:
    """The outputs that a step gives: a policy's action, or all those of any other model."""
    outputs = traced.program.outputs
    return {name: outputs[name] for name in traced.signature.actions or outputs}


def total_size(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes)


def _checks_for(heads: Sequence[Node], program: Program) -> list[Node]:
    """The checks that need no product beyond those of the heads. The others are of the action."""

    def products(results: Sequence[Node]) -> set[Node]:
        return {node for node in nodes_for(results) if isinstance(node.op, MatMul | Conv2D)}

    computed = products(heads)
    return [check for check in program.checks if products([check]) <= computed]
