"""A spec that is damaged at random builds, or raises a `SpecError`."""

import copy
import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import netspec
from netspec import SpecError
from tests.helpers import ROOT
from tests.specs.samples import CLEAN, FULL_SPECS

ODD = [
    *(None, True, -1, 0, 1, 2.5, 10**30, 2**62, float("nan"), float("inf"), 1e-320),
    *("", "x", "1e9", "relu", "dense", "("),
    *([], [[]], [None], [1, [2]], [2**62] * 3),
    *({}, {"type": None}, {"type": "dense"}, {1: 2}, [{}], b"x"),
]


def places(data):
    """Each list or dict in nested data, with each of its keys."""
    if not isinstance(data, dict | list):
        return
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        yield from places(data[key])


def test_a_mutated_spec_builds_or_raises_a_spec_error():
    rng = np.random.default_rng(0)
    built = 0
    for _ in range(2000):
        spec = copy.deepcopy(FULL_SPECS[rng.integers(len(FULL_SPECS))])
        spots = list(places(spec))
        (holder, key), (other, other_key) = (spots[i] for i in rng.integers(len(spots), size=2))
        holder[key] = copy.deepcopy(
            ODD[rng.integers(len(ODD))] if rng.random() < 0.7 else other[other_key]
        )
        if rng.random() < 0.1:
            del holder[key]
        try:
            model = netspec.build(spec, max_params=10_000)
        except SpecError:
            continue
        built += 1
        assert (
            netspec.build(pickle.loads(pickle.dumps(model)).to_spec()).to_spec() == model.to_spec()
        )
    assert 100 < built < 1000


@settings(max_examples=400)
@given(
    st.sampled_from([CLEAN, (ROOT / "examples/specs/conv_lstm.yaml").read_text()]),
    st.integers(0, 999),
    st.integers(0, 3),
    st.text("[]{}:,-&*!|>'\"%@`#? \n\t\\09.eé\0", max_size=4),
)
def test_mutated_text_builds_or_raises_a_spec_error_with_a_line(text, position, cut, inserted):
    position %= len(text)
    try:
        assert netspec.from_yaml(text[:position] + inserted + text[position + cut :]).param_layout()
    except SpecError as error:
        assert error.line >= 1
