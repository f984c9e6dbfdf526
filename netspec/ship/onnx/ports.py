"""The inputs and outputs of an ONNX file, each of which stands for one node of the program.

They start as an imported network's original declared them, or else as the program has them, with a
free batch axis in front. The episode state adds some, and each of the user's options edits them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import SpecError, at, expected, show, unknown
from netspec.core.kinds import FLAG, NAME, SIZE, mapping_of, tuple_of
from netspec.engine.signatures import Declaration, identifiers
from netspec.ship.program import Node, State, nodes_for
from netspec.ship.targets import Options
from netspec.ship.traced_model import STATE_INPUT, TracedModel

Length = int | str | None
"""The length of an axis: a number, or a name or None if it is free."""

_FREE_BATCH = "batch"


@dataclass(frozen=True)
class Port:
    """One input or output. Its node has the rows in front, and may have another dtype.

    Attributes:
        key: Its name before any renaming.
        name, dtype, shape, batch_axis: As the file declares them; see `Declaration`.
    """

    node: Node
    key: str
    name: str
    dtype: str
    shape: tuple[Length, ...]
    batch_axis: int | None

    def repeats(self, other: "Port") -> bool:
        """Whether both are the same array, as an output is that only passes an input on."""
        is_same_form = self.dtype == other.dtype and self.batch_axis == other.batch_axis
        return self.node is other.node and is_same_form

    def from_row(self, row: NDArray[Any], rows: int) -> NDArray[Any]:
        """A batch of one row as the array that the file takes, with that row `rows` times."""
        if self.batch_axis is None:
            return np.asarray(row[0], self.dtype)
        return np.moveaxis(np.repeat(row, rows, 0), 0, self.batch_axis).astype(self.dtype)

    def last_row(self, array: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `from_row`."""
        if self.batch_axis is None:
            return array[None]
        return np.moveaxis(array, self.batch_axis, 0)[-1:]


@dataclass(frozen=True)
class Ports:
    """A file's inputs and outputs, in order.

    Attributes:
        states: For the key of each output that the caller feeds back, its node and the input's.
    """

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    states: Mapping[str, State]

    @property
    def batch_length(self) -> Length:
        """How the file declares its number of rows, which is 1 if no input has a batch axis."""
        lengths = (x.shape[x.batch_axis] for x in self.inputs if x.batch_axis is not None)
        return next(lengths, 1)


def ports_for(traced: TracedModel, options: Options) -> Ports:
    """The ports of a model's file. Raises for an option that does not fit the model."""
    with at("split_state"):
        split_state = FLAG.convert(options.split_state)
    ports = _without_state(traced)
    ports = _with_states(ports, _states_by_name(traced, ports, split_state))
    if options.batch_size is not None:
        with at("batch_size"):
            ports = _with_batch_size(ports, SIZE.convert(options.batch_size))
    if options.rename is not None:
        with at("rename"):
            new_names = mapping_of(NAME, "a mapping of old names to new").convert(options.rename)
            ports = _renamed(ports, new_names)
    if options.outputs is not None:
        with at("outputs"):
            ports = _with_only(ports, tuple_of(NAME, 1).convert(options.outputs))
    _require_distinct_names(ports)
    return ports


def _without_state(traced: TracedModel) -> Ports:
    program = traced.program
    original = traced.signature.original
    if original:
        inputs = map(_as_declared, program.inputs.values(), original.inputs)
        outputs = map(_as_declared, program.outputs.values(), original.outputs)
        return Ports(list(inputs), list(outputs), {})
    return Ports(
        [_as_traced(node, name, _FREE_BATCH) for name, node in program.inputs.items()],
        [_as_traced(node, name, _FREE_BATCH) for name, node in program.outputs.items()],
        {},
    )


def _as_declared(node: Node, declaration: Declaration) -> Port:
    name = declaration.name
    return Port(node, name, name, declaration.dtype, declaration.shape, declaration.batch_axis)


def _as_traced(node: Node, name: str, rows: Length) -> Port:
    return Port(node, name, name, node.dtype.name, (rows, *node.dims[1:]), batch_axis=0)


def _states_by_name(traced: TracedModel, others: Ports, split: bool) -> dict[str, State]:
    """The episode state, whole or entry by entry, under names that the `others` leave free."""
    if not traced.program.state:
        return {}
    entries = traced.state_entries if split else {STATE_INPUT: traced.program.state}
    names = identifiers(list(entries)) if split else list(entries)
    taken = {port.name for port in [*others.inputs, *others.outputs]}
    states = {}
    for name, state in zip(names, entries.values(), strict=True):
        while name in taken or f"next_{name}" in taken:
            name = f"episode_{name}"
        taken |= {name, f"next_{name}"}
        states[name] = state
    return states


def _with_states(ports: Ports, states: Mapping[str, State]) -> Ports:
    """Adds an input for each state, and an output with `next_` before its name."""
    by_output = {f"next_{name}": state for name, state in states.items()}
    rows = ports.batch_length
    inputs = [_as_traced(state.before, name, rows) for name, state in states.items()]
    outputs = [_as_traced(state.after, name, rows) for name, state in by_output.items()]
    return Ports([*ports.inputs, *inputs], [*ports.outputs, *outputs], by_output)


def _with_batch_size(ports: Ports, rows: int) -> Ports:
    """Fixes each batch axis. An array that has none gains one, unless all rows share it."""
    inputs_with_rows = {port.node for port in ports.inputs if port.batch_axis is not None}

    def fixed(port: Port) -> Port:
        axis = port.batch_axis
        if axis is not None:
            return replace(port, shape=(*port.shape[:axis], rows, *port.shape[axis + 1 :]))
        is_shared = inputs_with_rows and inputs_with_rows.isdisjoint(nodes_for([port.node]))
        return port if is_shared else replace(port, shape=(rows, *port.shape), batch_axis=0)

    return Ports(list(map(fixed, ports.inputs)), list(map(fixed, ports.outputs)), ports.states)


def _renamed(ports: Ports, new_names: Mapping[str, str]) -> Ports:
    keys = [port.key for port in [*ports.inputs, *ports.outputs]]
    for key, name in new_names.items():
        if key not in keys:
            raise SpecError(unknown("input or output", key, keys))
        if name.encode(errors="replace").decode() != name:
            raise expected("a name that UTF-8 can hold", name)

    def renamed(port: Port) -> Port:
        return replace(port, name=new_names.get(port.key, port.name))

    return Ports(list(map(renamed, ports.inputs)), list(map(renamed, ports.outputs)), ports.states)


def _with_only(ports: Ports, keys: Sequence[str]) -> Ports:
    """Keeps those outputs, and after them any next state that they leave out."""
    by_key = {port.key: port for port in ports.outputs}
    for key in keys:
        if key not in by_key:
            raise SpecError(unknown("output", key, by_key))
    if len(set(keys)) < len(keys):
        raise expected("each output once", list(keys))
    if set(keys) <= ports.states.keys():
        raise expected("an output beside the episode's state", list(keys))
    kept = dict.fromkeys([*keys, *ports.states])
    return replace(ports, outputs=[by_key[key] for key in kept])


def _require_distinct_names(ports: Ports) -> None:
    """In ONNX a name is one tensor. So only an output that is an input may have its name."""
    by_name: dict[str, Port] = {}
    for port in [*ports.inputs, *ports.outputs]:
        first = by_name.setdefault(port.name, port)
        if first.key != port.key or not port.repeats(first):
            raise SpecError(
                f"{show(first.key)} and {show(port.key)} would both be named {show(port.name)}"
            )
