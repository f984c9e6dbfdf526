"""Blocks, against the same layers written out."""

import jsonschema
import numpy as np
import pytest

import netspec
from netspec.core.errors import SpecError
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.table import MODELS, dense, graph


def block(*layers, **options):
    return {"type": "block", "layers": list(layers), **options}


def test_nested_blocks_equal_their_formula():
    inner = block(dense(3, name="d", nonlinearity="tanh"), name="in", repeat=2)
    spec = graph(
        [3],
        block(
            inner, {"type": "product", "incoming": ["in", "x"]}, name="b", repeat=2, residual=True
        ),
    )
    network = randomize(netspec.build(spec | {"outputs": ["b", "x"]}))
    x = normal(5, 3)
    params = network.get_param_dict()
    y = x
    for i in range(2):
        h = y
        for j in range(2):
            h = np.tanh(h @ params[f"b/{i}/in/{j}/d/W"] + params[f"b/{i}/in/{j}/d/b"])
        y = y + h * x
    assert len(params) == 8
    assert_close(network.predict(x), {"b": y, "x": x})
    assert_close(network.get_output("b", x), y)
    assert [layer["type"] for layer in network.to_spec()["layers"]] == ["input", "block"]


def test_a_block_draws_what_its_layers_would_and_passes_on_its_tags():
    spec = graph([3], block(dense(3), repeat=2, tags={"trainable": False}))
    network = netspec.build(spec, seed=0)
    flat = netspec.build(graph([3], dense(3), dense(3)), seed=0)
    assert_equal(network.get_param_values(), flat.get_param_values())
    assert network.get_param_values(trainable=True).size == 0


def test_a_policy_takes_a_built_network_that_ends_in_a_block():
    network = randomize(netspec.build(graph([4], block(dense(2, nonlinearity="softmax")))))
    policy = netspec.policies.CategoricalMLPPolicy("CartPole-v1", prob_network=network)
    x = normal(3, 4)
    assert_close(policy.dist_info(x)["prob"], network.predict(x))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("{type: dense, num_units: 0}", "line 8: .*num_units"),
        ("{type: attention, num_heads: 3}", "line 8: .*does not divide"),
        ("{type: attention, incoming: [input, x]}", r"line 8: .*a mask of shape \(None, 5\)"),
        ("{type: reduce, incoming: [input, nope]}", "line 8: .*unknown layer 'nope'"),
        ("{type: dense, num_units: 4}", "line 6: .*residual: .*equal shapes"),
        ("{type: dense, num_units: 4, num_leading_axes: 3}", "line 8: .*leaves no axis"),
        ("{type: input}", "line 8: .*no input layer"),
        ("{type: layer_norm, incoming: b}", "line 8: .*cycle"),
        ("{type: block, layers: []}", "line 8: .*at least one layer"),
        ("{type: block, repeat: 1000000000000, layers: [layer_norm]}", "line 8: .*limit of 10,000"),
        ("{type: block, repeat: 9999, layers: [layer_norm]}", "line 4: .*limit of 10,000"),
        ("{type: conv1d, num_filters: 4, filter_size: 6}", "line 8: .*does not fit"),
        ("{type: rescale, scale: [1, 2]}", "line 8: .*does not broadcast"),
        ("{type: clip, low: 1, high: 0}", "line 8: .*no number lies between"),
        ("{type: nonlinearity, slope: 0.1}", "line 8: .*only for"),
    ],
)
def test_an_error_gives_the_line(layer, message):
    text = f"""type: Network
layers:
  - {{type: input, name: x, shape: [null, 5, 4]}}
  - type: block
    name: b
    residual: true
    layers:
      - {layer}
"""
    with pytest.raises(SpecError, match=message):
        netspec.from_yaml(text)


def test_the_schema_looks_inside_a_block():
    validator = jsonschema.Draft202012Validator(netspec.json_schema())
    validator.validate(MODELS["block_masked_attention"])
    assert not validator.is_valid(
        graph([3], {"type": "block", "layers": [{"type": "attention", "heads": 2}]})
    )
