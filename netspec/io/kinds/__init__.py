"""The kinds of value that a saved file or a checkpoint can hold: how each is written as JSON, and read.

A value is read with whatever the reading object has at the same place. If that is mutable and fits,
it is restored in place, so that the optimizers and closures which refer to it go on working.
"""

from typing import Any

from netspec.io.kinds import data, generators, jax, objects, special, tensorflow, torch
from netspec.io.kinds.base import Kind

# The first that takes a value writes it.
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        *data.KINDS,
        *generators.KINDS,
        *torch.KINDS,
        *jax.KINDS,
        *tensorflow.KINDS,
        *special.KINDS,
        *objects.KINDS,
    )
}


def kind_of(value: Any) -> Kind | None:
    if type(value) in (list, tuple, dict):
        return KINDS["object"]
    return next((kind for kind in KINDS.values() if kind.takes(value)), None)


def variables_in(holder: Any) -> list[Any]:
    """The variables of a Keras layer, or the parameters of a PyTorch module. Anything else has none."""
    if KINDS["torch_module"].takes(holder):
        return list(holder.parameters())
    return list(holder.variables) if KINDS["keras_layer"].takes(holder) else []
