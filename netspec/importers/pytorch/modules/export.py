"""Turns a recorded call into an ONNX model, by playing its steps to PyTorch's exporter.

That is the TorchScript exporter, which needs no other package and takes milliseconds. It sees the
weights as inputs, so it cannot fold, merge or rename any. They become stored tensors afterwards.
"""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch.utils import _pytree as pytree

from netspec.importers.guards import Unreadable, shortened
from netspec.importers.onnx.drafts import Shape
from netspec.importers.pytorch.modules.function import Call
from netspec.importers.pytorch.modules.recording import Step, View, tensors_in
from netspec.importers.pytorch.modules.rewrites import REWRITES

_OPSET = 20  # the newest that this exporter has
# The exporter has these, but writes them with operators that the importer lacks.
_BETTER_IN_PARTS = ("aten::rnn_relu", "aten::rnn_tanh")


def export(
    call: Call, shapes: Mapping[str, Shape], names: Mapping[View, str], loose: Collection[View]
) -> onnx.ModelProto:
    """The model of one call.

    Args:
        shapes: The shape that each output is to have.
        names: For each of the recording's constants.
        loose: The trainable vectors that are no layer's weights, such as a `log_std`.
    """
    steps = _needed_steps(call.recording.steps, call.outputs.values())
    used = {view for step in steps for view in step.operands} | set(call.outputs.values())
    constants = {view: x.numpy() for view, x in call.recording.constants.items() if view in used}
    inputs = {name: view for name, view in call.inputs.items() if view in used}
    if not inputs:
        raise Unreadable("no output that can be imported depends on an input")
    views = [*inputs.values(), *constants]
    outputs = [(view, shapes[name]) for name, view in call.outputs.items()]
    replay = _Replay(steps, views, outputs, _folded_among(loose, steps, constants))

    examples = [torch.zeros(view.shape, dtype=view.dtype) for view in inputs.values()]
    examples += [torch.tensor(array) for array in constants.values()]
    input_names = [*inputs, *(names[view] for view in constants)]
    model = _exported(replay, examples, input_names=input_names, output_names=list(call.outputs))
    stored = [numpy_helper.from_array(array, names[view]) for view, array in constants.items()]
    model.graph.initializer.extend(stored)
    return model


def _exported(replay: "_Replay", examples: Sequence[Any], **names: list[str]) -> onnx.ModelProto:
    """Runs the exporter, and again each time that it lacks an operator that can be taken apart."""
    file = io.BytesIO()
    options = {"opset_version": _OPSET, "do_constant_folding": False, "dynamo": False}
    try:
        with mock.patch.object(torch._C, "_jit_onnx_log"):  # it prints the graph on any error
            torch.onnx.export(replay, tuple(examples), file, **names, **options)
    except torch.onnx.errors.UnsupportedOperatorError as error:
        operator = str(error).split("'")[1]
        if operator in replay.taken_apart:
            raise Unreadable(f"it uses {operator}, which PyTorch cannot export") from error
        replay.taken_apart.add(operator)
        return _exported(replay, examples, **names)
    except Exception as error:
        problem = shortened(str(error).partition(". ")[0])
        raise Unreadable(f"PyTorch cannot export it: {problem}") from error
    return onnx.load_model_from_string(file.getvalue())


def _needed_steps(steps: Sequence[Step], outputs: Iterable[View]) -> list[Step]:
    """Those that the outputs depend on, less the ones that give back what they were given."""
    storages = {view.storage for view in outputs}
    needed = []
    for step in reversed(steps):
        does_nothing = not step.written and set(step.results) <= set(step.operands)
        if not does_nothing and any(x.storage in storages for x in step.results + step.written):
            storages.update(view.storage for view in step.operands)
            needed.append(step)
    return needed[::-1]


def _folded_among(
    loose: Collection[View], steps: Sequence[Step], constants: Collection[View]
) -> list[View]:
    """The loose parameters that a step computes from with no input, as in `log_std.exp()`."""
    stored = {view.storage for view in constants}
    folded = set()
    for step in steps:
        storages = {view.storage for view in step.operands}
        if storages <= stored and any(view.storage not in stored for view in step.results):
            folded |= storages
    return [view for view in constants if view in loose and view.storage in folded]


class _Replay(torch.nn.Module):  # type: ignore[misc]
    """Runs the steps on new tensors for the `inputs`, of which the first is no constant.

    Args:
        unfolded: Parameters that are to seem to depend on the first input. The importer would else
            store `exp(log_std)` in place of `log_std`, and training could make that negative.

    Attributes:
        taken_apart: The operators to replace with the ones that PyTorch defines them by.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[View],
        outputs: Sequence[tuple[View, Shape]],
        unfolded: Collection[View],
    ) -> None:
        super().__init__()
        self.taken_apart = set(_BETTER_IN_PARTS)
        self._steps = steps
        self._inputs = inputs
        self._outputs = outputs
        self._unfolded = unfolded

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        values = _Values()
        for view, tensor in zip(self._inputs, tensors, strict=True):
            if view in self._unfolded:
                joined = torch.cat([tensors[0].float().flatten()[:1], tensor.flatten()])
                tensor = joined[1:].reshape(view.shape)
            values.define(view, tensor)
        for step in self._steps:
            self._play(step, values)
        return tuple(values.read(view).reshape(shape) for view, shape in self._outputs)

    def _play(self, step: Step, values: "_Values") -> None:
        """Runs one step. It writes to copies, so that no tensor ever changes."""
        operands = {view: values.read(view) for view in step.operands}
        operands |= {view: operands[view].clone() for view in step.written}
        args, kwargs = pytree.tree_map_only(View, operands.get, (step.args, step.kwargs))
        name = step.op.overloadpacket.__name__
        result = NotImplemented
        if f"aten::{name}" in self.taken_apart:
            result = step.op.decompose(*args, **kwargs)
        if result is NotImplemented:
            result = REWRITES.get(name, step.op)(*args, **kwargs)
        for view, tensor in zip(step.results, tensors_in(result), strict=True):
            if view in step.written:
                values.write(view, tensor)
            else:
                values.define(view, tensor)


class _Values:
    """The tensor that stands for each view.

    ONNX has no views, and the exporter loses many a write through one. So a write here gives the
    storage new *content*, a vector, from which its other views are then read anew.
    """

    def __init__(self) -> None:
        self._by_storage: dict[int, dict[View, Any]] = defaultdict(dict)
        self._contents: dict[int, Any] = {}

    def define(self, view: View, tensor: Any) -> None:
        self._by_storage[view.storage][view] = tensor

    def read(self, view: View) -> Any:
        if view not in self._by_storage[view.storage]:
            content = self._content(view)
            entries = content if view.is_whole else content.index_select(0, _positions(view))
            self.define(view, entries.reshape(view.shape))
        return self._by_storage[view.storage][view]

    def write(self, view: View, tensor: Any) -> None:
        self._contents[view.storage] = _put(self._content(view), view, tensor)
        self._by_storage[view.storage] = {view: tensor}

    def _content(self, view: View) -> Any:
        if view.storage in self._contents:
            return self._contents[view.storage]
        first = next(iter(self._by_storage[view.storage].items()))  # it has made the storage
        return _put(torch.zeros(view.capacity, dtype=view.dtype), *first)


def _put(content: Any, view: View, tensor: Any) -> Any:
    """A storage's content, with the tensor in the place of that view."""
    entries = tensor.reshape(-1)
    return entries if view.is_whole else content.index_put((_positions(view),), entries)


def _positions(view: View) -> Any:
    """The place of each of the view's entries in its storage, in row-major order."""
    places = view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)
    return torch.tensor(places.ravel(), dtype=torch.int64)
