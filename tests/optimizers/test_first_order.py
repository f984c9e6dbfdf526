"""`FirstOrderOptimizer`: its steps, its minibatches and its hooks."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close
from tests.optimizers.problems import DATA, attach_line, line, squared_error_of

K = tf.keras.optimizers


def sgd_with_a_schedule():
    return K.SGD(K.schedules.ExponentialDecay(0.1, 2, 0.5), momentum=0.9)


def clipped_and_decayed_steps(keras, steps):
    """The line's vector after steps of Keras alone, with a norm of 0.5 and a decay of 0.1."""
    model = line()
    W, b = model.get_params()
    for _ in range(steps):
        with tf.GradientTape() as tape:
            error = squared_error_of(model)(None, DATA)
        (dW, db), _ = tf.clip_by_global_norm(tape.gradient(error, [W, b]), 0.5)
        keras.apply([dW + 0.1 * W, db], [W, b])
    return model.get_param_values()


@pytest.mark.parametrize("make_keras", [None, sgd_with_a_schedule, lambda: K.RMSprop(0.01)])
def test_clipping_and_decay_match_keras_across_a_spec_and_a_pickle(make_keras):
    optimizer = FirstOrderOptimizer(
        max_epochs=2,
        batch_size=None,
        max_grad_norm=0.5,
        weight_decay=0.1,
        optimizer=make_keras() if make_keras else None,
    )
    optimizer = netspec.from_yaml(optimizer.to_yaml())
    model = line()
    for _ in range(2):
        optimizer.update_opt(squared_error_of(model), model)
        optimizer.optimize(DATA)
        optimizer = pickle.loads(pickle.dumps(optimizer))
    keras = make_keras() if make_keras else K.Adam(epsilon=1e-8)
    assert_close(model.get_param_values(), clipped_and_decayed_steps(keras, 4))
    with pytest.raises(NetspecError, match="holds moments for the shapes"):
        optimizer.update_opt(squared_error_of(model), MLP(2, input_shape=3))


def test_minibatches_cover_each_row_once_and_get_scalars_whole():
    seen = []

    def stop_after_two_epochs(info):
        seen.append(info)
        return info["itr"] == 1

    def loss(params, batch):
        return batch["scale"] * tf.reduce_sum(batch["rows"] * params)

    sgd = {"type": "sgd", "learning_rate": 1}
    optimizer = FirstOrderOptimizer(batch_size=2, optimizer=sgd, callback=stop_after_two_epochs)
    model = attach_line(optimizer, loss)
    before = model.get_param_values()
    optimizer.optimize({"rows": np.eye(5, 4), "scale": 3})
    assert_close([seen[0]["params"], model.get_param_values()], [before - 3, before - 6])


def four_epochs(model, callback=None, after_step=None):
    optimizer = FirstOrderOptimizer(
        max_epochs=4, batch_size=4, tolerance=0, seed=3, callback=callback
    )
    optimizer.update_opt(squared_error_of(model), model, after_step=after_step)
    return optimizer


@pytest.mark.parametrize("hook", ["after_step", "callback"])
def test_what_a_hook_changes_in_the_target_stays(hook):
    model = line()

    def clip(_):
        model.set_param_values(model.get_param_values().clip(-0.1, 0.1))

    four_epochs(model, **{hook: clip}).optimize(DATA)
    assert np.abs(model.get_param_values()).max() == np.float32(0.1)


def test_a_pickle_from_a_callback_goes_on_as_the_run_does():
    model = line()
    copies = []

    def copy_the_run(info):
        copies.append((model.clone(), optimizer.clone(callback=None, max_epochs=2)))

    optimizer = four_epochs(model, copy_the_run)
    optimizer.optimize(DATA)
    twin, resumed = pickle.loads(pickle.dumps(copies[1]))
    resumed.update_opt(squared_error_of(twin), twin)
    resumed.optimize(DATA)
    assert_close(twin.get_param_values(), model.get_param_values(), 1e-6)
