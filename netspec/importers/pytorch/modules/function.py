"""A module as a function from named arrays to named arrays.

Its *memory* is each tensor among its attributes that one call changes and that the outputs of the
next depend on. The function takes those as inputs, and gives their new values as outputs.
"""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.nn.modules import transformer

from netspec.core.errors import printable, show
from netspec.importers.guards import Unreadable
from netspec.importers.onnx.check import Arrays
from netspec.importers.pytorch.modules import attributes
from netspec.importers.pytorch.modules.attributes import named_leaves
from netspec.importers.pytorch.modules.recording import RANDOM, Recording, View

_AS_AN_ARGUMENT = "keep it in a tensor of a fixed shape, or pass it in and out of forward"


class Memory(NamedTuple):
    """One tensor of a module's memory: its name there, and as an input and an output."""

    attribute: str
    input: str
    output: str


class Call(NamedTuple):
    """One recorded call, with the places of its inputs and outputs."""

    recording: Recording
    inputs: dict[str, View]
    outputs: dict[str, View]


class Function:
    """Calls a copy of a module, which has the state dict `state` if that is given.

    Attributes:
        module: That copy.
        example: The user's inputs, and the memory that the module had.
        left_out: The outputs that the function lacks, each with the reason.
    """

    def __init__(self, module: Any, example_inputs: Sequence[Any], state: Arrays | None) -> None:
        self.module = attributes.working_copy(module, state)
        self.memory: list[Memory] = []
        self.left_out: dict[str, str] = {}
        self.example: dict[str, Any] = {}
        self._arguments = tuple(example_inputs)
        self._names: list[str] = []  # of the arguments' leaves
        for name, leaf in _named_arguments(module, example_inputs):
            self._names.append(unused_name(name, self._names, "{}_"))
            if isinstance(leaf, torch.Tensor | np.ndarray):
                self.example[self._names[-1]] = _as_array(name, leaf)
        if not self.example:
            raise Unreadable(
                "it needs an example of its inputs, as in from_torch(module, torch.zeros(1, 8))"
            )
        self._find_memory(module)
        if self.memory:
            self._require_same_first_call(attributes.working_copy(module, state))

    def __call__(self, feeds: Arrays) -> Arrays:
        outputs = self._outputs(_as_tensors(feeds))
        return {name: tensor.detach().numpy().copy() for name, tensor in outputs.items()}

    def record(self, feeds: Arrays) -> Call:
        """Records a call. Raises if other values would make the module run other operators."""
        call = self._recorded(feeds, Recording())
        for number, reading in enumerate(call.recording.readings):
            if reading.kind != "condition" or not self._only_validates(feeds, number):
                names = sorted(reading.sources)
                raise Unreadable(
                    f"it has a {reading.kind} that depends on the values of {show(names)} "
                    f"({reading.place}), and a network would keep the example's. Compute every "
                    "case with tensors, and choose among them by torch.where"
                )
        return call

    def _only_validates(self, feeds: Arrays, reading: int) -> bool:
        """Whether a condition's other branch raises, as with `assert` and in distributions."""
        try:
            self._recorded(feeds, Recording(negated=reading))
        except Unreadable:
            return True
        return False

    def _recorded(self, feeds: Arrays, recording: Recording) -> Call:
        tensors = _as_tensors(feeds)
        inputs = {name: View.of(tensor) for name, tensor in tensors.items()}
        outputs = self._outputs(tensors, recording)
        return Call(recording, inputs, {name: View.of(y) for name, y in outputs.items()})

    def _outputs(
        self, inputs: Mapping[str, Any], recording: Recording | None = None
    ) -> dict[str, Any]:
        """The module's outputs that are not left out, and then its new memory."""
        if self.memory:
            attributes.assign(self.module, {x.attribute: inputs[x.input] for x in self.memory})
        outputs = self._forward(self.module, inputs, recording)
        held = attributes.snapshot(self.module) if self.memory else {}
        kept = {name: y for name, y in outputs.items() if name not in self.left_out}
        return kept | {x.output: held[x.attribute] for x in self.memory}

    def _forward(
        self, module: Any, inputs: Mapping[str, Any], recording: Recording | None = None
    ) -> dict[str, Any]:
        """The leaves of what the module returns, by name."""
        examples = [leaf for _, leaf in named_leaves("", self._arguments)]
        leaves = [inputs.get(*pair) for pair in zip(self._names, examples, strict=True)]
        arguments = attributes.with_leaves(self._arguments, leaves)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_calling())
            if recording:
                for name, tensor in inputs.items():
                    recording.watch(name, tensor)
                stack.enter_context(recording.running())
            result = module(*arguments)
        outputs: dict[str, Any] = {}
        for name, leaf in _named_results(result):
            outputs[unused_name(name, [*self._names, *outputs], "next_{}")] = leaf
        return outputs

    # Memory

    def _find_memory(self, original: Any) -> None:
        """Calls the module twice, since the first call may only create its memory."""
        at_first = attributes.snapshot(self.module)
        initial = {name: x.clone() for name, x in _tensors_among(at_first).items()}
        first = Recording(forbidden=_tensors_among(attributes.snapshot(original)))
        self._forward(self.module, _as_tensors(self.example), first)
        before = attributes.snapshot(self.module)
        second = Recording()
        for name, tensor in _tensors_among(before).items():
            second.watch(f"self.{name}", tensor)
        outputs = self._forward(self.module, _as_tensors(self.example), second)
        after = attributes.snapshot(self.module)
        _require_only_tensors_change(at_first, before, after)

        for name, y in outputs.items():
            if not isinstance(y, torch.Tensor):
                self.left_out[name] = f"it is a {type(y).__name__}, and no tensor"
            elif RANDOM in second.sources_of(y):
                self.left_out[name] = "it is random"
        kept = [y for name, y in outputs.items() if name not in self.left_out]
        if not kept:
            reasons = [f"{show(name)} is left out, since {x}" for name, x in self.left_out.items()]
            raise Unreadable("; ".join(["it has no output that can be imported", *reasons]))

        changing = [
            name
            for name, x in _tensors_among(before).items()
            if View.of(x) != View.of(after[name])
            or View.of(x).storage in second.written
            or first.sources_of(x)
        ]
        for name in _needed(changing, kept, after, second):
            if RANDOM in first.sources_of(before[name]) | second.sources_of(after[name]):
                raise Unreadable(f"its memory {show(name)} is random")
            if before[name].shape != after[name].shape:
                raise Unreadable(f"its memory {show(name)} changes its shape; {_AS_AN_ARGUMENT}")
            start = initial.get(name)
            if start is None or start.shape != before[name].shape:
                start = torch.zeros_like(before[name])
            self._add_memory(name, start, outputs)

    def _add_memory(self, attribute: str, start: Any, outputs: Collection[str]) -> None:
        taken = [*self._names, *outputs, *itertools.chain(*(x[1:] for x in self.memory))]
        name = unused_name(attribute.replace(".", "_"), taken, "{}_")
        self.memory.append(Memory(attribute, name, unused_name(f"next_{name}", taken, "{}_")))
        self.example[name] = _as_array(name, start)

    def _require_same_first_call(self, fresh: Any) -> None:
        """Zeros stand for a memory that is not there yet, which must make no difference."""
        feeds = dict(self.example)
        for name in set(self._names) & set(feeds):
            if feeds[name].dtype.kind == "f" and not feeds[name].any():
                feeds[name] = feeds[name] + 1  # zeros could hide it
        first = self._forward(fresh, _as_tensors(feeds))
        held = attributes.snapshot(fresh)
        first |= {x.output: held[x.attribute] for x in self.memory}
        for name, y in self(feeds).items():
            if not np.allclose(y, first[name].detach().numpy(), atol=1e-5, equal_nan=True):
                raise Unreadable(
                    f"its first call sets up its memory, {show([x[0] for x in self.memory])}, in "
                    f"a way that zeros do not stand for; {_AS_AN_ARGUMENT}"
                )


def unused_name(name: str, taken: Collection[str], pattern: str) -> str:
    """`name`, put into `pattern` as often as it takes."""
    while name in taken:
        name = pattern.format(name)
    return name


@contextlib.contextmanager
def _calling() -> Iterator[None]:
    """Operators stay whole and unfused in this block, and an error of the module's is a refusal."""
    try:
        with (
            torch.inference_mode(),
            torch.enable_grad(),
            torch.jit.optimized_execution(False),
            mock.patch.object(transformer, "_detect_is_causal_mask", _is_declared_causal),
        ):
            yield
    except Unreadable:
        raise
    except Exception as error:
        last_line = str(error).strip().rpartition("\n")[2]  # TorchScript puts a traceback first
        problem = printable(f"{type(error).__name__}: {last_line[:300]}")
        raise Unreadable(f"calling it raises {problem}") from error


def _is_declared_causal(mask: Any, is_causal: bool | None = None, size: int | None = None) -> bool:
    """For speed alone, a `TransformerEncoder` would branch on whether its mask is causal."""
    return is_causal is True


def _needed(
    changing: Sequence[str], outputs: Sequence[Any], after: Mapping[str, Any], call: Recording
) -> list[str]:
    """Those of the changing tensors that the outputs depend on, in this call or a later one."""
    sources = call.sources_of(*outputs).union(*(reading.sources for reading in call.readings))
    while True:
        needed = [name for name in changing if f"self.{name}" in sources]
        more = call.sources_of(*(after[name] for name in needed))
        if more <= sources:
            return needed
        sources |= more


def _require_only_tensors_change(
    at_first: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]
) -> None:
    """Raises for a counter, a flag or a list that grows, since no input can stand for those."""
    for name in {**before, **after}:
        values = [held[name] for held in (at_first, before, after) if name in held]
        is_tensor = all(isinstance(value, torch.Tensor) for value in values)
        stays = is_tensor or all(_is_same(value, values[0]) for value in values)
        if not stays or (name in before) != (name in after):
            raise Unreadable(
                f"its attribute {show(name)} changes from call to call; {_AS_AN_ARGUMENT}"
            )


def _is_same(x: Any, y: Any) -> bool:
    return np.shape(x) == np.shape(y) and np.asarray(x).tobytes() == np.asarray(y).tobytes()


def _tensors_among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in values.items() if isinstance(x, torch.Tensor)}


def _named_arguments(module: Any, arguments: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """The arguments' leaves, named after the parameters of `forward`."""
    if not hasattr(module, "forward"):
        raise Unreadable("it has no forward")
    if hasattr(module.forward, "schema"):  # it is scripted
        names = [argument.name for argument in module.forward.schema.arguments[1:]]
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    for place, argument in enumerate(arguments):
        yield from named_leaves(names[place] if place < len(names) else f"input_{place}", argument)


def _named_results(result: Any) -> list[tuple[str, Any]]:
    """The leaves of what a module returns, by their keys or fields, or else as `output...`."""
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    has_names = isinstance(result, dict) or hasattr(result, "_fields")
    leaves = named_leaves("" if has_names else "output", result)
    return [(name or "output", leaf) for name, leaf in leaves if leaf is not None]


def _as_array(name: str, value: Any) -> Any:
    try:
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(value.copy())
        array = attributes.as_float32(tensor).numpy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise Unreadable(f"the example of {show(name)} is no plain array: {error}") from error
    if not array.size or array.dtype.kind not in "fiub":
        raise Unreadable(f"the example of {show(name)} is empty, or not of real numbers")
    return array


def _as_tensors(arrays: Arrays) -> dict[str, Any]:
    """Copies, since a module may write to its inputs."""
    return {name: torch.from_numpy(np.array(x, order="C")) for name, x in arrays.items()}
