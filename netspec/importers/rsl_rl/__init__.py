"""Imports a checkpoint of rsl_rl, of any version, without PyTorch.

A checkpoint holds only tensors. Its versions differ in where they keep them, and hardly in what a
network computes: a normalizer, then any memory, then a body, and for an actor a Gaussian.

| Module | Job |
|---|---|
| `options` | What the user tells of the training's config, which the file lacks |
| `checkpoint` | Reads the file, and knows where each version keeps each network |
| `networks` | Lays out a network's normalizer, memory and body as layers |
| `blueprints` | Makes a policy or a critic of those |
| `load` | Builds the models, and makes sure that no tensor is left over |

A network is laid out and built with the tools of `importers.stacks`.
"""

from netspec.importers.rsl_rl.load import convert, load_rsl_rl
from netspec.importers.rsl_rl.options import checked_options

__all__ = ["checked_options", "convert", "load_rsl_rl"]
