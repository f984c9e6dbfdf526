"""Models and data that were stored by rllab. Reading them runs nothing that the file names."""

from netspec.legacy.params import set_rllab_params
from netspec.legacy.rllab import load_rllab
from netspec.legacy.snapshot import StandIn, read_snapshot

__all__ = ["StandIn", "load_rllab", "read_snapshot", "set_rllab_params"]
