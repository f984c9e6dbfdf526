"""Minibatches that share a call take the steps that they take one by one."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import NetspecError, ops
from netspec.ops.transforms.tensorflow import _Graph
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close, assert_equal, normal, random_batch, surrogate
from tests.optimizers.problems import line, squared_error_of
from tests.table import make


def data(rows):
    """From 128 rows on, four epochs have enough minibatches for XLA."""
    return {"x": normal(rows, 3), "y": normal(rows, 1, seed=1), "scale": 2}


def error_of(model):
    squared_error = squared_error_of(model)
    return lambda params, batch: batch["scale"] * squared_error(params, batch)


def attached(model, loss=None, after_step=None, **options):
    optimizer = FirstOrderOptimizer(max_epochs=4, batch_size=4, tolerance=0, seed=3, **options)
    optimizer.update_opt(loss or error_of(model), model, after_step=after_step)
    return optimizer


def both_ways(make_model, loss_of, **options):
    """A function that optimizes on a batch in blocks and in single steps, and gives the one result."""
    model = make_model()
    twin = make_model()
    in_blocks = attached(model, loss_of(model), **options)
    # Any `after_step` leaves each minibatch a call of its own.
    one_by_one = attached(twin, loss_of(twin), after_step=id, **options)

    def optimize(batch):
        result = in_blocks.optimize(batch)
        expected = one_by_one.optimize(batch)
        assert result.accepted == expected.accepted
        assert result.reason == expected.reason
        assert result.evaluations == expected.evaluations
        assert_close(model.get_param_values(), twin.get_param_values(), 2e-5)
        return result

    return optimize


@pytest.fixture
def xla_calls(monkeypatch):
    """For each graph that XLA was given, the shapes of each call that it completed."""
    calls_of_graphs = []
    under_xla = _Graph.under_xla

    def recording(function):
        compiled = under_xla(function)
        calls = []
        calls_of_graphs.append(calls)

        def call(*arguments):
            results = compiled(*arguments)
            calls.append(tuple(tuple(tensor.shape) for tensor in tf.nest.flatten(arguments)))
            return results

        return call

    monkeypatch.setattr(_Graph, "under_xla", recording)
    return calls_of_graphs


def adam_by_hand(minibatches):
    """The line's last vector and each loss, at a rate of 0.01, a norm of 1.5 and a decay of 0.1."""
    theta = line().get_param_values().astype(float)
    mean = 0
    square = 0
    losses = []
    for t, batch in enumerate(minibatches, 1):
        x = np.c_[batch["x"], np.ones(len(batch["x"]))]
        residual = x @ theta - batch["y"][:, 0]
        losses.append(2 * np.mean(residual**2))
        grad = 4 * x.T @ residual / len(x)
        grad = grad * min(1, 1.5 / np.linalg.norm(grad)) + 0.1 * theta * [1, 1, 1, 0]
        mean = 0.9 * mean + 0.1 * grad
        square = 0.999 * square + 0.001 * grad**2
        theta = theta - 0.01 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    return theta, losses


@pytest.mark.parametrize(("rows", "compiled"), [(22, False), (151, True)])
def test_the_steps_are_adam_s_on_the_seed_s_minibatches(rows, compiled, xla_calls):
    options = {"max_grad_norm": 1.5, "weight_decay": 0.1}
    minibatches = []
    attached(line(), after_step=minibatches.append, **options).optimize(data(rows))
    theta, losses = adam_by_hand(minibatches)

    model = line()
    epochs = []
    result = attached(model, callback=epochs.append, **options).optimize(data(rows), step_size=0.01)
    assert result.evaluations == len(minibatches) + 2
    assert_close(model.get_param_values(), theta)
    assert_close(np.array([info["loss"] for info in epochs]), np.reshape(losses, (4, -1)).mean(1))
    assert any(xla_calls) == compiled


def test_new_sizes_rates_and_scalars_compile_nothing_and_a_pickle_goes_on_exactly(xla_calls):
    model = line()
    traces = []

    def loss(params, batch):
        traces.append(1)
        return error_of(model)(params, batch)

    optimizer = attached(model, loss)
    for rows in (150, 128, 301, 9, 2):
        assert optimizer.optimize(data(rows) | {"scale": 1 / rows}, step_size=1 / rows).accepted
    assert len(traces) == 2
    [shapes] = xla_calls
    assert len(set(shapes)) == 1

    twin, resumed = pickle.loads(pickle.dumps((model, optimizer)))
    resumed.update_opt(error_of(twin), twin)
    assert optimizer.optimize(data(140)) == resumed.optimize(data(140))
    assert_equal(twin.get_param_values(), model.get_param_values())


COSINE = {"type": "CosineDecay", "initial_learning_rate": 0.01, "decay_steps": 99}


@pytest.mark.parametrize(
    "keras",
    [
        {"type": "SGD", "momentum": 0.9, "learning_rate": COSINE},
        {"type": "AdamW", "gradient_accumulation_steps": 3, "clipnorm": 1},
        {"type": "LossScaleOptimizer", "inner_optimizer": "RMSprop"},
    ],
)
def test_keras_optimizers_run_in_the_loop(keras, xla_calls):
    optimize = both_ways(line, error_of, optimizer=keras)
    assert optimize(data(130)).accepted
    assert any(xla_calls)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru"])
def test_policies_with_padding_and_frozen_parts(name):
    def loss_of(policy):
        _, loss = surrogate(policy)
        return loss

    batch = random_batch(make(name), rows=141)
    batch["valids"][np.arange(141) % 3 > 0] = 0
    optimize = both_ways(lambda: make(name), loss_of, tags={"regularizable": True})
    assert optimize(batch).accepted


def test_dropout_draws_the_same_masks():
    layers = [
        {"type": "input", "shape": [None, 3]},
        {"type": "dropout", "p": 0.5},
        {"type": "dense", "num_units": 1},
    ]

    def loss_of(model):
        def loss(params, batch, seed):
            outputs = model.predict_sym(batch["x"], params, training=True, seed=seed)
            return ops.mean(ops.square(outputs - 1))

        return loss

    optimize = both_ways(lambda: netspec.Network(layers, seed=0), loss_of)
    assert optimize(data(130)).accepted


def test_what_xla_lacks_runs_without_it(xla_calls):
    def loss_of(model):
        def loss(params, batch):
            through_text = tf.strings.to_number(tf.strings.as_string(batch["y"]))
            return error_of(model)(params, batch | {"y": through_text})

        return loss

    optimize = both_ways(line, loss_of)
    assert optimize(data(130)).accepted
    assert xla_calls == [[]]


def test_a_loss_sees_its_variables_change():
    model = line()
    weight = tf.Variable(1.0)
    optimizer = attached(model, lambda params, batch: weight * error_of(model)(params, batch))
    assert optimizer.optimize(data(128)).accepted
    weight.assign(0.0)
    assert optimizer.optimize(data(128)).reason == "the gradient is zero"


def asserting_many_rows(params, batch):
    check = tf.debugging.assert_greater(tf.shape(batch["x"])[0], 4, "too few rows")
    with tf.control_dependencies([check]):
        return tf.reduce_sum(params)


def reshaping_to_all_rows(params, batch):
    return params[0] * tf.reshape(batch["y"], [128])[0]


@pytest.mark.parametrize(
    ("loss", "message"), [(asserting_many_rows, "does not fit"), (reshaping_to_all_rows, "128")]
)
def test_a_loss_keeps_its_checks(loss, message):
    with pytest.raises(NetspecError, match=message):
        attached(line(), loss).optimize(data(128))


def test_one_bad_row_refuses_the_whole_call():
    def loss_of(model):
        def loss(params, batch):
            steep_at_zero = ops.sqrt(batch["root"] * params[0] ** 2)
            return error_of(model)(params, batch) + ops.mean(steep_at_zero)

        return loss

    optimize = both_ways(line, loss_of)
    for rows in (24, 130):
        for key, value, what in [("y", np.nan, "loss"), ("root", 0, "gradient")]:
            batch = data(rows) | {"root": np.ones(rows)}
            batch[key][17] = value
            assert f"the {what} is not finite" in optimize(batch).reason
