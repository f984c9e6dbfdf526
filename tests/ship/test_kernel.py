"""A kernel knows only a signature, so it serves a model that is no policy."""

import netspec
from netspec.engine.signatures import signatures_of
from netspec.params.parameterized import storage_of
from netspec.ship.native.buffers import BoundKernel
from netspec.ship.native.kernel import Kernel
from tests.helpers import assert_close, normal, randomize

TWO_INPUTS_AND_A_CELL = [
    {"type": "input", "name": "a", "shape": [None, 3]},
    {"type": "input", "name": "b", "shape": [None, 2]},
    {"type": "concat", "incoming": ["a", "b"]},
    {"type": "gru", "name": "cell", "num_units": 4},
]


def test_a_network_with_two_inputs_and_a_state():
    network = randomize(netspec.Network(TWO_INPUTS_AND_A_CELL))
    a = normal(2, 3)
    b = normal(2, 2, seed=1)
    state = {"cell/h": normal(2, 4, seed=2)}
    outputs, next_state = network.unroll({"a": a[:, None], "b": b[:, None]}, state)

    kernel = Kernel(signatures_of(network)["predict"], storage_of(network).layout, ["cell"])
    bound = BoundKernel(kernel, network.get_param_values())
    buffers = bound.buffers[a.shape]
    buffers.inputs[0][...] = a
    buffers.inputs[1][...] = b
    buffers.state["cell/h"][...] = state["cell/h"]
    assert buffers.run() == 0
    assert_close(buffers.readers["cell"](), outputs[:, 0])
    assert_close(buffers.next_state, next_state)
    assert bound.buffers[100_000, 3] is None  # NumPy is faster there
