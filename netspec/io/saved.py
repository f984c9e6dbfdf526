"""The saved file: a spec and named tensors."""

from collections.abc import Mapping
from typing import Any

from netspec.copies.attributes import is_ours
from netspec.copies.contents import models_in
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import arguments_of, held, is_model, settings_of, vector_length
from netspec.core import formats, registry
from netspec.core.errors import NetspecError, expected, printable, show
from netspec.io import container, fit
from netspec.io.kinds.base import Node, Place, Unholdable
from netspec.io.reading import FileReader
from netspec.io.streams import File, to_file
from netspec.io.writing import FileWriter
from netspec.params.parameterized import storage_of
from netspec.specs import limits
from netspec.specs.metadata import to_metadata


def save(model: Serializable, path: File, metadata: Mapping[str, Any] | None = None) -> None:
    """Writes a model as one safetensors file, atomically: its spec and values, but no running episode.

    An object of your own also keeps its attributes as they are now, but for resources such as environments and
    files. An attribute that the file cannot hold refuses the save.

    Args:
        path: A path, or a binary file object, which is written from its position, not atomically, and left open.
        metadata: Plain data, as JSON holds it, for `read_metadata`. NumPy scalars come back as Python's, and tuples as
            lists. Anything else that would not come back equal is refused.
    """
    is_users = is_model(model) and not is_ours(type(model))
    if not isinstance(model, Serializable) or not (is_users or hasattr(model, "get_param_values")):
        raise expected(
            "a model, and then a path", model, "optimizers and other state go in Checkpoints"
        )
    writer = FileWriter({"": model}, keeps_state=is_users, keeps_episodes=False)
    with held(writer.models.values()):
        record = _record(model, writer)
        if metadata is not None and (data := to_metadata(metadata)):
            record["metadata"] = data
        _require_finite(writer.models.values(), "a saved model's parameters")
        container.write(to_file(path, "write"), record, writer.tensors)


def _record(model: Any, writer: FileWriter) -> Node:
    own_names = writer.own_names()
    with registry.meaning(own_names):
        record = fit.exact_spec(model)
        try:
            writer.write(model, Place(None, ""))
            writer.finish()
        except Unholdable as error:
            attribute = (
                f"the attribute {printable(error.place.name)} of this {type(model).__name__}"
            )
            raise NetspecError(f"cannot save {attribute}: {error}; {error.way_out}") from None
    own = writer.entries[""]
    if settings_of(model).items() <= arguments_of(model).items():  # which the spec has
        own.pop("settings", None)
    if own_names:
        record["own_names"] = own_names
    if own:
        record["models"] = writer.entries
    return record


def _require_finite(models: Any, what: str) -> None:
    for storage in (storage_of(model) for model in models if vector_length(model)):
        storage.layout.require_finite(storage.read(), what)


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
        raise container.load_error(
            file, "a checkpoint, not a saved model; use netspec.Checkpoints to restore it"
        )
    return file, record, tensors


def _metadata(path: File, record: dict[str, Any]) -> dict[str, Any]:
    try:
        return to_metadata(record.get("metadata", {}))
    except NetspecError as error:
        raise container.load_error(path, str(error)) from error


def _model(path: File, record: dict[str, Any], tensors: container.Tensors, max_params: int) -> Any:
    try:
        with formats.reading(record["format_version"]):
            if formats.is_reading_old():
                from netspec.io.formats import old_saved

                model = old_saved.load(record, tensors, max_params)
            else:
                model = _load(record, tensors, max_params)
        _require_finite(models_in(model).values(), "parameters")
    except NetspecError as error:
        raise container.load_error(path, str(error)) from error
    return model


def _load(record: Node, tensors: container.Tensors, max_params: int) -> Any:
    with container.damage("its record"), registry.meaning(record.get("own_names", [])):
        entries = record.setdefault("models", {})
        entries[""] = entries.get("", {}) | {
            key: record[key] for key in ("spec", "tuples") if key in record
        }
        reader = FileReader(record, tensors, max_params, in_place=False)
        model = reader.read({"kind": "model", "name": ""})
        reader.finish()
    if unused := [name for name in tensors if "#" not in name]:
        raise NetspecError(f"the tensor {show(min(unused))} is not part of the model")
    return model
