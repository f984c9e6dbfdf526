"""Specs as people write them, and the limits on them."""

import copy
import json
import pickle
import re
import tracemalloc

import jsonschema
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import netspec
from netspec import SpecError
from tests.helpers import ROOT
from tests.table import MODELS, dense, graph

CLEAN = """\
type: GaussianMLPPolicy
env_spec:
  observation_space: {type: box, low: -.inf, high: .inf, shape: [3]}
  action_space: {type: box, low: -1.0, high: 1.0, shape: [2]}
hidden_sizes: [64, 64]
hidden_nonlinearity: relu
output_nonlinearity: null
min_std: 0.000001
observation_clip: 1000000.0
adaptive_std: true
std_hidden_sizes: [64]
"""
EXPECTED = netspec.from_yaml(CLEAN).to_spec()
SPECS = sorted((ROOT / "examples/specs").glob("*.yaml"))


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        ("0.000001", "1e-6"), ("0.000001", "1E-06"), ("0.000001", "'1e-6'"), ("0.000001", ".000001"), ("1000000.0", "1.0e6"),
        ("1000000.0", "1_000_000"), (".inf", "inf"), (".inf", "Infinity"), ("-1.0", "\N{MINUS SIGN}1"), ("null", "None"),
        ("null", "none"), ("null", "~"), ("null", ""), ("[64, 64]", "(64, 64)"), ("[64, 64]", "!!python/tuple [64, 64]"),
        ("[64, 64]", "64, 64"), ("[64, 64]", "[064, 64.0]"), ("[64, 64]", "[&n 64, *n]"), ("[64]", "64"), ("[64]", "(64,)"),
        ("[3]", "(3,)"), ("relu", "ReLU"), ("relu", "tf.nn.relu"), ("GaussianMLPPolicy", "gaussian_mlp_policy"),
        ("type: box", "type: Box"), ("true", "Yes"), (": ", ":\xa0"), ("relu", "ｒｅｌｕ"), ("\n", "\r\n"), ("\n", "\r"), ("\n", "   # why\n"),
        ("type: G", "---\ntype: G"), ("[64]\n", "[64]\n---\n"),
        ("{type: box, low: -1.0,", "{<<: [{type: box, low: -1.0, high: 9}, {low: 5}],"),
    ],
)  # fmt: skip
def test_another_spelling_gives_the_same_model(clean, written):
    assert netspec.from_yaml(CLEAN.replace(clean, written)).to_spec() == EXPECTED


@pytest.mark.parametrize(
    "encoding",
    ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"],
)
def test_encodings(tmp_path, encoding):
    (tmp_path / "spec").write_bytes(("# größer\n" + CLEAN).replace("\n", "\r\n").encode(encoding))
    assert netspec.build(tmp_path / "spec").to_spec() == EXPECTED


def test_json_and_any_mapping():
    loaded = yaml.safe_load(CLEAN.replace("0.000001", "1e-6"))
    assert loaded["min_std"] == "1e-6"  # so PyYAML's own loader is as it was
    scalars = {
        "hidden_sizes": np.array([64, 64]),
        "std_hidden_sizes": [np.int8(64)],
        "min_std": np.float32(1e-6),
        "adaptive_std": np.True_,
    }
    for mapping in (loaded, OmegaConf.create(CLEAN), loaded | scalars):
        assert netspec.build(mapping).to_spec() == EXPECTED
    for options in ({"indent": "\t"}, {"separators": (",", ":")}):
        assert netspec.from_yaml(
            json.dumps(EXPECTED | {"name": "🙂"}, **options)
        ).to_spec() == EXPECTED | {"name": "🙂"}


@pytest.mark.parametrize("name", ["on", "1", "007", "1e3", "слой", "層 一"])
def test_names_stay_as_written(name):
    text = f"type: Network\nlayers: [{{type: input, name: {name}, shape: (None, 2)}}, {{type: param, incoming: {name}, num_units: 1}}]"
    assert netspec.from_yaml(text).input_layer.name == name


@settings(max_examples=150)
@given(
    st.text(min_size=1, max_size=6).filter(
        lambda name: name.strip().lower() not in ("none", "null")
    )
)
def test_any_name_survives_yaml(name):
    spec = netspec.MLP(1, name=name, hidden_sizes=[]).to_spec()
    assert netspec.from_yaml(netspec.build(spec).to_yaml()).to_spec() == spec


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CLEAN + "min_std: 1", 12, "repeated; it first stands on line 8"),
        (CLEAN.replace("  action", "\taction"), 4, "tab"),
        ("", 1, "empty"),
        ("# nothing\n", 1, "empty"),
        (CLEAN + "---\n" + CLEAN, 13, "several documents"),
        (
            CLEAN.replace("relu", "!!python/name:os.system"),
            6,
            "tag '!!python/name:os.system' is not allowed",
        ),
        (CLEAN.replace("[64, 64]", "!!python/object/apply:os.system [ls]"), 5, "not allowed"),
        (CLEAN.replace("0.000001", "0,001"), 8, "decimal point and no comma"),
        (CLEAN.replace("-1.0", "-1,5"), 4, "decimal comma"),
        (CLEAN.replace("[64]", "64,5"), 11, "no comma"),
        (CLEAN.replace("[64]", "true"), 11, "positive integer, found True"),
        (CLEAN.replace("[64]", "[64.5]"), 11, "positive integer, found 64.5"),
        (CLEAN + "init_std: -1", 12, "positive number, found -1"),
        (CLEAN.replace("0.000001", "-1e-6"), 8, "0 or more"),
        (CLEAN + "seed: 1:30", 12, "found '1:30'"),
        (CLEAN + "name: caf\ufffd", 12, "save the file as UTF-8"),
        ("- a", 1, "expected a mapping"),
    ],
)
def test_a_doubtful_file_is_refused_with_line_and_cause(text, line, cause):
    with pytest.raises(SpecError, match=f"^line {line}: .*{re.escape(cause)}"):
        netspec.from_yaml(text)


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


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2.5,
    10**30,
    2**62,
    float("nan"),
    float("inf"),
    1e-320,
    "",
    "x",
    "1e9",
    "relu",
    "dense",
    "(",
    [],
    [[]],
    [None],
    [1, [2]],
    [2**62] * 3,
    {},
    {"type": None},
    {"type": "dense"},
    {1: 2},
    [{}],
    b"x",
]


def places(data):
    for key in (
        data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    ):
        yield data, key
        yield from places(data[key])


FULL_SPECS = [netspec.build(spec).to_spec() for spec in MODELS.values()]


def test_a_mutated_spec_builds_or_raises_a_spec_error():
    rng, built = np.random.default_rng(0), 0
    for _ in range(6000):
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
    assert 100 < built < 3000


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


VALIDATOR = jsonschema.Draft202012Validator(netspec.json_schema())


def test_every_example_and_every_full_spec_validates_against_the_schema():
    VALIDATOR.check_schema(VALIDATOR.schema)
    for spec in [*(yaml.safe_load(path.read_text()) for path in SPECS), *FULL_SPECS]:
        assert [error.message for error in VALIDATOR.iter_errors(spec)] == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"type": "Nope"},
        {"hiden_sizes": 1},
        {"hidden_sizes": [0]},
        {"init_std": "big"},
        {"feature_network": [{"type": "dense"}]},
    ],
)
def test_the_schema_refuses_mistakes(wrong):
    assert not VALIDATOR.is_valid(EXPECTED | wrong)
