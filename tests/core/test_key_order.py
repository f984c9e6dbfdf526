"""No tool that reorders a mapping's keys changes a model."""

import json

import jsonschema
import numpy as np
import pytest
import yaml

import netspec
from netspec import EnvSpec, SpecError
from netspec.policies import GaussianMLPPolicy
from netspec.spaces import Box, Dict, Tuple
from tests.helpers import BOX, assert_equal, randomize

ONE = Box(-1, 1, (1,))
TWO = Box(-1, 1, (2,))
OBSERVATION = {"z": np.ones(1), "a": ({"y": np.array([2.0]), "b": np.array([3.0, 4.0])},)}


def env_spec(order):
    inner = Dict(dict([("y", ONE), ("b", TWO)][::order]))
    return EnvSpec(Dict(dict([("z", ONE), ("a", Tuple([inner]))][::order])), BOX.action_space)


def backwards(data):
    if isinstance(data, dict):
        return {key: backwards(value) for key, value in reversed(data.items())}
    return [backwards(value) for value in data] if isinstance(data, list) else data


every_tool = pytest.mark.parametrize(
    "tool",
    [
        lambda spec: yaml.safe_load(yaml.safe_dump(spec)),
        lambda x: json.loads(json.dumps(x, sort_keys=True)),
        backwards,
    ],
    ids=["yaml", "json", "backwards"],
)


def policy_of(order=1):
    return randomize(
        GaussianMLPPolicy(env_spec(order), heads=dict([("value", 1), ("cost", 1)][::order]))
    )


@every_tool
def test_a_policy(tool):
    policy = policy_of()
    twin = netspec.build(tool(policy.to_spec()))
    twin.set_param_values(policy.get_param_values())
    assert twin.param_layout() == policy.param_layout()
    assert_equal(twin.act(OBSERVATION, True), policy.act(OBSERVATION, True))


def test_the_schema_takes_a_stated_order():
    jsonschema.Draft202012Validator(netspec.json_schema()).validate(policy_of().to_spec())


@netspec.register
class Tasks(netspec.Serializable):
    def __init__(self, sizes, **more):
        self.seen = repr((sizes, more))


@every_tool
def test_a_user_s_mappings_and_keywords(tool):
    tasks = Tasks({"walk": [{"type": 1, "b": 2}], "run": 2}, z=1, a=2)
    assert netspec.build(tool(tasks.to_spec())).seen == tasks.seen


def test_without_a_stated_order_or_with_other_keys_a_mapping_is_taken_as_written():
    spec = policy_of().to_spec()
    assert spec["key_order"] == {"heads": ["value", "cost"]}
    for changes, last in [
        ({"key_order": None, "heads": {"cost": 1, "value": 1}}, "value"),
        ({"heads": {"x": 1, "value": 1, "cost": 1}}, "cost"),
    ]:
        assert netspec.build(spec | changes).param_layout()[-1].name == f"{last}/b"
    with pytest.raises(SpecError, match="key_order: expected the keys of each mapping as a list"):
        netspec.build(spec, key_order=["value"])


def test_a_clone_with_the_keys_in_another_order_acts_the_same():
    policy = policy_of()
    twin = policy.clone(env_spec=env_spec(-1), heads={"cost": 1, "value": 1})
    assert_equal(twin.act(OBSERVATION, True), policy.act(OBSERVATION, True))
    assert_equal(twin.head("value", np.ones((1, 4))), policy.head("value", np.ones((1, 4))))


class Agent(netspec.Serializable):
    def __init__(self, env_spec):
        self.policy = GaussianMLPPolicy(env_spec)


def test_or_is_refused():
    with pytest.raises(SpecError, match="the part 'a' of the observation would move"):
        Agent(env_spec(1)).clone(env_spec=env_spec(-1))
    with pytest.raises(SpecError, match="the part 'z' of the observation would move"):
        policy_of().clone(
            env_spec=EnvSpec(Dict({"other": Box(-1, 1, (3,)), "z": ONE}), BOX.action_space)
        )
