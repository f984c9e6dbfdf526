"""A model as a TensorFlow SavedModel that runs without netspec.

This target needs no traced program: a signature is written with `netspec.ops`, so TensorFlow traces
it directly. The parameters are one variable, `params`, which holds the flat vector.

A SavedModel is a directory, and writing one removes what was there. So the second half of this
module makes sure that whatever is replaced is an earlier export, with nothing of the user's added.
"""

import errno
import keyword
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netspec import ops
from netspec.core.errors import NetspecError, printable, show
from netspec.core.imports import require, tf
from netspec.engine.episode_state import EpisodeState, StateLayout
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import (
    Declaration,
    Named,
    Port,
    Signature,
    exported_signatures,
    identifiers,
)
from netspec.layers.base import Params
from netspec.ops import Array
from netspec.ops.arrays import swap_leading
from netspec.ship.traced_model import exportable_values
from netspec.spaces import Box
from netspec.support import paths
from netspec.support.arrays import backend_named
from netspec.support.atomic import scratch_beside

TfFunction = Callable[..., Named]
"""A `tf.function` with a fixed input signature."""


def export_saved_model(model: LayersPowered, path: paths.Path) -> None:
    """Exports a model as a TensorFlow SavedModel directory that runs without netspec.

    It includes observation normalization and action scaling, and takes any hidden state as an
    explicit input. Its functions return dicts of tensors, and are also its signatures: `act` and
    `sample` for a policy, `predict` for any other model, and `initial_state` for a recurrent one.
    An earlier export at `path` is replaced; anything else at `path` raises an error.
    """
    signatures = exported_signatures(model)
    path = paths.to_path(path)
    target = Path(os.path.realpath(path))
    objection = _objection_to_replacing(target)
    if objection:
        raise NetspecError(
            f"{printable(path)} exists and is not just a SavedModel that netspec wrote: "
            f"{objection}; choose another path"
        )
    module, functions = _as_module(model, signatures)
    main_function = next(iter(functions.values()))
    with scratch_beside(target) as scratch:
        draft = scratch / "new"
        try:
            tf.saved_model.save(module, str(draft), {"serving_default": main_function, **functions})
        except tf.errors.OpError as error:  # how TensorFlow reports a full disk
            raise OSError(errno.EIO, printable(error.message), path) from error
        _replace_directory(target, draft, backup=scratch / "old")


# The module that is saved


def _as_module(
    model: LayersPowered, signatures: dict[str, Signature]
) -> tuple[Any, dict[str, TfFunction]]:
    """A `tf.Module` with the parameters and the functions, and those functions by name."""
    values, layout = exportable_values(model)
    main_signature = next(iter(signatures.values()))
    state_layout = main_signature.state_layout(layout.views(values))
    module = tf.Module()
    module.params = tf.Variable(values, trainable=False)

    def read_params() -> Params:
        return layout.split(module.params, backend_named("tensorflow"))

    functions = {
        name: _signature_function(signature, read_params, state_layout)
        for name, signature in signatures.items()
    }
    if state_layout:
        functions["initial_state"] = _initial_state_function(state_layout)
    for name, function in functions.items():
        setattr(module, name, function)
    return module, functions


def _signature_function(
    signature: Signature, read_params: Callable[[], Params], state_layout: StateLayout
) -> TfFunction:
    """The signature as a function of its inputs, then any state, and then any seed.

    The state travels packed, as one tensor of `[batch, size]`.
    """
    ports = signature.inputs
    inputs_as, outputs_as = _layouts(signature)
    names = _keywords(ports, has_state=bool(state_layout))
    specs = [
        _input_spec(port, name, layout, signature.sequences)
        for port, name, layout in zip(ports, names, inputs_as, strict=True)
    ]
    if state_layout:
        specs.append(tf.TensorSpec((None, state_layout.size), tf.float32, "state"))
    if signature.draws:
        specs.append(tf.TensorSpec([], tf.int64, "seed"))

    def run(*tensors: Array) -> Named:
        inputs = [
            ops.flatten(x, len(x.shape) - 1) if port.space else layout.to_rows(x)
            for port, layout, x in zip(ports, inputs_as, tensors[: len(ports)], strict=True)
        ]
        state = state_layout.unpack(tensors[len(ports)]) if state_layout else {}
        if signature.sequences:
            outputs, state = _over_time(signature, read_params(), inputs, state)
        else:
            seed = tensors[-1] if signature.draws else None
            outputs, state = signature.function(read_params(), inputs, state, seed)
        outputs |= {name: layout.from_rows(outputs[name]) for name, layout in outputs_as.items()}
        return {**outputs, "state": state_layout.pack(state)} if state_layout else outputs

    return tf.function(run, specs, autograph=False)


def _keywords(ports: Sequence[Port], has_state: bool) -> list[str]:
    """The ports' names as Python's keyword arguments. TensorFlow ignores their case."""
    taken = {"self", "state"} if has_state else {"self"}
    names = []
    for name in identifiers([port.name for port in ports], reserved=()):
        while keyword.iskeyword(name) or name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        names.append(name)
    return names


class _Layout(NamedTuple):
    """How the caller has an array that a signature holds as float32, with its rows in front."""

    dtype: str = "float32"
    batch_axis: int = 0

    def to_rows(self, x: Array) -> Array:
        return _moved(tf.cast(x, tf.float32), self.batch_axis, 0)

    def from_rows(self, rows: Array) -> Array:
        return tf.cast(_moved(rows, 0, self.batch_axis), self.dtype)


def _layouts(signature: Signature) -> tuple[list[_Layout], dict[str, _Layout]]:
    """Those of the inputs, and of outputs by name. An imported network's are as in `predict`."""
    original = signature.original
    if not original:
        return [_Layout()] * len(signature.inputs), {}

    def layout(declared: Declaration) -> _Layout:
        dtype = "float32" if tf.as_dtype(declared.dtype).is_floating else declared.dtype
        return _Layout(dtype, 0 if signature.sequences else declared.batch_axis or 0)

    return [layout(x) for x in original.inputs], {y.name: layout(y) for y in original.outputs}


def _moved(x: Array, source: int, destination: int) -> Array:
    """NumPy's `moveaxis`."""
    return x if source == destination else tf.experimental.numpy.moveaxis(x, source, destination)


def _input_spec(port: Port, name: str, layout: _Layout, has_time_axis: bool) -> Any:
    """A `TensorSpec`: a Box in its own shape, and anything else as the port has it."""
    leading = (None, None) if has_time_axis else (None,)
    row = port.space.shape if isinstance(port.space, Box) and port.space.shape else port.shape
    shape = (*row[: layout.batch_axis], *leading, *row[layout.batch_axis :])
    return tf.TensorSpec(shape, layout.dtype, name)


def _over_time(
    signature: Signature, params: Params, inputs: Sequence[Array], state: EpisodeState
) -> tuple[Named, EpisodeState]:
    """Steps through inputs of `[batch, time, ...]`. Gives all the outputs, and the last state."""

    def step(previous: tuple[Named, EpisodeState], xs: list[Array]) -> tuple[Named, EpisodeState]:
        _, state_so_far = previous
        return signature.function(params, xs, state_so_far, None)

    # `tf.scan` starts from a value with the structure and shapes of those that it stacks.
    example_outputs, _ = signature.function(params, [x[:, 0] for x in inputs], state, None)
    time_major = [swap_leading(x) for x in inputs]
    outputs, states = tf.scan(step, time_major, (example_outputs, state))
    batch_major = {name: swap_leading(y) for name, y in outputs.items()}
    last_state = {name: entry[-1] for name, entry in states.items()}
    return batch_major, last_state


def _initial_state_function(state_layout: StateLayout) -> TfFunction:
    """The function that gives the packed state at the start of `n` episodes."""
    start = state_layout.packed_start()

    def initial_state(n: Array) -> Named:
        return {"state": tf.tile(start[None], [n, 1])}

    return tf.function(initial_state, [tf.TensorSpec([], tf.int32, "batch_size")], autograph=False)


# Replacing an earlier export

_EXPORT_FOLDERS = re.compile(r"assets|variables")
_EXPORT_FILES = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
)
_EXPORT_ATTRIBUTES = [
    {"params", "signatures", "act", "sample"},
    {"params", "signatures", "act", "sample", "initial_state"},
    {"params", "signatures", "predict"},
    {"params", "signatures", "predict", "initial_state"},
]


def _replace_directory(target: Path, draft: Path, backup: Path) -> None:
    """Moves `draft` to `target`. What was there goes to `backup`, and comes back if that fails."""
    if target.exists():
        target.rename(backup)
    try:
        draft.rename(target)
    finally:
        if not target.exists() and backup.exists():
            backup.rename(target)


def _objection_to_replacing(target: Path) -> str | None:
    """Why `target` must stay; or None if it is missing, holds no files, or is just an export."""
    if not target.exists():
        return None
    if not target.is_dir():
        return "it is not a directory"
    has_files = False
    for entry in target.rglob("*"):
        name = entry.relative_to(target).as_posix()
        allowed = _EXPORT_FILES if entry.is_file() else _EXPORT_FOLDERS
        if entry.is_symlink() or not allowed.fullmatch(name):
            return f"it holds {show(name)}"
        has_files |= entry.is_file()
    if has_files and not _is_export(target):
        return "its files are another program's, or damaged"
    return None


def _is_export(folder: Path) -> bool:
    """Whether the SavedModel in `folder` has just the variable and the functions of an export.

    It is only parsed, since loading it would run another program's graph.
    """
    frozen_vector = (tf.float32.as_datatype_enum, 1, False)  # dtype, rank, trainable
    saved = require("tensorflow.core.protobuf.saved_model_pb2", "exporting").SavedModel()
    decode_error = require("google.protobuf.message", "exporting", "protobuf").DecodeError
    try:
        saved.ParseFromString((folder / "saved_model.pb").read_bytes())
        objects = saved.meta_graphs[0].object_graph_def.nodes
    except (FileNotFoundError, IndexError, decode_error):
        return False
    variables = [node.variable for node in objects if node.HasField("variable")]
    if [(x.dtype, len(x.shape.dim), x.trainable) for x in variables] != [frozen_vector]:
        return False
    root = objects[0]
    return {child.local_name for child in root.children} in _EXPORT_ATTRIBUTES
