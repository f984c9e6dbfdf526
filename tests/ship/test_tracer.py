"""What a user's layer does with `netspec.ops` is the same in ONNX and C, or is refused by name."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import NetspecError, ops
from tests.helpers import assert_close, normal
from tests.ship.shipping import onnx_session, run_c, run_onnx

X = normal(7, 5, 4, 2)
W = normal(2, 3)
FILTERS = normal(3, 2, 2, 2, seed=1)
WINDOWS = [((1, 1), "VALID"), ((2, 3), "VALID"), ((2, 3), "SAME"), ((4, 1), "SAME")]
OPS = vars(ops)
TRACED = [
    *(OPS[name] for name in ["abs", "cos", "elu", "erf", "gelu", "log_softmax", "sin", "softmax", "softplus", "square", "stop_gradient", "zeros_like"]),
    *(lambda x, f=OPS[name]: f(x * x + 0.1) for name in ("log", "log1p", "sqrt")),
    *(lambda x, f=OPS[name], a=axis: f(x, a, a == 1) for name in ("max", "mean", "min", "sum") for axis in (1, -1, (1, 3), ())),
    *(lambda x, f=OPS[name], w=w: f(x, FILTERS, *w) for name in ("conv2d", "conv2d_transpose") for w in WINDOWS),
    *(lambda x, f=OPS[name], w=w: f(x, (3, 2), *w) for name in ("avg_pool2d", "max_pool2d") for w in WINDOWS),
    lambda x: 1 - x**2 / 3 + abs(x) ** 0.5 + 2**x - (-x) % 0.75 + x // 0.3,
    lambda x: ((x > 0) & (x <= 1) | ~(x >= -1)) * 2 + ((x < 0.5) ^ (x != 0)) + ((x > 0) + (x > 1)),
    lambda x: ops.where(x > 0, x > 1, x < -1) + ops.cast(ops.cast(3 * x, "int32")) + ops.sum(x > 0, -1, True),
    lambda x: x[:, ::-1, 1:4:2, 0][..., None, ::-2] + x[:, -1, None, :2, :1],
    lambda x: ops.one_hot(ops.argmax(x), 2) + ops.gather(W.T, ops.argmax(x)),
    lambda x: ops.reshape(ops.dense(ops.reshape(x, (-1, 2)), W), (ops.shape(x)[0], -1)),
    lambda x: ops.reshape(ops.broadcast_rows(W[0], ops.reshape(x, (x.shape[0] * 20, 2))), (-1, 60)),
    lambda x: ops.flatten(ops.transpose(x, (0, 3, 1, 2)), 3),
    lambda x: ops.matmul(x, ops.transpose(x, (0, 1, 3, 2))) + (W.T @ ops.transpose(x, (0, 1, 3, 2)))[:, :, :1],
    lambda x: x @ W[:, 0] + ops.clip(x, W[:, 0] - 1, 1)[..., 1],
    lambda x: ops.concat([x, ops.zeros_like(x) + 1, *ops.split(x, (1, 1))[::-1]]),
    lambda x: ops.cast(ops.cast(x, "int64")) // 0.1 + ops.cast(ops.cast(x, "int64")) % 0.1 + ops.cast(99 * x, "int64") * 3 % -7,
    lambda x: ops.log1p(x * 1e-8) * 1e8 + ops.cast(ops.cast(ops.cast(3 * x, "int32"), "uint8")) + ~ops.max(x > 1, 1, True),
    lambda x: ops.concat([ops.tanh(x) ** 2, ops.concat([x[..., :0]] * 2), ops.sin(x)[..., ::-1]]),  # an empty buffer
    lambda x: x,
]  # fmt: skip
REFUSED = [
    tf.nn.relu,
    np.tanh,
    lambda x: x - ops.mean(x, 0),
    lambda x: x[::-1],
    lambda x: ops.cast(x, "float64") + 1e8,
    lambda x: ops.cast(x, "uint8") * 2,
    lambda x: x * x[0],
    lambda x: x / x.shape[0],
    lambda x: x if ops.sum(x, (1, 2, 3)) > 0 else -x,
    lambda x: x[..., [1, 0]],
    lambda x: x + ops.random_normal(x, None),
    lambda x: ops.reshape(ops.reshape(x, (2, -1)), x.shape),
    lambda x: x * normal(3, 1, 1, 1),
]


class Own(L.Layer):
    """A user's layer that applies `function`, which gives rows of the shape `row`."""

    def __init__(self, incoming, function, row):
        super().__init__(incoming, name="mine")
        self.function = function
        self.output_shape = (None, *row)

    def forward(self, params, x):
        return self.function(x)


class OwnNetwork(netspec.LayersPowered):
    def __init__(self, function, row):
        super().__init__([Own(L.InputLayer((None, *X.shape[1:]), "x"), function, row)])


@pytest.mark.parametrize("function", TRACED, ids=range(len(TRACED)))
def test_in_onnx(function, tmp_path):
    expected = function(X)
    session = onnx_session(OwnNetwork(function, expected.shape[1:]), tmp_path)
    assert_close(run_onnx(session, {"x": X})["mine"], expected)


def test_in_c(tmp_path):
    functions = {f"f{i}": function for i, function in enumerate(TRACED)}
    models = {name: OwnNetwork(f, f(X).shape[1:]) for name, f in functions.items()}
    found = run_c(tmp_path, models, dict.fromkeys(models, X))
    for name, function in functions.items():
        expected = function(X).reshape(len(X), -1)
        np.testing.assert_allclose(found[name][:, 1:], expected, 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("function", REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_be_traced_is_refused_by_name(function, tmp_path):
    with pytest.raises(NetspecError, match="the layer 'mine' cannot be exported or compiled"):
        netspec.export_onnx(OwnNetwork(function, X.shape[1:]), tmp_path / "x.onnx")
