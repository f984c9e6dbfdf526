"""The norms, against Keras's and PyTorch's. `tests/engine` tests batch norm's training mode."""

import pytest
import tensorflow as tf
import torch

from netspec import SpecError
from tests.helpers import assert_close, normal
from tests.table import built


def test_layer_norm_matches_keras():
    network = built([2, 3], {"type": "layer_norm"})
    x = normal(4, 2, 3)
    keras = tf.keras.layers.LayerNormalization(epsilon=1e-5)
    keras.build(x.shape)
    keras.set_weights(list(network.get_param_dict().values())[::-1])
    assert_close(network.predict(x), keras(x))


@pytest.mark.parametrize("shape", [[6], [5, 6], [3, 2, 6]])
@pytest.mark.parametrize("groups", [1, 2, 3])
def test_group_norm_matches_pytorch(shape, groups):
    network = built(shape, {"type": "group_norm", "num_groups": groups, "nonlinearity": "tanh"})
    x = normal(4, *shape)
    beta, gamma = map(torch.tensor, network.get_param_dict().values())
    expected = torch.group_norm(torch.tensor(x).movedim(-1, 1), groups, gamma, beta)
    assert_close(network.predict(x), expected.movedim(1, -1).tanh().numpy(), 1e-4)


def test_the_groups_must_divide_the_channels():
    with pytest.raises(SpecError, match="num_groups, 4, does not divide the 6 channels"):
        built([6], {"type": "group_norm", "num_groups": 4})


def test_rms_norm_matches_pytorch():
    network = built([2, 3], {"type": "rms_norm", "epsilon": 0.1})
    x = normal(4, 2, 3)
    gamma = torch.tensor(network.get_param_values())
    assert_close(network.predict(x), torch.rms_norm(torch.tensor(x), [3], gamma, 0.1).numpy())
