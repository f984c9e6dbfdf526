"""`param_tags` gives parameters tags by patterns of their names."""

import pickle

import pytest

import netspec
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_equal, normal

TRUNK = [{"type": "dense", "name": "a", "num_units": 4}, {"type": "batch_norm", "name": "bn"}]


def policy(param_tags):
    options = {
        "feature_network": TRUNK,
        "hidden_sizes": [],
        "normalize_observations": True,
        "seed": 0,
    }
    return GaussianMLPPolicy(BOX, param_tags=param_tags, **options)


def names(model, **tags):
    return [record.name for record in model.param_layout(**tags)]


def test_later_patterns_win_and_the_vector_stays():
    model = policy(
        {
            "*/*": {"trainable": False},
            "*/bn/*": ["trainable"],
            "*/W": "mine",
            "*/a/W": {"mine": False},
        }
    )
    for twin in (model, netspec.from_yaml(model.to_yaml()), pickle.loads(pickle.dumps(model))):
        assert names(twin, trainable=True) == [
            "feature_network/bn/beta",
            "feature_network/bn/gamma",
        ]
        assert names(twin, mine=True) == ["mean_network/output/W"]
        assert_equal(twin.get_param_values(), policy(None).get_param_values())
    assert policy({"*": "trainable"}).param_layout() == policy(None).param_layout()


def test_a_fit_leaves_frozen_weights():
    options = {
        "hidden_sizes": [3],
        "normalize_inputs": False,
        "param_tags": {"*/hidden_0/*": {"trainable": False}},
    }
    model = netspec.regressors.DeterministicMLPRegressor(2, 1, seed=0, **options)
    before = model.get_param_dict()
    model.fit(normal(20, 2), normal(20, 1, seed=1))
    same = [name for name, value in model.get_param_dict().items() if (value == before[name]).all()]
    assert same == ["network/hidden_0/W", "network/hidden_0/b"]


def test_a_pattern_without_effect_raises():
    with pytest.raises(netspec.SpecError, match=r"line 5: .*matches nothing"):
        netspec.from_yaml(
            "type: DiscreteMLPQFunction\nenv_spec: CartPole-v1\nparam_tags:\n  h1/*: a\n  H2/*: b\n"
        )
    with pytest.raises(netspec.SpecError, match=r"cannot make .* trainable"):
        policy({"normalizer/*": "trainable"})
