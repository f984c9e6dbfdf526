"""ONNX exports under OpenCV's `dnn`, which holds all as floats and lacks many operators."""

import cv2
import numpy as np
import pytest

import netspec
from netspec import ops
from tests.helpers import assert_close, normal
from tests.ship.shipping import episode, onnx_session, run_onnx
from tests.table import MODELS, built, dense, make


def run_opencv(path, feeds, names):
    net = cv2.dnn.readNetFromONNX(str(path))
    for name, x in feeds.items():
        net.setInput(x.astype(np.float32), name)
    return net.forward(names)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_what_it_does_under_onnx_runtime(name, tmp_path):
    model = make(name)
    session = onnx_session(model, tmp_path)
    for rows in (1, 3, 7):
        [step] = episode(model, rows, steps=1)
        feeds = {key.replace("/", "_"): x for key, x in step.inputs.items()}
        feeds |= {x.name: normal(rows, x.shape[1]) for x in session.get_inputs()[len(feeds) :]}
        expected = run_onnx(session, feeds)
        found = run_opencv(tmp_path / "model.onnx", feeds, list(expected))
        for ours, theirs in zip(found, expected.values(), strict=True):
            assert_close(ours.reshape(theirs.shape), theirs)  # OpenCV has no arrays of one axis


@pytest.mark.parametrize(
    "layers",
    [
        [{"type": "rescale", "scale": 200}, {"type": "nonlinearity", "nonlinearity": "softplus"}],
        [{"type": "op", "op": lambda x: x[:, ::-1]}],
        [{"type": "op", "op": lambda x: ops.cast(ops.cast(x, "int64"))}],
        [{"type": "op", "op": lambda x: ops.cast(ops.cast(ops.relu(x), "bool"))}],
        [{"type": "op", "op": "argmax"}, {"type": "op", "op": "add", "operands": ["incoming", 2]}],
        *([{"type": "op", "op": op}] for op in ("sign", "floor", "trunc", "log_softmax", "square")),
        [{"type": "op", "op": "remainder", "operands": ["incoming", 0.7]}],
    ],
)
def test_what_opencv_would_get_wrong_in_its_plainest_form(layers, tmp_path):
    network = built([3], dense(4), *layers)
    netspec.export_onnx(network, tmp_path / "x.onnx")
    x = 3 * normal(6, 3)
    expected = network.predict(x)
    [found] = run_opencv(tmp_path / "x.onnx", {"x": x}, [network.layers[-1].name])
    assert_close(found.reshape(expected.shape), expected)
