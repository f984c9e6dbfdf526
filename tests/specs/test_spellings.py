"""Specs as people write them."""

import json
import re

import numpy as np
import pytest
import yaml
from omegaconf import OmegaConf

import netspec
from netspec import SpecError
from tests.specs.samples import CLEAN, EXPECTED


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
