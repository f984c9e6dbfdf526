"""Specs that the tests of this package share."""

import netspec
from tests.table import MODELS

CLEAN = """\
type: GaussianMLPPolicy
env_spec:
  observation_space: {type: box, low: -.inf, high: .inf, shape: [3]}
  action_space: {type: box, low: -1.0, high: 1.0, shape: [2]}
hidden_sizes: [64, 64]
hidden_nonlinearity: relu
output_nonlinearity: null
min_std: 0.000001
observation_clip: 1000000.0
adaptive_std: true
std_hidden_sizes: [64]
"""


EXPECTED = netspec.from_yaml(CLEAN).to_spec()


FULL_SPECS = [netspec.build(spec).to_spec() for spec in MODELS.values()]
