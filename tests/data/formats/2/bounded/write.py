"""The script that wrote this folder, under netspec 0.1.0 at format 2. It is a record: do not run it again.

Its own classes live in `__main__`, so cloudpickle stored them by value.
"""

import math
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np

import netspec
from netspec import ops
from netspec.core.kinds import Forwarded, Positive
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian
from netspec.layers import ParamLayer
from netspec.policies import DeterministicMLPPolicy, GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy, Policy
from netspec.spaces import Box, Dict, Discrete
from netspec.spaces.env_spec import EnvSpecLike
from tests.stored_pilot import WIDE, Pilot, Steering


@register
class LinearPolicy(Policy):
    def __init__(self, env_spec: EnvSpecLike, *, std: Positive = 1.0, **options: Forwarded) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use a categorical policy for choices")
        features, size = self._features(), self.action_space.flat_dim
        mean = netspec.layers.NonlinearityLayer(self._linear(features, size, "mean"), ops.tanh)
        log_std = ParamLayer(features, size, math.log(std), trainable=False, name="log_std")
        self._complete(DiagonalGaussian(env_spec.action_space.shape), [mean, log_std])


class Team(netspec.Serializable):
    def __init__(self, width=2):
        self.members = [DeterministicMLPPolicy(WIDE, hidden_sizes=[width]), LinearPolicy(WIDE, std=0.5)]
        self.games = 0

    def policies(self):
        return self.members

    def __getstate__(self):
        return super().__getstate__() | {"games": self.games}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.games = state["games"]


def outputs_of(policy):
    policy.reset()
    policy.reseed(0)
    rows = np.eye(3, dtype=np.float32)
    return {
        "values": policy.get_param_values(),
        "samples": [policy.get_action(row) for row in rows],
        "actions": [policy.act(row, deterministic=True) for row in rows],
    }


folder, rng = Path(__file__).parent, np.random.default_rng(0)
mixed = netspec.EnvSpec(WIDE.observation_space, Dict({"gear": Discrete(2), "torque": WIDE.action_space}))
stored = {
    "tanh": DeterministicMLPPolicy(WIDE, hidden_sizes=[2]),
    "rescaled": DeterministicMLPPolicy(WIDE, hidden_sizes=[2], rescale_actions=True),
    "sigmoid": GaussianMLPPolicy(WIDE, hidden_sizes=[2], output_nonlinearity="sigmoid"),
    "squashed": GaussianGRUPolicy(WIDE, hidden_dim=2, squash=True),
    "mixed": MLPPolicy(mixed, hidden_sizes=[2], squash=True),
    "subclass": Steering(),
    "pilot": Pilot(),
}
team = Team()
team.games = 5
policies = {name: x.policies() if hasattr(x, "policies") else [x] for name, x in (stored | {"team": team}).items()}
for policy in (policy for group in policies.values() for policy in group):
    policy.set_param_values(0.5 * rng.normal(size=policy.get_param_values().size))

(folder / "objects.pkl").write_bytes(pickle.dumps(stored, 4))
(folder / "by_value.pkl").write_bytes(cloudpickle.dumps(team, 4))
netspec.Checkpoints(folder).save(1, stored)
for name, value in stored.items():
    netspec.save(value, folder / f"{name}.safetensors")
outputs = {name: [outputs_of(policy) for policy in group] for name, group in policies.items()}
(folder / "expected.pkl").write_bytes(pickle.dumps({"python": sys.version_info[:2], "outputs": outputs}, 4))
