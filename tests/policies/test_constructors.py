"""A policy's options, its heads, and a subclass's own constructor."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import netspec
from netspec import MLP, EnvSpec, NetspecError, SpecError
from netspec.policies import CategoricalMLPPolicy, GaussianGRUPolicy, GaussianMLPPolicy
from netspec.spaces import Box
from tests.helpers import BOX, CHOICE, assert_close, normal, randomize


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
    network = randomize(MLP(4, input_shape=3, output_nonlinearity=tf.nn.softmax))
    x = normal(5, 3)
    info = CategoricalMLPPolicy(CHOICE, prob_network=network).dist_info(x)
    assert_close([info["prob"], special.softmax(info["logits"], -1)], [network.predict(x)] * 2)


def test_heads_read_the_last_hidden_layer_and_follow_the_std():
    policy = randomize(
        GaussianMLPPolicy(
            BOX, hidden_sizes=[5], heads={"value": 1, "aux": 3}, normalize_observations=True
        )
    )
    policy.set_param_dict(
        {"normalizer/mean": np.zeros(3), "normalizer/std": np.ones(3)}, strict=False
    )
    p = policy.get_param_dict()
    x = normal(4, 3)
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
