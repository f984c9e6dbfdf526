import pytest

import netspec
from netspec import MLP
from tests.helpers import randomize


@pytest.fixture
def saved(tmp_path):
    """A tiny model, and the path of its saved file."""
    model = randomize(MLP(1, input_shape=2, hidden_sizes=[]))
    path = tmp_path / "model.safetensors"
    netspec.save(model, path)
    return model, path
