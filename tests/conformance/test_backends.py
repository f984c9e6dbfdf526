"""Each row of the table gives the same values and derivatives on every backend."""

import numpy as np
import pytest
import tensorflow as tf
import torch

from netspec import ops
from tests.calls import inputs_for, outputs, outputs_sym
from tests.frameworks import run_on, slopes
from tests.helpers import assert_close, assert_equal, normal
from tests.table import MODELS, POLICIES, make

every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_tensorflow_equals_numpy(name):
    model = make(name)
    inputs = inputs_for(model)
    expected = outputs(model, inputs)
    assert all(type(y) is np.ndarray and y.dtype == np.float32 for y in tf.nest.flatten(expected))
    assert_close(outputs_sym(model, inputs, tf.constant(model.get_param_values())), expected)

    def with_free_leading_axes(x):
        free = 2 if model.recurrent else 1
        return tf.TensorSpec((None,) * free + x.shape[free:], x.dtype)

    signature = [tf.nest.map_structure(with_free_leading_axes, inputs)]
    traced = tf.function(
        lambda tensors: outputs_sym(model, tensors), input_signature=signature, autograph=False
    )
    assert_close(traced(inputs), expected)


@every_model
def test_pytorch_equals_numpy(name):
    model = make(name)
    inputs = inputs_for(model)
    found = run_on("torch", lambda tensors: outputs_sym(model, tensors), inputs)
    assert all(y.dtype == np.float32 for y in tf.nest.flatten(found))
    assert_close(found, outputs(model, inputs))
    theta = torch.tensor(model.get_param_values(trainable=True))
    assert_equal(model.params_from(theta, trainable=True), model.get_param_values())


def statistics_in(model):
    """Whether each entry of the flat vector is a statistic, which gets no gradient."""
    layout = model.param_layout()
    is_statistic = [x.name.endswith(("/mean", "/std", "/variance", "/count")) for x in layout]
    return np.repeat(is_statistic, [x.size for x in layout])


@every_model
def test_two_derivatives_agree_on_every_framework_and_with_finite_differences(name):
    model = make(name)
    inputs = inputs_for(model)
    params = model.get_param_values()
    assert params.size, "put a dense layer in this row of tests/table/, to have a derivative"
    is_statistic = statistics_in(model)
    direction = normal(params.size, seed=3) * ~is_statistic

    def total(nest):
        return sum(ops.mean(ops.sin(y)) for y in tf.nest.flatten(nest))

    def loss(params):
        return total(outputs_sym(model, inputs, params))

    exact = slopes("tensorflow", loss, params, direction)
    assert_close(exact.value, total(outputs(model, inputs)))
    assert not exact.gradient[is_statistic].any()
    assert not exact.hessian_product[is_statistic].any()
    for framework in ("torch", "jax"):
        assert_close(slopes(framework, loss, params, direction), exact, 2e-4)

    length = np.linalg.norm(direction)
    unit = direction / length
    step = 2e-3
    above = slopes("torch", loss, params + step * unit)  # the quickest of the three
    below = slopes("torch", loss, params - step * unit)
    slope = (above.value - below.value) / (2 * step)
    curvature = (above.gradient - below.gradient) @ unit / (2 * step)
    assert_close(exact.gradient @ unit, slope, 2e-3)
    assert_close(exact.hessian_product @ unit / length, curvature, 5e-3)


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("name", [name for name in POLICIES if make(name).recurrent])
def test_segments_with_resets(framework, name):
    policy = make(name)
    policy.get_actions([policy.observation_space.sample(i) for i in range(3)])
    inputs = inputs_for(policy)
    mode = {"initial_state": policy.get_state(), "resets": normal(3, 4) > 0.3}

    def dist_info(params):
        return policy.dist_info_sym(*inputs, params, **mode)

    found = run_on(framework, dist_info, policy.get_param_values())
    assert_close(found, policy.dist_info(*inputs, **mode))
