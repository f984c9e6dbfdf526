"""Reads a saved file of format 1 or 2: a spec, and the parameters of each model that it builds."""

from typing import Any

from netspec.copies.key_paths import format_path, models_in
from netspec.copies.stateful import Stateful, identity, set_state, vector_length
from netspec.core.errors import NetspecError, show
from netspec.io import container, fit
from netspec.io.formats import old_data
from netspec.io.formats.old_parts import format1_models, warn_of_fresh
from netspec.io.schema import Record, Tensors
from netspec.io.stored_specs import build_stored


def build_model(record: Record, tensors: Tensors, max_params: int) -> Any:
    """The model in the file. It takes what it uses out of `tensors`."""
    root = build_stored(record, max_params)
    old_record: old_data.OldRecord = dict(record)
    with container.damage("its record"):
        own_states = old_data.unpack(old_record.get("hooks", {"dict": {}}), tensors)
        old_data.unite(root, old_record.get("aliases", ()))
    if "netspec." not in str(record["spec"]):
        _drop_qualifiers(tensors)

    if record["format_version"] == 1:
        models = format1_models(root, with_parts=True)
    else:
        models = _format2_models(root, tensors)
    for prefix, model in models.items():
        if vector_length(model):
            set_state(model, {"params": fit.take_values(model, prefix, tensors)})
    if tensors:
        raise NetspecError(f"the tensor {show(min(tensors))} is not part of the model")
    warn_of_fresh(old_data.unstored_models(root, models.values()))

    with container.damage("what its __getstate__ gave"):
        old_data.set_own_states(root, own_states)
    fit.require_finite(models_in(root).values(), "parameters")
    return root


def _drop_qualifiers(tensors: Tensors) -> None:
    """Takes `netspec.` out of the tensors' names.

    A layer was named after its type, which was `netspec.dense` if the user had a `dense` too.
    """
    for name in list(tensors):
        if "netspec." in name:
            tensors[name.replace("netspec.", "")] = tensors.pop(name)


def _format2_models(root: Any, tensors: Tensors) -> dict[str, Stateful]:
    """Each model within `root`, by the prefix that its tensors have, or else should have."""
    models = {}  # these two are keyed by a model's `identity`
    prefixes = {}
    for path, model in models_in(root).items():
        models[identity(model)] = model
        prefixes[identity(model)] = f"{format_path(path)}/" if path else ""
    if len(models) > 1:
        # The writer may have named a model by another path than the one that is shortest today.
        for name in tensors:
            for prefix, model in old_data.models_along(root, name):
                if name.removeprefix(prefix) in dict(fit.layout_of(model)):
                    models[identity(model)] = model
                    prefixes[identity(model)] = prefix
    return {prefixes[key]: model for key, model in models.items()}
