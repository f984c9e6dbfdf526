"""An imported network's exports, against the original file under ONNX Runtime."""

import pickle
import re
import zlib

import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

import netspec
from netspec.cli import main
from tests.helpers import ROOT, assert_close, normal
from tests.importers.onnx_files import predictions, under_onnx_runtime, written
from tests.ship.shipping import joined, run_c

DENSE = "{ y = Gemm(x, W, b) }"
WEIGHTS = {
    "W": (3, 2),
    "b": (2,),
    "table": (4, 2),
    "version": np.float32([3]),
    "zero": [0],
    "order": [2, 0, 1],
    "gates": (1, 16, 3),
    "R": (1, 16, 4),
    "gru_gates": (1, 12, 3),
    "gru_R": (1, 12, 4),
}
GRAPHS = {
    "one_row": f"(float[1, 3] x) => (float[1, 2] y) {DENSE}",
    "five_rows": f"(float[5, 3] x) => (float[5, 2] y) {DENSE}",
    "free_rows": f"(float[n, 3] x) => (float[m, width] y) {DENSE}",
    "unnamed_rows": f"(float[?, 3] x) => (float[?, 2] y) {DENSE}",
    "no_batch_axis": "(float[3] x, float t) => (float[2] y, float s) "
    "{ h = MatMul(x, W) y = Mul(h, t) s = ReduceSum<keepdims = 0>(y) }",
    "squeezed": "(float[1, 3] x) => (float[2] y) { h = Gemm(x, W, b) y = Squeeze(h, zero) }",
    "shared_and_constant": "(float[n, 3] x, float[2] gain) => (float[n, 5] y, float[1] v) {"
    "h = MatMul(x, W) scaled = Mul(h, gain) y = Concat<axis = 1>(x, scaled) v = Identity(version) }",
    "passed_on_and_unread": "(float[n, 7] unread, float[n, 3] x, int64[n] step) "
    "=> (float[n, 2] y, float[n, 3] x, float[n, 2] twin, int64[n] same) "
    "{ y = Gemm(x, W, b) twin = Identity(y) same = Identity(step) }",
    "dtypes": "(double[n, 3] x, int32[n] i, bool[n, 2] legal, uint8[n, 2] pixels) "
    "=> (double[n, 2] y, int64[n] choice, bool[n, 2] above) { f = Cast<to = 1>(x) h = MatMul(f, W) "
    "e = Gather(table, i) p = Cast<to = 1>(pixels) s = Add(e, p) w = Where(legal, h, s) "
    "y = Cast<to = 11>(w) choice = ArgMax<axis = 1, keepdims = 0>(w) above = Greater(h, s) }",
    "taken_and_tied": "(float[n, 3] x) => (float[n, 2] y) { p = Gather<axis = 1>(x, order) "
    "f = Floor(p) g = Gemm(f, W, b) h = Gemm(x, W, b) s = Sign(g) y = Mul(s, h) }",
    "lstm": "(float[n, 3] x, float[1, n, 4] h, float[1, n, 4] c) "
    "=> (float[1, n, 4] h_out, float[1, n, 4] c_out) { xs = Unsqueeze(x, zero) "
    "ys, h_out, c_out = LSTM<hidden_size = 4>(xs, gates, R, , , h, c) }",
    "gru": "(float[2, 1, 3] xs, float[1, 1, 4] h) => (float[1, 1, 4] h_out) "
    "{ ys, h_out = GRU<hidden_size = 4>(xs, gru_gates, gru_R, , , h) }",
    "names": '(float[n, 3] "onnx::Gemm_0", float[n, 2] "*/ é ??/", float[n, 2] state) '
    '=> (float[n, 2] "53", float[n, 2] v0, float[n, 2] "a/b:0 /*") '
    '{ "53" = Gemm("onnx::Gemm_0", W, b) v0 = Add("53", "*/ é ??/") "a/b:0 /*" = Mul(v0, state) }',
}
METADATA = {"joints": "hip,knee", "spec": "theirs", "metadata": "theirs too"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Each graph's file, and its network."""
    folder = tmp_path_factory.mktemp("originals")
    pairs = {}
    for name, graph in GRAPHS.items():
        used = {key: value for key, value in WEIGHTS.items() if re.search(rf"\b{key}\b", graph)}
        path = written(folder / f"{name}.onnx", graph, **used)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, METADATA)
        onnx.save(model, path)
        pairs[name] = (path, netspec.load_onnx(path))
    return pairs


def feeds_for(path, free_rows=3):
    """Random arrays in the shapes and dtypes that a file declares."""
    feeds = {}
    for seed, info in enumerate(onnx.load(path).graph.input):
        tensor = info.type.tensor_type
        x = np.asarray(normal(*[dim.dim_value or free_rows for dim in tensor.shape.dim], seed=seed))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[info.name] = np.asarray(x if dtype.kind == "f" else x > 0, dtype)
    return feeds


def declared(path):
    model = onnx.load(path)
    sides = [[(x.name, x.type) for x in side] for side in (model.graph.input, model.graph.output)]
    return [*sides, list(model.metadata_props)]


def assert_takes_its_place(new, old):
    onnx.checker.check_model(new)
    assert declared(new) == declared(old)
    for rows in (1, 3):
        feeds = feeds_for(old, rows)
        assert_close(under_onnx_runtime(new, feeds), under_onnx_runtime(old, feeds), 1e-3)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_export_takes_the_original_s_place(name, originals, tmp_path, capsys):
    path, network = originals[name]
    netspec.export_onnx(pickle.loads(pickle.dumps(network)), tmp_path / "new.onnx")
    assert_takes_its_place(tmp_path / "new.onnx", path)

    netspec.save(network, tmp_path / "saved", {"steps": 3})
    command = ["export", str(tmp_path / "saved"), "-o", str(tmp_path / "new.onnx")]
    assert main(command) == 0
    assert_takes_its_place(tmp_path / "new.onnx", path)
    assert main([*command, "--batch-size", "4"]) == 0
    assert capsys.readouterr().out.count(", checked against NumPy") == 2


@pytest.mark.parametrize(
    "path", sorted(ROOT.parent.glob("shared/peers/onnx/**/*.onnx")), ids=lambda path: path.stem
)
def test_a_published_file_is_replaced(path, tmp_path):
    if path.stem == "unity_volleyball":
        pytest.skip("its only action is random, so it has no import")
    netspec.export_onnx(netspec.load_onnx(path), tmp_path / "new.onnx")
    assert_takes_its_place(tmp_path / "new.onnx", path)


@pytest.mark.parametrize("name", ["shared_and_constant", "lstm", "taken_and_tied"])
def test_new_values_are_exported(name, originals, tmp_path):
    path, network = originals[name]
    tuned = pickle.loads(pickle.dumps(network))
    tuned.set_param_values(network.get_param_values() + 0.3)
    netspec.export_onnx(tuned, tmp_path / "new.onnx")
    feeds = feeds_for(path)
    [(output, found), *_] = under_onnx_runtime(tmp_path / "new.onnx", feeds).items()
    assert_close(found, predictions(tuned, feeds)[output])
    assert not np.allclose(found, predictions(network, feeds)[output])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("no_batch_axis", {"x": (4, 3), "t": (4,), "y": (4, 2), "s": (4,)}),
        ("squeezed", {"x": (4, 3), "y": (4, 2)}),
        ("shared_and_constant", {"x": (4, 3), "gain": (2,), "y": (4, 5), "v": (1,)}),
        ("gru", {"xs": (2, 4, 3), "h": (1, 4, 4), "h_out": (1, 4, 4)}),
    ],
)
def test_a_batch_size_reaches_all_that_differs_by_row(name, shapes, originals, tmp_path):
    _, network = originals[name]
    netspec.export_onnx(network, tmp_path / "new.onnx", batch_size=4)
    feeds = feeds_for(tmp_path / "new.onnx")
    outputs = under_onnx_runtime(tmp_path / "new.onnx", feeds)
    assert {key: x.shape for key, x in (feeds | outputs).items()} == shapes
    [(output, found), *_] = outputs.items()
    assert_close(found, predictions(network, feeds)[output])


def test_what_is_passed_on_is_exact_and_is_renamed_on_both_sides(originals, tmp_path):
    path, network = originals["passed_on_and_unread"]
    netspec.export_onnx(network, tmp_path / "new.onnx", rename={"x": "obs"}, outputs=["same", "x"])
    feeds = feeds_for(path, 1) | {"step": np.array([2**40 + 1])}
    feeds["obs"] = feeds.pop("x")
    found = under_onnx_runtime(tmp_path / "new.onnx", feeds)
    assert list(found) == ["same", "obs"]
    assert found["same"].tolist() == [2**40 + 1]


def test_the_user_s_metadata_goes_beside_the_original_s(originals, tmp_path):
    netspec.export_onnx(originals["one_row"][1], tmp_path / "new.onnx", metadata={"steps": 3})
    found = {entry.key: entry.value for entry in onnx.load(tmp_path / "new.onnx").metadata_props}
    assert found.pop("netspec_metadata").replace(" ", "") == '{"steps":3}'
    assert found == METADATA


def test_a_random_output_stays_out(tmp_path):
    graph = """(float[n, 3] x) => (float[n, 2] drawn, float[n, 2] y)
        { y = MatMul(x, W) noise = RandomNormalLike(y) drawn = Add(y, noise) }"""
    network = netspec.load_onnx(written(tmp_path / "old.onnx", graph, W=(3, 2)))
    netspec.export_onnx(network, tmp_path / "new.onnx")
    assert list(under_onnx_runtime(tmp_path / "new.onnx", {"x": normal(2, 3)})) == ["y"]


def test_the_command_checks_a_table_that_a_float_indexes(tmp_path, capsys):
    graph = "(float[1, 1] t) => (float[1, 1, 2] y) { i = Cast<to = 7>(t) y = Gather(table, i) }"
    network = netspec.load_onnx(written(tmp_path / "old.onnx", graph, table=(1, 2)))
    netspec.save(network, tmp_path / "saved")
    for output in ("new.onnx", "new.h"):
        assert main(["export", str(tmp_path / "saved"), "-o", str(tmp_path / output)]) == 0
    assert capsys.readouterr().out.count(", checked against NumPy") == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("activation", ["ELU", "ReLU", "LeakyReLU", "SELU", "SiLU", "GELU", "Tanh"])
def test_an_mlp_has_no_more_operators_than_pytorch_wrote(activation, tmp_path):
    layers = [torch.nn.Linear(3, 4), getattr(torch.nn, activation)(), torch.nn.Linear(4, 2)]
    module = torch.nn.Sequential(*layers, torch.nn.LayerNorm(2))
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    torch.onnx.export(module, (torch.ones(1, 3),), old, opset_version=13, dynamo=False)
    netspec.export_onnx(netspec.load_onnx(old), new)
    assert_takes_its_place(new, old)
    theirs = [node.op_type for node in onnx.load(old).graph.node if node.op_type != "Constant"]
    assert len(onnx.load(new).graph.node) <= len(theirs)


def first_rows(ports, arrays):
    return [
        arrays[x.name] if x.batch_axis is None else np.take(arrays[x.name], 0, x.batch_axis)
        for x in ports
    ]


def test_a_header_has_one_row_of_each_array_in_order(originals, tmp_path):
    networks = {name: network for name, (_, network) in originals.items()}
    inputs = {}
    expected = {}
    for name, (path, network) in originals.items():
        feeds = feeds_for(path)
        inputs[name] = [joined(first_rows(network.interface.inputs, feeds))]
        outputs = first_rows(network.interface.outputs, under_onnx_runtime(path, feeds))
        expected[name] = joined([0, *outputs])[None]
    assert_close(run_c(tmp_path, networks, inputs), expected, 1e-3)

    comments = {name: (tmp_path / f"{name}.h").read_text().split("*/")[0] for name in networks}
    line = "from 7: c, reals of shape [1, 4]; one row of the original's float32 [1, rows, 4]"
    assert line in comments["lstm"]
    assert "from 2: choice, integers of shape []; one row of" in comments["dtypes"]
    assert "from 0: onnx::Gemm_0, " in comments["names"]
    assert "Memory: " in comments["names"]  # no name has ended the comment


def test_macros_give_the_place_of_each_of_several_arrays(tmp_path):
    graph = """(float[1, 3] x, float[1, 2] h) => (float[1, 2] y, float[1, 3] z)
        { y = Tanh(h)  z = Relu(x) }"""
    netspec.export_c(
        netspec.load_onnx(written(tmp_path / "old.onnx", graph)), tmp_path / "f.h", "f"
    )
    header = (tmp_path / "f.h").read_text()
    places = re.findall(r"#define F_(\w+)_OFFSET (\d+)\n#define F_\1_SIZE (\d+)", header)
    assert places == [
        ("INPUT_X", "0", "3"),
        ("INPUT_H", "3", "2"),
        ("OUTPUT_Y", "0", "2"),
        ("OUTPUT_Z", "2", "3"),
    ]
    assert "Call f_reset" not in header  # which would not clear a state that is an input


def test_a_vector_says_whether_it_fits_a_header_with_other_constants(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def export(scale, shift, *output):
        graph = "(float[1, 3] x) => (float[1, 2] y) { z = Gemm(x, W, b)  y = Mul(z, scale) }"
        path = written(tmp_path / "old.onnx", graph, W=(3, 2), b=(2,), scale=np.float32(scale))
        network = netspec.load_onnx(path)
        network.set_param_values(network.get_param_values() + shift)
        netspec.save(network, "saved")
        assert main(["export", "saved", "-o", *output]) == 0
        return network.get_param_values(), capsys.readouterr().out

    export(0.25, 0, "f.h", "--weights", "external", "--name", "f")
    [code] = re.findall(r"#define F_CODE_CRC32 (0x\w{8})UL", (tmp_path / "f.h").read_text())
    vector, printed = export(0.25, 1, "tuned.bin")
    assert f"CODE_CRC32: {code}" in printed
    assert np.fromfile("tuned.bin", "<f4").tolist() == vector.tolist()
    assert f"params_crc32: {zlib.crc32(vector):#010x}" in printed
    assert code not in export(0.5, 1, "rescaled.bin")[1]


def test_a_header_gives_no_nan(tmp_path, capsys):
    graph = "(float[1, 3] x) => (float[1, 3] y) { y = Sqrt(x) }"
    network = netspec.load_onnx(written(tmp_path / "old.onnx", graph))
    found = run_c(tmp_path, {"f": network}, {"f": [[1, 4, 9], [1, np.nan, 1], [-1, 1, 1]]})
    assert found["f"].tolist() == [[0, 1, 2, 3], [1, 1, 2, 3], [1, 1, 2, 3]]

    netspec.save(network, tmp_path / "saved")
    assert main(["export", str(tmp_path / "saved"), "-o", str(tmp_path / "new.h")]) == 0
    assert ", checked against NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["no_batch_axis", "passed_on_and_unread", "dtypes", "taken_and_tied", "lstm", "names"]
)
def test_a_saved_model_takes_and_gives_what_predict_does(name, originals, tmp_path):
    _, network = originals[name]
    netspec.export_onnx(network, tmp_path / "rows.onnx", batch_size=3)
    feeds = feeds_for(tmp_path / "rows.onnx")
    feeds = {key: np.float32(x) if x.dtype.kind == "f" else x for key, x in feeds.items()}
    expected = predictions(network, feeds)

    netspec.export_saved_model(network, tmp_path / "saved")
    served = tf.saved_model.load(str(tmp_path / "saved"))
    serve = served.signatures["serving_default"]
    keywords = ["onnx__Gemm_0", "x________", "state"] if name == "names" else feeds
    by_keyword = dict(zip(keywords, map(tf.constant, feeds.values()), strict=True))
    for outputs in (served.predict(*feeds.values()), serve(**by_keyword)):
        found = {key: outputs[key].numpy() for key in expected}
        assert_close(found, expected)
        assert [y.dtype for y in found.values()] == [y.dtype for y in expected.values()]


def test_a_saved_model_takes_names_that_python_or_tensorflow_would_not(tmp_path):
    graph = """(float[n] "in", float[n] self, float[n] A, float[n] a) => (float[n] y)
        { left = Sub("in", self) right = Sub(A, a) y = Div(left, right) }"""
    netspec.export_saved_model(
        netspec.load_onnx(written(tmp_path / "x", graph)), tmp_path / "saved"
    )
    served = tf.saved_model.load(str(tmp_path / "saved"))
    feeds = {"in_": 9.0, "self_": 1.0, "A": 5.0, "a_": 3.0}
    found = served.signatures["predict"](**{key: tf.constant([x]) for key, x in feeds.items()})
    assert found["y"].numpy().tolist() == [4]
