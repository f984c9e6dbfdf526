"""The kinds of value that a saved file or a checkpoint can hold, and how each is written and read.

To hold a new type, subclass `base.Kind` and add an instance to a module's `KINDS`. Its `name` and
its fields are stored in files, so they can never change.

A kind reads a node together with `existing`, the reader's counterpart. If that is mutable and fits,
it is restored in place, so that the optimizers and closures which refer to it go on working.
"""

from typing import Any

from netspec.io.kinds import (
    closures,
    data,
    generators,
    jax,
    objects,
    special,
    tensorflow,
    torch,
    torch_modules,
)
from netspec.io.kinds.base import Kind

# A value is written by the first kind that takes it, so the most general come last.
KINDS: dict[str, Kind[Any]] = {
    kind.name: kind
    for kind in (
        *data.KINDS,
        *generators.KINDS,
        *torch.KINDS,
        *torch_modules.KINDS,
        *jax.KINDS,
        *tensorflow.KINDS,
        *closures.KINDS,
        *special.KINDS,
        *objects.KINDS,
    )
}


def kind_of(value: Any) -> Kind[Any] | None:
    """The kind that writes this value. None if a file cannot hold it."""
    if type(value) in (list, tuple, dict):  # the usual case, without the search
        return KINDS["object"]
    return next((kind for kind in KINDS.values() if kind.takes(value)), None)


def variables_in(value: Any) -> list[Any]:
    """The parameters of a PyTorch module, or the variables of a Keras layer. Others have none."""
    if type(value) in (list, tuple, dict):  # the writer asks about each of these
        return []
    if KINDS["torch_module"].takes(value):
        return list(value.parameters())
    if KINDS["keras_layer"].takes(value):
        return list(value.variables)
    return []
