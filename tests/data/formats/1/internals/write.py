"""Wrote `objects.pkl`, under the last release of format 1. Do not run it again.

That release pickled populations and objectives with their internals, which needs cloudpickle. Each
population has taken a step, and its second member waits for a new episode. Beside each pickle are
the arguments and the result of the object's next call.
"""

import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np

from netspec import EnvSpec, FlatObjective, layers, ops, policies, register
from netspec.spaces import Box, Discrete


@register
class Doubled(layers.Layer):
    def forward(self, params, x):
        return 2 * x


box = EnvSpec(Box(-1, 1, (3,)), Box(-2, 2, (2,)))
choice = EnvSpec(Box(-1, 1, (3,)), Discrete(3))
trunk = [{"type": "dense", "num_units": 2}, {"type": "layer_norm"}, {"type": "Doubled"}]
small = {"hidden_sizes": [2], "seed": 0}
rng = np.random.default_rng(0)

populations = {}
for name, policy in {
    "lstm": policies.GaussianLSTMPolicy(box, hidden_dim=2, seed=0),
    "gru": policies.CategoricalGRUPolicy(choice, hidden_dim=2, seed=0),
    "normalized": policies.GaussianMLPPolicy(box, normalize_observations=True, **small),
    "custom": policies.DeterministicMLPPolicy(
        box, feature_network=trunk, hidden_nonlinearity=lambda x: ops.tanh(x) / 2, **small
    ),
}.items():
    size = policy.get_param_values(trainable=True).size
    population = policy.population(rng.normal(size=(2, size)))
    observations = rng.normal(size=(2, 3))
    population.get_actions(observations)
    population.reset([False, True])
    pickled = cloudpickle.dumps(population)
    populations[name] = pickled, observations, population.get_actions(observations)


def objective_of(policy, tags):
    def loss(params, batch):
        return ops.mean(ops.square(policy.dist_info_sym(batch, params=params)["mean"] - 1))

    return FlatObjective(policy, loss, tags)


objectives = {}
for name, tags in {"all": {}, "W": {"regularizable": True}, "b": {"regularizable": False}}.items():
    policy = policies.GaussianMLPPolicy(box, normalize_observations=True, **small)
    objective = objective_of(policy, tags)
    theta = rng.normal(size=policy.get_param_values(trainable=True, **tags).size)
    arguments = theta, rng.normal(size=(4, 3))
    pickled = cloudpickle.dumps(objective)  # one that had been used could not be pickled
    objectives[name] = pickled, arguments, objective.value_and_grad(*arguments)

stored = {"python": sys.version_info[:2], "populations": populations, "objectives": objectives}
Path(__file__).with_name("objects.pkl").write_bytes(pickle.dumps(stored))
