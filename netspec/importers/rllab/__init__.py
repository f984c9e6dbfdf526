"""Converts the models in a snapshot of rllab or early garage."""

from netspec.importers.rllab.load import NO_BOUNDS, convert, load_rllab
from netspec.importers.rllab.params import set_rllab_params

__all__ = ["NO_BOUNDS", "convert", "load_rllab", "set_rllab_params"]
