"""Writes snapshots as rllab and its relatives did, with none of their code."""

import io
import pickle
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from tests.helpers import normal


@dataclass
class Name:
    path: str


@dataclass
class Object:
    path: str
    state: object


class Pickler(pickle._Pickler):
    """With `python2`, text and bytes are both written as Python 2's `str`, and NumPy is in its old modules."""

    def __init__(self, file, protocol, python2):
        super().__init__(file, protocol)
        self.python2 = python2

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Name):
            self.write(b"c" + "\n".join(value.path.rsplit(".", 1)).encode() + b"\n")
        elif isinstance(value, Object):
            if self.proto >= 2:
                self.save(Name(value.path))
                self.write(pickle.EMPTY_TUPLE + pickle.NEWOBJ)
            else:
                self.save(Name("copy_reg._reconstructor"))
                self.save((Name(value.path), Name("__builtin__.object"), None))
                self.write(pickle.REDUCE)
            self.save(value.state)
            self.write(pickle.BUILD)
        elif self.python2 and isinstance(value, str | bytes):
            data = value.encode("latin-1") if isinstance(value, str) else value
            if self.bin:
                self.write(b"T" + struct.pack("<i", len(data)) + data)
            else:
                self.write(b"S" + repr(data)[1:].encode() + b"\n")
        elif self.python2 and getattr(value, "__name__", "") in ("_reconstruct", "scalar"):
            self.save(Name("numpy.core.multiarray." + value.__name__))
        else:
            super().save(value, save_persistent_id)


def dumps(value, protocol=2, python2=False):
    file = io.BytesIO()
    Pickler(file, protocol, python2).dump(value)
    return file.getvalue()


def repeating_lists():
    """Lists that are 300 bytes in a pickle, and 2³² numbers to whoever walks through them."""
    lists = [1, 1]
    for _ in range(31):
        lists = [lists, lists]
    return lists


def z_file(data, width=19):
    """joblib 0.9's container. Python 2 made its length field one wider."""
    return b"ZF" + hex(len(data)).ljust(width).encode() + zlib.compress(data)


def quick(path, *args, **state):
    """An object whose constructor's arguments `quick_init` recorded."""
    return Object(path, {"__args": args, "__kwargs": {}, **state})


def box(n):
    return Object("rllab.spaces.box.Box", {"low": -np.ones(n), "high": np.ones(n)})


TF = "sandbox.rocky.tf."
TANH = Name("tensorflow.python.ops.math_ops.tanh")
SOFTMAX = Name("tensorflow.python.ops.nn_ops.softmax")
BOX_SPEC = quick("rllab.envs.env_spec.EnvSpec", box(3), box(2))
CHOICE_SPEC = quick(
    "rllab.envs.env_spec.EnvSpec", box(3), Object("rllab.spaces.discrete.Discrete", {"_n": 2})
)


def mlp(output=None, hidden=TANH):
    """A stored network of 3, 4 and 2 units."""
    arguments = {
        "name": "net",
        "output_dim": 2,
        "hidden_sizes": (4,),
        "hidden_nonlinearity": hidden,
        "output_nonlinearity": output,
        **dict.fromkeys(["hidden_W_init", "hidden_b_init", "output_W_init", "output_b_init"]),
        "input_var": None,
        "input_layer": None,
        "input_shape": (3,),
        "batch_normalization": False,
        "weight_normalization": False,
    }
    return quick(TF + "core.network.MLP", *arguments.values(), params=np.zeros(26))


def gaussian(
    params,
    *extra,
    path=TF + "policies.gaussian_mlp_policy.GaussianMLPPolicy",
    hidden=TANH,
    mean=None,
    std=None,
):
    """A stored policy whose mean has 3, 4 and 2 units."""
    arguments = {
        "name": "policy",
        "env_spec": BOX_SPEC,
        "hidden_sizes": (4,),
        "learn_std": True,
        "init_std": 1.0,
        "adaptive_std": False,
        "std_share_network": True,  # rllab ignored it
        "std_hidden_sizes": (7,),  # and this too, without adaptive_std
        "min_std": 1e-6,
        "std_hidden_nonlinearity": TANH,
        "hidden_nonlinearity": hidden,
        "output_nonlinearity": None,
        "mean_network": mean,
        "std_network": std,
        "std_parametrization": "exp",
    }
    return quick(path, *arguments.values(), *extra, params=params)


PARAMS = normal(28).astype(np.float64)  # for `gaussian`
X = normal(5, 3)


def by_hand(x, params=PARAMS):
    """The output of `mlp`, or the mean of `gaussian`, for a vector in rllab's order."""
    hidden = np.tanh(x @ params[:12].reshape(3, 4) + params[12:16])
    return hidden @ params[16:24].reshape(4, 2) + params[24:26]
