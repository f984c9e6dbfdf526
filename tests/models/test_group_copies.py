"""Copies and files of a group, and of its members, keep their sharing."""

import copy
import pickle
import threading

import pytest
import yaml
from safetensors.numpy import load_file

import netspec
from netspec import Models, NetspecError, SpecError
from tests.helpers import assert_close, assert_equal, randomize
from tests.models.groups import (
    SPEC,
    U,
    W,
    X,
    alone,
    assert_shared,
)


@pytest.fixture
def agent():
    return randomize(netspec.from_yaml(SPEC, seed=0))


@netspec.register
class GroupTrainer(netspec.Serializable):
    def __init__(self):
        self.agent = netspec.from_yaml(SPEC)
        self.actor = self.agent["actor"]
        self.lock = threading.Lock()  # so that a copy runs this constructor again


@netspec.register
class GroupHolder(netspec.Serializable):
    def __init__(self, actor, agent):
        self.actor = actor
        self.agent = agent


def through_a_file(model, tmp_path):
    netspec.save(model, tmp_path / "file")
    return netspec.load(tmp_path / "file")


WAYS = {
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "file": through_a_file,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_object_that_holds_the_group_and_a_member(agent, way, tmp_path):
    for holder in (GroupTrainer(), GroupHolder(agent["actor"], agent)):
        values = randomize(holder.agent).get_param_values()
        twin = WAYS[way](holder, tmp_path)
        assert twin.actor is twin.agent["actor"]
        assert_equal(twin.agent.get_param_values(), values)
        assert_shared(twin.actor, twin.agent["critic"])
        assert_equal(holder.agent.get_param_values(), values)


def test_members_without_their_group(agent, tmp_path):
    pair = GroupHolder(agent["actor"], agent["critic"])
    twin = pickle.loads(pickle.dumps(pair))
    assert_shared(twin.actor, twin.agent)
    with pytest.raises(NetspecError, match="only their group"):
        netspec.save(pair, tmp_path / "pair")
    with pytest.raises(SpecError, match="share a network"):
        netspec.JointParameterized([agent["actor"], agent["critic"]])


def test_a_shared_network_is_stored_once(agent, tmp_path):
    netspec.save(agent, tmp_path / "agent")
    assert_equal(load_file(tmp_path / "agent"), agent.get_param_dict())
    weights = agent.get_param_dict()[W].tobytes()
    assert pickle.dumps([agent["actor"], agent]).count(weights) == 1
    assert agent.get_param_dict()["critic/h1/W"].tobytes() not in pickle.dumps(agent["actor"])


def test_a_checkpoint_resumes_the_group_or_one_member(agent, tmp_path):
    checkpoints = netspec.Checkpoints(tmp_path)
    agent["actor"].act(X[0])
    checkpoints.save(1, actor=agent["actor"], agent=agent)
    given = netspec.from_yaml(SPEC, seed=1)
    checkpoints.restore(agent=given)
    assert_equal(given.get_param_values(), agent.get_param_values())
    assert_equal(given["actor"].act(X[0]), agent["actor"].act(X[0]))
    assert_shared(given["actor"], given["critic"])
    ordinary = netspec.build(agent["actor"].to_spec())
    checkpoints.restore(actor=ordinary)
    assert_equal(ordinary.get_param_values(), agent["actor"].get_param_values())


def test_a_clone_may_gain_lose_and_change_members(agent):
    models = agent.to_spec()["models"]
    del models["value"]
    models["actor"]["hidden_sizes"] = [7]
    models["second"] = {"copy_of": "critic"}
    twin = agent.clone(models=models)
    for group in (twin, pickle.loads(pickle.dumps(twin))):
        assert list(group) == ["actor", "critic", "target", "second"]
        assert_equal(group["target"].get_param_values(), agent["target"].get_param_values())
        assert_equal(group["second"].get_param_values(), agent["critic"].get_param_values())
        assert_equal(group.get_param_values(encoder=True), agent.get_param_values(encoder=True))
    assert_shared(twin["actor"], twin["critic"])

    models["target"] = {"type": "MLPValueFunction"}
    other = agent.clone(models=models)
    assert type(other["target"]).__name__ == "MLPValueFunction"
    assert_equal(other.split(other.get_param_values())[2], other["target"].get_param_values())


def with_models(agent, **changes):
    models = agent.to_spec()["models"] | changes
    return agent.clone(models={name: spec for name, spec in models.items() if spec})


def test_a_clone_keeps_a_shared_network_whoever_uses_it(agent):
    models = agent.to_spec()["models"]
    joined = with_models(agent, target=models["critic"])
    renamed = with_models(agent, actor=None, critic=None, target=None, policy=models["actor"])
    retyped = with_models(agent, critic={"type": "MLPValueFunction", "feature_network": "encoder"})
    for twin in (joined, renamed, retyped):
        assert_equal(twin.get_param_values(encoder=True), agent.get_param_values(encoder=True))
    assert_equal(retyped["target"].get_param_values(), retyped["critic"].get_param_values())


def test_a_network_that_a_clone_comes_to_share_has_its_first_users_values():
    trunk = [{"type": "dense", "num_units": 2}]
    own = {"type": "MLPValueFunction", "feature_network": trunk}
    apart = randomize(Models({"one": own, "two": own}, env_spec="Pendulum-v1"))
    sharing = own | {"feature_network": "trunk"}
    twin = apart.clone(models={"one": sharing, "two": sharing}, shared={"trunk": trunk})
    assert_equal(twin["one"].get_param_values(), apart["one"].get_param_values())


def test_a_clone_takes_the_values_of_a_network_that_it_is_given(agent):
    trunk = netspec.MLP(8, hidden_sizes=(), input_shape=(3,))
    first, second = (randomize(trunk.clone(), seed) for seed in (1, 2))
    agent = randomize(agent.clone(shared={"encoder": first}))
    assert_equal(agent.clone(seed=1).get_param_values(), agent.get_param_values())
    twin = agent.clone(shared={"encoder": second})
    for name in ("actor", "target"):
        assert_equal(twin[name].get_param_values()[:32], second.get_param_values())
        assert_equal(twin[name].get_param_values()[32:], agent[name].get_param_values()[32:])

    for trunk in (first, second):
        agent = with_models(agent, value={"type": "MLPValueFunction", "feature_network": trunk})
        assert_equal(agent["value"].get_param_values()[:32], trunk.get_param_values())


def test_a_clone_may_enlarge_an_ensemble(agent):
    twin = with_models(agent, critic=agent.to_spec()["models"]["critic"] | {"ensemble": 2})
    for name in ("critic", "target"):
        assert_close(twin[name].get_qval(X, U)[:, 0], agent[name].get_qval(X, U))


def test_two_trunks_are_not_restored_into_one(agent, tmp_path):
    checkpoints = netspec.Checkpoints(tmp_path)
    given = netspec.from_yaml(SPEC, seed=1)
    checkpoints.save(1, actor=alone(agent["actor"]), critic=alone(agent["critic"]))
    checkpoints.restore(actor=given["actor"], critic=given["critic"])
    assert_equal(given["actor"].get_param_values(), agent["actor"].get_param_values())

    before = given.get_param_values()
    actor, critic = randomize(alone(agent["actor"]), 5), randomize(alone(agent["critic"]), 6)
    checkpoints.save(2, actor=actor, critic=critic)
    with pytest.raises(netspec.LoadError, match=f"share that parameter, as '{W}'"):
        checkpoints.restore(actor=given["actor"], critic=given["critic"])
    assert_equal(given.get_param_values(), before)


def test_a_copy_that_would_change_a_members_actions_is_refused():
    text = SPEC.replace("GaussianMLPPolicy,", "GaussianMLPPolicy, squash: true,")
    other = netspec.from_yaml(text.replace("squash: true", "squash: true, rescale_actions: false"))
    with pytest.raises(NetspecError, match="rescale_actions"):
        other.copy_params_from(netspec.from_yaml(text))


def test_a_spec_states_only_the_orders_that_matter():
    agent = netspec.from_yaml(SPEC.replace("[4]}", "[4], heads: {z: 1, b: 2}}", 1))
    assert agent.to_spec()["key_order"] == {"models": list(agent)}
    with_sorted_keys = yaml.safe_load(yaml.safe_dump(agent.to_spec()))
    assert netspec.build(with_sorted_keys).param_layout() == agent.param_layout()


@netspec.register
class CompiledMember(netspec.policies.GaussianMLPPolicy):
    def __init__(self, env_spec, **options):
        super().__init__(env_spec, **options)
        self.steps = 0
        self.compile()


@pytest.mark.parametrize("way", WAYS)
def test_a_member_of_ones_own_class(way, tmp_path):
    agent = randomize(netspec.from_yaml(SPEC.replace("GaussianMLPPolicy", "CompiledMember")))
    agent["actor"].steps = 4
    twin = WAYS[way](agent, tmp_path)
    assert twin["actor"].steps == 4
    assert_equal(twin.get_param_values(), agent.get_param_values())
    assert_shared(twin["actor"], twin["critic"])
    assert_close(twin["actor"].act(X[0], True), alone(twin["actor"]).act(X[0], True))
