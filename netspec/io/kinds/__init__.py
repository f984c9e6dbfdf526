"""The kinds of value that a saved file or a checkpoint can hold: how each is written as JSON, and read.

A value is read with whatever the reading object has at the same place. If that is mutable and fits,
it is restored in place, so that the optimizers and closures which refer to it go on working.
"""

from netspec.io.kinds import data, generators, jax, objects, tensorflow, torch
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
        *objects.KINDS,
    )
}
