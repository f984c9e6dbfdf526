"""`Models`: one set of values for a shared network, by every route."""

import copy
import pickle

import jax
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import Models, NetspecError, ops
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.models.groups import (
    OWN_W,
    SPEC,
    WITH_BATCH_NORM,
    U,
    W,
    X,
    alone,
    holders,
    moved,
)


@pytest.fixture
def agent():
    return randomize(netspec.from_yaml(SPEC, seed=0))


def test_a_member_takes_the_tag_of_one_with_which_it_shares_nothing(agent):
    value = agent["value"]
    assert_equal(value.get_param_values(critic=False), value.get_param_values())
    assert not value.param_layout(encoder=True)
    with pytest.raises(NetspecError, match="unknown tag 'critc'; did you mean 'critic'"):
        value.param_layout(critc=False)


def test_names_and_tags(agent):
    assert list(agent) == ["actor", "critic", "value", "target"]
    assert holders(agent, encoder=True) == {"encoder"}
    assert holders(agent, critic=True) == {"encoder", "critic"}
    assert holders(agent, actor=True, encoder=False) == {"actor"}
    assert holders(agent, trainable=False) == holders(agent, target=True) == {"target"}
    sizes = [member.get_param_values().size for _, member in agent.items()]
    assert agent.get_param_values().size == sum(sizes) - 32
    assert_equal(agent.split(agent.get_param_values())[1], agent["critic"].get_param_values())
    assert agent.summary().count("\nencoder/dense_0 ") == 1
    netspec.from_yaml(SPEC, max_params=sum(sizes) - 32)
    with pytest.raises(KeyError, match="did you mean 'actor'"):
        agent["acter"]
    with pytest.raises(KeyError, match="'encoder' is a shared network"):
        agent["encoder"]


def test_one_seed_repeats_all_and_members_start_apart():
    twins = {name: {"type": "GaussianMLPPolicy"} for name in "ab"}
    first, second = (Models(twins, env_spec="Pendulum-v1", seed=3) for _ in range(2))
    assert_equal(first.get_param_values(), second.get_param_values())
    assert_equal(first["b"].act(X[0]), second["b"].act(X[0]))
    assert (first["a"].get_param_values() != first["b"].get_param_values()).any()
    fresh = netspec.from_yaml(SPEC)
    assert_equal(fresh["target"].get_param_values(), fresh["critic"].get_param_values())


def test_a_shared_network_brings_its_values():
    trunk = randomize(netspec.MLP(8, hidden_sizes=(), input_shape=(3,)))
    agent = netspec.from_yaml(SPEC, shared={"encoder": trunk})
    assert_equal(agent.get_param_values(encoder=True), trunk.get_param_values())
    assert_equal(agent["target"].get_param_values(), agent["critic"].get_param_values())


@pytest.mark.parametrize("is_compiled", [False, True])
def test_acting_follows_every_write(agent, is_compiled):
    actor, critic = agent["actor"], agent["critic"]
    if is_compiled:
        actor.compile()
        critic.compile()

    def through_torch():
        with torch.no_grad():
            netspec.to_torch(critic).feature_network.dense_0.W.add_(0.5)

    writes = [
        lambda: randomize(agent, seed=1),
        lambda: randomize(critic, seed=2),
        through_torch,
        lambda: critic.get_params(encoder=True)[0].assign(normal(3, 8)),
    ]
    for write in writes:
        before = actor.act(X[0], deterministic=True)
        write()
        assert actor.act(X[0], deterministic=True) != before
        assert_close(actor.get_actions(X, True), alone(actor).get_actions(X, True))
        assert_close(critic.get_qval(X, U), alone(critic).get_qval(X, U))
    thetas = normal(5, actor.get_param_values(trainable=True).size)
    expected = alone(actor).population(thetas).get_actions(X, True)
    assert_close(actor.population(thetas).get_actions(X, True), expected)


def test_traces_follow_another_members_write(agent):
    def mean(x):
        return agent["actor"].dist_info_sym(x)["mean"]

    for traced in (jax.jit(mean), tf.function(mean)):
        for seed in range(3):
            randomize(agent["critic"], seed)
            assert_close(np.asarray(traced(X)), agent["actor"].dist_info(X)["mean"])


def actor_loss(actor, params, **mode):
    return ops.sum(actor.dist_info_sym(X, params=params, **mode)["mean"])


def critic_loss(critic, params):
    return ops.sum(critic.get_qval_sym(X, U, params))


def gradient(framework, model, loss):
    flat = model.get_param_values()
    if framework == "jax":
        slopes = jax.jit(jax.grad(loss))(flat)
    elif framework == "torch":
        params = torch.tensor(flat, requires_grad=True)
        [slopes] = torch.autograd.grad(loss(params), params)
    else:
        params = tf.constant(flat)
        with tf.GradientTape() as tape:
            tape.watch(params)
            total = loss(params)
        slopes = tape.gradient(total, params)
    names = [record.name for record in model.param_layout()]
    return dict(zip(names, model.flat_to_params(np.asarray(slopes)), strict=True))


@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_the_gradient_is_the_sum_of_the_users(agent, framework):
    actor, critic = alone(agent["actor"]), alone(agent["critic"])
    of_actor = gradient("torch", actor, lambda params: actor_loss(actor, params))
    of_critic = gradient("torch", critic, lambda params: critic_loss(critic, params))

    def loss(params, **mode):
        of_critics = critic_loss(agent["critic"], params) + critic_loss(agent["target"], params)
        return actor_loss(agent["actor"], params, **mode) + of_critics

    both = gradient(framework, agent, loss)
    assert_close(both[W], of_actor[OWN_W] + of_critic[OWN_W])
    assert not both[f"target/{OWN_W}"].any()
    stopped = gradient(framework, agent, lambda params: loss(params, stop_gradient="encoder"))
    assert_close(stopped[W], of_critic[OWN_W])
    assert_close(stopped["actor/mean_network/output/W"], of_actor["mean_network/output/W"])


def test_a_vector_as_long_as_a_members_means_the_same_to_both():
    trunk = {
        "trunk": [{"type": "dense", "num_units": 1}],
        "head": [{"type": "dense", "num_units": 1}],
    }
    value = {"type": "MLPValueFunction", "normalize_observations": True}
    models = {"only": value | {"feature_network": "trunk", "value_network": "head"}}
    group = randomize(Models(models, env_spec="Pendulum-v1", shared=trunk))
    assert_equal(group.get_param_values(), group["only"].get_param_values())


@pytest.mark.parametrize(
    ("member", "tags", "expected"),
    [
        (None, None, {"encoder", "actor", "critic"}),
        (None, ["critic"], {"encoder", "critic"}),
        (None, "actor|critic", {"encoder", "actor", "critic"}),
        (None, {"actor|critic": True, "encoder": False}, {"actor", "critic"}),
        ("actor", None, {"encoder", "actor"}),
        ("actor", {"encoder": False}, {"actor"}),
    ],
)
def test_an_optimizer_moves_just_what_it_is_given(agent, member, tags, expected):
    def loss(params, batch):
        total = actor_loss(agent["actor"], params)
        return total if member else total + critic_loss(agent["critic"], params)

    before = agent.get_param_dict()
    optimizer = FirstOrderOptimizer(max_epochs=1, backend="torch")
    optimizer.update_opt(loss, agent[member] if member else agent, tags=tags)
    optimizer.optimize({"x": X})
    assert moved(agent, before) == expected


def test_a_list_of_two_members_is_refused(agent):
    with pytest.raises(NetspecError, match=r"tags='actor\|critic'"):
        FirstOrderOptimizer(tags=["actor", "critic"]).update_opt(lambda params, batch: 0, agent)
    with pytest.raises(NetspecError, match="did you mean 'critic'"):
        agent.param_layout(**{"actor|critik": True})


def test_stop_gradient_takes_a_mapping(agent):
    def loss(params):
        stopped = {"actor": True, "encoder": False}
        return actor_loss(agent["actor"], params, stop_gradient=stopped)

    slopes = gradient("torch", agent, loss)
    assert {name.partition("/")[0] for name in slopes if slopes[name].any()} == {"encoder"}


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_one_members_vector_is_refused_by_the_others(agent, backend):
    def fit(target_params):
        def loss(params, batch):
            later = agent["target"].get_qval_sym(batch["x"], U, target_params(params))
            return ops.mean(ops.square(agent["critic"].get_qval_sym(X, U, params) - later))

        optimizer = FirstOrderOptimizer(max_epochs=1, backend=backend)
        optimizer.update_opt(loss, agent["critic"])
        optimizer.optimize({"x": X})

    before = agent.get_param_dict()
    with pytest.raises(NetspecError, match="vector of 'critic' alone, which 'target' cannot read"):
        fit(lambda params: params)
    assert not moved(agent, before)
    fit(lambda params: None)
    assert moved(agent, before) == {"encoder", "critic"}


def test_an_optimizer_moves_a_shared_batch_norm_but_no_targets():
    agent = netspec.from_yaml(WITH_BATCH_NORM, seed=0)

    def loss(params, batch):
        values = [
            agent[name].get_qval_sym(batch["x"], batch["u"], params, training=True)
            for name in ("critic", "target")
        ]
        return ops.mean(ops.square(values[0] - values[1] - 1))

    before = agent.get_param_dict()
    optimizer = FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, agent)
    optimizer.optimize({"x": X + 3, "u": U})
    assert moved(agent, before) == {"encoder", "critic"}
    assert agent["actor"].get_param_dict()["feature_network/batch_norm_0/mean"].any()


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_soft_update_mixes_weights_and_copies_statistics(wrap):
    agent = randomize(netspec.from_yaml(WITH_BATCH_NORM))
    old, new = agent["target"].get_param_dict(), agent["critic"].get_param_dict()
    wrap(lambda: netspec.soft_update(agent["target"], agent["critic"], 0.25))()
    for name, value in agent["target"].get_param_dict().items():
        is_statistic = name.endswith(("/mean", "/variance"))
        assert_close(value, new[name] if is_statistic else 0.75 * old[name] + 0.25 * new[name])
    assert_equal(agent["critic"].get_param_dict(), new)


def test_soft_update_refuses_swapped_members_and_modules(agent):
    module = netspec.to_torch(agent)
    with pytest.raises(NetspecError, match=r"pass its `\.model`"):
        netspec.soft_update(module["target"], module["critic"], 0.1)
    with pytest.raises(NetspecError, match="pull 'critic' towards the copy 'target'"):
        netspec.soft_update(agent["critic"], agent["target"], 0.1)
    netspec.soft_update(agent["critic"], agent["target"], 1)
    assert_equal(agent["critic"].get_param_values(), agent["target"].get_param_values())


@pytest.mark.parametrize("way", ["itself", "deepcopy", "checkpoint"])
def test_each_members_module_has_its_own_mode(way, tmp_path):
    text = WITH_BATCH_NORM.replace("batch_norm}", "batch_norm}, {type: dropout}")
    module = netspec.to_torch(randomize(netspec.from_yaml(text)))
    module.train()
    module["actor"].eval()
    if way == "deepcopy":
        module = copy.deepcopy(module)
    if way == "checkpoint":
        netspec.Checkpoints(tmp_path).save(0, {"module": module})
        module = netspec.to_torch(netspec.from_yaml(text))
        netspec.Checkpoints(tmp_path).restore({"module": module})
    agent = module.model

    def moved_by(name, *inputs):
        before = agent.get_param_dict()
        module[name](*inputs)
        return moved(agent, before)

    assert_close(module["actor"](X)["mean"].detach(), agent["actor"].dist_info(X)["mean"])
    assert moved_by("actor", X) == moved_by("target", X, U) == set()
    assert moved_by("critic", X, U) == {"encoder"}
    module["actor"].train()
    module["critic"].eval()
    assert moved_by("actor", X) == {"encoder"}
    assert moved_by("critic", X, U) == set()
    module["encoder"].eval()
    assert moved_by("actor", X) == set()


def test_a_summary_shows_the_kinds_of_an_ensembles_layers():
    agent = netspec.from_yaml(SPEC.replace("sizes: [6]", "sizes: [6], ensemble: 2"))
    rows = [line.split() for line in agent.summary().splitlines() if line.startswith("critic/")]
    kinds = {row[1] for row in rows}
    assert "dense" in kinds
    assert "members" not in kinds


def test_modules_have_one_parameter_for_a_shared_weight(agent):
    module = netspec.to_torch(agent)
    names = {record.name.replace("/", ".") for record in agent.param_layout(trainable=True)}
    assert dict(module.named_parameters()).keys() == names
    weight = module["encoder"].dense_0.W
    assert netspec.to_torch(agent["critic"]).feature_network.dense_0.W is weight
    module["actor"](torch.tensor(X), stop_gradient="encoder")["mean"].sum().backward()
    assert weight.grad is None

    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module.double()):
        before = twin.model.get_param_dict()
        twin.zero_grad()
        twin["critic"](X, U).sum().backward()
        torch.optim.SGD(twin.parameters(), 0.1).step()
        assert moved(twin.model, before) == {"encoder", "critic"}
        expected = twin.model["actor"].dist_info(X)["mean"]
        assert_close(twin["actor"](X)["mean"].detach().float().numpy(), expected)


def test_a_member_goes_to_pure_sb3_and_the_exports(agent, tmp_path):
    actor = agent["actor"]
    ordinary = alone(actor)
    for name, model in [("member", actor), ("ordinary", ordinary)]:
        netspec.export_c(model, tmp_path / f"{name}.h")
    assert (tmp_path / "member.h").read_text() == (tmp_path / "ordinary.h").read_text()
    netspec.export_onnx(actor, tmp_path / "actor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "actor.onnx")
    expected = ordinary.dist_info(X)["mean"]
    assert_close(session.run(["mean"], {"observations": X})[0], expected)
    found = netspec.to_sb3(actor).predict(X, deterministic=True)[0]
    assert_close(found, ordinary.env_action(expected))
    for params in (agent.get_param_values(), actor.get_param_values()):
        assert_close(netspec.pure(actor).step(params, X, {})[0]["mean"], expected)
