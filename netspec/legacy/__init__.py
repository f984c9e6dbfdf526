"""Models that were made with rllab."""

from netspec.legacy.params import set_rllab_params

__all__ = ["set_rllab_params"]
