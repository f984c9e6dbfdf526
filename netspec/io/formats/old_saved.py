"""A saved file of format 1 or 2."""

from typing import Any

from netspec.copies.contents import models_in, text
from netspec.copies.stateful import identity, set_state, vector_length
from netspec.core.errors import NetspecError, show
from netspec.io import container, fit
from netspec.io.formats import old_data
from netspec.io.formats.old_pickles import format1_models, warn_of_fresh


def load(record: dict[str, Any], tensors: container.Tensors, max_params: int) -> Any:
    root = fit.build_stored(record, max_params)
    with container.damage("its record"):
        own_states = old_data.unpack(record.get("hooks", {"dict": {}}), tensors)
        old_data.unite(root, record.get("aliases", ()))
    # A layer was named after its type, which had this prefix where the user had registered the same name.
    for name in [
        name for name in tensors if "netspec." in name and "netspec." not in str(record["spec"])
    ]:
        tensors[name.replace("netspec.", "")] = tensors.pop(name)
    named = (
        format1_models(root, with_parts=True)
        if record["format_version"] == 1
        else _named(root, tensors)
    )
    for prefix, model in named.items():
        if vector_length(model):
            set_state(model, {"params": fit.take_values(model, prefix, tensors)})
    if tensors:
        raise NetspecError(f"the tensor {show(min(tensors))} is not part of the model")
    warn_of_fresh(old_data.unstored_models(root, named.values()))
    with container.damage("what its __getstate__ gave"):
        old_data.set_own_states(root, own_states)
    return root


def _named(root: Any, tensors: container.Tensors) -> dict[str, Any]:
    """Every model that `root` holds, by the prefix that its tensors have, or else should have."""
    found = {
        identity(model): (text(way) and f"{text(way)}/", model)
        for way, model in models_in(root).items()
    }
    for name in tensors if len(found) > 1 else ():
        for prefix, model in old_data.models_along(root, name):
            if name.removeprefix(prefix) in dict(fit.layout_of(model)):
                found[identity(model)] = prefix, model
    return dict(found.values())
