"""A model as a TensorFlow SavedModel that runs without netspec."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from netspec import ops
from netspec.core.errors import NetspecError, printable, show
from netspec.core.imports import require, tf
from netspec.engine.episode_state import StateLayout
from netspec.engine.evaluate import swap_leading
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named, Port, Signature, exported_signatures
from netspec.ops import Array
from netspec.params.parameterized import storage_of
from netspec.spaces import Box
from netspec.support import paths
from netspec.support.arrays import backend_named
from netspec.support.atomic import scratch_beside
from netspec.support.paths import to_path


def export_saved_model(model: LayersPowered, path: paths.Path) -> None:
    """Writes a SavedModel directory with normalization, action scaling and explicit recurrent state inside.

    Its functions give dicts of tensors, and are also its signatures: `act` and `sample` for a policy, `predict` for
    any other model, and `initial_state` if there is one. An earlier export at `path` is replaced; anything else
    there is refused.
    """
    declared = exported_signatures(model)
    target = Path(os.path.realpath(path := to_path(path)))
    if target.exists() and (problem := _foreign(target)):
        raise NetspecError(
            f"{printable(path)} exists and is not just a SavedModel that netspec wrote: {problem}; choose another path"
        )
    values, layout = model.get_param_values(), storage_of(model).layout
    layout.require_finite(values, "an exported model's parameters")
    module = tf.Module()
    module.params = tf.Variable(values, trainable=False)
    state_layout = next(iter(declared.values())).state_layout(layout.views(values))
    split = functools.partial(layout.split, module.params, backend_named("tensorflow"))
    signatures = {
        name: _function(signature, split, state_layout) for name, signature in declared.items()
    }
    if state_layout:
        row = state_layout.packed_start()
        count = tf.TensorSpec([], tf.int32, "batch_size")
        signatures["initial_state"] = tf.function(
            lambda n: {"state": tf.tile(row[None], [n, 1])}, [count], autograph=False
        )
    for name, function in signatures.items():
        setattr(module, name, function)
    with scratch_beside(target) as scratch:
        tf.saved_model.save(
            module,
            str(scratch / "new"),
            {"serving_default": next(iter(signatures.values())), **signatures},
        )
        if target.exists():
            target.rename(scratch / "old")
        try:
            (scratch / "new").rename(target)
        finally:
            if not target.exists() and (scratch / "old").exists():
                (scratch / "old").rename(target)


_OWN_FOLDERS = re.compile(r"assets|variables")
_OWN_FILES = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
)
_OWN_ATTRIBUTES = [
    {"params", "signatures", *functions, *state}
    for functions in (["act", "sample"], ["predict"])
    for state in ([], ["initial_state"])
]


def _foreign(target: Path) -> str | None:
    """What shows that `target` holds more than an export."""
    if not target.is_dir():
        return "it is not a directory"
    has_files = False
    for entry in target.rglob("*"):
        name = entry.relative_to(target).as_posix()
        if entry.is_symlink() or not (_OWN_FILES if entry.is_file() else _OWN_FOLDERS).fullmatch(
            name
        ):
            return f"it holds {show(name)}"
        has_files |= entry.is_file()
    return (
        "its files are another program's, or damaged"
        if has_files and not _is_export(target)
        else None
    )


def _is_export(folder: Path) -> bool:
    """By its one variable and its functions. Loading it would run another program's graph."""
    float32 = tf.float32.as_datatype_enum
    saved = require("tensorflow.core.protobuf.saved_model_pb2", "exporting").SavedModel()
    try:
        saved.ParseFromString((folder / "saved_model.pb").read_bytes())
        nodes = saved.meta_graphs[0].object_graph_def.nodes
    except (
        FileNotFoundError,
        IndexError,
        require("google.protobuf.message", "exporting", "protobuf").DecodeError,
    ):
        return False
    variables = [
        (x.variable.dtype, len(x.variable.shape.dim), x.variable.trainable)
        for x in nodes
        if x.HasField("variable")
    ]
    return (
        variables == [(float32, 1, False)]
        and {x.local_name for x in nodes[0].children} in _OWN_ATTRIBUTES
    )


def _function(signature: Signature, params: Callable[[], Named], state_layout: StateLayout) -> Any:
    """All of the state travels as one `[batch, size]` tensor."""
    ports = signature.inputs

    def run(*tensors: Array) -> Named:
        pairs = zip(ports, tensors, strict=False)
        inputs = [ops.flatten(x, len(x.shape) - 1) if port.space else x for port, x in pairs]
        state = state_layout.unpack(tensors[len(ports)]) if state_layout else {}
        function = (
            functools.partial(_over_time, signature) if signature.sequences else signature.function
        )
        outputs, state = function(params(), inputs, state, tensors[-1] if signature.draws else None)
        return outputs | ({"state": state_layout.pack(state)} if state_layout else {})

    specs = [
        tf.TensorSpec((None,) * (1 + signature.sequences) + _row(port), tf.float32, port.name)
        for port in ports
    ]
    if state_layout:
        specs.append(tf.TensorSpec((None, state_layout.size), tf.float32, "state"))
    if signature.draws:
        specs.append(tf.TensorSpec([], tf.int64, "seed"))
    return tf.function(run, specs, autograph=False)


def _row(port: Port) -> tuple[int, ...]:
    return port.space.shape if isinstance(port.space, Box) and port.space.shape else port.shape


def _over_time(
    signature: Signature, params: Named, inputs: list[Array], state: Named, noise: None
) -> tuple[Named, Named]:
    def step(carry: tuple[Named, Named], xs: list[Array]) -> tuple[Named, Named]:
        return signature.function(params, xs, carry[1], None)

    first = step(({}, state), [x[:, 0] for x in inputs])[0]  # for the outputs' shapes
    outputs, states = tf.scan(step, list(map(swap_leading, inputs)), (first, state))
    return {name: swap_leading(y) for name, y in outputs.items()}, {
        name: x[-1] for name, x in states.items()
    }
