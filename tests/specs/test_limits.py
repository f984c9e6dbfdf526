"""A spec that asks for too much is refused before the work is done."""

import tracemalloc

import pytest
import yaml

import netspec
from netspec import SpecError
from tests.specs.samples import CLEAN
from tests.table import dense, graph

BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(30)
)


ITSELF = {"type": "MLP"}


ITSELF["output_dim"] = [ITSELF]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (BOMB, "aliases expand"),
        (yaml.safe_load(BOMB), "aliases expand"),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40)),
            "aliases expand",
        ),
        ("a: &a [*a]", "no anchor that ends before it"),
        (ITSELF, "contains itself"),
        ("a: " + "[" * 100_000, "deeper than the limit"),
        (CLEAN + "#" * (5 << 20), "larger than the limit"),
        (CLEAN + "name: [" + "1," * (5 << 20), "larger than the limit"),
        (CLEAN.replace("[64, 64]", "[1000000, 1000000]"), "parameters, above the limit"),
        (CLEAN.replace("[3]", "[1000000, 1000000]"), "parameters, above the limit"),
        (CLEAN.replace("[64, 64]", str([1] * 20_000)), "limit of 10,000 layers"),
        ("type: Network\nlayers:\n" + "- {type: flatten}\n" * 200_000, "limit of 10,000 layers"),
        (graph([1], *[dense(1)] * 10_001), "limit of 10,000 layers"),
    ],
    ids=range(13),
)
def test_past_a_limit_is_refused_in_little_memory(spec, cause):
    tracemalloc.start()
    try:
        with pytest.raises(SpecError, match=cause):
            (netspec.from_yaml if isinstance(spec, str) else netspec.build)(spec)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_caller_can_raise_the_parameter_limit():
    assert (
        "1,000,008,000,003 trainable"
        in netspec.build(
            {"type": "MLP", "input_shape": 3, "output_dim": 3, "hidden_sizes": [10**6] * 2},
            max_params=10**13,
        ).summary()
    )
