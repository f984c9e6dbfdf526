"""Attention, pooling over a set, and the layers that came with them, against PyTorch or plain NumPy."""

import jsonschema
import numpy as np
import pytest

import netspec
from netspec.core.errors import NetspecError
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.table import MODELS, dense, graph

MASK = np.float32([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]])
X = normal(4, 4, 6)
PADDED = np.where(MASK[..., None] > 0, X, np.float32([np.nan, np.inf, -np.inf, 1e38, 0, 1]))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def built(shape, *layers):
    return randomize(netspec.build(graph(shape, *layers)))


def masked(**layer):
    return built(
        [4, 6], {"type": "input", "name": "m", "shape": [None, 4]}, layer | {"incoming": ["x", "m"]}
    )


def test_attention_equals_pytorch(torch):
    network, peer = (
        masked(type="attention", num_heads=2),
        torch.nn.MultiheadAttention(6, 2, batch_first=True),
    )
    values = (torch.tensor(x.T) for x in network.get_param_dict().values())
    peer.load_state_dict(dict(zip(peer.state_dict(), values, strict=True)))
    x, y = torch.tensor(X[:3]), network.predict({"x": PADDED, "m": MASK})
    expected = peer(x, x, x, key_padding_mask=torch.tensor(MASK[:3] == 0))[0].detach().numpy()
    assert_close(y[:3], expected * MASK[:3, :, None])
    assert not y[3].any()
    plain = built([4, 6], {"type": "attention", "num_heads": 2})
    assert_close(plain.predict(X[:3]), peer(x, x, x)[0].detach().numpy())


@pytest.mark.parametrize(("stride", "pad"), [(1, "same"), (1, "valid"), (2, "valid")])
def test_conv1d_equals_pytorch(torch, stride, pad):
    network = built(
        [7, 2], {"type": "conv1d", "num_filters": 4, "filter_size": 3, "stride": stride, "pad": pad}
    )
    (W, b), x = network.get_param_dict().values(), normal(3, 7, 2)
    expected = torch.conv1d(torch.tensor(x).mT, torch.tensor(W.T), torch.tensor(b), stride, pad)
    assert_close(network.predict(x), expected.mT.numpy())


@pytest.mark.parametrize(
    ("name", "options"),
    [("selu", {}), ("mish", {}), ("relu6", {}), ("leaky_relu", {"slope": 0.01})],
)
def test_a_nonlinearity_equals_pytorch(torch, name, options):
    x = np.float32([[-100, -3, -0.5, 0, 0.5, 6, 7, 100]])
    network = built([8], {"type": "nonlinearity", "nonlinearity": name, **options})
    assert_close(network.predict(x), getattr(torch.nn.functional, name)(torch.tensor(x)).numpy())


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
def test_padding_has_no_gradient(torch, layer):
    x = torch.tensor(PADDED, requires_grad=True)
    masked(**layer).predict_sym({"x": x, "m": torch.tensor(MASK)}).sum().backward()
    assert x.grad.isfinite().all()
    assert not x.grad.numpy()[MASK == 0].any()


def test_a_mask_holds_only_0_and_1():
    with pytest.raises(NetspecError, match=r"a mask of 0 and 1.*found 0\.5"):
        masked(type="reduce").predict({"x": X, "m": MASK / 2})


def test_entries_are_treated_apart():
    network = built([4, 6], dense(2, num_leading_axes=2))
    W, b = network.get_param_dict().values()
    assert_close(network.predict(X), np.einsum("bef,fu->beu", X, W) + b)
    network = built(
        [2],
        {"type": "rescale", "scale": [2, -1], "offset": [0, 1]},
        {"type": "clip", "high": [3, 0]},
    )
    assert_equal(network.predict([[1, 5], [2, 0]]), np.float32([[2, -4], [3, 0]]))


@pytest.mark.parametrize(
    "last", [{"type": "rescale", "scale": 1, "offset": [0, 4]}, {"type": "clip", "low": [0, 3]}]
)
def test_one_entry_out_of_reach_is_refused(last):
    box = {"type": "box", "low": -2, "high": 2, "shape": [2]}
    layers = [dense(2, nonlinearity="tanh"), last]
    with pytest.raises(netspec.SpecError, match=r"stays within \[3, [35]\]"):
        netspec.policies.GaussianMLPPolicy(
            {"observation_space": box, "action_space": box}, mean_network=layers
        )


def test_the_schema_looks_inside_a_block():
    validator = jsonschema.Draft202012Validator(netspec.json_schema())
    validator.validate(MODELS["block_masked_attention"])
    assert not validator.is_valid(
        graph([3], {"type": "block", "layers": [{"type": "attention", "heads": 2}]})
    )
