"""The table of files that a model can be exported as, by suffix.

`netspec export`, `export_onnx`, `export_c` and `checks` all go through it. A target is a module
that is imported when it is first used, and that has these functions:

    def render(traced: TracedModel, options: Options) -> bytes
    def load(export: Export) -> checks.Runner       # optional: lets the command check the file
    def describe(export: Export) -> list[str]       # optional: more lines for it to print

A SavedModel has no row. It is a directory that TensorFlow traces and writes by itself, and the
command writes one for any other suffix.
"""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args

from netspec.core.errors import at, expected
from netspec.engine.powered import LayersPowered
from netspec.ship.rounding import with_rounded_weights
from netspec.ship.traced_model import TracedModel, trace_model
from netspec.ship.tracer import Tape

Weights = Literal["float32", "float16", "int8", "external"]


class Target(NamedTuple):
    """A kind of file that is written from a traced program.

    Attributes:
        module_name: The module that has its `render`.
        title: What `netspec export --help` calls such a file.
        for_c, whole_activations: How the model is traced for it. `Tape` explains both.
    """

    module_name: str
    title: str = ""
    for_c: bool = False
    whole_activations: bool = False

    def module(self) -> ModuleType:
        return importlib.import_module(self.module_name)


TARGETS = {
    ".h": Target("netspec.ship.c.header", "a C header", for_c=True),
    ".bin": Target("netspec.ship.c.vector", "the weights for a header without them", for_c=True),
    ".onnx": Target("netspec.ship.onnx", "an ONNX file", whole_activations=True),
}


class Options(NamedTuple):
    """What a user can say about an export. Each renderer reads those that apply to it.

    Attributes:
        name: What the names in generated code start with.
        metadata: Plain data to store in the file.
        weights: As for `export_c`.
        rename, outputs, batch_size, split_state: As for `export_onnx`.
    """

    name: str = "policy"
    metadata: Mapping[str, Any] | None = None
    rename: Mapping[str, str] | None = None
    outputs: Sequence[str] | None = None
    batch_size: int | None = None
    split_state: bool = False
    weights: Weights = "float32"


class Export(NamedTuple):
    """The content of a file that is not written yet, and what it was made from."""

    content: bytes
    target: Target
    traced: TracedModel
    options: Options


def render_export(model: LayersPowered, suffix: str, options: Options) -> Export:
    """Traces `model`, and renders it for the target that `suffix` names."""
    if not isinstance(options.weights, str) or options.weights not in get_args(Weights):
        with at("weights"):
            raise expected(f"one of {', '.join(get_args(Weights))}", options.weights)
    target = TARGETS[suffix]
    tape = Tape(for_c=target.for_c, whole_activations=target.whole_activations)
    traced = trace_model(model, tape, takes_vector=options.weights == "external")
    if options.weights == "float16" or options.weights == "int8":
        traced = with_rounded_weights(traced, options.weights)
    return Export(target.module().render(traced, options), target, traced, options)
