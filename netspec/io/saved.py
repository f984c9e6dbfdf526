"""The saved file: a spec and named tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core.copies import fit, format1, hooks
from netspec.core.copies.outline import Outline, models_of_new, warn_of_fresh
from netspec.core.errors import NetspecError, expected, show
from netspec.core.serializable import Serializable
from netspec.core.stateful import held, identity, vector_length
from netspec.io import container
from netspec.io.metadata import to_metadata
from netspec.io.models import build_stored, exact_spec, pack_own_states, set_own_states, shapes_of, storages
from netspec.io.packing import Packer, unpack
from netspec.io.streams import File, to_file
from netspec.specs import limits


def save(model: Serializable, path: File, metadata: Mapping[str, Any] | None = None) -> None:
    """Writes a model as one safetensors file, atomically. It holds no episode, random or optimizer state.

    An object whose spec would not bring back all its models, such as one that was given another later, is refused.

    Args:
        path: A path, or a binary file object, which is written from its position, not atomically, and left open.
        metadata: Plain data, as JSON holds it, for `read_metadata`. NumPy scalars come back as Python's, and tuples as
            lists. Anything else that would not come back equal is refused.
    """
    outline = Outline(model if isinstance(model, Serializable) else None)
    vectors = storages(outline.models)
    if not isinstance(model, Serializable) or not (hasattr(model, "get_param_values") or vectors):
        raise expected("a model, and then a path", model, "optimizers and other state go in Checkpoints")
    record, packer = {"spec": exact_spec(model, outline.models), **fit.tuples_in(model)}, Packer()
    outline.require_constructed(lambda part: bool(vector_length(part)) or hooks.has_hooks(part))
    aliases: dict[str, Any] = {"aliases": found} if (found := outline.aliases()) else {}
    record |= aliases | pack_own_states(outline.models, packer)
    if metadata is not None and (data := to_metadata(metadata)):
        record["metadata"] = data
    with held(outline.models[prefix] for prefix in vectors):
        for prefix, storage in vectors.items():
            layout, values = storage.layout, storage.read()
            layout.require_finite(values, "a saved model's parameters")
            packer.tensors |= {prefix + name: view for name, view in layout.views(values).items()}
        container.write(to_file(path, "write"), record, packer.tensors)


def load(path: File, *, max_params: int = limits.PARAMS) -> Any:
    """The model in a saved file, whole, or else a `LoadError`. It runs no code from the file.

    A binary file object is read from its position to its end, and left open.
    """
    return _model(*_read(path, max_params), max_params)


def read_metadata(path: File, *, max_params: int = limits.PARAMS) -> dict[str, Any]:
    """The metadata that `save` was given, or `{}`. It checks the whole file, but builds nothing.

    `max_params` only bounds how much of a file object is read.
    """
    file, record, _ = _read(path, max_params)
    return _metadata(file, record)


def load_with_metadata(path: File, max_params: int) -> tuple[Any, dict[str, Any]]:
    """Both, from one reading."""
    file, record, tensors = _read(path, max_params)
    return _model(file, record, tensors, max_params), _metadata(file, record)


def _read(path: File, max_params: int) -> tuple[File, dict[str, Any], container.Tensors]:
    record, tensors = container.read(file := to_file(path, "read"), max_params)
    if "spec" not in record:
        raise container.load_error(file, "a checkpoint, not a saved model; use netspec.Checkpoints to restore it")
    return file, record, tensors


def _metadata(path: File, record: dict[str, Any]) -> dict[str, Any]:
    try:
        return to_metadata(record.get("metadata", {}))
    except NetspecError as error:
        raise container.load_error(path, str(error)) from error


def _model(path: File, record: dict[str, Any], tensors: container.Tensors, max_params: int) -> Any:
    try:
        model = build_stored(record, max_params)
        with container.damage("its record"):
            own_states = unpack(record.get("hooks", {"dict": {}}), tensors)
            if "aliases" in record:
                Outline(model).unite(record["aliases"])
        models = models_of_new(model)
        named = format1.models(model, with_parts=True) if record["format_version"] == 1 else models
        _set_values(storages(named), tensors)
        stored = set(map(identity, named.values()))
        warn_of_fresh({prefix: part for prefix, part in models.items() if identity(part) not in stored})
        with container.damage("what its __getstate__ gave"):
            set_own_states(models, own_states)
    except NetspecError as error:
        raise container.load_error(path, str(error)) from error
    return model


def _set_values(vectors: dict[str, Any], tensors: container.Tensors) -> None:
    shapes = shapes_of(vectors)
    if shapes.keys() != tensors.keys():
        name = min(shapes.keys() ^ tensors.keys())
        raise NetspecError(f"the tensor {show(name)} is {'missing' if name in shapes else 'not part of the model'}")
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name] or tensor.dtype != np.float32:
            raise NetspecError(
                f"{show(name)} is {tensor.dtype} of shape {tensor.shape}, expected float32 of shape {shapes[name]}"
            )
    for prefix, storage in vectors.items():
        layout = storage.layout
        values = np.concatenate([tensors.pop(prefix + record.name).ravel() for record in layout.records])
        layout.require_finite(values, "parameters")
        storage.write(values, layout)
