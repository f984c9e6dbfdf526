"""Converts the models in a file of stable-baselines3 (SB3), sb3-contrib or SBX.

Such a file does not describe its networks. It has the policy's class, its options, its spaces and
its tensors, and the layers are worked out from the tensors' names and shapes. Every tensor must
find its place in a model, so custom code is refused and not silently left out.

`load.convert` takes these steps in turn:

1. `files` opens the zip, and reads it into a `saved.Saved`.
2. `spaces` converts its observation and action spaces, and `activations` its activation.
3. `vecnormalize` finds the observation statistics, which lie in a file of their own.
4. `architecture` (or `sbx.architecture`) tells the algorithm by its tensors, and lays out each
   network as a `Stack` of layers. Its first layers, from `inputs`, apply the statistics.
   Those of a user's own features extractor come from `extractor`.
5. `blueprints` joins the stacks into a model's spec and weights, which `importers.stacks` builds.
"""

from netspec.importers.sb3.load import convert, load_sb3
from netspec.importers.sb3.options import checked_options

__all__ = ["checked_options", "convert", "load_sb3"]
