"""Imports an ONNX file as a network of ordinary layers.

The idea is to read the file as a function of *one row*. Every shape is then known, so all that the
file computes about shapes is constant and folds away, and it no longer matters where the batch axis
was. Each tensor that is left becomes a layer's output, which has a batch axis of its own in front.

| Module | Job |
|---|---|
| `file` | Reads the file, within limits, and brings it to one opset |
| `ports` | Finds the batch axis of each input and output |
| `interpreter` | Walks the graph: folds what is constant, and translates the rest |
| `slots`, `costs` | What a name stands for on that walk, and what a node may cost |
| `operators` | The table of operators, each a formula over `tensors`; `entries` calls one |
| `tensors` | One row's tensors, whose methods add `drafts` of layers |
| `drafts` | Joins neighbouring layers, and builds the network |
| `check` | Compares the network with the original |
| `convert` | Takes those steps in turn |
"""

from collections.abc import Mapping, Sequence

from netspec.core.errors import at
from netspec.core.imports import require
from netspec.core.kinds import NAME, SIZE, mapping_of, optional, tuple_of
from netspec.importers.guards import reading
from netspec.networks import ImportedNetwork
from netspec.specs import limits
from netspec.support import paths

__all__ = ["load_onnx"]

_SHAPES = mapping_of(tuple_of(optional(SIZE)), "a mapping of names to shapes")


def load_onnx(
    path: paths.Path,
    *,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> ImportedNetwork:
    """Imports an ONNX file as an `ImportedNetwork`, with the file's weights as its parameters.

    No code from the file is run. The result is checked against ONNX's reference evaluator.

    Args:
        path: The ONNX file.
        outputs: The names of the outputs to keep, or of tensors inside the graph. By default, all
            outputs that are not random are kept.
        shapes: Shapes by name, for inputs or outputs whose shape the file leaves unclear. Write
            None for the batch dimension.
        max_bytes: A limit on the size of the file with its external data, and of the arrays that
            are computed from it.

    Raises:
        LoadError: The graph cannot be converted, or the result differs from the reference.
    """
    with at("outputs"):
        outputs = optional(tuple_of(NAME, 1)).convert(outputs)
    with at("shapes"):
        shapes = _SHAPES.convert({} if shapes is None else shapes)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    require("onnx", "importing an ONNX file")
    from netspec.importers.onnx.convert import convert
    from netspec.importers.onnx.file import read_model

    with reading(path):
        model = read_model(paths.to_path(path), max_bytes)
        return convert(model, max_bytes, outputs=outputs, shapes=shapes)
