"""Graphs of layer specs that are random, wrong or long."""

import pickle
import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import netspec
from netspec import SpecError
from tests.helpers import assert_close, assert_equal, normal
from tests.table import dense, graph

pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))
pads = st.sampled_from(["SAME", "VALID"])
image_shapes = st.tuples(st.integers(1, 8), st.integers(1, 8), st.integers(1, 3))


@st.composite
def graphs(draw):
    spec = graph(draw(image_shapes))
    for i in range(draw(st.integers(1, 6))):
        names = [layer["name"] for layer in spec["layers"]]
        window = {"stride": draw(pairs), "pad": draw(pads)}
        filters = {
            "num_filters": draw(st.integers(1, 3)),
            "filter_size": draw(pairs),
            "weight_normalization": draw(st.booleans()),
        }
        choices = [
            dense(
                draw(st.integers(1, 4)),
                nonlinearity=draw(st.sampled_from([None, "gelu", "softmax"])),
            ),
            *({"type": kind, **filters, **window} for kind in ("conv2d", "transposed_conv2d")),
            *(
                {"type": kind, "pool_size": draw(pairs), **window}
                for kind in ("max_pool2d", "avg_pool2d")
            ),
            *({"type": kind, "num_units": 2} for kind in ("gru", "lstm", "param")),
            *(
                {"type": kind, "incoming": [names[-1], draw(st.sampled_from(names))]}
                for kind in ("concat", "sum", "product")
            ),
            *({"type": kind} for kind in ("flatten", "spatial_softmax", "batch_norm", "dropout")),
            {
                "type": "slice",
                "start": draw(st.integers(-2, 1)),
                "step": 2,
                "axis": draw(st.integers(1, 3)),
            },
            {"type": "dimshuffle", "pattern": [0, *draw(st.permutations([1, 2, 3]))]},
            {"type": "reshape", "shape": [1, -1, 1]},
        ]
        layer = {
            "incoming": draw(st.sampled_from(names)),
            **draw(st.sampled_from(choices)),
            "name": f"l{i}",
        }
        longer = spec | {"layers": [*spec["layers"], layer], "outputs": [*names, f"l{i}"]}
        try:
            netspec.build(longer)
        except SpecError:
            continue
        spec = longer
    assume("outputs" in spec)
    return spec


@settings(max_examples=100)
@given(graphs())
def test_random_graphs(spec):
    network = netspec.build(spec, seed=0)
    leading = (2, 3) if network.recurrent else (2,)
    x = normal(*leading, *network.input_layer.shape[1:])
    outputs = network.predict(x)
    assert {name: y.shape for name, y in outputs.items()} == {
        layer.name: leading + layer.output_shape[1:] for layer in network.layers
    }
    assert_close(network.predict_sym(x, network.get_param_values()), outputs, 1e-4)
    twin = netspec.from_yaml(network.to_yaml())
    assert twin.to_spec() == network.to_spec()
    assert_equal(twin.predict(x), outputs)


@pytest.mark.parametrize(
    ("layers", "line", "message"),
    [
        (
            ["{type: sum, name: a, incoming: [x, b]}", "{type: dense, name: b, num_units: 3}"],
            4,
            "cycle: 'a' <- 'b' <- 'a'",
        ),
        (["{type: dense, num_units: 2, incoming: xx}"], 4, "unknown layer 'xx'; did you mean 'x'"),
        (["{type: dense, name: a, num_units: 2}"] * 2, 5, "two layers are named 'a'"),
        (
            ["{type: dense, name: a, num_units: 2}", "{type: dense, incoming: x, num_units: 2}"],
            4,
            "'a' feeds nothing",
        ),
        (
            ["{type: dense, name: a, num_units: 2}", "{type: product, name: p, incoming: [x, a]}"],
            5,
            r"'p'.*\(None, 3\) from 'x' and \(None, 2\) from 'a'",
        ),
        (
            ["{type: conv2d, name: c, num_filters: 1, filter_size: 2}"],
            4,
            r"'c': expected images.*\(None, 3\)",
        ),
        (
            ["{type: reshape, shape: [1, 3, 1]}", "{type: max_pool2d, name: p}"],
            5,
            r"'p': a window of \(2, 2\).*\(None, 1, 3, 1\)",
        ),
        (["{type: dense, num_units: 2, incoming: [x, x]}"], 4, "expected one layer"),
    ],
)
def test_a_wrong_graph_is_refused_when_read(layers, line, message):
    text = "type: Network\nlayers:\n" + "".join(
        f"- {layer}\n" for layer in ["{type: input, name: x, shape: [null, 3]}", *layers]
    )
    with pytest.raises(SpecError, match=f"line {line}: .*{message}"):
        netspec.from_yaml(text)


def test_the_work_for_a_chain_is_proportional_to_its_length():
    def calls(length):
        count = 0

        def counter(*args):
            nonlocal count
            count += 1

        sys.setprofile(counter)
        try:
            network = netspec.build(graph([1], *[dense(1, W=1, b=1)] * length))
            output = pickle.loads(pickle.dumps(network)).predict([0])
        finally:
            sys.setprofile(None)
        assert output == length
        return count

    assert calls(1200) < 10.5 * calls(120)  # the longer is beyond Python's limit on recursion
