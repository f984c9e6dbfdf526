"""The specs in `examples/specs`."""

import pytest

import netspec
from tests.helpers import ROOT


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples/specs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_example_spec_builds(path):
    model = netspec.build(path)
    assert netspec.build(model.to_spec()).param_layout() == model.param_layout()


def test_there_is_an_example_spec_for_each_model():
    types = {netspec.read_spec(path)["type"] for path in (ROOT / "examples/specs").glob("*.yaml")}
    names = {
        name
        for module in (netspec.networks, netspec.policies, netspec.q_functions, netspec.regressors)
        for name in module.__all__
    }
    bases = {"Critic", "Policy", "QFunction", "Regressor"}
    assert names - types == bases | {"FitResult", "Population"}
