"""Reads what `torch.save` writes as NumPy arrays, without PyTorch.

`state_dicts` has the public function, and finds the file to read. `reader` knows the two formats of
such a file, and `tensors` turns one pickled tensor into an array.
"""

from netspec.importers.pytorch.reader import looks_like_legacy_torch
from netspec.importers.pytorch.state_dicts import read_state_dict

__all__ = ["looks_like_legacy_torch", "read_state_dict"]
