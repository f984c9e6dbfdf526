"""Writes snapshots as rllab and its relatives did, with none of their code."""

import io
import pickle
import struct
import zlib
from dataclasses import dataclass

import numpy as np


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
            self.write(
                b"T" + struct.pack("<i", len(data)) + data
                if self.bin
                else b"S" + repr(data)[1:].encode() + b"\n"
            )
        elif self.python2 and getattr(value, "__name__", "") in ("_reconstruct", "scalar"):
            self.save(Name("numpy.core.multiarray." + value.__name__))
        else:
            super().save(value, save_persistent_id)


def dumps(value, protocol=2, python2=False):
    Pickler(file := io.BytesIO(), protocol, python2).dump(value)
    return file.getvalue()


def z_file(data, width=19):
    """joblib 0.9's container. Python 2 made its length field one wider."""
    return b"ZF" + hex(len(data)).ljust(width).encode() + zlib.compress(data)


def quick(path, *args, **state):
    return Object(path, {"__args": args, "__kwargs": {}, **state})


def box(n):
    return Object("rllab.spaces.box.Box", {"low": -np.ones(n), "high": np.ones(n)})


TF = "sandbox.rocky.tf."
TANH, SOFTMAX = (
    Name("tensorflow.python.ops.math_ops.tanh"),
    Name("tensorflow.python.ops.nn_ops.softmax"),
)
BOX_SPEC = quick("rllab.envs.env_spec.EnvSpec", box(3), box(2))
CHOICE_SPEC = quick(
    "rllab.envs.env_spec.EnvSpec", box(3), Object("rllab.spaces.discrete.Discrete", {"_n": 2})
)


def mlp(output=None, hidden=TANH):
    return quick(
        TF + "core.network.MLP",
        "net",
        2,
        (4,),
        hidden,
        output,
        *[None] * 6,
        (3,),
        False,
        False,
        params=np.zeros(26),
    )


def gaussian(
    params,
    *extra,
    path=TF + "policies.gaussian_mlp_policy.GaussianMLPPolicy",
    hidden=TANH,
    mean=None,
    std=None,
):
    # It has options that rllab ignored: std_share_network, and std_hidden_sizes without adaptive_std.
    return quick(
        path,
        "policy",
        BOX_SPEC,
        (4,),
        True,
        1.0,
        False,
        True,
        (7,),
        1e-6,
        TANH,
        hidden,
        None,
        mean,
        std,
        "exp",
        *extra,
        params=params,
    )
