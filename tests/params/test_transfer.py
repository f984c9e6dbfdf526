"""Values that go from one model to another keep their meaning, or the copy is refused."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec, JointParameterized, NetspecError, rl
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.q_functions import ContinuousMLPQFunction
from netspec.regressors import GaussianMLPRegressor
from netspec.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize

PARTS = {
    "u": Box(-9, 9, (2,)),
    "v": Box(-9, 9, (2,)),
    "w": Dict({"p": Box(-9, 9, (1,)), "q": Discrete(2)}),
}
OBSERVATIONS = [Dict(PARTS).sample(seed) for seed in range(4)]
ACTIONS = normal(4, 2)
BY_NAME = [
    {"type": "input", "name": "u"},
    {"type": "input", "name": "v"},
    {"type": "concat", "incoming": ["u", "v"]},
    {"type": "dense", "num_units": 3},
]


def env_spec(keys):
    return EnvSpec(Dict({key: PARTS[key] for key in keys}), BOX.action_space)


def outputs(model):
    if isinstance(model, ContinuousMLPQFunction):
        return model.get_qval(OBSERVATIONS, ACTIONS)
    model.reset()
    return model.get_actions(OBSERVATIONS, deterministic=True)[0]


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

    source, target = randomize(make(1)), make(-1)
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
    plain, normalized = GaussianMLPPolicy(BOX), GaussianMLPPolicy(BOX, normalize_observations=True)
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


def filled(spec):
    buffer = rl.ReplayBuffer(spec, 10, seed=0)
    for t in range(3):
        buffer.add(OBSERVATIONS[t], ACTIONS[t], 0.0, OBSERVATIONS[t + 1], False)
    return buffer


def test_a_model_reads_a_sample_of_another_order():
    critic = randomize(ContinuousMLPQFunction(env_spec("wvu")))
    batch = pickle.loads(
        pickle.dumps(pickle.loads(pickle.dumps(filled(env_spec("uvw")))).sample(6))
    )
    expected = outputs(critic)[batch["indices"]]
    assert_close(critic.get_qval(batch["observations"], batch["actions"]), expected)
    assert_close(
        critic.get_qval_sym(batch["observations"][[1, 0]], batch["actions"][[1, 0]]),
        expected[[1, 0]],
    )
    own = filled(env_spec("uvw")).clone(env_spec=critic.env_spec).sample(6)
    assert_close(critic.get_qval_sym(tf.constant(own["observations"]), own["actions"]), expected)


def test_an_optimizer_refuses_a_sample_of_another_order():
    critic = ContinuousMLPQFunction(env_spec("wvu"))

    def loss(params, batch):
        return tf.reduce_sum(critic.get_qval_sym(batch["observations"], batch["actions"], params))

    optimizer = netspec.optimizers.FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, JointParameterized([critic]))
    with pytest.raises(
        NetspecError, match="but the observation_space of the ContinuousMLPQFunction has"
    ):
        optimizer.optimize(filled(env_spec("uvw")).sample(3))
    assert optimizer.optimize(filled(critic.env_spec).sample(3)).accepted


def test_columns_that_the_caller_has_reordered_are_taken_as_they_are():
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batch = filled(env_spec("uvw")).sample(6)
    by_hand = batch["observations"][:, [2, 3, 0, 1, 4, 5, 6]]
    assert_close(critic.get_qval(by_hand, batch["actions"]), outputs(critic)[batch["indices"]])
    assert_equal(np.take(batch["observations"], [2, 3, 0, 1, 4, 5, 6], 1), by_hand)
    assert type(batch["observations"] @ np.eye(7)[::-1]) is np.ndarray
    assert type(np.take(batch["observations"], [2, 3, 0, 1, 4, 5, 6], 1)) is np.ndarray
    assert isinstance(batch["observations"].sum(), np.float32)


def test_a_space_unflattens_a_sample_of_another_order():
    space = env_spec("wvu").observation_space
    buffer = filled(env_spec("uvw"))
    batch = buffer.sample(6)
    flat = space.flatten_n(OBSERVATIONS)
    assert_equal(space.flatten_n(space.unflatten_n(batch["observations"])), flat[batch["indices"]])
    assert_equal(
        space.flatten(space.unflatten(batch["observations"][0])), flat[batch["indices"][0]]
    )
    assert_close(
        space.unflatten(buffer.statistics()["observations"]["mean"])["u"], flat[:3, -2:].mean(0)
    )


@pytest.mark.parametrize(
    "same", [np.copy, lambda x: np.where(x > -99, x, 0), lambda x: (x + np.zeros((2, 1, 1)))[0]]
)
def test_a_sample_keeps_its_order_through_work_on_each_entry(same):
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batch = filled(env_spec("uvw")).sample(6)
    assert_close(
        critic.get_qval(same(batch["observations"]), batch["actions"]),
        outputs(critic)[batch["indices"]],
    )


def test_steps_that_carry_no_order_are_in_the_buffer_s():
    critic = randomize(ContinuousMLPQFunction(env_spec("wvu")))
    path = rl.rollout(Parted(), GaussianMLPPolicy(env_spec("uvw")))
    buffer = rl.ReplayBuffer(env_spec("uvw"), 10, seed=0)
    buffer.add_paths([path | {"observations": np.array(path["observations"])}], demonstrations=True)
    reordered = buffer.clone(env_spec=critic.env_spec)
    buffer.add_paths([path])
    for batch in (buffer.sample(9), reordered.sample(9)):
        steps = batch["indices"] % 3
        assert_close(critic.get_qval(batch["observations"], ACTIONS[steps]), outputs(critic)[steps])


def test_samples_of_two_orders_can_be_joined():
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batches = [filled(env_spec(keys)).sample(3) for keys in ("uvw", "wvu")]
    batch = {key: np.concatenate([x[key] for x in batches]) for key in batches[0]}
    assert_close(
        critic.get_qval(batch["observations"], batch["actions"]), outputs(critic)[batch["indices"]]
    )


def test_a_distribution_reads_stored_actions_of_another_order():
    parts = [("a", Box(-9, 9, (1,))), ("b", Box(-9, 9, (1,)))]
    policy = randomize(MLPPolicy(EnvSpec(BOX.observation_space, Dict(dict(parts)))))
    buffer = rl.ReplayBuffer(EnvSpec(BOX.observation_space, Dict(dict(parts[::-1]))), 1)
    action, info = policy.get_action(normal(3))
    buffer.add(normal(3), action, 0.0, normal(3), True)
    found = policy.distribution.log_likelihood(buffer.sample(1)["actions"][0], info)
    assert_close(found, policy.distribution.log_likelihood(action, info))


class Parted:
    """An environment of Dict observations and actions."""

    def reset(self, seed=None):
        self.time = 0
        return OBSERVATIONS[0], {}

    def step(self, action):
        self.time += 1
        return OBSERVATIONS[self.time], 1.0, self.time == 3, False, {}


def test_paths_and_segments_of_two_orders_meet_in_one():
    first, second = (randomize(GaussianMLPPolicy(env_spec(keys))) for keys in ("uvw", "wvu"))
    paths = [rl.rollout(Parted(), policy) for policy in (first, second)]
    segment = rl.Collector(Parted(), second).collect(3)
    expected = np.tile(outputs(first)[:3], (2, 1))
    assert_close(first.dist_info(rl.concat_paths(paths[::-1])["observations"])["mean"], expected)
    assert_close(
        first.dist_info_sym(rl.flatten_segment(segment)["observations"])["mean"], expected[:3]
    )

    buffer = rl.ReplayBuffer(second.env_spec, 10)
    with pytest.raises(
        NetspecError, match="build it from the env_spec of the policy that took them"
    ):
        buffer.add_paths(paths[::-1])
    assert len(buffer) == 0
    buffer.add_segment(segment)
    buffer = buffer.clone(env_spec=first.env_spec)
    with pytest.raises(NetspecError, match="a Dict's parts in the order"):
        buffer.add_segment(segment)
    buffer.add_paths(paths[:1])
    batch = buffer.sample(30)
    flat = first.observation_space.flatten_n(OBSERVATIONS)
    assert_equal(batch["observations"], flat[batch["indices"] % 3])
    assert_equal(batch["next_observations"], flat[batch["indices"] % 3 + 1])
