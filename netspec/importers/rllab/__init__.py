"""Converts the models in a snapshot of rllab or early garage.

rllab pickles a model as its class, its constructor's arguments and a flat vector of `params`.
`load` takes each model through these steps:

1. `search` finds it among the snapshot's records.
2. `signatures` names its positional arguments, and `specs` turns those into netspec's spec.
3. `params` reorders its vector for the model that was built from that spec.
4. `normalized_env` adds what the environment's wrappers did to its observations and actions.
"""

from netspec.importers.rllab.load import NO_BOUNDS, convert, load_rllab
from netspec.importers.rllab.params import set_rllab_params

__all__ = ["NO_BOUNDS", "convert", "load_rllab", "set_rllab_params"]
