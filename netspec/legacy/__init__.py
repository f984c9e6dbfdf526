"""Models and data that were stored by rllab. Reading them runs nothing that the file names."""

from netspec.importers.pickles.snapshot import read_snapshot
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.rllab import load_rllab, set_rllab_params

__all__ = ["StandIn", "load_rllab", "read_snapshot", "set_rllab_params"]
