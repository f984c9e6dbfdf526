import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import netspec
from netspec import MLP, EnvSpec, NetspecError, SpecError
from netspec.policies import (
    CategoricalGRUPolicy,
    CategoricalMLPPolicy,
    GaussianGRUPolicy,
    GaussianMLPPolicy,
)
from netspec.spaces import Box, Dict, Discrete
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, random_batch, randomize


def test_samples_follow_the_distribution():
    x = np.tile(normal(3), (20_000, 1))
    actions, info = randomize(GaussianMLPPolicy(BOX, seed=0)).get_actions(x)
    z = (actions - info["mean"]) / np.exp(info["log_std"])
    assert_close([z.mean(0), z.std(0)], [np.zeros(2), np.ones(2)], 0.02)
    actions, info = randomize(
        CategoricalMLPPolicy(EnvSpec(BOX.observation_space, Discrete(4, 7)), seed=0)
    ).get_actions(x)
    assert_close(np.bincount(actions - 7, minlength=4) / len(x), info["prob"][0], 0.01)


@pytest.mark.parametrize("parametrization", ["exp", "softplus"])
@pytest.mark.parametrize("options", [{}, {"adaptive_std": True}, {"std_share_network": True}])
def test_init_std_and_min_std(parametrization, options):
    policy = GaussianMLPPolicy(
        BOX, init_std=0.3, min_std=0.1, std_parametrization=parametrization, **options
    )
    assert_close(np.exp(policy.get_action(np.zeros(3))[1]["log_std"]), np.full(2, 0.3))
    assert (
        policy.get_action(np.ones(3))[1]["log_std"] != policy.get_action(np.zeros(3))[1]["log_std"]
    ).all() == bool(options)
    policy.set_param_values(np.append(policy.get_param_values()[:-2], [-500, -500]))
    assert_close(np.exp(policy.get_action(np.zeros(3))[1]["log_std"]), np.full(2, 0.1))


def test_a_shared_std_reads_the_last_hidden_layer():
    assert GaussianMLPPolicy(BOX, hidden_sizes=[5, 7], std_share_network=True).get_param_shapes()[
        -2:
    ] == [(7, 2), (2,)]


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (
            GaussianMLPPolicy,
            {"mean_network": MLP(2), "hidden_sizes": [8]},
            "hidden_sizes: .*no effect when mean_network",
        ),
        (
            GaussianMLPPolicy,
            {"adaptive_std": True, "learn_std": False},
            "learn_std: .*adaptive_std",
        ),
        (GaussianMLPPolicy, {"std_hidden_sizes": [8]}, "unless adaptive_std"),
        (
            GaussianMLPPolicy,
            {"mean_network": MLP(3)},
            r"mean_network: expected an output of shape \(None, 2\)",
        ),
        (
            GaussianMLPPolicy,
            {"mean_network": MLP(2, input_shape=4)},
            r"declares rows of shape \(4,\), but is fed \(3,\)",
        ),
        (GaussianGRUPolicy, {"hidden_dim": 8, "hidden_dims": [8]}, "hidden_dim: .*hidden_dims"),
        (GaussianGRUPolicy, {"hidden_sizes": [8]}, "unknown GaussianGRUPolicy argument"),
        (CategoricalMLPPolicy, {}, "needs a Discrete.*action space, found Box"),
        (GaussianMLPPolicy, {"env_spec": CHOICE}, "needs a Box action space, found Discrete"),
        (
            GaussianMLPPolicy,
            {"env_spec": EnvSpec(Box(0, 1, 1), Box(0, np.inf, 1)), "rescale_actions": True},
            "finite bounds",
        ),
    ],
)
def test_contradictions_raise(cls, options, message):
    with pytest.raises(SpecError, match=message):
        cls(**({"env_spec": BOX} | options))


def test_a_superseded_option_is_left_out_of_the_spec():
    assert "hidden_sizes" not in GaussianMLPPolicy(BOX, mean_network=MLP(2)).to_spec()
    assert GaussianMLPPolicy(BOX).to_spec()["hidden_sizes"] == [32, 32]


def test_a_final_softmax_is_stepped_over():
    network, x = randomize(MLP(4, input_shape=3, output_nonlinearity=tf.nn.softmax)), normal(5, 3)
    info = CategoricalMLPPolicy(CHOICE, prob_network=network).dist_info(x)
    assert_close([info["prob"], special.softmax(info["logits"], -1)], [network.predict(x)] * 2)


def test_env_action_rescales_then_clips():
    env_spec = EnvSpec(BOX.observation_space, Box([0, -4], [10, -2]))
    raw = np.array([[-1, 0], [0.5, 3]])
    assert_equal(
        GaussianMLPPolicy(env_spec, rescale_actions=True).env_action(raw),
        np.array([[0, -3], [7.5, -2]]),
    )
    assert_equal(GaussianMLPPolicy(env_spec).env_action(raw), np.array([[0, -2], [0.5, -2]]))


def test_the_normalizer_keeps_exact_running_statistics_and_moves_only_when_told():
    policy = GaussianMLPPolicy(
        BOX,
        mean_network=[{"type": "slice", "start": 1}],
        normalize_observations=True,
        observation_clip=1.5,
    )
    data = normal(60, 3) * [1, 50, 0] + [0, 1000, 7]
    for part in (data[:1], data[1:20], data[20:].reshape(4, 10, 3)):
        policy.update_normalizer(part)
    before = policy.get_param_values()
    expected = np.stack(
        [np.clip((data[:, 1] - data[:, 1].mean()) / data[:, 1].std(), -1.5, 1.5), np.zeros(60)], 1
    )
    assert_close(policy.get_actions(data, deterministic=True)[0], expected)
    with pytest.raises(NetspecError, match="hold NaN"):
        policy.update_normalizer([[0, np.nan, 0]])
    assert_equal(policy.get_param_values(), before)
    with pytest.raises(NetspecError, match="normalize_observations=True"):
        GaussianMLPPolicy(BOX).update_normalizer(data)


def test_where_the_previous_action_joins():
    assert GaussianGRUPolicy(
        BOX, feature_network=MLP(6, input_shape=5, hidden_sizes=[])
    ).get_param_shapes()[::3][:2] == [(5, 6), (6, 96)]
    assert GaussianGRUPolicy(BOX, feature_network=MLP(6, hidden_sizes=[])).get_param_shapes()[::3][
        :2
    ] == [
        (3, 6),
        (8, 96),
    ]


def test_reset_and_batch_size():
    policy, x = randomize(CategoricalGRUPolicy(CHOICE, seed=0)), normal(3, 3)
    actions, first = policy.get_actions(x)
    policy.reset(np.array([0.0, 1.0, 0.0]))
    second = policy.get_actions(x)[1]
    assert_equal(second["prev_action"], np.eye(4)[actions] * [[1], [0], [1]])
    assert np.isclose(second["logits"], first["logits"]).all(1).tolist() == [False, True, False]
    with pytest.raises(NetspecError, match="running 3 episodes, but got observations for 1"):
        policy.get_action(x[0])
    with pytest.raises(NetspecError, match="booleans or 0 and 1"):
        policy.reset([0, 2, 1])
    policy.reset([False])
    assert_close(policy.get_action(x[0])[1]["logits"], first["logits"][0])
    assert_close(policy.get_actions(x[:1])[1]["prev_action"].sum(), 1)


def test_a_reset_row_starts_from_the_present_parameters():
    policy, x = GaussianGRUPolicy(BOX), normal(1, 3)
    policy.get_actions(x)
    policy.reset([True])
    assert_close(
        randomize(policy).get_actions(x)[1], randomize(GaussianGRUPolicy(BOX)).get_actions(x)[1]
    )


def test_evaluating_need_not_disturb_collecting():
    policy, x = randomize(GaussianGRUPolicy(BOX, seed=0)), normal(2, 3)
    policy.get_actions(x)
    twin, state = policy.clone(), policy.get_state()
    policy.reset()
    policy.act(x[0], deterministic=True)
    with pytest.raises(NetspecError, match="expected a state with the keys"):
        policy.set_state({"h": 0})
    policy.set_state(state)
    assert_equal(policy.get_actions(x), twin.get_actions(x))


@pytest.mark.parametrize(
    "make", [lambda: GaussianMLPPolicy(BOX, seed=0), lambda: CategoricalGRUPolicy(CHOICE, seed=0)]
)
def test_a_bad_observation_is_named_and_changes_nothing(make):
    policy, twin, x = make(), make(), normal(3)
    for model in (policy, twin):
        model.get_action(x)
    for bad, message in [
        (np.zeros(4), r"observation: expected shape \(3,\).*\(4,\)"),
        ([0, np.nan, 0], "observation holds NaN"),
    ]:
        with pytest.raises(NetspecError, match=message):
            policy.get_action(bad)
    assert_equal(policy.get_action(x), twin.get_action(x))


def test_a_nan_variable_is_named():
    policy = GaussianMLPPolicy(BOX)
    policy.get_params()[-1].assign([0, np.nan])
    with pytest.raises(NetspecError, match="'output_std_param/param' holds NaN"):
        policy.get_action(np.zeros(3))


def test_reparameterized_actions_keep_their_noise():
    policy = GaussianMLPPolicy(BOX, seed=0)
    batch = random_batch(policy)
    old, new = batch["agent_infos"], randomize(policy).dist_info(batch["observations"])
    expected = new["mean"] + np.exp(new["log_std"] - old["log_std"]) * (
        batch["actions"] - old["mean"]
    )
    assert_close(
        policy.get_reparam_action_sym(batch["observations"], batch["actions"], old), expected
    )


def test_heads_read_the_last_hidden_layer_and_follow_the_std():
    policy = randomize(
        GaussianMLPPolicy(
            BOX, hidden_sizes=[5], heads={"value": 1, "aux": 3}, normalize_observations=True
        )
    )
    policy.set_param_dict(
        {"normalizer/mean": np.zeros(3), "normalizer/std": np.ones(3)}, strict=False
    )
    p, x = policy.get_param_dict(), normal(4, 3)
    assert list(p)[4:10] == [
        "output_std_param/param",
        "value/W",
        "value/b",
        "aux/W",
        "aux/b",
        "normalizer/mean",
    ]
    assert list(policy.get_param_dict(value=True)) == ["value/W", "value/b"]
    expected = (
        np.tanh(x @ p["mean_network/hidden_0/W"] + p["mean_network/hidden_0/b"]) @ p["aux/W"]
        + p["aux/b"]
    )
    assert_close(
        [policy.head("aux", x), policy.head_sym("aux", x, params=policy.get_param_values())],
        [expected] * 2,
    )
    with pytest.raises(NetspecError, match="unknown head 'valu'; did you mean 'value'"):
        policy.head("valu", x)


def test_named_inputs_receive_their_parts_of_a_dict():
    space = Dict({"id": Discrete(3, start=5), "pixels": Box(0, 255, (2, 2, 1), "uint8")})
    layers = [
        {"type": "input", "name": "pixels"},
        {"type": "max_pool2d"},
        {"type": "flatten", "name": "brightest"},
        {"type": "input", "name": "id"},
        {"type": "embedding", "input_size": 3, "output_size": 1, "W": [[10], [20], [30]]},
        {"type": "concat", "incoming": ["brightest", "embedding_0"]},
    ]
    policy = GaussianMLPPolicy(EnvSpec(space, BOX.action_space), mean_network=layers)
    observation = {"pixels": np.uint8([[[3], [200]], [[7], [1]]]), "id": 6}
    assert_equal(policy.get_action(observation, deterministic=True)[0], np.array([200, 20]))
    assert_equal(
        policy.dist_info_sym(space.flatten_n([observation]))["mean"], np.array([[200, 20]])
    )
    with pytest.raises(SpecError, match="unknown key 'pixel'; did you mean 'pixels'"):
        policy.clone(mean_network=[{"type": "input", "name": "pixel"}, *layers[1:]])


class TwoHeaded(netspec.policies.Policy):
    def __init__(self, env_spec, times=1, asks=1, **options):
        super().__init__(env_spec, **options)
        for _ in range(asks):
            features = self._features()
        outputs = [self._linear(features, 2, name) for name in ("mean", "log_std")]
        for _ in range(times):
            self._complete(netspec.distributions.DiagonalGaussian(2), outputs)


def test_a_subclass_asks_for_its_trunk_once_and_hands_its_graph_over_once():
    trunk = [{"type": "dense", "num_units": 5}]
    assert TwoHeaded(BOX, feature_network=trunk).get_param_shapes() == [
        (3, 5),
        (5,),
        *[(5, 2), (2,)] * 2,
    ]
    with pytest.raises(netspec.NetspecError, match=r"TwoHeaded calls _features\(\) a second time"):
        TwoHeaded(BOX, asks=2, feature_network=trunk)
    with pytest.raises(netspec.NetspecError, match="hands it over once"):
        TwoHeaded(BOX, times=2)
