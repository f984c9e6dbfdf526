"""Values that go from one model to another keep their meaning, or the copy is refused."""

import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec, JointParameterized, NetspecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.q_functions import ContinuousMLPQFunction
from netspec.regressors import GaussianMLPRegressor
from netspec.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize
from tests.spaces.dict_observations import PARTS, env_spec, outputs

BY_NAME = [
    {"type": "input", "name": "u"},
    {"type": "input", "name": "v"},
    {"type": "concat", "incoming": ["u", "v"]},
    {"type": "dense", "num_units": 3},
]


def traced_update(target, source):
    tf.function(lambda: netspec.soft_update(target, source, 1.0), autograph=False)()


COPIES = {
    "copy": lambda target, source: target.copy_params_from(source),
    "soft": lambda target, source: netspec.soft_update(target, source, 1.0),
    "joint": lambda target, source: JointParameterized([target]).copy_params_from(
        JointParameterized([source])
    ),
}
MODELS = {
    "normalized": lambda spec: GaussianMLPPolicy(
        spec, normalize_observations=True, observation_clip=5
    ),
    "recurrent": lambda spec: GaussianGRUPolicy(spec),
    "by name": lambda spec: GaussianMLPPolicy(
        spec, feature_network=BY_NAME, normalize_observations=True
    ),
    "critic": lambda spec: ContinuousMLPQFunction(spec, action_merge_layer=0),
}


@pytest.mark.parametrize(
    ("make", "copy"),
    [(make, copy) for make in MODELS.values() for copy in COPIES.values()]
    + [(MODELS["critic"], traced_update)],
)
def test_weights_follow_the_parts_of_a_dict(make, copy):
    source = randomize(make(env_spec("uvw")))
    target = make(env_spec("wvu"))
    copy(target, source)
    assert_close(outputs(target), outputs(source))


def test_weights_follow_the_parts_around_a_mask_and_of_an_action():
    observed = {
        "u": PARTS["u"],
        "legal": Dict({"a": MultiBinary(2), "b": MultiBinary(2)}),
        "v": PARTS["v"],
    }

    def make(step):
        acted = Dict(dict([("a", Discrete(2)), ("b", Discrete(2))][::step]))
        return MLPPolicy(
            EnvSpec(Dict(dict(list(observed.items())[::step])), acted), action_mask="legal"
        )

    source = randomize(make(1))
    target = make(-1)
    netspec.soft_update(target, source, 1.0)
    observation = {"u": [1, 2], "v": [3, 4], "legal": {"a": [1, 1], "b": [1, 1]}}
    assert_close(target.get_action(observation)[1], source.get_action(observation)[1])


def test_soft_update_pairs_heads_by_name():
    source = randomize(GaussianMLPPolicy(BOX, heads={"value": 1, "cost": 1}))
    target = GaussianMLPPolicy(BOX, heads={"cost": 1, "value": 1})
    netspec.soft_update(target, source, 1.0)
    assert_equal(target.head("value", normal(2, 3)), source.head("value", normal(2, 3)))


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize(
    "first",
    [
        [
            {"type": "reshape", "shape": [7, 1]},
            {"type": "conv1d", "num_filters": 2, "filter_size": 2},
        ],
        [{"type": "slice", "stop": 2}],
    ],
)
def test_weights_that_cannot_follow_are_refused(first, copy):
    source = randomize(GaussianMLPPolicy(env_spec("uvw"), feature_network=first))
    target = GaussianMLPPolicy(env_spec("vuw"), feature_network=first)
    before = target.get_param_values()
    with pytest.raises(NetspecError, match="the part 'u' of the observation would move"):
        copy(target, source)
    assert_equal(target.get_param_values(), before)


def test_weights_are_not_parted_from_their_normalizer():
    plain = GaussianMLPPolicy(BOX)
    normalized = GaussianMLPPolicy(BOX, normalize_observations=True)
    plain.copy_params_from(normalized)  # its statistics do nothing yet
    normalized.update_normalizer(normal(5, 3))
    with pytest.raises(NetspecError, match="learned in the units of 'normalizer'"):
        plain.copy_params_from(normalized)
    with pytest.raises(NetspecError, match="learned without the statistics"):
        normalized.copy_params_from(plain)
    with pytest.raises(NetspecError, match="learned in the units of 'normalizer'"):
        normalized.clone(normalize_observations=False)
    with pytest.raises(NetspecError, match="learned in the units of 'output_normalizer'"):
        randomize(ContinuousMLPQFunction(BOX, normalize_outputs=True)).clone(
            normalize_outputs=False
        )


@pytest.mark.parametrize(
    ("overrides", "fresh"),
    [
        ({"heads": {"value": 1}}, ["value/"]),
        ({"hidden_sizes": [32, 5]}, ["mean_network/hidden_1/", "mean_network/output/W"]),
        (
            {"env_spec": EnvSpec(Box(-1, 1, (5,)), BOX.action_space)},
            ["mean_network/hidden_0/W", "normalizer/"],
        ),
    ],
)
def test_a_clone_keeps_each_parameter_that_fits(overrides, fresh):
    trained = randomize(GaussianMLPPolicy(BOX, normalize_observations=True, seed=0))
    old = trained.get_param_dict()
    new = netspec.build(trained.to_spec(), **overrides).get_param_dict()
    expected = {name: new[name] if name.startswith(tuple(fresh)) else old[name] for name in new}
    assert_equal(trained.clone(**overrides).get_param_dict(), expected)


def test_a_clone_goes_on_with_the_exact_statistics():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True)
    policy.update_normalizer(normal(7, 3))
    twin = policy.clone(heads={"value": 1})
    for model in (policy, twin):
        for seed in range(20):
            model.update_normalizer(normal(1, 3, seed=seed))
    assert_equal(twin.get_param_values(value=False), policy.get_param_values())


def test_a_clone_with_another_cell_starts_a_new_episode():
    policy = GaussianGRUPolicy(BOX)
    policy.act(normal(3))
    assert policy.clone(hidden_dim=3).act(normal(3)).shape == (2,)


def test_an_initializer_in_a_clone_takes_effect_or_is_refused():
    policy = GaussianMLPPolicy(BOX)
    assert not policy.clone(output_W_init=0).get_param_dict()["mean_network/output/W"].any()
    randomize(policy)
    with pytest.raises(NetspecError, match="output_W_init: would have no effect"):
        policy.clone(output_W_init=0)
    twin = policy.clone(output_W_init=0, heads={"value": 1})
    assert not twin.get_param_dict()["value/W"].any()
    assert_equal(twin.get_param_values(value=False), policy.get_param_values())


def test_a_regressor_with_new_weights_is_not_held_to_its_old_predictions():
    regressor = randomize(GaussianMLPRegressor(1, 1, hidden_sizes=[3]))
    regressor.set_param_dict({"output_normalizer/count": [9]}, strict=False)
    assert regressor.clone(name="same").get_param_dict()["output_normalizer/count"] == 9
    assert regressor.clone(hidden_sizes=[4]).get_param_dict()["output_normalizer/count"] == 0


def test_a_clone_keeps_the_standard_deviation_under_another_parametrization():
    policy = randomize(GaussianMLPPolicy(BOX))
    twin = policy.clone(std_parametrization="softplus")
    for model in (twin, twin.clone(std_parametrization="exp")):
        assert_close(model.dist_info(normal(2, 3)), policy.dist_info(normal(2, 3)))
    with pytest.raises(NetspecError, match="std_parametrization: the network"):
        GaussianMLPPolicy(BOX, adaptive_std=True).clone(std_parametrization="softplus")
