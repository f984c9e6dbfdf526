"""Dense layers and nonlinearities, against PyTorch or plain NumPy."""

import numpy as np
import pytest
import torch

from tests.helpers import assert_close, normal
from tests.table import built, dense


def test_leading_axes_go_through_the_same_weights():
    network = built([4, 6], dense(2, num_leading_axes=2))
    W, b = network.get_param_dict().values()
    x = normal(4, 4, 6)
    assert_close(network.predict(x), np.einsum("bef,fu->beu", x, W) + b)


@pytest.mark.parametrize(
    ("name", "options"),
    [("selu", {}), ("mish", {}), ("relu6", {}), ("leaky_relu", {"slope": 0.01})],
)
def test_a_nonlinearity_equals_pytorch(name, options):
    x = np.float32([[-100, -3, -0.5, 0, 0.5, 6, 7, 100]])
    network = built([8], {"type": "nonlinearity", "nonlinearity": name, **options})
    assert_close(network.predict(x), getattr(torch.nn.functional, name)(torch.tensor(x)).numpy())
