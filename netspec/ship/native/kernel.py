"""A model's signature as machine code in this process.

`Kernel` traces the signature, writes it as C and has `compiler` build that. `buffers` then gives it
memory to work on. The parameters are an argument, so one kernel serves every vector of a layout.

A kernel has two C functions. `run` takes a deterministic step, and makes every check. `sample` then
overwrites the results that depend on random draws. So the caller draws only once the checks have
passed, and a step that fails leaves its random generator where it was.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netspec.engine.signatures import Signature
from netspec.params.layout import Layout
from netspec.ship.c.function import write_function
from netspec.ship.c.math import SLOW, standalone
from netspec.ship.native.compiler import library
from netspec.ship.program import Conv2D, ElementWise, MatMul, Node, nodes_for
from netspec.ship.traced_model import traced_step
from netspec.ship.tracer import TRACE, Tape, new_input

# Each argument of a ctypes call takes time to convert, so the C functions take just one: a table of
# integers. It has the number of rows; how many floats lie between two rows' parameter vectors; and
# the addresses of the scratch array, the first row's parameters, and each slot's buffer.
_LOOP_OVER_ROWS = """
int {name}(const intptr_t *table) {{
  const intptr_t rows = table[0], params_stride = table[1];
  float *const scratch = (float *)table[2], *const params = (float *)table[3];
  const intptr_t *const buffers = table + 4;
  for (intptr_t row = 0; row < rows; row++)
    if ($_{name}(scratch, params + row * params_stride{buffers})) return 1;
  return 0;
}}
"""


class Slot(NamedTuple):
    """An array that the C code reads or writes: its place in `Kernel.slots`, and what it holds."""

    position: int
    node: Node


class _EntryPoint(NamedTuple):
    """The C source of `run` or `sample`, and how many floats of working memory it needs."""

    source: str
    scratch_size: int


class Kernel:
    """The C functions of one signature, and the slots through which arrays enter and leave them.

    Args:
        signature: The deterministic step.
        layout: That of the model's parameter vector.
        output_names: The signature's outputs that are wanted. The others are not computed.
        sampler: The same step with random draws, if the model has one.

    Attributes:
        library: The loaded code, with `run` and `sample`. Each returns 1 if a check fails, else 0.
        scratch_size: How many floats of working memory they need.
        slots: All of the following.
        inputs: One for each of the signature's inputs.
        state: The episode state before the step, by name.
        draws: The random numbers that `sample` reads, in the order in which NumPy would draw them.
        outputs: By name.
        next_state: The episode state after the step.
    """

    def __init__(
        self,
        signature: Signature,
        layout: Layout,
        output_names: Sequence[str],
        sampler: Signature | None = None,
    ) -> None:
        tape = Tape(for_c=True)
        vector = new_input(tape, "params", (layout.size,), batched=False)
        params = layout.split(vector, TRACE)
        inputs = [new_input(tape, f"input {port.name}", port.shape) for port in signature.inputs]
        any_params = layout.views(np.zeros(layout.size, np.float32))
        sizes = signature.state_layout(any_params).sizes
        state = {name: new_input(tape, f"state {name}", (size,)) for name, size in sizes.items()}
        outputs, next_state = traced_step(signature, params, inputs, state)
        sampled_outputs, sampled_state = traced_step(sampler or signature, params, inputs, state)

        self.slots: list[Slot] = []
        self.inputs = [self._add_slot(array.node) for array in inputs]
        self.state = {name: self._add_slot(array.node) for name, array in state.items()}
        self.draws = [self._add_slot(node) for node in tape.draws]
        self.outputs = {name: self._add_slot(outputs[name].node) for name in output_names}
        self.next_state = {name: self._add_slot(next_state[name].node) for name in state}

        sampled = [sampled_outputs[name].node for name in output_names]
        sampled += [sampled_state[name].node for name in state]
        run, sample = self._write_functions(vector.node, sampled, tape.checks)
        self.library = library(standalone(run.source + sample.source, "netspec"))
        self.scratch_size = max(run.scratch_size, sample.scratch_size)
        self._costs = _estimate_costs(nodes_for([slot.node for slot in self._results]))

    def beats_numpy(self, rows: int, vector_per_row: bool) -> bool:
        """Whether it is faster than NumPy on this many rows.

        The answer follows from sizes alone, never from a clock, so a run can be repeated exactly.
        """
        costs = self._costs
        loss_per_row = costs.loss_per_member if vector_per_row else costs.loss_per_row
        return rows * loss_per_row < costs.numpy_overhead

    def _add_slot(self, node: Node) -> Slot:
        slot = Slot(len(self.slots), node)
        self.slots.append(slot)
        return slot

    @property
    def _results(self) -> list[Slot]:
        return [*self.outputs.values(), *self.next_state.values()]

    def _write_functions(
        self, vector: Node, sampled: Sequence[Node], checks: Sequence[Node]
    ) -> tuple[_EntryPoint, _EntryPoint]:
        """`run` and `sample`. `sampled` has what each of the results is in a step with draws."""
        arguments = [*self.inputs, *self.state.values()]
        run = _write_entry_point("run", vector, arguments, self._results, checks)
        unchanged = []
        changed = []
        for slot, node in zip(self._results, sampled, strict=True):
            if node is slot.node:
                unchanged.append(slot)
            else:
                changed.append(Slot(slot.position, node))
        # `sample` reads what `run` left, such as the mean, so the network runs only once.
        known = [*arguments, *self.draws, *unchanged]
        return run, _write_entry_point("sample", vector, known, changed, checks=())


def _write_entry_point(
    name: str, vector: Node, reads: Sequence[Slot], writes: Sequence[Slot], checks: Sequence[Node]
) -> _EntryPoint:
    """A C function for one row, and the exported function `name`, which calls it for every row."""
    inputs = [[vector]] + [[slot.node] for slot in reads]
    outputs = [[slot.node] for slot in writes]
    one_row = write_function(name, inputs, outputs, checks)
    buffers = "".join(
        f", (float *)buffers[{slot.position}] + row * {slot.node.size}"
        for slot in (*reads, *writes)
    )
    all_rows = _LOOP_OVER_ROWS.format(name=name, buffers=buffers)
    return _EntryPoint(one_row.source + all_rows, one_row.scratch_size)


class _Costs(NamedTuple):
    """Estimates in nanoseconds.

    Attributes:
        numpy_overhead: What NumPy spends on its calls alone, for any number of rows. C saves this.
        loss_per_row: What C loses to NumPy on each row of a batch.
        loss_per_member: The same, where each row has parameters of its own.
    """

    numpy_overhead: float
    loss_per_row: float
    loss_per_member: float


def _estimate_costs(nodes: Sequence[Node]) -> _Costs:
    """The costs of these nodes, by figures that were fitted on an AMD EPYC with 2 cores.

    In a batch, BLAS uses each weight for many rows at once. In a population it cannot, and only
    wins on large matrices, where it has threads. Functions such as `sin` are slower in C for both.
    """
    products = [node for node in nodes if isinstance(node.op, MatMul | Conv2D)]
    element_wise = [node for node in nodes if isinstance(node.op, ElementWise) and node.batched]
    multiplications = sum(node.size * node.args[1].size // node.dims[-1] for node in products)
    slow_functions = 25 * sum(node.size for node in nodes if node.op in SLOW)
    return _Costs(
        numpy_overhead=4000 + 600 * len(element_wise) + 1000 * len(products),
        loss_per_row=100 + 0.025 * multiplications + slow_functions,
        loss_per_member=0.025 * max(multiplications - 300_000, 0) + slow_functions,
    )
