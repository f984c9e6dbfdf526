"""The habits of real policies' files, against ONNX Runtime."""

import pickle

import jax
import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import LoadError, NetspecError
from tests.helpers import ROOT, assert_close, assert_equal, normal, run_python
from tests.importers.onnx_files import (
    assert_agrees,
    kinds,
    predictions,
    under_onnx_runtime,
    written,
)

MLP = """(float[{0}3] obs) => (float[{0}2] action) {{
    centered = Sub(obs, mean)
    h = MatMul(centered, W0)
    biased = Add(h, b0)
    gate = Sigmoid(biased)
    swish = Mul(gate, biased)
    action = MatMul(swish, W1)
}}"""
WEIGHTS = {"mean": (3,), "W0": (3, 4), "b0": (4,), "W1": (4, 2)}

RECURRENT = """(float[{0}, 3] obs, float[2, {0}, 4] h) => (float[{0}, 4] y, float[2, {0}, 4] h_out) {{
    zero = Constant<value_ints = [0]>()
    x = Unsqueeze(obs, zero)
    h0, h1 = Split<axis = 0>(h)
    y0, last0 = GRU<hidden_size = 4, linear_before_reset = 1>(x, W0, R0, B0, , h0)
    y1, last1 = GRU<hidden_size = 4>(last0, W1, R1, B1, , h1)
    y = Squeeze(last1, zero)
    h_out = Concat<axis = 0>(last0, last1)
}}"""
GATES = {
    "W0": (1, 12, 3),
    "R0": (1, 12, 4),
    "B0": (1, 24),
    "W1": (1, 12, 4),
    "R1": (1, 12, 4),
    "B1": (1, 24),
}


@pytest.fixture
def load(tmp_path):
    """Writes a graph to `load.path`, and imports that."""

    def write_and_load(graph, opset=17, options=None, **weights):
        return netspec.load_onnx(
            written(tmp_path / "x.onnx", graph, opset, **weights), **options or {}
        )

    write_and_load.path = tmp_path / "x.onnx"
    return write_and_load


def by_hand(network, obs):
    mean, W0, b0, W1 = network.get_param_dict().values()
    h = (obs - mean) @ W0 + b0
    return h / (1 + np.exp(-h)) @ W1


@pytest.mark.parametrize("opset", [7, 11, 21])
@pytest.mark.parametrize(("batch", "rows"), [("N, ", (5,)), ("1, ", (1,)), ("6, ", (6,)), ("", ())])
def test_an_mlp_takes_any_number_of_rows_whatever_the_file_declares(load, batch, rows, opset):
    network = load(MLP.format(batch), opset, **WEIGHTS)
    assert_agrees(network, load.path, {"obs": normal(*rows, 3)})
    assert_close(network.predict(normal(7, 3)), by_hand(network, normal(7, 3)))
    assert kinds(network) == ["input", "op", "dense", "dense"]
    assert network.get_param_values(trainable=True).size == 12 + 4 + 8  # the mean stays as it is


def test_a_batch_size_that_is_written_into_a_reshape_is_no_limit(load):
    graph = "(float[6, 2, 2] x) => (float[6, 3] y) { flat = Reshape(x, shape) y = MatMul(flat, W) }"
    network = load(graph, shape=[6, -1], W=(4, 3))
    assert_close(network.predict(normal(5, 2, 2)), normal(5, 4) @ normal(4, 3, seed=1))


def test_a_file_that_declares_a_free_batch_but_runs_only_one_row_is_taken(load):
    graph = "(float[N, 4] x) => (float[N, 3] y) { flat = Reshape(x, shape) y = MatMul(flat, W) }"
    network = load(graph, shape=[1, 4], W=(4, 3))
    assert_close(network.predict(normal(5, 4)), normal(5, 4) @ normal(4, 3, seed=1))


@pytest.mark.parametrize("batch", ["N", "1", "2"])
def test_a_cell_s_state_keeps_its_batch_axis_in_second_place(load, batch):
    network = load(RECURRENT.format(batch), **GATES)
    assert kinds(network).count("gru_steps") == 2
    feeds = {"obs": normal(2, 3), "h": normal(2, 2, 4, seed=1)}
    assert_agrees(network, written(load.path, RECURRENT.format("N"), **GATES), feeds)
    with pytest.raises(NetspecError, match=r"expected 'h' of shape \[2, 'rows', 4\]"):
        network.predict({"obs": normal(3, 3), "h": normal(3, 2, 4)})


def test_the_network_is_an_ordinary_one(load, tmp_path):
    network = load(RECURRENT.format("1"), **GATES)
    feeds = {"obs": normal(5, 3), "h": normal(2, 5, 4, seed=1)}
    netspec.save(network, tmp_path / "saved")
    from_spec = netspec.from_yaml(network.to_yaml())
    from_spec.set_param_values(network.get_param_values())
    for twin in (pickle.loads(pickle.dumps(network)), netspec.load(tmp_path / "saved"), from_spec):
        assert_equal(twin.predict(feeds), network.predict(feeds))
        assert twin.interface == network.interface

    def loss(params):
        return netspec.ops.sum(network.predict_sym(feeds, params)["h_out"][1])

    params = network.get_param_values()
    expected = jax.grad(loss)(jax.numpy.asarray(params))
    assert_close(torch.func.grad(loss)(torch.tensor(params)), expected, 1e-4)
    with tf.GradientTape() as tape:
        variable = tf.Variable(params)
        value = loss(variable)
    assert_close(tape.gradient(value, variable), expected, 1e-4)
    with torch.no_grad():
        assert_close(netspec.to_torch(network)(feeds), network.predict(feeds))


def test_it_can_be_a_policy_s_mean_and_opens_without_onnx(load, tmp_path):
    network = load(MLP.format("1, "), **WEIGHTS)
    box = netspec.spaces.Box
    policy = netspec.policies.GaussianMLPPolicy(
        netspec.EnvSpec(box(-9, 9, (3,)), box(-99, 99, (2,))), mean_network=network
    )
    netspec.save(policy, tmp_path / "policy")
    code = """
        import sys
        sys.modules["onnx"] = None
        import netspec
        print(*netspec.load(sys.argv[1]).act([1, 2, 3], deterministic=True))
        try:
            netspec.load_onnx("x.onnx")
        except ImportError as error:
            print(error)
    """
    action, error = run_python(code, tmp_path / "policy").splitlines()
    assert_close(np.array(action.split(), float), by_hand(network, np.array([1, 2, 3])))
    assert "pip install onnx" in error


def test_images_stay_channels_last_between_convolutions(load):
    graph = """(uint8[N, 9, 9, 2] pixels) => (int64[N] choice) {
        floats = Cast<to = 1>(pixels)
        images = Transpose<perm = [0, 3, 1, 2]>(floats)
        scaled = Div(images, most)
        a = Conv<pads = [1, 0, 2, 1], dilations = [2, 1]>(scaled, W0, b0)
        b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = Conv<group = 2>(c, W1)
        flat = Flatten(d)
        q = Gemm<transB = 1>(flat, W2)
        choice = ArgMax<axis = 1, keepdims = 0>(q)
    }"""
    weights = {"W0": (4, 2, 3, 3), "b0": (4,), "W1": (2, 2, 2, 2), "W2": (5, 18)}
    network = load(graph, most=np.float32(255), **weights)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 9, 9, 2), np.uint8)
    assert_agrees(network, load.path, {"pixels": pixels})
    assert kinds(network).count("dimshuffle") == 1  # before the dense layer


def test_a_table_is_read_by_a_time_step_that_all_rows_share(load):
    graph = """(float[N, 2] obs, float[1] time) => (float[N, 2] y, float[1] version) {
        step = Cast<to = 7>(time)
        pose = Gather(table, step)
        y = Sub(obs, pose)
        version = Constant<value = float[1] {3}>()
    }"""
    network = load(graph, table=(10, 2))
    table = normal(10, 2)
    found = network.predict({"obs": np.zeros((3, 2)), "time": [7.9]})
    assert_close(found, {"y": -table[[7, 7, 7]], "version": np.full((3, 1), 3)})
    assert_close(
        network.predict({"obs": np.zeros((2, 2)), "time": [[1], [-1]]})["y"], -table[[1, 9]]
    )
    assert not network.param_layout(trainable=True)
    with pytest.raises(NetspecError, match="expected integers from 0 to 9, found 10"):
        network.predict({"obs": np.zeros((3, 2)), "time": [10]})


def test_weights_that_are_used_twice_stay_one(load):
    graph = """(float[N, 3] state, float[N, 3] goal) => (float[N, 4] y) {
        a = MatMul(state, W)
        b = MatMul(goal, W)
        y = Mul(a, b)
    }"""
    network = load(graph, W=(3, 4))
    network.set_param_values(np.arange(12))
    W = np.arange(12).reshape(3, 4)
    state, goal = normal(2, 5, 3)
    assert_close(network.predict({"state": state, "goal": goal}), (state @ W) * (goal @ W), 1e-4)


def test_random_outputs_are_left_out_and_named(load):
    graph = """(float[N, 2] obs, float[N, 2] unread) => (float[N, 2] drawn, float[N, 2] mean) {
        mean = Tanh(obs)
        noise = RandomNormalLike(unread)
        dead = my.Unknown(obs)
        drawn = Add(mean, noise)
    }"""
    network = load(graph)
    assert_close(network.predict(normal(3, 2)), np.tanh(normal(3, 2)))
    assert_close(network.predict({"obs": normal(3, 2), "unread": 0}), np.tanh(normal(3, 2)))
    assert "The output 'drawn' is left out: it is random." in network.summary()
    with pytest.raises(LoadError, match="'drawn' cannot be imported, since it is random"):
        load(graph, options={"outputs": ["mean", "drawn"]})
    with pytest.raises(LoadError, match="unknown output 'maen'; did you mean 'mean'"):
        load(graph, options={"outputs": "maen"})


def test_the_logits_of_a_file_that_only_draws_can_be_named(load):
    graph = "(float[N, 3] x) => (int32[N, 1] y) { logits = MatMul(x, W) y = Multinomial(logits) }"
    with pytest.raises(LoadError, match=r"give the outputs \['logits'\]"):
        load(graph, 9, W=(3, 4))
    network = load(graph, 9, {"outputs": ["logits"]}, W=(3, 4))
    assert_close(network.predict(np.eye(3)), normal(3, 4))


def test_a_reordering_of_joints_does_not_train_and_angles_are_covered(load):
    graph = "(float[N, 3] x) => (float[N, 3] y) { a = MatMul(x, P) b = Asin(a) y = Atan(b) }"
    network = load(graph, P=np.eye(3, dtype="f")[[2, 0, 1]])
    assert_agrees(network, load.path, {"x": np.float32([[-1, 0.3, 1]])})
    assert not network.param_layout(trainable=True)


def test_local_functions_branches_on_shapes_and_nodes_out_of_order(load):
    graph = """(float[N, 1, 3] x, float[3] W) => (float[N, 3] y) {
        y = my.Scaled(flat, W)
        length = Shape<start = 1, end = 2>(x)
        is_one = Equal(length, one)
        flat = If(is_one) <
            then_branch = a () => (squeezed) { squeezed = Squeeze(x, one) },
            else_branch = b () => (same) { same = Identity(x) }
        >
    }
    <domain: "my", opset_import: ["": 17]>
    Scaled (a, b) => (c) { c = Mul(a, b) }"""
    network = load(graph, W=(3,), one=[1])
    assert_close(network.predict(normal(4, 1, 3)), normal(4, 3) * normal(3))


class Remembering(torch.nn.Module):
    """A history through a convolution, then two LSTM layers, then a masked choice."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(2, 3, 2, padding=1)
        self.norm = torch.nn.BatchNorm1d(3)
        self.lstm = torch.nn.LSTM(6, 4, num_layers=2)
        self.head = torch.nn.Linear(4, 6)

    def forward(self, obs, mask, h, c):
        history = obs.clamp(-2, 2).view(obs.shape[0], 3, 2).transpose(1, 2)
        features = torch.nn.functional.avg_pool1d(self.norm(self.conv(history).relu()), 2)
        y, (h, c) = self.lstm(features.flatten(1)[None], (h, c))
        logits = self.head(y.squeeze(0)).masked_fill(mask < 0, -1e9).view(-1, 2, 3)
        return logits.softmax(-1), logits.argmax(-1), h, c


@pytest.mark.filterwarnings("ignore")  # of the exporter
@pytest.mark.parametrize(("opset", "rows"), [(9, 1), (11, 3), (13, 1), (17, 3)])
def test_what_pytorch_writes_in_each_opset(opset, rows, tmp_path):
    torch.manual_seed(0)
    names = {"input_names": ["obs", "mask", "h", "c"], "output_names": ["p", "a", "h2", "c2"]}

    def feeds(rows):
        arrays = [*normal(2, rows, 6), *normal(2, 2, rows, 4)]
        return dict(zip(names["input_names"], arrays, strict=True))

    module = Remembering().eval()
    example = tuple(map(torch.tensor, feeds(rows).values()))
    torch.onnx.export(module, example, tmp_path / "x", opset_version=opset, dynamo=False, **names)
    network = netspec.load_onnx(tmp_path / "x")
    assert_agrees(network, tmp_path / "x", feeds(rows))
    with torch.no_grad():
        expected = module(*map(torch.tensor, feeds(5).values()))
    assert_close(tuple(network.predict(feeds(5)).values()), expected)
    assert {"conv1d", "batch_norm", "lstm_steps", "dense"} < set(kinds(network))


def test_an_output_s_declared_shape_may_be_wrong(load):
    network = load("(float[N, 3] x) => (float[1, 7] y) { y = Relu(x) }", 11)
    assert_close(network.predict(normal(4, 3)), np.maximum(normal(4, 3), 0))


def test_a_given_shape_may_have_no_batch_axis(load):
    network = load("(float[3] x) => (float[3] y) { y = Relu(x) }", options={"shapes": {"x": [3]}})
    assert_close(network.predict(normal(4, 3)), np.maximum(normal(4, 3), 0))


def test_a_second_free_axis_needs_a_length(load):
    graph = "(float[time, batch, 3] x) => (float[batch, 3] y) { y = ReduceMean<axes = [0], keepdims = 0>(x) }"
    with pytest.raises(LoadError, match=r"several free axes; .* shapes=\{'x': \[8, None, 3\]\}"):
        load(graph)
    network = load(graph, options={"shapes": {"x": [4, None, 3]}})
    assert_agrees(network, load.path, {"x": normal(4, 5, 3)})
    with pytest.raises(LoadError, match="does not fit"):
        load(graph, options={"shapes": {"x": [4, None, 2]}})


def test_an_integer_that_float32_would_round_is_refused(load):
    network = load("(int64[N] x) => (int64[N] y) { y = Mul(x, x) }")
    assert network.predict([3, -4000]).tolist() == [9, 16_000_000]
    with pytest.raises(NetspecError, match=r"'y' holds NaN, or an integer of 2²⁴"):
        network.predict([5001])


def test_a_user_s_own_names_do_not_change_an_import(load):
    written(load.path, MLP.format("N, "), **WEIGHTS)
    code = """
        import sys, netspec
        netspec.register(lambda x: 0 * x, name="silu")
        netspec.register(lambda x, y: x, name="subtract")
        print(*netspec.load_onnx(sys.argv[1]).predict([1, 2, 3]))
    """
    expected = under_onnx_runtime(load.path, {"obs": np.float32([[1, 2, 3]])})["action"][0]
    assert_close(np.array(run_python(code, load.path).split(), float), expected)


@pytest.mark.parametrize(
    "path", sorted(ROOT.parent.glob("shared/peers/onnx/**/*.onnx")), ids=lambda path: path.stem
)
def test_a_published_policy_agrees_row_by_row(path):
    """The files are not part of the project, so this may skip."""
    if "unity" in path.name:
        with pytest.raises(LoadError, match="'discrete_actions' is left out, since it is random"):
            netspec.load_onnx(path)
        return
    network = netspec.load_onnx(path)
    ports = network.interface.inputs
    shapes = {port.name: [n if isinstance(n, int) else 1 for n in port.shape] for port in ports}
    runs = [{name: normal(*shape, seed=i) for name, shape in shapes.items()} for i in range(4)]
    join = np.stack if ports[0].batch_axis is None else np.concatenate
    expected = [under_onnx_runtime(path, feeds) for feeds in runs]
    feeds, expected = (tf.nest.map_structure(lambda *xs: join(xs), *x) for x in (runs, expected))
    assert_close(predictions(network, feeds), expected, 1e-4)
    assert network.interface.metadata == {x.key: x.value for x in onnx.load(path).metadata_props}


@pytest.mark.parametrize(("op", "expected"), [("Mod", 2_000_006 % 97), ("Div", 2_000_006 // 97)])
def test_a_division_does_not_hide_an_integer_that_was_rounded(op, expected, tmp_path):
    graph = f"(int64[N] x) => (int64[N] y) {{ a = Mul(x, k) y = {op}(a, m) }}"
    network = netspec.load_onnx(written(tmp_path / "x", graph, k=1_000_003, m=97))
    assert network.predict(np.array([2])).tolist() == [expected]
    with np.errstate(invalid="ignore"), pytest.raises(netspec.NetspecError, match="float32 would"):
        network.predict(np.array([1001]))
