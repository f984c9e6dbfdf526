"""netspec's optimizers move the statistics of the batch norms that a loss runs in training mode."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import JointParameterized, NetspecError, ops
from netspec.optimizers import FirstOrderOptimizer, LbfgsOptimizer
from netspec.policies import GaussianGRUPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal
from tests.table import dense, graph

XS = 3 * normal(12, 3) + 5
NORM = {"type": "batch_norm", "name": "bn"}


def network():
    return netspec.build(graph([3], NORM, dense(1)), seed=0)


def error_of(model, training=True):
    return lambda params, xs: ops.mean(
        ops.square(model.predict_sym(xs, params, training=training) - xs[:, :1])
    )


def statistics(model, prefix="bn/"):
    return [model.get_param_dict()[prefix + name] for name in ("mean", "variance")]


def moved_by(minibatches):
    mean = np.zeros(3)
    variance = np.ones(3)
    for xs in minibatches:
        mean = 0.9 * mean + 0.1 * xs.mean(0)
        variance = 0.9 * variance + 0.1 * xs.var(0)
    return [mean, variance]


@pytest.mark.parametrize("hook", ["none", "other", "update_statistics"])
def test_they_move_once_for_each_minibatch(hook):
    model = network()
    seen = []
    optimizer = FirstOrderOptimizer(
        max_epochs=2, batch_size=4, seed=0, num_slices=2 if hook == "other" else 1
    )
    after_step = {"other": seen.append, "update_statistics": model.update_statistics}.get(hook)
    optimizer.update_opt(error_of(model), model, after_step=after_step)
    minibatches = []
    twin = optimizer.clone()
    twin.update_opt(lambda params, _: ops.sum(params), network(), after_step=minibatches.append)
    twin.optimize(XS)
    optimizer.optimize(XS)
    assert len(minibatches) == 6
    assert_close(statistics(model), moved_by(minibatches))


def test_only_the_target_s_move_and_only_in_training_mode():
    evaluated = network()
    trained = network()
    other = network()
    both = JointParameterized([evaluated, trained])

    def loss(params, xs):
        first, second = both.split(params)
        total = error_of(evaluated, training=False)(first, xs) + error_of(other)(None, xs)
        if tf.reduce_sum(xs) > 0:  # AutoGraph makes this a branch
            total += error_of(trained)(second, xs)
        return total

    optimizer = FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, both)
    optimizer.optimize(XS)
    assert_close(
        [statistics(x) for x in (evaluated, trained, other)],
        [moved_by([]), moved_by([XS]), moved_by([])],
    )
    before = both.get_param_values()
    assert not optimizer.optimize(XS * np.nan).accepted
    assert_equal(both.get_param_values(), before)


def test_padded_steps_count_neither_in_the_statistics_nor_in_the_loss():
    policy = GaussianGRUPolicy(
        BOX, feature_network=[NORM], hidden_dim=2, state_include_action=False, seed=0
    )
    valids = np.arange(4) < np.arange(1, 4)[:, None]
    steps = XS.reshape(3, 4, 3)

    def loss(params, batch):
        mean = policy.dist_info_sym(batch["observations"], params=params, training=True)["mean"]
        return ops.sum(ops.square(mean) * batch["valids"][..., None])

    optimizer = FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, policy)
    padded = {"observations": np.where(valids[..., None], steps, 99), "valids": valids}
    expected = optimizer.loss(padded | {"observations": steps})
    assert optimizer.optimize(padded).loss_before == pytest.approx(expected)
    assert_close(statistics(policy, "feature_network/bn/"), moved_by([steps[valids]]))


@pytest.mark.parametrize("rows", ["flattened", "selected", "in a function"])
def test_the_loss_may_rearrange_the_steps(rows):
    model = network()
    valids = np.arange(4) < np.arange(1, 4)[:, None]
    error = (
        tf.function(error_of(model), autograph=False)
        if rows == "in a function"
        else error_of(model)
    )

    def loss(params, batch):
        xs = (
            batch["xs"][batch["valids"] > 0]
            if rows == "selected"
            else ops.reshape(batch["xs"], (-1, 3))
        )
        return error(params, tf.ensure_shape(xs, [None, 3]))

    optimizer = FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, model)
    batch = {"xs": XS.reshape(3, 4, 3), "valids": valids}
    if rows == "in a function":
        with pytest.raises(NetspecError, match="pass valids="):
            optimizer.optimize(batch)
    else:
        optimizer.optimize(batch)
        assert_close(statistics(model), moved_by([XS[valids.ravel()]]))


def test_after_a_step_on_the_whole_batch_the_model_predicts_as_it_was_trained():
    model = network()
    optimizer = LbfgsOptimizer()
    optimizer.update_opt(error_of(model), model)
    optimizer.optimize(XS)
    assert_close(statistics(model), [XS.mean(0), XS.var(0)])
    assert_close(model.predict(XS), XS[:, :1], 1e-2)
