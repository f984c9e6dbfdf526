"""The saved file: one model, as its spec and its named tensors.

The writer and the reader, with their kinds, are imported at their first use. That takes longer than
loading a policy, which needs neither, and a worker's start would pay for it.

Stored pickles name `save`, `load` and `read_metadata` in this module.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from netspec.copies.attributes import ABSENT, is_ours
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import (
    Stateful,
    arguments_of,
    held,
    is_model,
    set_state,
    settings_of,
    vector_length,
)
from netspec.core import formats, registry
from netspec.core.errors import NetspecError, expected, module_hint, printable, show
from netspec.io import container, fit
from netspec.io.schema import Record, Tensors, model_node
from netspec.io.stored_specs import build_stored, exact_spec
from netspec.io.streams import File, to_file
from netspec.specs import limits
from netspec.specs.metadata import to_metadata

if TYPE_CHECKING:
    from netspec.io.writing import FileWriter


def save(model: Serializable, path: File, metadata: Mapping[str, Any] | None = None) -> None:
    """Saves a model's spec and weights as one safetensors file, which `load` reads.

    The file is written atomically. It does not include the hidden state of a running episode. To
    save optimizers and the rest of a training run, use `Checkpoints`.

    An object of your own class is saved with its current attributes, except for resources such as
    environments and open files. An attribute that cannot be stored raises an error.

    Args:
        model: A policy, critic, regressor, network or group of models.
        path: A path, or a binary file object. A file object is written from its current position,
            not atomically, and is left open.
        metadata: A dict of JSON-compatible data, which `read_metadata` returns. NumPy scalars come
            back as Python numbers, and tuples as lists. Anything else that would not come back
            equal raises an error.
    """
    from netspec.io.writing import FileWriter

    is_users = is_model(model) and not is_ours(type(model))
    if not isinstance(model, Serializable) or not (is_users or hasattr(model, "get_param_values")):
        hint = module_hint(model) or "optimizers and other state go in Checkpoints"
        raise expected("a model, and then a path", model, hint)
    writer = FileWriter({"": model}, keeps_state=is_users, keeps_episodes=False)
    models = writer.inventory.models.values()
    if len(models) > 1 and (strays := writer.inventory.stray_sharers):
        names = [writer.inventory.prefix_of(stray).removesuffix("/") for stray in strays]
        raise NetspecError(
            f"cannot save this {type(model).__name__}: {show(names)} share a network, which only "
            "their group can build again; hold that too, or pickle it"
        )
    with held(models):
        record = _record_of(model, writer)
        plain_metadata = {} if metadata is None else to_metadata(metadata)
        if plain_metadata:
            record["metadata"] = plain_metadata
        fit.require_finite(models, "a saved model's parameters")
        container.write(to_file(path, "write"), record, writer.tensors)


def _record_of(model: Serializable, writer: "FileWriter") -> Record:
    """The record of a saved file. For most of netspec's own models, that is only the spec."""
    from netspec.io.kinds.base import Place, Unholdable

    own_names = writer.inventory.own_names()
    with registry.meaning(own_names):
        record = cast(Record, exact_spec(model))
        try:
            writer.write(model, Place(None, ""))
            entries = writer.finish()
        except Unholdable as error:
            raise NetspecError(
                f"cannot save the attribute {printable(error.place.name)} of this "
                f"{type(model).__name__}: {error}; {error.way_out}"
            ) from None
    root_entry = entries[""]
    are_settings_in_spec = settings_of(model).items() <= arguments_of(model).items()
    if are_settings_in_spec:
        root_entry.pop("settings", None)
    if own_names:
        record["own_names"] = own_names
    if root_entry:
        record["models"] = entries
    return record


def load(path: File, *, max_params: int = limits.PARAMS) -> Any:
    """Loads a model that `save` wrote, with its weights. No code from the file is run.

    Args:
        path: A path, or a binary file object. A file object is read from its current position to
            its end, and is left open.
        max_params: A model with more parameters than this raises an error.

    Raises:
        LoadError: The file is damaged, or the model cannot be rebuilt completely.
    """
    return read_saved_file(path, max_params).build_model()


def read_metadata(path: File, *, max_params: int = limits.PARAMS) -> dict[str, Any]:
    """Returns the `metadata` that was passed to `save`, or `{}`.

    It verifies the whole file, but does not build the model. `max_params` only limits how much of a
    file object is read.
    """
    return read_saved_file(path, max_params).metadata()


class SavedFile(NamedTuple):
    """The content of a saved file whose checksum matches. Its methods raise `LoadError`."""

    file: File
    record: Record
    tensors: Tensors
    max_params: int

    def metadata(self) -> dict[str, Any]:
        try:
            return to_metadata(self.record.get("metadata", {}))
        except NetspecError as error:
            raise container.load_error(self.file, str(error)) from error

    def build_model(self) -> Any:
        """The model. This uses the tensors up, so it works once."""
        try:
            with formats.reading(self.record["format_version"]):
                if not formats.is_reading_old():
                    return _build_model(self.record, self.tensors, self.max_params)
                from netspec.io.formats import old_saved  # few programs need it

                return old_saved.build_model(self.record, self.tensors, self.max_params)
        except NetspecError as error:
            raise container.load_error(self.file, str(error)) from error


def read_saved_file(path: File, max_params: int) -> SavedFile:
    file = to_file(path, "read")
    record, tensors = container.read(file, max_params)
    if "spec" not in record:
        problem = (
            "a checkpoint, not a saved model; netspec.Checkpoints(directory).load(name) gives "
            "one of its models, which netspec.save can then write"
        )
        raise container.load_error(file, problem)
    return SavedFile(file, record, tensors, max_params)


def _build_model(record: Record, tensors: Tensors, max_params: int) -> Any:
    with container.damage("its record"), registry.meaning(record.get("own_names", [])):
        # A file with entries is built by the reader, since its arguments may share models.
        root: Any = ABSENT if "models" in record else build_stored(record, max_params)
        if is_model(root) and is_ours(type(root)):  # it is only its spec and its vector
            models = [root]
            if vector_length(root):
                set_state(root, {"params": fit.take_values(root, "", tensors)})
        else:
            by_prefix = _read_entries(record, tensors, max_params, root)
            root = by_prefix[""]
            models = list(by_prefix.values())
    # The parameters that were used are gone by now. Only other arrays have a "#" in their name.
    unused = [name for name in tensors if "#" not in name]
    if unused:
        raise NetspecError(f"the tensor {show(min(unused))} is not part of the model")
    fit.require_finite(models, "parameters")
    return root


def _read_entries(
    record: Record, tensors: Tensors, max_params: int, root: Any
) -> dict[str, Stateful]:
    """Each model of the file with its attributes, by prefix. `root` is built, or ABSENT."""
    from netspec.io.reading import FileReader

    # The reader looks for each model's spec in its entry, but the root's is at the top.
    root_entry = record.setdefault("models", {}).setdefault("", {})
    root_entry["spec"] = record["spec"]
    if "tuples" in record:
        root_entry["tuples"] = record["tuples"]
    reader = FileReader(record, tensors, max_params, in_place=False)
    reader.read(model_node(""), root)
    reader.finish()
    return reader.locator.models
