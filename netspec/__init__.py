"""Serializable, declarative networks for reinforcement learning.

A model is a spec plus one flat vector.
"""

import importlib
from typing import TYPE_CHECKING, Any

from netspec import distributions, layers, networks, ops, policies, spaces
from netspec.copies.serializable import Serializable
from netspec.core import registry
from netspec.core.errors import LoadError, NetspecError, SpecError
from netspec.core.registry import register
from netspec.engine.powered import LayersPowered
from netspec.io.formats import module_names
from netspec.models.group import Models
from netspec.networks import MLP, ConvNetwork, GRUNetwork, LSTMNetwork, Network
from netspec.params.joint import JointParameterized, soft_update
from netspec.params.layout import ParamInfo
from netspec.params.parameterized import Parameterized
from netspec.spaces.env_spec import EnvSpec
from netspec.specs.building import build, from_yaml, read_spec

if TYPE_CHECKING:
    from netspec import legacy, optimizers, q_functions, regressors, rl
    from netspec.importers.onnx import load_onnx
    from netspec.importers.pytorch import read_state_dict
    from netspec.importers.pytorch.modules import from_torch
    from netspec.importers.rsl_rl import load_rsl_rl
    from netspec.importers.sb3 import load_sb3
    from netspec.interop.pure import pure
    from netspec.interop.sb3 import to_sb3
    from netspec.interop.torch import to_torch
    from netspec.io.checkpoints import Checkpoint, Checkpoints
    from netspec.io.saved import load, read_metadata, save
    from netspec.optimizers import FlatObjective
    from netspec.ship.c.header import export_c
    from netspec.ship.onnx import export_onnx
    from netspec.ship.saved_model import export_saved_model
    from netspec.specs.schema import json_schema

module_names.install()

# This is where rllab's users look for it. `layers` lies below the engine, so cannot import it.
vars(layers)["LayersPowered"] = LayersPowered

__version__ = "0.2.0"

__all__ = [
    "MLP",
    "Checkpoint",
    "Checkpoints",
    "ConvNetwork",
    "EnvSpec",
    "FlatObjective",
    "GRUNetwork",
    "JointParameterized",
    "LSTMNetwork",
    "LayersPowered",
    "LoadError",
    "Models",
    "NetspecError",
    "Network",
    "ParamInfo",
    "Parameterized",
    "Serializable",
    "SpecError",
    "build",
    "distributions",
    "export_c",
    "export_onnx",
    "export_saved_model",
    "from_torch",
    "from_yaml",
    "json_schema",
    "layers",
    "legacy",
    "load",
    "load_onnx",
    "load_rsl_rl",
    "load_sb3",
    "networks",
    "ops",
    "optimizers",
    "policies",
    "pure",
    "q_functions",
    "read_metadata",
    "read_spec",
    "read_state_dict",
    "register",
    "regressors",
    "rl",
    "save",
    "soft_update",
    "spaces",
    "to_sb3",
    "to_torch",
]

# What a policy does not need in order to act is imported on first use, so a worker starts sooner.
_HOMES = {
    "Checkpoint": "io.checkpoints",
    "Checkpoints": "io.checkpoints",
    "FlatObjective": "optimizers",
    "export_c": "ship.c.header",
    "export_onnx": "ship.onnx",
    "export_saved_model": "ship.saved_model",
    "from_torch": "importers.pytorch.modules",
    "json_schema": "specs.schema",
    "load": "io.saved",
    "load_onnx": "importers.onnx",
    "load_rsl_rl": "importers.rsl_rl",
    "load_sb3": "importers.sb3",
    "pure": "interop.pure",
    "read_metadata": "io.saved",
    "read_state_dict": "importers.pytorch",
    "save": "io.saved",
    "to_sb3": "interop.sb3",
    "to_torch": "interop.torch",
}
registry.register_later(
    *(f"netspec.{name}" for name in ("optimizers", "q_functions", "regressors", "rl"))
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'netspec' has no attribute {name!r}")
    module = importlib.import_module(f"netspec.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
