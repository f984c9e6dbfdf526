"""An imported network has the gradients of its original, and as many values to train."""

import numpy as np
import pytest
import torch
from torch import nn

import netspec
from tests.helpers import assert_close, normal
from tests.importers.onnx_files import written


class Applied(nn.Module):
    def __init__(self, function, layer):
        super().__init__()
        self.function = function
        self.layer = layer
        self.register_buffer("offset", torch.arange(4.0))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        return self.function(self, x)


def twice(module, x):
    return module.layer(module.layer(x).relu())


@pytest.mark.parametrize(
    "module",
    [
        Applied(twice, nn.Linear(4, 4)),
        Applied(twice, nn.LayerNorm(4)),
        Applied(twice, nn.Conv1d(4, 4, 1, groups=2)),
        Applied(lambda module, x: module.layer(x) + module.offset, nn.Linear(4, 4, bias=False)),
    ],
    ids=["dense", "norm", "groups", "buffer"],
)
def test_a_step_of_training_gives_what_the_module_gives(module):
    x = torch.from_numpy(normal(3, 4, 4))
    imported = netspec.to_torch(netspec.from_torch(module, x))
    for model in (module, imported):
        model(x).mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert_close(imported(x).detach().numpy(), module(x).detach().numpy(), 1e-4)


@pytest.mark.parametrize("nodes", ["y = ReduceL2<axes = [1]>(x)", "y = LpNormalization(x)"])
def test_a_norm_of_zeros_has_a_finite_gradient(nodes, tmp_path):
    path = written(tmp_path / "x", f"(float[N, 2] x) => (float[N, M] y) {{ {nodes} }}")
    x = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    netspec.to_torch(netspec.load_onnx(path))(x).sum().backward()
    assert np.isfinite(x.grad.numpy()).all()
    assert_close(x.grad[1].numpy(), np.array([0.6, 0.8] if "L2" in nodes else [0.032, -0.024]))
