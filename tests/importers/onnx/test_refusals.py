"""What cannot be imported is refused by name, before much time or memory is spent."""

import tracemalloc

import numpy as np
import onnx
import pytest

import netspec
from netspec import LoadError
from netspec.importers.onnx.operators import OPERATORS
from netspec.importers.onnx.tensors import activate
from tests.helpers import assert_close, normal
from tests.importers.onnx_files import written

DENSE = "(float[N, 30] x) => (float[N, 20] y) { h = MatMul(x, W) y = Tanh(h) }"


def refusal(path, **options):
    with pytest.raises(LoadError) as raised:
        netspec.load_onnx(path, **options)
    assert str(raised.value).startswith(str(path))
    return str(raised.value)


def test_every_operator_that_is_not_covered_is_in_one_message(tmp_path):
    graph = """(float[N, 1, 4] x) => (float[N, 1, 4] y) {
        [first] a = Asinh(x)
        [second] b = my.Special(a)
        [third] c = LpPool<kernel_shape = [1]>(b)
        [fourth] d = MaxPool<kernel_shape = [1], dilations = [2]>(x)
        y = Add(c, d)
    }"""
    assert refusal(written(tmp_path / "x", graph)).endswith(
        "not covered: Asinh (node 'first'); LpPool (node 'third'); "
        "MaxPool, with dilations (node 'fourth'); my.Special (node 'second')"
    )


def test_a_file_that_mixes_its_rows_is_refused(tmp_path):
    graph = "(float[N, 3] x) => (float[N, 3] y) { m = ReduceMean<axes = [0]>(x) y = Sub(x, m) }"
    assert "output 'y' differs from that of ONNX's" in refusal(written(tmp_path / "x", graph))


def test_a_wrong_translation_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", lambda x: 0.999 * activate(x, "tanh"))
    assert "differs" in refusal(written(tmp_path / "x", DENSE, W=(30, 20)))


def test_a_normalizer_with_a_tiny_variance_is_no_cause_to_refuse(tmp_path):
    graph = """(float[N, 30] x) => (float[N, 20] y) {
        z = Div(x, std) h = MatMul(z, W) y = Sin(h)
    }"""
    netspec.load_onnx(written(tmp_path / "x", graph, std=np.full(30, 1e-4, "f"), W=(30, 20)))


def test_files_that_are_no_sound_onnx(tmp_path):
    path = written(tmp_path / "x", DENSE, W=(30, 20))
    whole = path.read_bytes()
    for content, message in [
        (b"", "no ONNX file"),
        (whole[:-100], "damaged or cut short"),
        (b"<!DOCTYPE html>", "no ONNX file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ]:
        path.write_bytes(content)
        assert message in refusal(path)
    assert "No such file" in refusal(tmp_path / "missing")
    assert "nothing gives the tensor 'W'" in refusal(written(path, DENSE, 18))
    assert "MatMul, is not sound" in refusal(written(path, DENSE, W=(3, 20)))
    assert "('W',) hold NaN" in refusal(written(path, DENSE, W=np.full((30, 20), np.nan, "f")))
    assert "its opset is 6" in refusal(written(path, DENSE, 6, W=(30, 20)))
    assert "cycle" in refusal(written(path, "(float[N] x) => (float[N] y) { y = Add(x, y) }"))


def test_a_changed_byte_gives_a_network_or_a_load_error(tmp_path):
    graph = """(float[N, 1, 4] x) => (float[N, 2] y) {
        a = Conv<pads = [1, 0]>(x, K) b = Reshape(a, shape) y = Gemm<transB = 1>(b, W)
    }"""
    path = written(tmp_path / "x", graph, 11, K=(1, 1, 2), shape=[-1, 4], W=(2, 4))
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for place in rng.permutation(len(whole))[:150]:
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            netspec.load_onnx(path)
        except LoadError:
            refused += 1
    assert 50 < refused < 150


def test_damaged_names_and_shapes(tmp_path):
    path = written(tmp_path / "x", DENSE, 18, W=(30, 20))
    path.write_bytes(path.read_bytes().replace(b"Tanh", b"Ta\xffh"))
    assert "not UTF-8" in refusal(path)
    graph = "(float[4, 3] x) => (float[4, 3] y) { y = Reshape(x) }"
    assert "Reshape, is not sound" in refusal(written(path, graph, 18))
    model = onnx.load(written(path, graph.replace("(x)", "(x, s)"), 18, s=[4, 3]))
    model.graph.initializer[0].dims[0] = 5
    onnx.save(model, path)
    assert "its tensor 's' is damaged" in refusal(path)


def test_external_data_is_read_only_from_the_file_s_own_folder(tmp_path):
    (folder := tmp_path / "policy").mkdir()
    path = folder / "x.onnx"
    model = onnx.load(written(path, DENSE, W=(30, 20)))
    onnx.save(model, path, save_as_external_data=True, location="data")
    assert_close(netspec.load_onnx(path).predict(np.eye(30)), np.tanh(normal(30, 20)))
    assert "limit of 2,000 bytes" in refusal(path, max_bytes=2000)

    outside = (folder / "data").rename(tmp_path / "data")
    assert "'data', is missing" in refusal(path)
    (folder / "data").write_bytes(outside.read_bytes()[:99])
    assert "cut short" in refusal(path)
    (folder / "link").symlink_to(outside)
    for location in ("../data", str(outside), "link"):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        assert "outside the file's own folder" in refusal(path)


def test_a_few_nodes_cannot_become_ever_more_layers(tmp_path):
    nodes = " ".join(f"x{i + 1} = CumSum(x{i}, axis)" for i in range(200))
    graph = f"(float[N, 1000] x0) => (float[N, 1000] x200) {{ {nodes} }}"
    assert "it would take more than the limit" in refusal(written(tmp_path / "x", graph, axis=1))


def doubling_functions(depth):
    header = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    calls = [
        f"{header} F{i} (a) => (c) {{ b = my.F{i + 1}(a) c = my.F{i + 1}(b) }}"
        for i in range(depth)
    ]
    last = f"{header} F{depth} (a) => (c) {{ c = Neg(a) }}"
    return "\n".join(["(float[N] x) => (float[N] y) { y = my.F0(x) }", *calls, last])


@pytest.mark.parametrize(
    ("graph", "weights"),
    [
        (
            "(float[N] x) => (float[N] y) { c = ConstantOfShape(s) y = Add(x, c) }",
            {"s": [10**6] * 2},
        ),
        ("(float[N, 1] x) => (float[N, M] y) { y = Expand(x, s) }", {"s": [1, 10**11]}),
        ("(float[N, 1] x) => (float[N, M] y) { y = Expand(x, s) }", {"s": [1, 10**7]}),
        ("(float[N, 100000000000] x) => (float[N, M] y) { y = Relu(x) }", {}),
        ("(float[N, 1] x) => (float[N, M] y) { y = Pad(x, p) }", {"p": [0, 0, 0, 10**7]}),
        (
            "(float[N, 1, 999, 999] x) => (float[N, 1, H, W] y) { y = MaxPool<kernel_shape = [500, 500]>(x) }",
            {},
        ),
        (doubling_functions(40), {}),
        (
            "(float[N, 1, 999, 999] x) => (float[N, 1, H, W] y) { K = ConstantOfShape(s) y = Conv(x, K) }",
            {"s": [1, 1, 60, 60]},
        ),
        (
            """(float[N] x) => (float[N] y) {
                c = ConstantOfShape(s)
                e = Einsum<equation = "ab,ac,ad,bc,bd,cd->">(c, c, c, c, c, c)
                y = Add(x, e)
            }""",
            {"s": [999, 999]},
        ),
    ],
    ids=[
        "constant",
        "expand",
        "long expand",
        "input",
        "pad",
        "pool",
        "functions",
        "windows",
        "einsum",
    ],
)
def test_a_small_file_cannot_ask_for_much(graph, weights, tmp_path):
    path = written(tmp_path / "x", graph, **weights)
    tracemalloc.start()
    try:
        assert "more than the limit" in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
