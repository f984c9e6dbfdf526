"""Each framework's own way to make a tensor and to differentiate, so that one test serves all."""

import jax
import numpy as np
import tensorflow as tf
import torch


def slopes_in_tensorflow(function, x, v):
    x = tf.constant(x)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = function(x)
        gradient = tf.convert_to_tensor(inner.gradient(value, x, unconnected_gradients="zero"))
        slope = tf.reduce_sum(gradient * v)
    return (
        value,
        gradient,
        tf.convert_to_tensor(outer.gradient(slope, x, unconnected_gradients="zero")),
    )


def slopes_in_torch(function, x, v):
    x = torch.tensor(x, requires_grad=True)
    value = function(x)
    [gradient] = torch.autograd.grad(value + 0 * (x**2).sum(), x, create_graph=True)
    return value, gradient, *torch.autograd.grad((gradient * torch.tensor(v)).sum(), x)


def slopes_in_jax(function, x, v):
    def all_three(x):
        return *jax.value_and_grad(function)(x), jax.grad(
            lambda y: (jax.grad(function)(y) * v).sum()
        )(x)

    return jax.jit(all_three, compiler_options={"xla_backend_optimization_level": 0})(x)


TENSORS = {"tensorflow": tf.constant, "torch": torch.tensor, "jax": jax.numpy.asarray}
TYPES = {"tensorflow": tf.Tensor, "torch": torch.Tensor, "jax": jax.Array}
_SLOPES = {"tensorflow": slopes_in_tensorflow, "torch": slopes_in_torch, "jax": slopes_in_jax}


def slopes(framework, function, x):
    """A scalar function's value, its gradient, and its Hessian times a fixed vector."""
    v = np.random.default_rng(9).normal(size=x.shape).astype(np.float32)
    return [
        np.asarray(y.detach() if framework == "torch" else y)
        for y in _SLOPES[framework](function, x, v)
    ]
