"""Models and data that were stored by rllab. Reading them runs nothing that the file names."""

from netspec.importers.records import StandIn
from netspec.importers.rllab import load_rllab
from netspec.importers.rllab_params import set_rllab_params
from netspec.importers.snapshot import read_snapshot

__all__ = ["StandIn", "load_rllab", "read_snapshot", "set_rllab_params"]
