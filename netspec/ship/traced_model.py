"""A model's main signature as a traced program with its parameters folded in: what ONNX and C are written from."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.engine.signatures import Named, Port, Signature, exported_signatures
from netspec.layers.base import Params
from netspec.params.parameterized import storage_of
from netspec.ship.program import FLOAT, INT, Tape, Value
from netspec.ship.tracer import TRACE
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.composite import slices_of
from netspec.spaces.discrete import choice_counts


class Input(NamedTuple):
    """One array as a user has it. `path` leads to it from its port, through Tuples and Dicts."""

    name: str
    port: Port
    path: tuple[Any, ...]
    space: Space | None
    value: Value


class TracedModel:
    """One step of a model, from raw inputs, with the parameters as they are now.

    Attributes:
        state: The episode's state less that at its start, `[batch, n]`, so that zeros start one; or None.
    """

    def __init__(self, model: Any, native: Collection[str] = ()) -> None:
        self.verb, signature = next(iter(exported_signatures(model).items()))
        self.signature = signature
        values, layout = model.get_param_values(), storage_of(model).layout
        layout.require_finite(values, "an exported model's parameters")
        self.tape, self.params = Tape(native), layout.views(values)
        self.inputs = [
            part
            for port in signature.inputs
            for part in self._parts(port, port.name, (), port.space)
        ]
        flat = [
            ops.concat([_flat(x) for x in self.inputs if x.port is port])
            for port in signature.inputs
        ]
        state_layout = signature.state_layout(self.params)
        state = {}
        self.state = self.next_state = None
        if state_layout:
            first = state_layout.packed_start()
            self.state = self.tape.input("state", first.shape)
            state = state_layout.unpack(self.state + first if first.any() else self.state)
        outputs, after = traced_step(signature, self.params, flat, state)
        raw = [f"raw_{name}" for name in signature.actions]
        self.outputs: Named = {name: y for name, y in outputs.items() if name not in raw}
        if state_layout:
            joined = TRACE.floats(state_layout.pack(after))
            self.next_state = joined - first if first.any() else joined

    def _parts(self, port: Port, name: str, path: tuple[Any, ...], space: Any) -> Iterator[Input]:
        for key in slices_of(space):
            own = key if isinstance(space, Dict) and not path else f"{name}_{key}"
            yield from self._parts(port, own, (*path, key), space[key])
        if not slices_of(space):
            choices = isinstance(space, Discrete | MultiDiscrete | MultiBinary)
            row = (
                space.shape
                if choices or isinstance(space, Box)
                else (space.flat_dim,)
                if space
                else port.shape
            )
            value = self.tape.input(repr((port.name, path)), row, INT if choices else FLOAT)
            yield Input(name, port, path, space, value)


def traced_step(
    signature: Signature, params: Params, inputs: list[Value], state: Params
) -> tuple[Named, Named]:
    """The signature's step, with a check wherever the model's own method would raise."""
    tape = inputs[0].tape
    outputs, after = signature.function(params, inputs, state, tape if signature.draws else None)
    for name in signature.finite:
        tape.require(ops.abs(outputs[name]) <= np.finfo(np.float32).max)
    return outputs, after


def _flat(part: Input) -> Value:
    """As `Space.flatten_n`. What is not in the space fails a check, and gives NaN where nothing checks."""
    space, x = part.space, part.value
    if space is None:
        return x
    x = ops.reshape(x, (-1, x.size))
    if isinstance(space, Discrete | MultiDiscrete):
        counts = choice_counts(space)
        x = x - np.ravel(space.start)
        flat = ops.concat([ops.one_hot(x[:, i], n) for i, n in enumerate(counts)])
        known = ops.sum(flat, -1, keepdims=True) == len(counts)
    elif isinstance(space, MultiBinary):
        flat, known = ops.cast(x), (x == 0) | (x == 1)
    else:
        return x
    x.tape.require(known)
    return ops.where(known, flat, np.nan)
