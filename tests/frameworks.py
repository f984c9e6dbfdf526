"""Each framework's own way to make a tensor and to differentiate, so that one test serves all.

Outside `jit`, JAX compiles each operation anew for each shape. So a test that is not about that mode
runs its JAX part as one program, through `run_on` or `slopes`.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
import tensorflow as tf
import torch

from tests.helpers import normal

TENSORS = {"tensorflow": tf.constant, "torch": torch.tensor, "jax": jax.numpy.asarray}
TYPES = {"tensorflow": tf.Tensor, "torch": torch.Tensor, "jax": jax.Array}

# The tests' programs run once, on a few numbers. So compiling quickly matters most.
_QUICK_COMPILING = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}


@functools.cache
def quick_xla_options():
    """Those of the options that the installed JAX has."""
    program = jax.jit(lambda x: x).lower(0.0)
    known = {}
    for name, value in _QUICK_COMPILING.items():
        try:
            program.compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known


def quick_jit(function):
    return jax.jit(function, compiler_options=quick_xla_options())


def to_numpy(nest):
    def convert(x):
        return np.asarray(x.detach() if isinstance(x, torch.Tensor) else x)

    return tf.nest.map_structure(convert, nest)


def run_on(framework, function, *arguments):
    """Calls `function` with nests of arrays as tensors, and gives its result in NumPy.

    Each part of that result must be a tensor of the framework.
    """

    def checked(*tensors):
        result = function(*tensors)
        assert all(isinstance(y, TYPES[framework]) for y in tf.nest.flatten(result))
        return result

    if framework == "jax":
        return to_numpy(quick_jit(checked)(*arguments))
    return to_numpy(checked(*tf.nest.map_structure(TENSORS[framework], arguments)))


class Slopes(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray
    hessian_product: np.ndarray


def slopes(framework, function, x, direction=None):
    """A scalar function's value and gradient at `x`, and its Hessian times `direction`."""
    if direction is None:
        direction = normal(*x.shape, seed=9)
    return Slopes(*to_numpy(_DIFFERENTIATE[framework](function, x, direction)))


def _slopes_in_tensorflow(function, x, direction):
    x = tf.constant(x)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = function(x)
        gradient = tf.convert_to_tensor(inner.gradient(value, x, unconnected_gradients="zero"))
        slope = tf.reduce_sum(gradient * direction)
    product = tf.convert_to_tensor(outer.gradient(slope, x, unconnected_gradients="zero"))
    return value, gradient, product


def _slopes_in_torch(function, x, direction):
    x = torch.tensor(x, requires_grad=True)
    value = function(x)
    # PyTorch refuses to differentiate what does not depend on x, so this term always does.
    zero = 0 * (x**2).sum()
    [gradient] = torch.autograd.grad(value + zero, x, create_graph=True)
    [product] = torch.autograd.grad((gradient * torch.tensor(direction)).sum(), x)
    return value, gradient, product


def _slopes_in_jax(function, x, direction):
    def slope(x):
        value, gradient = jax.value_and_grad(function)(x)
        return (gradient * direction).sum(), (value, gradient)

    product, (value, gradient) = quick_jit(jax.grad(slope, has_aux=True))(x)
    return value, gradient, product


_DIFFERENTIATE = {
    "tensorflow": _slopes_in_tensorflow,
    "torch": _slopes_in_torch,
    "jax": _slopes_in_jax,
}
