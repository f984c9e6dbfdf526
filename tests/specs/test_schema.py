"""The JSON Schema takes what builds, and refuses mistakes."""

import jsonschema
import pytest
import yaml

import netspec
from tests.helpers import ROOT
from tests.specs.samples import EXPECTED, FULL_SPECS

SPECS = sorted((ROOT / "examples/specs").glob("*.yaml"))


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
