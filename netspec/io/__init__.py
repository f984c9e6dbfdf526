"""Saved files, checkpoints and export."""

from netspec.io.checkpoints import Checkpoint, Checkpoints
from netspec.io.export import export_saved_model
from netspec.io.saved import load, save

__all__ = ["Checkpoint", "Checkpoints", "export_saved_model", "load", "save"]
