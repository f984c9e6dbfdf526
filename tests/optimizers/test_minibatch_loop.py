"""Minibatches that share a call take the steps that they take one by one."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError, ops
from netspec.optimizers import FirstOrderOptimizer
from netspec.optimizers.tensorflow import blocks
from tests.helpers import assert_close, assert_equal, normal, random_batch, surrogate
from tests.table import make


def data(rows):
    return {"x": normal(rows, 3), "y": normal(rows, 1, seed=1), "scale": 2}


def line():
    return MLP(1, input_shape=3, hidden_sizes=[], seed=0)


def error_of(model):
    return lambda params, batch: (
        batch["scale"] * ops.mean(ops.square(model.predict_sym(batch["x"], params) - batch["y"]))
    )


def attached(model, loss_of=error_of, after_step=None, **options):
    optimizer = FirstOrderOptimizer(
        **{"max_epochs": 4, "batch_size": 4, "tolerance": 0, "seed": 3} | options
    )
    optimizer.update_opt(loss_of(model), model, after_step=after_step)
    return optimizer


def same_either_way(make_model, loss_of, batch, **options):
    """An `after_step` leaves each minibatch a call of its own. Gives the result."""
    models = make_model(), make_model()
    ours, single = (
        attached(x, loss_of, hook, **options).optimize(batch)
        for x, hook in zip(models, (None, id), strict=True)
    )
    assert (ours.accepted, ours.reason, ours.evaluations) == (
        single.accepted,
        single.reason,
        single.evaluations,
    )
    assert_close(*(model.get_param_values() for model in models), 2e-5)
    return ours


@pytest.fixture
def xla_calls(monkeypatch):
    """For each graph that XLA was given, the shapes of each call that it completed."""
    calls, under_xla = [], blocks.under_xla

    def recording(concrete):
        graph, own = under_xla(concrete), []
        calls.append(own)
        return lambda *tensors: (
            graph(*tensors),
            own.append(tuple(tuple(x.shape) for x in tf.nest.flatten(tensors))),
        )[0]

    monkeypatch.setattr(blocks, "under_xla", recording)
    return calls


@pytest.mark.parametrize(("rows", "compiled"), [(22, False), (151, True)])
def test_the_steps_are_adams_on_the_seeds_minibatches(rows, compiled, xla_calls):
    options, seen, losses = {"max_grad_norm": 1.5, "weight_decay": 0.1}, [], []
    attached(line(), after_step=seen.append, **options).optimize(data(rows))
    theta, mean, square, expected = line().get_param_values().astype(float), 0, 0, []
    for t, batch in enumerate(seen, 1):
        x = np.c_[batch["x"], np.ones(len(batch["x"]))]
        expected.append(2 * np.mean((residual := x @ theta - batch["y"][:, 0]) ** 2))
        grad = 4 * x.T @ residual / len(x)
        grad = grad * min(1, 1.5 / np.linalg.norm(grad)) + 0.1 * theta * [1, 1, 1, 0]
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        theta = theta - 0.01 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    optimizer = attached(
        model := line(), callback=lambda info: losses.append(info["loss"]), **options
    )
    assert optimizer.optimize(data(rows), step_size=0.01).evaluations == len(seen) + 2
    assert_close(
        [model.get_param_values(), np.array(losses)], [theta, np.reshape(expected, (4, -1)).mean(1)]
    )
    assert any(xla_calls) == compiled


def test_new_sizes_rates_and_scalars_compile_nothing_and_a_pickle_goes_on_exactly(xla_calls):
    model, traces = line(), []
    optimizer = attached(model, lambda x: lambda *args: traces.append(1) or error_of(x)(*args))
    for rows in (150, 128, 301, 9, 2):
        assert optimizer.optimize(data(rows) | {"scale": 1 / rows}, step_size=1 / rows).accepted
    assert (len(traces), [len(set(shapes)) for shapes in xla_calls]) == (2, [1])
    twin, resumed = pickle.loads(pickle.dumps((model, optimizer)))
    resumed.update_opt(error_of(twin), twin)
    assert optimizer.optimize(data(140)) == resumed.optimize(data(140))
    assert_equal(twin.get_param_values(), model.get_param_values())


@pytest.mark.parametrize(
    "keras",
    [
        {
            "type": "SGD",
            "momentum": 0.9,
            "learning_rate": {
                "type": "CosineDecay",
                "initial_learning_rate": 0.01,
                "decay_steps": 99,
            },
        },
        {"type": "AdamW", "gradient_accumulation_steps": 3, "clipnorm": 1},
        {"type": "LossScaleOptimizer", "inner_optimizer": "RMSprop"},
    ],
)
def test_keras_optimizers_run_in_the_loop(keras, xla_calls):
    assert same_either_way(line, error_of, data(130), optimizer=keras).accepted
    assert any(xla_calls)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru"])
def test_policies_with_padding_and_frozen_parts(name):
    batch = random_batch(make(name), rows=141)
    batch["valids"][np.arange(141) % 3 > 0] = 0
    assert same_either_way(
        lambda: make(name), lambda x: surrogate(x)[1], batch, tags={"regularizable": True}
    ).accepted


def test_dropout_draws_the_same_masks():
    layers = [
        {"type": "input", "shape": [None, 3]},
        {"type": "dropout", "p": 0.5},
        {"type": "dense", "num_units": 1},
    ]

    def loss_of(model):
        return lambda params, batch, seed: ops.mean(
            ops.square(model.predict_sym(batch["x"], params, training=True, seed=seed) - 1)
        )

    assert same_either_way(
        lambda: netspec.build({"type": "Network", "layers": layers, "seed": 0}), loss_of, data(130)
    ).accepted


def test_what_xla_lacks_runs_without_it(xla_calls):
    def loss_of(model):
        return lambda p, b: error_of(model)(
            p, b | {"y": tf.strings.to_number(tf.strings.as_string(b["y"]))}
        )

    assert same_either_way(line, loss_of, data(130)).accepted
    assert xla_calls == [[]]


def test_a_loss_keeps_its_checks_and_sees_its_variables_change():
    weight = tf.Variable(1.0)
    optimizer = attached(line(), lambda x: lambda *args: weight * error_of(x)(*args))
    assert optimizer.optimize(data(128)).accepted
    weight.assign(0.0)
    assert optimizer.optimize(data(128)).reason == "the gradient is zero"

    def checked(params, batch):
        with tf.control_dependencies(
            [tf.debugging.assert_greater(tf.shape(batch["x"])[0], 4, "too few rows")]
        ):
            return tf.reduce_sum(params)

    for loss, message in [
        (checked, "does not fit"),
        (lambda p, b: p[0] * tf.reshape(b["y"], [128])[0], "128"),
    ]:
        with pytest.raises(NetspecError, match=message):
            attached(line(), lambda _: loss).optimize(data(128))  # noqa: B023


@pytest.mark.parametrize("rows", [24, 130])
@pytest.mark.parametrize(("key", "what"), [("y", "loss"), ("root", "gradient")])
def test_one_bad_row_refuses_the_whole_call(rows, key, what):
    def loss_of(model):
        return lambda p, b: error_of(model)(p, b) + ops.mean(ops.sqrt(b["root"] * p[0] ** 2))

    batch = data(rows) | {"root": np.ones(rows)}
    batch[key][17] = np.nan if key == "y" else 0
    assert f"the {what} is not finite" in same_either_way(line, loss_of, batch).reason


@pytest.mark.parametrize("hook", ["after_step", "callback"])
def test_what_a_hook_changes_in_the_target_stays(hook):
    model = line()
    attached(
        model, **{hook: lambda _: model.set_param_values(model.get_param_values().clip(-0.1, 0.1))}
    ).optimize(data(40))
    assert np.abs(model.get_param_values()).max() == np.float32(0.1)


def test_a_pickle_from_a_callback_goes_on_as_the_run_does():
    model, stored = line(), []
    optimizer = attached(model, callback=lambda info: stored.append(copy_of_run()))

    def copy_of_run():
        return model.clone(), optimizer.clone(callback=None, max_epochs=2)

    optimizer.optimize(data(40))
    twin, own = pickle.loads(pickle.dumps(stored[1]))
    own.update_opt(error_of(twin), twin)
    own.optimize(data(40))
    assert_close(twin.get_param_values(), model.get_param_values(), 1e-6)
