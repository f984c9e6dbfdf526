"""Converts the models in a file of stable-baselines3, sb3-contrib or SBX."""

from netspec.importers.sb3.load import checked_options, convert, load_sb3

__all__ = ["checked_options", "convert", "load_sb3"]
