"""The script that wrote `collector.pkl`, under netspec 0.1.0 at format 2. It is a record: do not run it again.

The file has, by name, a collector's pickle after five steps, and the segment that it collected next.
"""

import pickle
from pathlib import Path

import numpy as np

from netspec import EnvSpec, rl
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.spaces import Box, Dict, Discrete, MultiBinary
from tests.stored_envs import GearedWalk, Walk, Walks

VIEW, MOVE = Box(-10, 10, (2,)), Box(-1, 1, (1,))
PLAIN = EnvSpec(VIEW, MOVE)
GEARED = EnvSpec(Dict({"legal": MultiBinary(2), "walk": VIEW}), Dict({"gear": Discrete(2), "move": MOVE}))

runs = {
    "one, feed-forward": (Walk(3), GaussianMLPPolicy(PLAIN, hidden_sizes=[2], seed=0)),
    "one, recurrent": (Walk(3), GaussianGRUPolicy(PLAIN, hidden_dim=2, seed=0)),
    "one, masked": (GearedWalk(3), MLPPolicy(GEARED, hidden_sizes=[2], action_mask="legal", seed=0)),
    "several, feed-forward": (Walks([2, 4, 7]), GaussianMLPPolicy(PLAIN, hidden_sizes=[2], seed=0)),
    "several, recurrent": (Walks([2, 4, 7]), GaussianGRUPolicy(PLAIN, hidden_dim=2, seed=0)),
}
rng, stored = np.random.default_rng(0), {}
for name, (envs, policy) in runs.items():
    policy.set_param_values(0.5 * rng.normal(size=policy.get_param_values().size))
    collector = rl.Collector(envs, policy, info_keys=["cost"])
    collector.collect(5)
    stored[name] = {
        "pickle": pickle.dumps(collector, 4),
        "segment": collector.collect(4),
        "episode_returns": collector.episode_returns,
        "episode_lengths": collector.episode_lengths,
    }
Path(__file__).with_name("collector.pkl").write_bytes(pickle.dumps(stored, 4))
