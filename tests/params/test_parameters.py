import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python

X = normal(3)


def mean_of(policy):
    return policy.get_action(X)[1]["mean"]


def test_tags_select_and_exclude():
    trunk = [
        {"type": "dense", "name": "a", "num_units": 2, "tags": ["trunk"]},
        {"type": "dense", "num_units": 2, "tags": {"trainable": False}},
    ]
    policy = GaussianGRUPolicy(
        BOX, hidden_dim=2, feature_network=trunk, normalize_observations=True
    )

    def names(**tags):
        return [record.name for record in policy.param_layout(**tags)]

    assert names(trunk=True) == ["feature_network/a/W", "feature_network/a/b"]
    assert names(trunk=True, regularizable=False) == ["feature_network/a/b"]
    assert names(trainable=False) == [
        "feature_network/dense_0/W", "feature_network/dense_0/b", "mean_network/gru/h0", "normalizer/mean", "normalizer/std", "normalizer/count",
    ]  # fmt: skip
    assert names()[-4:] == [
        "output_log_std/param",
        "normalizer/mean",
        "normalizer/std",
        "normalizer/count",
    ]
    fixed, theta = (
        policy.get_param_values(trainable=False),
        normal(policy.get_param_values(trainable=True).size),
    )
    policy.set_param_values(theta, trainable=True)
    assert_equal(
        [policy.get_param_values(trainable=True), policy.get_param_values(trainable=False)],
        [theta, fixed],
    )
    with pytest.raises(NetspecError, match="unknown tag 'trainble'; did you mean 'trainable'"):
        policy.get_param_values(trainble=True)


@pytest.mark.parametrize("live", [False, True])
def test_a_bad_vector_changes_nothing(live):
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False)
    before = policy.get_param_values()
    if live:
        policy.get_params()
    for bad, message in [
        (np.zeros(8), "length 8, expected a vector of length 10.*theta, has length 8"),
        (np.zeros((1, 10)), r"shape \(1, 10\)"),
        ([0] * 9 + [np.nan], "'output_std_param/param' holds NaN"),
        ([1e300] + [0] * 9, "'mean_network/output/W' holds an infinite value"),
        (["a"] * 10, "array of numbers"),
    ]:
        with pytest.raises(NetspecError, match=message):
            policy.set_param_values(bad)
    with pytest.raises(NetspecError, match="params has length 8"):
        policy.dist_info_sym(X[None], params=tf.zeros(8))
    assert_equal(policy.get_param_values(), before)


def test_set_param_dict():
    model = MLP(1, input_shape=2, hidden_sizes=[])
    before = model.get_param_values()
    for values, strict, message in [
        ({"output/b": [1]}, True, "no values for .'output/W'."),
        ({"output/b": [1], "output/w": np.ones((2, 1))}, True, "did you mean 'output/W'"),
        ({"output/b": [1], "output/W": np.ones(2)}, False, r"shape \(2,\), expected \(2, 1\)"),
    ]:
        with pytest.raises(NetspecError, match=message):
            model.set_param_dict(values, strict)
    assert_equal(model.get_param_values(), before)
    assert model.set_param_dict({"output/b": [3], "other": 0}, strict=False) == ["output/W"]
    assert_equal(model.get_param_values(), np.append(before[:2], 3))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_a_keras_update_is_seen_everywhere(wrap):
    policy, adam = GaussianMLPPolicy(BOX, seed=0), tf.keras.optimizers.Adam(0.1)
    before = mean_of(policy)

    @wrap
    def update():
        variables = policy.get_params(trainable=True)
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum(y) for y in policy.dist_info_sym(X[None]).values())
        adam.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    for _ in range(2):
        update()
        flat = np.concatenate([variable.numpy().ravel() for variable in policy.get_params()])
        assert_equal(pickle.loads(pickle.dumps(policy)).get_param_values(), flat)
        assert_equal(policy.get_param_values(), flat)
        assert_close(mean_of(policy), policy.dist_info_sym(X[None], params=flat)["mean"][0])
    assert (mean_of(policy) < before).all()


def test_a_traced_function_sees_set_param_values():
    policy = GaussianMLPPolicy(BOX)
    traced = tf.function(lambda: policy.dist_info_sym(X[None])["mean"][0])
    traced()
    assert_close(mean_of(randomize(policy)), mean_of(randomize(GaussianMLPPolicy(BOX))))
    assert_close(traced(), mean_of(policy))


def test_the_pure_form_makes_no_variables():
    def refuse(*args, **kwargs):
        raise AssertionError("a variable was made")

    policy = GaussianMLPPolicy(BOX)
    with tf.variable_creator_scope(refuse):
        assert_equal(
            policy.dist_info_sym(X[None], params=0 * policy.get_param_values())["mean"],
            np.zeros((1, 2)),
        )


def test_frozen_acts_on_one_reading_but_loses_no_update():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], output_W_init=0)
    _, bias, _ = policy.get_params()
    bias.assign([1, 1])
    with policy.frozen():
        bias.assign([2, 2])
        with policy.frozen():
            assert_equal(mean_of(policy), np.ones(2))
        assert_equal(policy.get_param_values(regularizable=False), np.full(2, 2))
        policy.set_param_values(np.arange(8) // 6, regularizable=True)
        assert_equal(policy.get_action(X)[1], {"mean": np.ones(2), "log_std": np.ones(2)})
    assert_equal(mean_of(policy), np.full(2, 2))


def test_numpy_reads_of_live_variables_refuse_to_be_traced():
    policy = GaussianMLPPolicy(BOX)
    policy.get_params()
    with pytest.raises(NetspecError, match="inside a tf.function"):
        tf.function(policy.get_param_values, autograph=False)()


def test_a_built_network_gives_a_copy_of_its_values():
    network = randomize(MLP(2, input_shape=3, name="net"))
    expected = network.predict(X)
    policy = GaussianMLPPolicy(BOX, mean_network=network)
    randomize(network, seed=1)
    assert_close(mean_of(policy), expected)
    assert policy.param_layout()[0].name == "net/hidden_0/W"


def test_a_nested_spec_draws_from_its_own_seed_or_else_from_its_owner_s():
    spec = {"type": "MLP", "output_dim": 2, "input_shape": [3]}
    assert_equal(
        *(GaussianMLPPolicy(BOX, mean_network=spec, seed=1).get_param_values() for _ in range(2))
    )
    assert_equal(
        GaussianMLPPolicy(BOX, mean_network=spec | {"seed": 4}).get_param_values()[:-2],
        netspec.build(spec, seed=4).get_param_values(),
    )


def test_workers_act_under_spawn_and_under_fork_from_a_parent_that_trained(tmp_path):
    (tmp_path / "workers.py").write_text("""
import multiprocessing, sys
import numpy as np

def work(model, flat):
    model = model or policy  # under fork, the parent's own object with its live variables
    inherited = model.get_param_values()
    model.set_param_values(flat)
    return inherited, model.get_action(np.ones(3)), "tensorflow" in sys.modules

if __name__ == "__main__":
    import tensorflow as tf, netspec
    policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1", hidden_nonlinearity=tf.nn.tanh)
    variables = policy.get_params()
    tf.function(lambda: [v.assign_add(tf.ones_like(v) / 9) for v in variables])()
    results = {}
    for method, model in [("fork", None), ("fork", None), ("fork", policy), ("spawn", policy)]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            flat = np.linspace(-1, 1, policy.param_layout()[-1].offset + 1)
            inherited, (action, info), has_tensorflow = pool.apply_async(work, (model, flat)).get(60)
        assert has_tensorflow == (method == "fork")
        assert (inherited == np.concatenate([v.numpy().ravel() for v in variables])).all()
        assert np.allclose(info["mean"], policy.dist_info_sym(np.ones(3), params=flat)["mean"], atol=1e-5)
        results[float(action[0])] = method
    print(len(results), "different draws")
""")
    assert run_python(tmp_path / "workers.py") == "4 different draws\n"


def test_statistics_from_single_rows_are_not_rounded_away():
    spaces = netspec.EnvSpec(netspec.spaces.Box(0, 2000, (1,)), BOX.action_space)
    policy, rows = (
        GaussianMLPPolicy(spaces, hidden_sizes=[], normalize_observations=True),
        np.linspace(1000, 1001, 100_000),
    )
    policy.update_normalizer(rows[:90_000, None])
    for i, row in enumerate(rows[90_000:]):
        policy.update_normalizer([[row]])
        policy = pickle.loads(pickle.dumps(policy)) if i % 500 == 0 else policy
    mean, std, count = policy.get_param_values(trainable=False)
    assert (mean, std, count) == (
        pytest.approx(1000.5, abs=1e-4),
        pytest.approx(12**-0.5, abs=1e-4),
        100_000,
    )
    policy.set_param_values(
        [5, 1, 2**24], trainable=False
    )  # these count, not what was remembered of the others
    for _ in range(4):
        policy.update_normalizer([[5]])
    assert_close(policy.get_param_values(trainable=False)[:2], np.array([5, 1]))
    assert policy.get_param_values()[-1] == 2**24 + 4
