"""Live TensorFlow variables and the NumPy vector stay one set of values."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

from netspec import NetspecError
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python

X = normal(3)


def mean_of(policy):
    return policy.get_action(X)[1]["mean"]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_a_keras_update_is_seen_everywhere(wrap):
    policy = GaussianMLPPolicy(BOX, seed=0)
    adam = tf.keras.optimizers.Adam(0.1)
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
