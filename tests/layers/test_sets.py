"""Attention, and pooling over a set, against PyTorch or plain NumPy."""

import numpy as np
import pytest
import torch

from netspec import NetspecError
from tests.helpers import assert_close, normal
from tests.table import built

MASK = np.float32([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]])
X = normal(4, 4, 6)
PADDED = np.where(MASK[..., None] > 0, X, np.float32([np.nan, np.inf, -np.inf, 1e38, 0, 1]))


def masked(**layer):
    return built(
        [4, 6], {"type": "input", "name": "m", "shape": [None, 4]}, layer | {"incoming": ["x", "m"]}
    )


def test_attention_equals_pytorch():
    network = masked(type="attention", num_heads=2)
    peer = torch.nn.MultiheadAttention(6, 2, batch_first=True)
    values = (torch.tensor(x.T) for x in network.get_param_dict().values())
    peer.load_state_dict(dict(zip(peer.state_dict(), values, strict=True)))
    x = torch.tensor(X[:3])
    y = network.predict({"x": PADDED, "m": MASK})
    expected = peer(x, x, x, key_padding_mask=torch.tensor(MASK[:3] == 0))[0].detach().numpy()
    assert_close(y[:3], expected * MASK[:3, :, None])
    assert not y[3].any()
    plain = built([4, 6], {"type": "attention", "num_heads": 2})
    assert_close(plain.predict(X[:3]), peer(x, x, x)[0].detach().numpy())


@pytest.mark.parametrize("mode", ["max", "mean", "sum"])
def test_reduce_sees_only_what_is_there(mode):
    expected = [
        getattr(x[m > 0], mode)(0) if m.any() else np.zeros(6) for x, m in zip(X, MASK, strict=True)
    ]
    assert_close(
        masked(type="reduce", mode=mode).predict({"x": PADDED, "m": MASK}), np.array(expected)
    )


@pytest.mark.parametrize(
    "layer", [{"type": "attention"}, {"type": "reduce"}, {"type": "reduce", "mode": "max"}]
)
def test_padding_has_no_gradient(layer):
    x = torch.tensor(PADDED, requires_grad=True)
    masked(**layer).predict_sym({"x": x, "m": torch.tensor(MASK)}).sum().backward()
    assert x.grad.isfinite().all()
    assert not x.grad.numpy()[MASK == 0].any()


def test_a_mask_holds_only_0_and_1():
    with pytest.raises(NetspecError, match=r"a mask of 0 and 1.*found 0\.5"):
        masked(type="reduce").predict({"x": X, "m": MASK / 2})
