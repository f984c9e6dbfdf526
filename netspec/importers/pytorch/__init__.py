"""Reads what `torch.save` writes as NumPy arrays, without PyTorch."""

from netspec.importers.pytorch.state_dicts import looks_like_legacy_torch, read_state_dict

__all__ = ["looks_like_legacy_torch", "read_state_dict"]
