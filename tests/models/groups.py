"""The agent that the tests of `Models` share, and what they ask of it."""

import netspec
from tests.helpers import assert_equal, normal

SPEC = """\
type: Models
env_spec: Pendulum-v1
shared:
  encoder: [{type: dense, num_units: 8, nonlinearity: tanh}]
models:
  actor: {type: GaussianMLPPolicy, feature_network: encoder, hidden_sizes: [4]}
  critic: {type: ContinuousMLPQFunction, feature_network: encoder, hidden_sizes: [6]}
  value: {type: MLPValueFunction, hidden_sizes: [4]}
  target: {copy_of: critic}
"""
NORMED = "{type: dense, num_units: 8}, {type: batch_norm}"
WITH_BATCH_NORM = SPEC.replace("{type: dense, num_units: 8, nonlinearity: tanh}", NORMED)
W = "encoder/dense_0/W"
OWN_W = "feature_network/dense_0/W"
X = normal(5, 3)
U = normal(5, 1, seed=1)


def alone(member):
    """An ordinary model with the member's present values."""
    model = netspec.build(member.to_spec())
    model.set_param_values(member.get_param_values())
    return model


def assert_shared(actor, critic):
    new = normal(3, 8, seed=7) + actor.get_param_dict()[OWN_W]
    actor.set_param_dict({OWN_W: new}, strict=False)
    assert_equal(critic.get_param_dict()[OWN_W], new)


def holders(agent, **tags):
    return {record.name.partition("/")[0] for record in agent.param_layout(**tags)}


def moved(agent, before):
    after = agent.get_param_dict()
    return {name.partition("/")[0] for name in after if (after[name] != before[name]).any()}
