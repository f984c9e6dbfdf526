"""From a `ModelProto` to a network that has been checked against it."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from netspec.core.errors import SpecError, show, unknown
from netspec.importers.guards import Budget, Unreadable, shortened
from netspec.importers.onnx import drafts
from netspec.importers.onnx.check import Arrays, require_agreement, sample_runs
from netspec.importers.onnx.drafts import Draft, IsTrainable
from netspec.importers.onnx.file import for_one_row, upgraded, without_dead_nodes
from netspec.importers.onnx.interpreter import Interpreter
from netspec.importers.onnx.ports import PortReader, Reading, Shapes, row_of, shape_for
from netspec.importers.onnx.slots import Lost, Slot, Type
from netspec.importers.onnx.tensors import NotCovered, Tensor, as_tensor
from netspec.networks import ImportedNetwork
from netspec.networks.interface import Interface, Port

_MOST_NODES_SHOWN = 3  # for each operator


def convert(
    model: onnx.ModelProto,
    max_bytes: int,
    *,
    outputs: Sequence[str] | None = None,
    shapes: Shapes,
    is_trainable: IsTrainable = drafts.looks_trainable,
) -> ImportedNetwork:
    """The network of the first reading of the model's shapes that works.

    If none does, it raises `Unreadable` with the fault of the last, which assumes least.
    """
    declared = [output.name for output in model.graph.output]
    inner = {name for node in model.graph.node for name in node.output}
    for name in outputs or ():
        if name not in declared and name not in inner:
            raise Unreadable(unknown("output", name, declared))
    model = without_dead_nodes(model, outputs or declared)
    reader = PortReader(model.graph, shapes)
    reader.check_names([*declared, *(outputs or ())])
    conversion = _Conversion(upgraded(model), reader, max_bytes, outputs, is_trainable)
    *likelier, last = reader.readings()
    for reading in likelier:
        try:
            return conversion.network(reading)
        except Unreadable:
            continue
    return conversion.network(last)


class _Conversion:
    """What all attempts on one model share.

    Args:
        asked: The outputs that the user has named, which may then not be left out.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        reader: PortReader,
        max_bytes: int,
        asked: Sequence[str] | None,
        is_trainable: IsTrainable,
    ) -> None:
        self._model = model
        self._reader = reader
        self._max_bytes = max_bytes
        self._asked = asked
        self._is_trainable = is_trainable

    def network(self, reading: Reading) -> ImportedNetwork:
        """Translates the model for one row, runs it on several, and compares the two."""
        inputs = {port.name: self._input_slot(port, reading.rows) for port in reading.inputs}
        has_many_rows = reading.is_fixed and reading.rows > 1
        model = for_one_row(self._model, reading.rows) if has_many_rows else self._model
        results = Interpreter(model, self._max_bytes).walk(inputs)
        left_out = self._left_out(results)
        kept = {name: results[name] for name in self._asked or results if name not in left_out}
        tensors = _as_tensors(kept, left_out, self._model.graph)

        reference = Interpreter(without_dead_nodes(self._model, kept), self._max_bytes)
        run = functools.partial(_run, reference)
        try:
            runs = sample_runs(run, reading.inputs, reading.rows)
        except Unreadable:
            if reading.is_fixed:
                raise
            # Many a file declares a free batch axis, but has the 1 of its export in a shape.
            reading = reading._replace(rows=1)
            runs = sample_runs(run, reading.inputs, reading.rows)
        outputs = {}
        for name, tensor in tensors.items():
            port = self._reader.output(name, reading, tensor.shape, runs[0].outputs[name])
            outputs[port] = tensor.layer(row=row_of(port, tensor.shape))

        fed = {port: getattr(inputs[port.name].value, "draft", None) for port in reading.inputs}
        network = self._built(fed, outputs, left_out)
        require_agreement(network, runs, "ONNX's reference evaluator")
        return network

    def _input_slot(self, port: Port, rows: int) -> Slot:
        """One row of an input, as the output of an input layer."""
        shape = shape_for(port, 1)
        size = int(np.prod(shape, dtype=object))
        Budget(self._max_bytes, "bytes of inputs").spend(8 * rows * size)
        if not size:
            return Slot.of(np.empty(shape, port.dtype))
        row = row_of(port, shape)
        draft = Draft("input", [], row, {"shape": [None, *row]}, name=port.name)
        return Slot(Tensor.of(draft, shape), Type(np.dtype(port.dtype), shape))

    def _left_out(self, results: Mapping[str, Slot]) -> dict[str, str]:
        """The outputs that no layer can give, with the reasons. Raises if one is not covered."""
        left_out = {}
        problems: set[tuple[str, str]] = set()
        for name, (value, _) in results.items():
            if isinstance(value, Lost) and value.is_random:
                left_out[name] = "it is random"
            elif isinstance(value, Lost):
                problems |= value.problems
            elif not value.size:
                left_out[name] = "it is empty"
        if problems:
            raise Unreadable(f"it has operators that are not covered: {_listing(problems)}")
        if self._asked and left_out:
            name, reason = next(iter(left_out.items()))
            raise Unreadable(f"the output {show(name)} cannot be imported, since {reason}")
        return left_out

    def _built(
        self,
        fed: Mapping[Port, Draft | None],
        outputs: Mapping[Port, Draft],
        left_out: dict[str, str],
    ) -> ImportedNetwork:
        """The network of these layers, with their weights."""
        last = list(dict.fromkeys(outputs.values()))
        drafts.simplify(last, self._is_trainable)
        layers = drafts.in_order(last)
        Budget(2 * self._max_bytes, "bytes of layers").spend(drafts.bytes_of(layers))
        taken = {port.name for port in fed}
        for port, draft in outputs.items():
            if draft.name is None and not draft.weights and port.name not in taken:
                draft.name = port.name
        drafts.give_names(layers)

        is_read = set(layers)
        interface = Interface(
            [replace(p, layer=d.name if d and d in is_read else None) for p, d in fed.items()],
            [replace(port, layer=draft.name) for port, draft in outputs.items()],
            left_out,
            {entry.key: entry.value for entry in self._model.metadata_props},
        )
        specs = [drafts.spec_of(draft, self._is_trainable) for draft in layers]
        try:
            names = [draft.name for draft in last]
            network = ImportedNetwork(specs, names, interface=interface.to_data())
        except SpecError as error:
            raise Unreadable(f"it makes no sound network: {error.problem}") from error
        network.set_param_dict(drafts.weights_of(layers))
        return network


def _as_tensors(
    results: Mapping[str, Slot], left_out: Mapping[str, str], graph: onnx.GraphProto
) -> dict[str, Tensor]:
    """Each output as a tensor, even a constant one."""
    tensors = [value for value, _ in results.values() if isinstance(value, Tensor)]
    if not tensors:
        reasons = [f"{show(name)} is left out, since {why}" for name, why in left_out.items()]
        logits = [node.input[0] for node in graph.node if node.op_type == "Multinomial"]
        if logits:
            reasons.append(f"for the logits that it draws from, give the outputs {show(logits)}")
        raise Unreadable(
            "; ".join(["no output that can be imported depends on an input", *reasons])
        )
    try:
        return {name: as_tensor(value, tensors[0]) for name, (value, _) in results.items()}
    except NotCovered as refusal:
        raise Unreadable(f"it has a constant output with {refusal}") from refusal


def _run(reference: Interpreter, feeds: Arrays) -> Arrays:
    results = reference.walk({name: Slot.of(array) for name, array in feeds.items()})
    for name, (value, _) in results.items():
        if isinstance(value, Lost):
            raise Unreadable(
                f"its output {show(name)} cannot be checked: {_listing(value.problems)}"
            )
    return {name: np.asarray(slot.value) for name, slot in results.items()}


def _listing(problems: Iterable[tuple[str, str]]) -> str:
    """Each operator that is not covered, with its first nodes."""
    nodes = defaultdict(list)
    for operator, node in sorted(problems):
        nodes[operator].append(show(node))
    entries = []
    for operator, names in nodes.items():
        more = len(names) - _MOST_NODES_SHOWN
        shown = ", ".join(names[:_MOST_NODES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        entries.append(f"{shortened(operator)} (node {shown})")
    return "; ".join(entries)
