"""Wrote `populations.pkl`, under the last release of format 2. Do not run it again.

Each population has taken a step, and its second member waits for a new episode. Beside it are the
observations and the result of its next step. That release could pickle a population that had acted
only if it was compiled.
"""

import pickle
from pathlib import Path

import numpy as np

from netspec import EnvSpec, policies
from netspec.spaces import Box, Dict, Discrete, MultiBinary

seen = Box(-1, 1, (3,))
masked = Dict({"x": seen, "legal": MultiBinary(2)})
mixed = Dict({"move": Box(-1, 1, (2,)), "tool": Discrete(2), "lights": MultiBinary(2)})
small = {"hidden_sizes": [2], "seed": 0}
rng = np.random.default_rng(0)
stored = {}
for name, policy in {
    "lstm": policies.GaussianLSTMPolicy(EnvSpec(seen, Box(-1, 1, (2,))), hidden_dim=2, seed=0),
    "squashed": policies.GaussianMLPPolicy(EnvSpec(seen, Box(-2, 2, (2,))), squash=True, **small),
    "masked": policies.CategoricalMLPPolicy(EnvSpec(masked, Discrete(2)), action_mask="legal", **small),
    "mixed": policies.MLPPolicy(EnvSpec(seen, mixed), **small),
}.items():
    population = policy.compile().population(rng.normal(size=(2, policy.get_param_values(trainable=True).size)))
    observations = [{"x": x, "legal": np.ones(2)} if name == "masked" else x for x in rng.normal(size=(2, 3))]
    population.get_actions(observations)
    population.reset([False, True])
    stored[name] = pickle.dumps(population), observations, population.get_actions(observations)
Path(__file__).with_name("populations.pkl").write_bytes(pickle.dumps(stored))
