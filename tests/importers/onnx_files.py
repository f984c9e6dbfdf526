"""Writes small ONNX files, and asks ONNX Runtime what they give."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from tests.helpers import assert_close, normal


def written(path, graph, opset=17, **weights):
    """A file from a graph in ONNX's own syntax. A tuple among `weights` is a random array's shape."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]> g {graph}')
    for seed, (name, value) in enumerate(weights.items()):
        array = normal(*value, seed=seed) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def under_onnx_runtime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def predictions(network, feeds):
    """What `predict` gives, as a dict even for one output."""
    outputs = network.predict(feeds)
    return outputs if isinstance(outputs, dict) else {network.interface.outputs[0].name: outputs}


def assert_agrees(network, path, feeds, tolerance=1e-4):
    """The network takes the file's own feeds, and gives its outputs, with their dtypes."""
    found = predictions(network, feeds)
    expected = {name: y for name, y in under_onnx_runtime(path, feeds).items() if name in found}
    assert_close(found, expected, tolerance)
    assert [y.dtype for y in found.values()] == [y.dtype for y in expected.values()]


def kinds(network):
    """The type of each layer."""
    return [layer["type"] for layer in network.to_spec()["layers"]]
