"""Each member of an ensemble is checked against a critic of its own with the same weights."""

import itertools

import numpy as np
import pytest
import torch

import netspec
from netspec import ops
from netspec.layers import Layer
from netspec.networks import MLP
from netspec.optimizers import FirstOrderOptimizer
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction, MLPValueFunction
from tests.calls import inputs_for, method_of, observations_for, outputs
from tests.helpers import assert_close, normal, randomize
from tests.ship.shipping import onnx_session, run_onnx
from tests.table import CRITICS, dense, make
from tests.table.parts import BOX, CHOICE, IMAGE, policy

MEMBERS = 3


@netspec.register
class CenteredOverRows(Layer):
    """It has no parameters, and mixes its rows."""

    def forward(self, params, x):
        return x - ops.mean(x, 0, keepdims=True)


@netspec.register
def less_first_feature(x):
    return x - x[:, :1]


def value_of(*layers, env_spec=BOX):
    return policy("MLPValueFunction", env_spec, value_network=[*layers, dense(1)])


SPECS = CRITICS | {
    "ddpg": policy("ContinuousMLPQFunction", BOX, bn=True, output_nonlinearity="tanh"),
    "action_last": policy("ContinuousMLPQFunction", BOX, action_merge_layer=-1),
    "dueling_max": policy("DiscreteMLPQFunction", CHOICE, dueling="max", normalize_outputs=True),
    "value_quantiles": policy("MLPValueFunction", BOX, bn=True, num_quantiles=2),
    "recurrent_trunk": policy(
        "MLPValueFunction", BOX, feature_network=[{"type": "gru", "num_units": 3}]
    ),
    "convolutions": value_of(
        {"type": "conv2d", "num_filters": 2, "filter_size": 2},
        "batch_norm",
        "rms_norm",
        "max_pool2d",
        env_spec=BOX | {"observation_space": IMAGE},
    ),
    "tied": value_of(dense(3, name="h"), {"type": "tied", "incoming": ["h", "h"]}),
    "weight_norm": value_of(dense(4, weight_normalization=True, nonlinearity="tanh")),
    "users_code": value_of(
        dense(4, nonlinearity="less_first_feature"),
        {"type": "layer_norm", "nonlinearity": "less_first_feature"},
        "CenteredOverRows",
    ),
}


def ensemble_and_members(name):
    ensemble = randomize(netspec.build(SPECS[name], ensemble=MEMBERS))
    return ensemble, [member_of(ensemble, index) for index in range(MEMBERS)]


def member_of(ensemble, index):
    alone = netspec.build(ensemble.to_spec(), ensemble=None)
    stacked = ensemble.get_param_dict()
    shapes = {name: value.shape for name, value in alone.get_param_dict().items()}
    assert shapes.keys() == stacked.keys()
    alone.set_param_dict({k: x if x.shape == shapes[k] else x[index] for k, x in stacked.items()})
    return alone


def assert_same_members(ensemble, members):
    for index, member in enumerate(members):
        assert_close(member_of(ensemble, index).get_param_dict(), member.get_param_dict(), 1e-4)


@pytest.mark.parametrize("name", SPECS)
def test_each_member_is_a_critic(name):
    ensemble, members = ensemble_and_members(name)
    inputs = inputs_for(ensemble, 5)
    calls = [(method_of(ensemble), inputs)]
    if ensemble.num_quantiles:
        calls.append(("get_quantiles", inputs))
    if isinstance(ensemble, DiscreteMLPQFunction):
        calls.append(("get_qvals", inputs[:1]))
    for method, arguments in calls:
        expected = np.stack([getattr(member, method)(*arguments) for member in members], -1)
        assert_close(getattr(ensemble, method)(*arguments), expected, 1e-4)


@pytest.mark.parametrize("name", ["ddpg", "convolutions", "continuous_q"])
def test_a_module_trains_each_member_as_it_would_alone(name):
    """That covers the batch norms' own moments, and a trunk's gradient, which is the sum."""
    ensemble, members = ensemble_and_members(name)
    inputs = [torch.tensor(x) for x in inputs_for(ensemble, 6)]

    def gradients(critic):
        module = netspec.to_torch(critic).train()
        (module(*inputs) ** 2).sum().backward()
        return {key: value.grad.numpy() for key, value in module.named_parameters()}

    of_members = [gradients(member) for member in members]
    for key, found in gradients(ensemble).items():
        stacked = np.stack([own[key] for own in of_members])
        assert_close(found, stacked.sum(0) if "feature_network" in key else stacked, 1e-3)
    assert_same_members(ensemble, members)


def test_an_optimizer_moves_each_member_s_statistics_by_the_real_rows():
    ensemble, members = ensemble_and_members("value_quantiles")
    batch = {"observations": normal(8, 3), "valids": np.arange(8) < 6}
    for critic in (ensemble, *members):

        def loss(params, batch, critic=critic):
            return ops.sum(critic.get_value_sym(batch["observations"], params, training=True) ** 2)

        optimizer = FirstOrderOptimizer(max_epochs=1, backend="torch")
        optimizer.update_opt(loss, critic)
        before = critic.get_param_dict()["h1_bn/mean"]
        optimizer.optimize(batch)
        assert (critic.get_param_dict()["h1_bn/mean"] != before).all()
    for index, member in enumerate(members):
        for name in ("h2_bn/mean", "h2_bn/variance"):
            assert_close(ensemble.get_param_dict()[name][index], member.get_param_dict()[name])


@pytest.mark.parametrize(
    ("name", "method"),
    [("convolutions", "update_statistics"), ("weight_norm", "initialize_from_data")],
)
def test_each_member_is_set_from_its_own_data(name, method):
    ensemble, members = ensemble_and_members(name)
    before = ensemble.get_param_values()
    for critic in (ensemble, *members):
        getattr(critic, method)(observations_for(ensemble, 9))
    assert (ensemble.get_param_values() != before).any()
    assert_same_members(ensemble, members)


def test_members_are_drawn_apart_and_each_as_a_layer_of_its_own():
    critic = MLPValueFunction(BOX, ensemble=4, hidden_sizes=(8, 8), hidden_W_init="orthogonal")
    weights = critic.get_param_dict()["h2/W"]
    for W in weights:
        assert_close(W.T @ W, np.eye(8))
    assert all((a != b).all() for a, b in itertools.combinations(weights, 2))

    xavier = MLPValueFunction(BOX, ensemble=9, seed=0).get_param_dict()["h2/W"]
    assert np.abs(xavier).max() == pytest.approx(np.sqrt(6 / 64), rel=0.01)


def test_a_network_s_own_seed_draws_the_members():
    network = {"type": "MLP", "output_dim": 1, "seed": 3}
    a, b = (MLPValueFunction(BOX, value_network=network, ensemble=2, seed=seed) for seed in (0, 1))
    assert_close(a.get_param_values(), b.get_param_values(), 0)
    assert np.ptp(a.get_value(normal(1, 3))) > 0


def test_each_member_has_dropout_of_its_own():
    critic = netspec.build(value_of("dropout", dense(8, W=1), "dropout"), ensemble=2)
    critic.set_param_values(np.ones_like(critic.get_param_values()))
    x = torch.ones(50, 3)
    assert (critic.get_value_sym(x) == 33).all()
    values = critic.get_value_sym(x, training=True, seed=1)
    assert (values[:, 0] != values[:, 1]).sum() > 30
    assert (values == critic.get_value_sym(x, training=True, seed=1)).all()


def test_it_acts_by_the_mean_of_the_members(tmp_path):
    critic = DiscreteMLPQFunction(CHOICE, ensemble=3, seed=0)
    x = normal(40, 3)
    expected = np.mean([member_of(critic, i).get_qvals(x) for i in range(3)], 0).argmax(1)
    assert (expected != member_of(critic, 0).get_actions(x)).any()
    assert (critic.get_actions(x) == expected).all()
    assert (netspec.to_sb3(critic).predict(x, action_masks=np.ones((40, 4)))[0] == expected).all()
    exported = run_onnx(onnx_session(critic, tmp_path), {"observations": x})
    assert (exported["action"] == expected).all()
    acted, _ = netspec.pure(critic).step(torch.tensor(critic.get_param_values()), x, {})
    assert (acted["action"].numpy() == expected).all()
    critic.compile()
    assert [critic.act(row) for row in x] == list(expected)


def test_pop_art_keeps_each_member_s_values():
    critic = make("discrete_ensemble")
    critic.set_param_dict({"output_normalizer/count": [0]}, strict=False)
    x = observations_for(critic, 4)
    before = critic.get_quantiles(x)
    netspec.rl.PopArt(rate=1).update([10, 30], critic)
    assert float(critic.output_scale_sym(torch.tensor(critic.get_param_values()))) == 10
    assert_close(critic.get_quantiles(x), before, 1e-4)


def test_a_clone_keeps_the_first_members():
    critic = make("continuous_ensemble")
    values = outputs(critic)
    assert_close(outputs(critic.clone(ensemble=2)), values[:, :2])
    assert_close(outputs(critic.clone(ensemble=None)), values[:, 0])
    larger = outputs(critic.clone(ensemble=5, name="larger"))
    assert_close(larger[:, :3], values)
    assert len(set(larger[0])) == 5
    assert_close(outputs(critic.clone(ensemble=None).clone(ensemble=2))[:, 0], values[:, 0])


def test_a_clone_of_another_size_takes_a_given_trunks_values():
    trunk = randomize(MLP(2, hidden_sizes=(), input_shape=(3,)))
    critic = randomize(MLPValueFunction("Pendulum-v1", feature_network=trunk, ensemble=2), seed=1)
    twin = critic.clone(feature_network=trunk, ensemble=3)
    assert_close(twin.get_param_values()[:8], trunk.get_param_values())


def test_its_owner_may_be_cloned_with_another_size():
    class Owner(netspec.Serializable):
        def __init__(self, count):
            self.critic = randomize(MLPValueFunction("Pendulum-v1", ensemble=count), seed=count)

    owner = Owner(2)
    assert_close(outputs(owner.clone(count=3).critic)[:, :2], outputs(owner.critic))


def test_soft_update_moves_each_member_toward_its_own():
    critic = make("continuous_ensemble")
    target = netspec.build(critic.to_spec(), seed=1)
    expected = 0.75 * target.get_param_values() + 0.25 * critic.get_param_values()
    netspec.soft_update(target, critic, 0.25)
    assert_close(target.get_param_values(), expected)
    with pytest.raises(netspec.NetspecError, match="shape"):
        netspec.soft_update(critic.clone(ensemble=2), critic, 0.25)


def test_a_group_s_ensemble_shares_its_trunk_and_has_a_target():
    critic = {"type": "ContinuousMLPQFunction", "feature_network": "encoder", "ensemble": MEMBERS}
    value = {"type": "MLPValueFunction", "feature_network": "encoder"}
    models = {"critic": critic, "value": value, "target": {"copy_of": "critic"}}
    agent = randomize(netspec.Models(models, env_spec=BOX, shared={"encoder": [dense(4)]}))
    assert agent.get_param_dict()["encoder/dense_0/W"].shape == (3, 4)
    netspec.soft_update(agent["target"], agent["critic"], 1)
    values = outputs(agent["target"])
    assert_close(values[:, 1], outputs(member_of(agent["critic"], 1)))
    assert_close(values[:, :2], outputs(agent["critic"].clone(ensemble=2)))


def test_an_infinite_observation_is_refused_unless_it_is_clipped():
    x = [[np.inf, 0, 0]]
    with pytest.raises(netspec.NetspecError, match=r"infinity.*'h1'"):
        MLPValueFunction(BOX, ensemble=2).get_value(x)
    clipped = value_of("dropout", {"type": "clip", "low": -1, "high": 1})
    assert np.isfinite(netspec.build(clipped, ensemble=2).get_value(x)).all()


def test_what_has_no_meaning_is_refused():
    with pytest.raises(netspec.SpecError, match=r"ensemble.*cannot be recurrent.*gru"):
        netspec.build(value_of({"type": "gru", "num_units": 2}), ensemble=2)
    with pytest.raises(netspec.SpecError, match="ensemble"):
        MLPValueFunction(BOX, ensemble=0)
    with pytest.raises(netspec.SpecError, match="each member the same values"):
        MLPValueFunction(BOX, ensemble=2, hidden_W_init=lambda shape: normal(*shape))
    with_values = MLP(1, input_shape=(5,))
    with pytest.raises(netspec.SpecError, match=r"q_network.*start alike"):
        ContinuousMLPQFunction(BOX, q_network=with_values, ensemble=2)
    assert np.ptp(outputs(ContinuousMLPQFunction(BOX, q_network=with_values.to_spec(), ensemble=2)))
