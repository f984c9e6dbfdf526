"""Each model of the table is an ordinary model as a member of a group, and a group is a model too."""

import numpy as np
import pytest
import tensorflow as tf
import yaml

import netspec
from tests.calls import inputs_for, outputs, outputs_sym
from tests.conformance.checks import COPIES, POLICY_CHECKS
from tests.frameworks import run_on
from tests.helpers import assert_close, assert_equal, randomize
from tests.table import MODELS, POLICIES, dense


def group_of(name):
    """The row behind another model, so that its offsets differ, with a twin on the same networks."""
    spec = dict(MODELS[name])
    shared = {}
    if spec.get("feature_network"):
        shared["trunk"] = spec["feature_network"]
        spec["feature_network"] = "trunk"
    first = {"type": "Network", "layers": [{"type": "input", "shape": [None, 2]}, dense(1)]}
    models = {"first": first, "twin": spec, "member": spec, "copy": {"copy_of": "member"}}
    return randomize(netspec.Models(models, shared=shared, seed=0))


def outputs_of_all(group):
    return {name: outputs(member) for name, member in group.items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_member_computes_what_the_model_does_alone(name, tmp_path):
    group = group_of(name)
    member = group["member"]
    alone = netspec.build(MODELS[name])
    alone.set_param_values(member.get_param_values())
    expected = outputs(alone)
    assert_equal(outputs(member), expected)
    netspec.save(member, tmp_path / "member")
    assert_equal(outputs(netspec.load(tmp_path / "member")), expected)

    inputs = inputs_for(member)
    params = group.get_param_values()
    randomize(group, seed=1)
    found = run_on("torch", lambda params: outputs_sym(member, inputs, params), params)
    assert_close(tf.nest.flatten(found), tf.nest.flatten(expected))


@pytest.mark.parametrize("name", list(MODELS)[::4])
def test_a_group_survives_every_copy_and_file(name, tmp_path):
    group = group_of(name)
    expected = outputs_of_all(group)
    netspec.save(group, tmp_path / "group")
    twins = [netspec.load(tmp_path / "group"), *(copy(group) for copy in COPIES.values())]
    rebuilt = netspec.from_yaml(group.to_yaml())
    assert rebuilt.to_spec() == group.to_spec() == yaml.safe_load(group.to_yaml())
    rebuilt.set_param_values(group.get_param_values())
    for twin in [*twins, rebuilt]:
        assert twin.param_layout() == group.param_layout()
        assert_equal(outputs_of_all(twin), expected)
        twin.set_param_values(np.ones_like(twin.get_param_values()))
        assert all((member.get_param_values() == 1).all() for _, member in twin.items())
    assert_equal(outputs_of_all(group), expected)


@pytest.mark.parametrize("name", list(POLICIES)[::3])
@pytest.mark.parametrize("check", POLICY_CHECKS)
def test_a_member_acts(name, check):
    check(lambda: group_of(name)["member"])
