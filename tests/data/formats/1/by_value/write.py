"""The script that wrote this folder, under netspec 0.1.0. It is a record: do not run it again.

Its classes and functions live in `__main__`, so cloudpickle stored them by value.
"""

import math
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np

import netspec
import netspec.layers as L
from netspec import LayersPowered, Serializable, ops
from netspec.core.kinds import Flag, Forwarded, Function, Positive, Size, Sizes
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian
from netspec.layers import ParamLayer
from netspec.layers.base import Incoming, Layer, Params
from netspec.layers.initializers import ZEROS, Init
from netspec.ops import Array
from netspec.policies import GaussianMLPPolicy, Policy
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike


@register
def bent(x):
    return ops.tanh(x) + 0.1 * ops.sin(x)


@register("shift")
class ShiftLayer(Layer):
    broadcasts = True

    def __init__(self, incoming: Incoming, b: Init = ZEROS, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.add_param("b", self.input_shape[1:], b, regularizable=False)

    def forward(self, params: Params, x: Array, /) -> Array:
        return x + params["b"]


@netspec.register("highway")
class HighwayLayer(L.Layer):
    def __init__(self, incoming, gate_bias: float = -1.0, **options):
        super().__init__(incoming, **options)
        if len(self.input_shape) != 2:
            raise self.error(f"expected vectors, found {self.input_shape}")
        n = self.input_size
        self.output_shape = (None, n)
        self.add_param("W", (n, n), "xavier")
        self.add_param("W_gate", (n, n), "xavier")
        self.add_param("b_gate", (n,), gate_bias, regularizable=False)

    def forward(self, params, x):
        gate = ops.sigmoid(ops.dense(x, params["W_gate"], params["b_gate"]))
        return gate * ops.tanh(ops.dense(x, params["W"])) + (1 - gate) * x


@register("elman")
class ElmanCell(L.Cell):
    def __init__(
        self, incoming: Incoming, num_units: Size, *, nonlinearity: Function = ops.tanh, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.output_shape, self.nonlinearity = (None, num_units), nonlinearity
        self.add_param("h0", (num_units,), ZEROS, trainable=False)
        self.add_param("W_x", (self.input_size, num_units), "xavier")
        self.add_param("W_h", (num_units, num_units), "orthogonal")

    def initial_state(self, params):
        return {"h": params["h0"]}

    def step(self, params, x, state):
        h = self.nonlinearity(ops.dense(x, params["W_x"]) + ops.dense(state["h"], params["W_h"]))
        return h, {"h": h}


class Critic(LayersPowered, Serializable):
    def __init__(self, obs_dim, *, width=64):
        Serializable.quick_init(self, locals())
        self.l_obs = L.InputLayer(shape=(None, obs_dim), name="obs")
        hidden = L.DenseLayer(self.l_obs, num_units=width, nonlinearity=bent, name="h")
        self.l_out = L.DenseLayer(ShiftLayer(hidden), num_units=1, name="out")
        LayersPowered.__init__(self, [self.l_out])

    def predict(self, xs):
        return self.get_output(self.l_out, {self.l_obs: xs})

    def predict_sym(self, xs):
        return self.get_output_sym(self.l_out, {self.l_obs: xs})


@register
class LinearGaussianPolicy(Policy):
    def __init__(self, env_spec: EnvSpecLike, *, std: Positive = 1.0, **options: Forwarded) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use a categorical policy for choices")
        features, size = self._features(), self.action_space.flat_dim
        mean = self._linear(features, size, "mean")
        log_std = ParamLayer(features, size, math.log(std), trainable=False, name="log_std")
        self._complete(DiagonalGaussian(env_spec.action_space.shape), [mean, log_std])


class SmallPolicy(GaussianMLPPolicy):
    def __init__(self, env_spec: EnvSpecLike, sizes: Sizes = (4,), bend: Flag = True, **options: Forwarded) -> None:
        options |= {"hidden_sizes": sizes, "hidden_nonlinearity": bent if bend else ops.relu}
        super().__init__(env_spec, **options)


def main(folder):
    rng, env_spec = np.random.default_rng(0), netspec.EnvSpec(Box(-1, 1, (3,)), Box(-1, 1, (2,)))
    start, dense = {"type": "input", "shape": [None, 3]}, {"type": "dense", "num_units": 4, "nonlinearity": "bent"}
    cell = {"type": "elman", "num_units": 4}
    trunk = netspec.Network([start, {"type": "highway", "gate_bias": -2}, dense])
    models = {
        "layers": netspec.Network([start, {"type": "shift", "b": 0.5, "name": "moved"}, {"type": "highway"}]),
        "cell": netspec.Network([start, cell | {"nonlinearity": "bent"}]),
        "function": netspec.MLP(2, input_shape=3, hidden_sizes=[4], hidden_nonlinearity=bent),
        "critic": Critic(3, width=4),
        "policy": LinearGaussianPolicy(env_spec, std=0.5, feature_network=trunk, heads={"value": 1}, seed=0),
        "recurrent_policy": LinearGaussianPolicy(env_spec, feature_network=[{"type": "shift"}, cell], seed=1),
        "named_policy": SmallPolicy(env_spec, normalize_observations=False, init_std=0.5, seed=2),
    }
    for model in models.values():
        model.set_param_values(0.5 * rng.normal(size=model.get_param_values().size))
    models["recurrent_policy"].get_action(np.ones(3))  # it is stored in mid-episode
    (folder / "models.pkl").write_bytes(cloudpickle.dumps(models, 4))

    cases = {}
    for name, model in models.items():
        xs = rng.normal(size=(2, 5, 3) if model.recurrent else (2, 3)).astype(np.float32)
        method = "dist_info" if isinstance(model, Policy) else "predict"
        cases[name] = {"method": method, "xs": xs, "ys": getattr(model, method)(xs), "values": model.get_param_values()}
        if isinstance(model, Policy):
            cases[name]["actions"] = [model.get_action(x) for x in np.eye(3)]
    (folder / "expected.pkl").write_bytes(pickle.dumps({"python": sys.version_info[:2], "cases": cases}, 4))


if __name__ == "__main__":
    main(Path(__file__).parent)
