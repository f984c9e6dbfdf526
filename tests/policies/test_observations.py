"""How a policy's network gets the observation."""

import numpy as np
import pytest

from netspec import MLP, EnvSpec, NetspecError, SpecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from netspec.spaces import Box, Dict, Discrete
from tests.helpers import BOX, assert_close, assert_equal, normal


def test_the_normalizer_keeps_exact_running_statistics_and_moves_only_when_told():
    policy = GaussianMLPPolicy(
        BOX,
        mean_network=[{"type": "slice", "start": 1}],
        normalize_observations=True,
        observation_clip=1.5,
    )
    data = normal(60, 3) * [1, 50, 0] + [0, 1000, 7]
    for part in (data[:1], data[1:20], data[20:].reshape(4, 10, 3)):
        policy.update_normalizer(part)
    before = policy.get_param_values()
    expected = np.stack(
        [np.clip((data[:, 1] - data[:, 1].mean()) / data[:, 1].std(), -1.5, 1.5), np.zeros(60)], 1
    )
    assert_close(policy.get_actions(data, deterministic=True)[0], expected)
    with pytest.raises(NetspecError, match="hold NaN"):
        policy.update_normalizer([[0, np.nan, 0]])
    assert_equal(policy.get_param_values(), before)
    with pytest.raises(NetspecError, match="normalize_observations=True"):
        GaussianMLPPolicy(BOX).update_normalizer(data)


def test_where_the_previous_action_joins():
    def trunk_and_cell_weights(trunk):
        shapes = GaussianGRUPolicy(BOX, feature_network=trunk).get_param_shapes()
        return [shapes[0], shapes[3]]

    assert trunk_and_cell_weights(MLP(6, input_shape=5, hidden_sizes=[])) == [(5, 6), (6, 96)]
    assert trunk_and_cell_weights(MLP(6, hidden_sizes=[])) == [(3, 6), (8, 96)]


def test_named_inputs_receive_their_parts_of_a_dict():
    space = Dict({"id": Discrete(3, start=5), "pixels": Box(0, 255, (2, 2, 1), "uint8")})
    layers = [
        {"type": "input", "name": "pixels"},
        {"type": "max_pool2d"},
        {"type": "flatten", "name": "brightest"},
        {"type": "input", "name": "id"},
        {"type": "embedding", "input_size": 3, "output_size": 1, "W": [[10], [20], [30]]},
        {"type": "concat", "incoming": ["brightest", "embedding_0"]},
    ]
    policy = GaussianMLPPolicy(EnvSpec(space, BOX.action_space), mean_network=layers)
    observation = {"pixels": np.uint8([[[3], [200]], [[7], [1]]]), "id": 6}
    assert_equal(policy.get_action(observation, deterministic=True)[0], np.array([200, 20]))
    assert_equal(
        policy.dist_info_sym(space.flatten_n([observation]))["mean"], np.array([[200, 20]])
    )
    with pytest.raises(SpecError, match="unknown key 'pixel'; did you mean 'pixels'"):
        policy.clone(mean_network=[{"type": "input", "name": "pixel"}, *layers[1:]])
