"""What a group's members can share, and the errors for what they cannot."""

import jsonschema
import pytest
import yaml

import netspec
from netspec import Models, NetspecError, SpecError
from netspec.spaces import Box, Dict
from tests.helpers import assert_close, randomize
from tests.models.groups import SPEC, U, X


@pytest.fixture
def agent():
    return randomize(netspec.from_yaml(SPEC, seed=0))


def test_a_group_updates_each_normalizer_once_or_none():
    spec = yaml.safe_load(SPEC)
    for name in ("actor", "critic", "value"):
        spec["models"][name]["normalize_observations"] = True
    agent = netspec.build(spec)
    agent.update_normalizer(X)
    counts = {name: member.get_param_dict()["normalizer/count"] for name, member in agent.items()}
    assert counts == {"actor": 5, "critic": 5, "value": 5, "target": 0}

    spec["models"]["value"]["env_spec"] = "CartPole-v1"
    agent = netspec.build(spec)
    with pytest.raises(NetspecError, match="shape"):
        agent.update_normalizer(X)
    assert agent["actor"].get_param_dict()["normalizer/count"] == 0


def test_a_normalizer_is_shared_with_the_network_that_it_feeds():
    text = SPEC.replace("network: encoder,", "network: encoder, normalize_observations: true,")
    agent = netspec.from_yaml(text)
    agent["actor"].update_normalizer(X)
    assert_close(agent["critic"].get_param_dict()["normalizer/mean"], X.mean(0))
    assert_close(agent.get_param_dict()["encoder/normalizer/mean"], X.mean(0))
    assert not agent["target"].get_param_dict()["normalizer/mean"].any()
    assert_close(netspec.to_torch(agent)["critic"](X, U).detach(), agent["critic"].get_qval(X, U))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("sizes: [6]", "sizes: [-6]", 7, r"models\.critic\.hidden_sizes"),
        ("encoder, hidden_sizes: [6]", "encodr", 7, "critic.feature_network.*mean 'encoder'"),
        ("shared:\n", "shared:\n  spare: [flatten]\n", 4, "shared.spare: no member uses it"),
        ("  value:", "  encoder:", 8, "models.encoder: a shared network has this name"),
        ("  value:", "  trainable:", 8, "models.trainable: this name is to be a tag"),
        ("  value:", "  a/b:", 8, "a name of letters"),
        ("encoder, hidden_sizes: [4]", "encoder, heads: {value: 1}", 8, "models.value: .* tag"),
        ("copy_of: critic", "copy_of: critik", 9, "target.copy_of.*mean 'critic'"),
        ("copy_of: critic", "copy_of: encoder", 9, "target.copy_of.* is a shared network"),
        ("copy_of: critic", "target_of: critic", 9, "models.target: .*`copy_of`"),
        ("encoder, hidden_sizes: [6]", "[encoder, flatten]", 7, "must be the whole argument"),
        ("copy_of: critic", "copy_of: target", 9, "target.copy_of.*cycle"),
        ("copy_of: critic", "copy_of: critic, seed: 1", 9, "target.seed"),
        ("sizes: [6]", "sizes: [6], normalize_observations: true", 7, "`normalize_obs.*'actor'"),
        ("sizes: [6]", "sizes: [6], observation_clip: 5", 7, "`observation_clip` is 5.*give both"),
        ("sizes: [6]", "sizes: [6], env_spec: MountainCarContinuous-v0", 7, "fed alike"),
        ("sizes: [6]", "sizes: [6], param_tags: {'feat*': {trainable: false}}", 7, "only some"),
        ("{type: MLPValueFunction, hidden_sizes: [4]}", "{type: MLP, output_dim: 1}", 8, "shape"),
    ],
)
def test_an_error_names_the_member_and_the_line(old, new, line, message):
    with pytest.raises(SpecError, match=message) as error:
        netspec.from_yaml(SPEC.replace(old, new))
    assert error.value.line == line


def test_another_order_of_a_dict_is_refused():
    def value_on(keys):
        space = Dict({key: Box(-1, 1, (2,)) for key in keys})
        env_spec = netspec.EnvSpec(space, Box(-1, 1, (1,)))
        return {"type": "MLPValueFunction", "env_spec": env_spec, "feature_network": "trunk"}

    trunk = [{"type": "dense", "num_units": 2}]
    with pytest.raises(SpecError, match="fed alike"):
        Models({"one": value_on("ab"), "two": value_on("ba")}, shared={"trunk": trunk})


def test_the_limits():
    copies = {f"copy_{i}": {"copy_of": "first"} for i in range(1000)}
    with pytest.raises(SpecError, match="1,000 members"):
        Models({"first": {"type": "MLPValueFunction"}, **copies})


def test_the_schema(agent):
    validator = jsonschema.Draft202012Validator(netspec.json_schema())
    validator.validate(yaml.safe_load(SPEC))
    validator.validate(agent.to_spec())
    for old, new in [("hidden_sizes", "hiden"), ("copy_of: critic", "copy_of: critic, seed: 1")]:
        assert not validator.is_valid(yaml.safe_load(SPEC.replace(old, new)))
