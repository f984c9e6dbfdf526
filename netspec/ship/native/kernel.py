"""A model's signature as machine code in this process.

`Kernel` traces the signature, and has its C written and built. The parameters are an argument, so
one kernel serves every vector of a layout. `calls.bind` makes a function of it.

A kernel has two C functions. `run` takes a deterministic step, and makes every check. `sample` then
overwrites the results that depend on random draws. So the noise is drawn only once the checks have
passed, and a step that fails leaves its random generator where it was.
"""

from collections.abc import Sequence

import numpy as np

from netspec.engine.signatures import Signature
from netspec.params.layout import Layout
from netspec.ship.native.costs import Costs
from netspec.ship.native.runtime import library_and_runtime
from netspec.ship.native.source import Slot, Stage, write_source
from netspec.ship.program import Node, nodes_for
from netspec.ship.traced_model import traced_step
from netspec.ship.tracer import TRACE, Tape, new_input


class Kernel:
    """The C functions of one signature, and the slots through which arrays enter and leave them.

    Args:
        signature: The deterministic step.
        layout: That of the model's parameter vector.
        output_names: The signature's outputs that are wanted. The others are not computed.
        sampler: The same step with random draws, if the model has one.
        length: That of the vectors that it is to read: the model's own, or its group's.

    Attributes:
        library: The loaded code, with `run` and `sample`. Each returns 1 if a check fails, else 0.
        runtime: The loaded code that all kernels share.
        block_rows, scratch_size: As for its `Source`.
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
        *,
        length: int,
    ) -> None:
        tape = Tape(for_c=True)
        vector = new_input(tape, "params", (length,), batched=False)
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
        source = write_source(vector.node, self._stages(sampled, tape.checks))
        self.block_rows = source.block_rows
        self.scratch_size = source.scratch_size
        self.costs = Costs.of(nodes_for([slot.node for slot in self._results]))
        self.library, self.runtime = library_and_runtime(source.text)

    def _add_slot(self, node: Node) -> Slot:
        slot = Slot(len(self.slots), node)
        self.slots.append(slot)
        return slot

    @property
    def _results(self) -> list[Slot]:
        return [*self.outputs.values(), *self.next_state.values()]

    def _stages(self, sampled: Sequence[Node], checks: Sequence[Node]) -> list[Stage]:
        """`run` and `sample`. `sampled` has what each of the results is in a step with draws."""
        arguments = [*self.inputs, *self.state.values()]
        unchanged = []
        changed = []
        for slot, node in zip(self._results, sampled, strict=True):
            if node is slot.node:
                unchanged.append(slot)
            else:
                changed.append(Slot(slot.position, node))
        # `sample` reads what `run` left, such as the mean, so the network runs only once.
        known = [*arguments, *self.draws, *unchanged]
        return [Stage("run", arguments, self._results, checks), Stage("sample", known, changed)]
