"""A model's main signature as a program, with its parameters as constants or as one more input.

Every file in `targets` is written from this. A signature takes flattened observations, while a user
of an export has the observation's own parts. So the program here has an input for each part, and
starts by flattening them.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.engine.episode_state import EpisodeState
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named, Port, Signature, exported_signatures
from netspec.layers.base import Params
from netspec.params.layout import Layout
from netspec.params.parameterized import storage_of
from netspec.ship.program import FLOAT, INT, Node, Program, State
from netspec.ship.tracer import TRACE, Tape, TracedArray, new_input, require
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.composite import slices_of
from netspec.spaces.discrete import choice_counts
from netspec.support.arrays import Floats

STATE_INPUT = "state"
STATE_OUTPUT = "next_state"


class Part(NamedTuple):
    """One array of a signature's input, as a user has it.

    Attributes:
        name: The port's name or a Dict's key, with the keys of nested spaces after it.
        path: The keys that lead to it from the port, through Tuples and Dicts.
        space: The part's own space, which has no parts; or None if the port has no space.
    """

    name: str
    port: Port
    path: tuple[Any, ...]
    space: Space | None


class TracedModel(NamedTuple):
    """One time step of a model as a program, and what that was traced from.

    Attributes:
        verb: The signature's name: `act` for a policy, and otherwise `predict`.
        params: The parameters' values at the time of tracing.
        parts: What each of the program's inputs stands for, in the same order.
        state_entries: The nodes that each entry of the episode state has within `program.state`.
        vector: The input that holds the flat vector, if the parameters are not constants.
        sampler: For C, a policy's step with its action drawn. It has the same inputs and state.
        noise: The draws that the sampler reads, in the order in which NumPy would make them.
        unrounded: If the weights in `program` are rounded, the program as it was before.
    """

    program: Program
    model: LayersPowered
    verb: str
    signature: Signature
    params: Params
    parts: list[Part]
    state_entries: dict[str, State]
    vector: Node | None = None
    sampler: Program | None = None
    noise: Sequence[Node] = ()
    unrounded: Program | None = None

    @property
    def main_outputs(self) -> Sequence[str]:
        """The names of the parts of a policy's action, or of any other model's first output."""
        return self.signature.actions or list(self.program.outputs)[:1]

    @property
    def vector_values(self) -> dict[Node, Floats]:
        """The input that holds the flat vector, if there is one, with the values as traced."""
        values = [x.ravel() for x in self.params.values()]
        return (
            {self.vector: np.concatenate([np.zeros(0, np.float32), *values])} if self.vector else {}
        )


def trace_model(model: LayersPowered, tape: Tape, *, takes_vector: bool = False) -> TracedModel:
    """Traces the model's main signature on a new tape.

    The parameters are constants, as they are now, unless the program `takes_vector`.
    """
    signatures = exported_signatures(model)
    verb, signature = next(iter(signatures.items()))
    values, layout = exportable_values(model)
    params = layout.views(values)
    vector = new_input(tape, "params", (layout.size,), batched=False) if takes_vector else None
    read = params if vector is None else layout.split(vector, TRACE)

    parts = [part for port in signature.inputs for part in _parts(port)]
    program, entries = trace_program(signature, read, parts, tape)
    traced = TracedModel(program, model, verb, signature, params, parts, entries)
    if vector is not None:
        traced = traced._replace(vector=vector.node)
    if tape.for_c and "sample" in signatures:
        # A user's distribution may draw in NumPy alone. Its most likely action still exports.
        with contextlib.suppress(NetspecError):
            sampler = _trace_sampler(signatures["sample"], read, parts, tape)
            traced = traced._replace(sampler=sampler, noise=tape.draws)
    return traced


def trace_program(
    signature: Signature, params: Params, parts: Sequence[Part], tape: Tape
) -> tuple[Program, dict[str, State]]:
    """The signature as a program with an input for each part, and the entries of its state."""
    arrays = [_input_for(part, tape) for part in parts]
    flat_inputs = [_flat_input(port, parts, arrays) for port in signature.inputs]
    results, state, entries = _step_with_packed_state(signature, params, flat_inputs)

    if tape.for_c and signature.original:  # it stands for a policy, which never gives NaN
        for output in results.values():
            require(output == output)

    raw_actions = [f"raw_{name}" for name in signature.actions]
    outputs = {name: y.node for name, y in results.items() if name not in raw_actions}
    reserved = [*outputs, STATE_INPUT, STATE_OUTPUT] if state else outputs
    names = _distinct_names(parts, reserved)
    inputs: dict[str, Node] = {name: x.node for name, x in zip(names, arrays, strict=True)}
    return Program(inputs, outputs, state, list(tape.checks)), entries


def _trace_sampler(
    signature: Signature, params: Params, parts: Sequence[Part], tape: Tape
) -> Program:
    """The step that draws. Its noise is the caller's, and so is checked too."""
    program, _ = trace_program(signature, params, parts, tape)
    for draw in tape.draws:
        _require_finite(TracedArray(tape, draw))
    return program._replace(checks=list(tape.checks))


def exportable_values(model: LayersPowered) -> tuple[Floats, Layout]:
    """The model's flat vector, which must be finite, and its layout."""
    values = model.get_param_values()
    layout = storage_of(model).layout
    layout.require_finite(values, "an exported model's parameters")
    return values, layout


def traced_step(
    signature: Signature, params: Params, inputs: Sequence[TracedArray], state: EpisodeState
) -> tuple[Named, EpisodeState]:
    """Runs the signature on traced inputs, with a check wherever the model's method would raise."""
    noise = inputs[0].tape if signature.draws else None
    outputs, next_state = signature.function(params, inputs, state, noise)
    for name in signature.finite:
        _require_finite(outputs[name])
    return outputs, next_state


def _require_finite(array: TracedArray) -> None:
    require(ops.abs(array) <= np.finfo(np.float32).max)


def _step_with_packed_state(
    signature: Signature, params: Params, inputs: Sequence[TracedArray]
) -> tuple[Named, State | None, dict[str, State]]:
    """`traced_step`, with any episode state as one more input and one more output.

    Those hold the state less its start, so that a caller starts an episode with zeros. The last
    result has the entries that the input is cut into, and that the output is joined from.
    """
    layout = signature.state_layout(params)
    if not layout:
        outputs, _ = traced_step(signature, params, inputs, {})
        return outputs, None, {}
    if any(isinstance(start, TracedArray) for start in layout.start.values()):
        return _step_with_marked_state(signature, params, inputs)
    packed = new_input(inputs[0].tape, STATE_INPUT, (layout.size,))
    before = layout.unpack(packed)
    state = {name: _shifted(before[name], start) for name, start in layout.start.items()}
    outputs, next_state = traced_step(signature, params, inputs, state)
    after = {name: _shifted(next_state[name], -start) for name, start in layout.start.items()}
    entries = {name: State(before[name].node, after[name].node) for name in layout.start}
    return outputs, State(packed.node, layout.pack(after).node), entries


def _step_with_marked_state(
    signature: Signature, params: Params, inputs: Sequence[TracedArray]
) -> tuple[Named, State, dict[str, State]]:
    """The same, where the start is not known yet and may change within an episode.

    The state is held as it is, and one more entry says whether the episode has begun. So zeros
    start an episode here too.
    """
    layout = signature.state_layout(params)
    packed = new_input(inputs[0].tape, STATE_INPUT, (layout.size + 1,))
    before = layout.unpack(packed[:, :-1])
    mark = packed[:, -1:]
    state = {name: ops.where(mark > 0, before[name], x) for name, x in layout.start.items()}
    outputs, next_state = traced_step(signature, params, inputs, state)
    after = ops.concat([layout.pack(next_state), TRACE.zeros_like(mark) + 1])
    return outputs, State(packed.node, after.node), {}


def _shifted(entry: TracedArray, offset: Floats) -> TracedArray:
    return TRACE.floats(entry + offset if offset.any() else entry)


def _parts(port: Port) -> Iterator[Part]:
    """The arrays that make up a port's input, in the order in which they are flattened."""

    def walk(name: str, path: tuple[Any, ...], space: Any) -> Iterator[Part]:
        keys = slices_of(space)
        if not keys:
            yield Part(name, port, path, space)
        is_outermost_dict = isinstance(space, Dict) and not path
        for key in keys:
            yield from walk(key if is_outermost_dict else f"{name}_{key}", (*path, key), space[key])

    return walk(port.name, (), port.space)


def _distinct_names(parts: Sequence[Part], reserved: Iterable[str]) -> list[str]:
    """Each part's name, with its port's name in front for as long as it is taken."""
    taken = {"", *reserved}
    names = []
    for part in parts:
        name = part.name
        while name in taken:
            name = f"{part.port.name}_{name}"
        taken.add(name)
        names.append(name)
    return names


def _input_for(part: Part, tape: Tape) -> TracedArray:
    """A new input in the part's own shape: int64 for choices and bits, and otherwise float32."""
    label = repr((part.port.name, part.path))
    space = part.space
    if space is None:
        return new_input(tape, label, part.port.shape, FLOAT)
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        return new_input(tape, label, space.shape, INT)
    row = space.shape if isinstance(space, Box) else (space.flat_dim,)
    return new_input(tape, label, row, FLOAT)


def _flat_input(port: Port, parts: Sequence[Part], arrays: Sequence[TracedArray]) -> TracedArray:
    """What the signature takes for `port`: the arrays of that port's parts, flat and end to end."""
    pieces = []
    for part, array in zip(parts, arrays, strict=True):
        if part.port is port:
            pieces.append(array if part.space is None else _flattened(part.space, array))
    return pieces[0] if len(pieces) == 1 else ops.concat(pieces)


def _flattened(space: Space, array: TracedArray) -> TracedArray:
    """As `space.flatten_n`. What is not in the space fails a check, and also becomes NaN.

    The NaN is for targets that run no checks.
    """
    rows = ops.reshape(array, (-1, array.size))
    if isinstance(space, Discrete | MultiDiscrete):
        counts = choice_counts(space)
        choices = rows - np.ravel(space.start)
        flat = ops.concat([ops.one_hot(choices[:, i], count) for i, count in enumerate(counts)])
        is_in_space = ops.sum(flat, -1, keepdims=True) == len(counts)
    elif isinstance(space, MultiBinary):
        flat = ops.cast(rows)
        is_in_space = (rows == 0) | (rows == 1)
    else:
        return rows
    require(is_in_space)
    return ops.where(is_in_space, flat, np.nan)
