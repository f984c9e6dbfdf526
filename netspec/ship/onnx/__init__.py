"""The ONNX target: a traced program as an ONNX file.

| Module | Job |
|---|---|
| `ports` | The file's inputs and outputs, from the model and the user's options |
| `translate` | Writes an operator or a few for each node between them |
| `fusions` | Finds the groups of nodes for which ONNX has one operator |
| `graph` | Collects the operators, and leaves out those that nothing reads |

The file leaves the program's checks out, since ONNX cannot fail.
"""

import contextlib
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import netspec
from netspec.core.errors import NetspecError
from netspec.core.imports import require
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named
from netspec.ship.checks import CannotCheck, Runner
from netspec.ship.onnx.ports import ports_for
from netspec.ship.onnx.translate import write_graph
from netspec.ship.targets import Export, Options, render_export
from netspec.ship.traced_model import TracedModel
from netspec.specs.metadata import to_metadata
from netspec.support import paths
from netspec.support.atomic import write_whole
from netspec.support.json_text import to_json

__all__ = ["export_onnx", "load", "render"]

# Those of ONNX 1.8
_OPSET = 13
_IR_VERSION = 7


def export_onnx(
    model: LayersPowered,
    path: paths.Path,
    *,
    metadata: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    batch_size: int | None = None,
    split_state: bool = False,
) -> None:
    """Exports a model as an ONNX file (opset 13) that computes one step.

    The graph includes observation normalization, clipping and action scaling. It accepts any batch
    size, and the file stores the spec and `metadata` as JSON. An imported network is exported with
    the names, shapes, dtypes and metadata of its original instead. The file is written atomically.

    Args:
        model: The model to export.
        path: The file to write, such as "policy.onnx".
        metadata: JSON-compatible data to store in the file.
        rename: New names for inputs and outputs, as `{old: new}`.
        outputs: The outputs to keep, in this order, by their old names. A recurrent model's next
            hidden state is always kept.
        batch_size: Fixes the size of the batch dimension.
        split_state: Gives each part of the hidden state, such as an LSTM's `h` and `c`, a separate
            input and output.
    """
    options = Options(
        metadata=metadata,
        rename=rename,
        outputs=outputs,
        batch_size=batch_size,
        split_state=split_state,
    )
    write_whole(path, render_export(model, ".onnx", options).content)


def render(traced: TracedModel, options: Options) -> bytes:
    """The content of the ONNX file: the graph, and its properties."""
    onnx = require("onnx", "exporting to ONNX")
    graph = write_graph(onnx, ports_for(traced, options), title=type(traced.model).__name__)
    proto = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="netspec",
        producer_version=netspec.__version__,
    )
    onnx.helper.set_model_props(proto, _properties(traced, options.metadata))
    return bytes(proto.SerializeToString())


def load(export: Export) -> Runner:
    """The file under ONNX Runtime. If its batch is fixed, each row gets the same inputs."""
    if not importlib.util.find_spec("onnxruntime"):
        raise CannotCheck("onnxruntime is not installed")
    runtime = require("onnxruntime", "checking")
    session = runtime.InferenceSession(export.content, providers=["CPUExecutionProvider"])
    ports = ports_for(export.traced, export.options)
    program = export.traced.program
    rows = ports.batch_length if isinstance(ports.batch_length, int) else 1
    # One row for each of the file's inputs
    fed = {state.before: np.zeros(state.before.dims, np.float32) for state in ports.states.values()}

    def step(inputs: Named) -> Named:
        fed.update({program.inputs[name]: row for name, row in inputs.items()})
        feeds = {port.name: port.from_row(fed[port.node], rows) for port in ports.inputs}
        arrays = zip(ports.outputs, session.run(None, feeds), strict=True)
        results = {port.key: port.last_row(array) for port, array in arrays}
        fed.update({state.before: results.pop(key) for key, state in ports.states.items()})
        return results

    return Runner("under ONNX Runtime", step)


def _properties(traced: TracedModel, metadata: Mapping[str, Any] | None) -> dict[str, str]:
    """The texts that the file holds beside its graph."""
    original = traced.signature.original
    properties = dict(original.metadata) if original else {}
    if metadata is not None:
        key = "metadata"
        while key in properties:
            key = f"netspec_{key}"
        properties[key] = to_json(to_metadata(metadata))
    if not original:
        model: Any = traced.model
        # A plain graph has no spec, and nor has a model with unregistered parts.
        with contextlib.suppress(NetspecError, AttributeError):
            properties["spec"] = to_json(model.to_spec())
    return properties
