"""One table of operations, on every backend.

NumPy gives the values, and TensorFlow's own kernels the derivatives.
"""

import numpy as np
import pytest

from netspec import NetspecError, ops
from netspec.ops.backends.base import Backend
from netspec.support.arrays import backend_of
from tests.frameworks import TENSORS, run_on, slopes
from tests.helpers import assert_close, assert_equal, normal

SMOOTH = normal(3, 4)
POSITIVE = np.abs(normal(3, 4)) + 0.1
KINKS = np.float32([[0, 0, 1, 1], [-1, 2, 2, 2], [-30, 30, 0.5, -0.5]])
IMAGES = normal(2, 5, 4, 2)
FLAT_IMAGES = np.round(normal(2, 5, 4, 2))
FILTERS = normal(3, 2, 2, 2, seed=1)
OTHER = np.roll(KINKS, 1, -1).astype(np.float64)
WINDOWS = [((1, 1), "VALID"), ((2, 3), "VALID"), ((2, 3), "SAME"), ((4, 1), "SAME")]

OPS = vars(ops)
TABLE = [
    *((name, getattr(ops, name), KINKS) for name in ["abs", "elu", "gelu", "gelu_tanh", "identity", "leaky_relu", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "softplus", "symlog", "tanh"]),
    *((name, getattr(ops, name), KINKS) for name in ["atan", "cos", "erf", "log_softmax", "sin", "softmax", "square", "stop_gradient", "zeros_like"]),
    *((name, getattr(ops, name), POSITIVE) for name in ["exp", "log", "log1p", "sqrt"]),
    *((name, lambda x, name=name, axis=axis: OPS[name](x, axis, axis == 0), KINKS) for name in ("max", "mean", "min", "sum") for axis in (None, 0, -1, (0, 1), ())),
    *((name, lambda x, name=name: OPS[name](x, np.float32(OTHER)) + 2 * OPS[name](1.0, x) + 3 * OPS[name](x, x * x), KINKS) for name in ("maximum", "minimum")),
    ("argmax", lambda x: ops.cast(ops.argmax(x)), KINKS),
    ("broadcast_rows", lambda x: ops.broadcast_rows(x[0], x) * ops.broadcast_rows(SMOOTH[1], x), SMOOTH),
    ("cast", lambda x: ops.cast(ops.cast(x, "int64")) + ops.cast(x > 0), 3 * SMOOTH),
    ("clip", lambda x: ops.clip(x, -1.0, np.float32([0, 1, 2, 1])), KINKS),
    ("concat", lambda x: ops.concat([x, SMOOTH, x * x], 0), KINKS),
    ("dense", lambda x: ops.dense(x, ops.transpose(x, (1, 0)), x[0, :3]) + ops.dense(SMOOTH, SMOOTH.T, x[1, :3]), SMOOTH),
    ("dense", lambda x: ops.dense(x, SMOOTH.T), IMAGES.reshape(2, 5, 2, 4)),
    ("flatten", lambda x: ops.flatten(x, 2), IMAGES),
    ("gather", lambda x: ops.gather(x, np.array([[2, 0], [2, 2]])) + ops.gather(SMOOTH, ops.argmax(x[:2, :3])), SMOOTH),
    ("matmul", lambda x: ops.matmul(ops.matmul(SMOOTH.T, x), ops.transpose(x, (1, 0))), SMOOTH),
    ("one_hot", lambda x: ops.one_hot(x, 2), np.round(KINKS)),
    ("reshape", lambda x: ops.reshape(x, (-1, *ops.shape(x)[:1])), SMOOTH),
    ("split", lambda x: ops.concat(ops.split(x, [1, 3])[::-1]), SMOOTH),
    ("transpose", lambda x: ops.transpose(x, (0, 3, 1, 2)), IMAGES),
    ("where", lambda x: ops.where(x > 0, x * x, 2.0) + ops.where(OTHER > 0, SMOOTH, x), KINKS),
    *((name, lambda x, name=name, w=w: OPS[name](x, FILTERS, *w), IMAGES) for name in ("conv2d", "conv2d_transpose") for w in WINDOWS),
    *((name, lambda W, name=name: OPS[name](IMAGES, W, (2, 2), "SAME"), FILTERS) for name in ("conv2d", "conv2d_transpose")),
    *((name, lambda x, name=name, w=w: OPS[name](x, (3, 2), *w), FLAT_IMAGES) for name in ("avg_pool2d", "max_pool2d") for w in WINDOWS),
]  # fmt: skip
every_row = pytest.mark.parametrize(("name", "function", "x"), TABLE, ids=[row[0] for row in TABLE])
every_framework = pytest.mark.parametrize("framework", TENSORS)


def test_the_table_is_complete():
    tested_elsewhere = {"gumbel_softmax", "random_gumbel", "random_normal", "random_uniform"}
    no_operations = {"Array", "is_numpy", "shape"}
    missing = set(ops.__all__) - {row[0] for row in TABLE} - tested_elsewhere - no_operations
    assert not missing, f"add a row to TABLE in tests/ops/test_ops.py for each of {missing}"


@every_row
@every_framework
def test_values(framework, name, function, x):
    found = run_on(framework, function, x)
    assert found.dtype == np.float32
    assert_close(found, function(x))


@every_framework
def test_is_numpy(framework):
    assert ops.is_numpy(SMOOTH, 1.0)
    assert not ops.is_numpy(SMOOTH, TENSORS[framework](SMOOTH))


def scalar(function):
    return lambda x: ops.sum(ops.sin(function(x) + 0.5))


@every_row
def test_two_derivatives(name, function, x):
    expected = slopes("tensorflow", scalar(function), x)
    for framework in ("torch", "jax"):
        assert_close(slopes(framework, scalar(function), x), expected, 1e-4)


@pytest.mark.parametrize(
    "name", ["elu", "log_softmax", "relu", "sigmoid", "softmax", "softplus", "square", "zeros_like"]
)
def test_a_faster_form_equals_the_formula_that_it_replaces(name):
    def formula(x):
        return getattr(Backend, name)(backend_of(x), x)

    assert_close(formula(KINKS), getattr(ops, name)(KINKS))
    assert_close(
        slopes("torch", scalar(formula), KINKS),
        slopes("tensorflow", scalar(getattr(ops, name)), KINKS),
        1e-4,
    )


@every_framework
def test_nan_passes_through_a_maximum(framework):
    x = TENSORS[framework](np.float32([np.nan, 1]))
    for y in (ops.maximum(x, 0.0), ops.maximum(0.0, x), ops.minimum(2.0, x), ops.relu(x)):
        assert_equal(y, np.float32([np.nan, 1]))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_unsigned_bounds_and_a_wrong_axis(framework):
    x = TENSORS[framework](np.float32([10, 300]))
    assert_equal(np.asarray(ops.clip(x, np.uint8(0), np.uint8(255))), np.float32([10, 255]))
    with pytest.raises(ValueError, match="axis 1"):
        ops.sum(x, 1)


def test_two_frameworks_in_one_call_raise():
    with pytest.raises(NetspecError, match="tensors of both PyTorch and JAX"):
        ops.concat([TENSORS["torch"](SMOOTH), SMOOTH, TENSORS["jax"](SMOOTH)])
