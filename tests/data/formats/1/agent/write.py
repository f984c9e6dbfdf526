"""The script that wrote this folder, under netspec 0.1.0. It is a record: do not run it again."""

import pickle
from pathlib import Path

import numpy as np

import netspec
from netspec.spaces import Box
from tests.stored_agent import Agent

folder, rng = Path(__file__).parent, np.random.default_rng(0)
env_spec = netspec.EnvSpec(Box(-1, 1, (3,)), Box(-1, 1, (2,)))
agent = Agent(netspec.policies.GaussianMLPPolicy(env_spec, hidden_sizes=[2], seed=0), members=3)
for model in agent.models():
    model.set_param_values(0.5 * rng.normal(size=model.get_param_values().size))
agent.learn()

(folder / "agent.pkl").write_bytes(pickle.dumps(agent, 4))
netspec.save(agent, folder / "agent.safetensors")
netspec.Checkpoints(folder).save(1, agent=agent)

xs = rng.normal(size=(2, 3)).astype(np.float32)
expected = {"xs": xs, "outputs": agent.outputs(xs), "values": [model.get_param_values() for model in agent.models()]}
expected |= {"action": agent.actor.get_action(xs[0]), "learned": agent.learn()}
(folder / "expected.pkl").write_bytes(pickle.dumps(expected, 4))
