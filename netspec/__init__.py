"""Serializable, declarative networks for reinforcement learning: a model is a spec plus one flat vector."""

from netspec import (
    distributions,
    layers,
    legacy,
    networks,
    ops,
    optimizers,
    policies,
    q_functions,
    regressors,
    rl,
    spaces,
)
from netspec.core.errors import LoadError, NetspecError, SpecError
from netspec.core.joint import JointParameterized, soft_update
from netspec.core.layout import ParamInfo
from netspec.core.parameterized import Parameterized
from netspec.core.registry import register
from netspec.core.schema import json_schema
from netspec.core.serializable import Serializable
from netspec.core.specs import build, from_yaml, read_spec
from netspec.io import Checkpoints, export_saved_model, load, save
from netspec.layers import LayersPowered
from netspec.networks import MLP, ConvNetwork, GRUNetwork, LSTMNetwork, Network
from netspec.optimizers import FlatObjective
from netspec.spaces.env_spec import EnvSpec

__version__ = "0.1.0"

__all__ = [
    "MLP",
    "Checkpoints",
    "ConvNetwork",
    "EnvSpec",
    "FlatObjective",
    "GRUNetwork",
    "JointParameterized",
    "LSTMNetwork",
    "LayersPowered",
    "LoadError",
    "NetspecError",
    "Network",
    "ParamInfo",
    "Parameterized",
    "Serializable",
    "SpecError",
    "build",
    "distributions",
    "export_saved_model",
    "from_yaml",
    "json_schema",
    "layers",
    "legacy",
    "load",
    "networks",
    "ops",
    "optimizers",
    "policies",
    "q_functions",
    "read_spec",
    "register",
    "regressors",
    "rl",
    "save",
    "soft_update",
    "spaces",
]
