"""JAX's backend.

A cell's steps are one `lax.scan`, so compiling takes no longer for a longer sequence. Every kind of
seed becomes a JAX key.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from netspec.core.errors import NetspecError, at, expected
from netspec.ops.backends.base import (
    SEEDS,
    Array,
    Axis,
    Backend,
    Carry,
    Pair,
    Primitive,
    ScanStep,
    Source,
    paddings,
    seed_pair,
    transposed_window,
)
from netspec.ops.backends.numpy import window_counts
from netspec.support.arrays import as_floats, backend_of
from netspec.support.transformations import under_jit, under_vmap

_CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")  # the axes of the images, the filters and the output


class Jax(Backend):
    name = "JAX"

    stop_gradient = staticmethod(lax.stop_gradient)
    atan = staticmethod(jnp.arctan)
    cos = staticmethod(jnp.cos)
    erf = staticmethod(lax.erf)
    exp = staticmethod(jnp.exp)
    log = staticmethod(jnp.log)
    log1p = staticmethod(jnp.log1p)
    round = staticmethod(jnp.round)
    sin = staticmethod(jnp.sin)
    sqrt = staticmethod(jnp.sqrt)
    tanh = staticmethod(jnp.tanh)
    where = staticmethod(jnp.where)
    matmul = staticmethod(jnp.matmul)
    broadcast_to = staticmethod(jnp.broadcast_to)
    concat = staticmethod(jnp.concatenate)
    reshape = staticmethod(jnp.reshape)
    transpose = staticmethod(jnp.transpose)
    zeros_like: Primitive = staticmethod(jnp.zeros_like)
    relu = staticmethod(jax.nn.relu)
    sigmoid = staticmethod(jax.nn.sigmoid)
    softplus = staticmethod(jax.nn.softplus)
    softmax = staticmethod(jax.nn.softmax)
    log_softmax = staticmethod(jax.nn.log_softmax)

    def floats(self, x: Any, what: str = "an argument") -> Array:
        first_item = x[0] if isinstance(x, list | tuple) and x else x  # it stands for a whole list
        if backend_of(first_item) is not self:
            x = as_floats(x, what).copy()  # on a CPU, JAX may go on reading the array's own memory
        return jnp.asarray(x, jnp.float32)

    def to_numpy(self, x: Array) -> Array:
        if isinstance(x, jax.core.Tracer):
            raise NetspecError(
                "this call needs numbers; make it outside jit, grad and vmap, or use its _sym form"
            )
        is_real = jnp.issubdtype(x.dtype, jnp.floating)
        return np.asarray(x, np.float32 if is_real else None)

    def cast(self, x: Array, dtype: Any) -> Array:
        """A 64-bit dtype becomes its 32-bit form, unless the user has set `jax_enable_x64`."""
        return x.astype(jax.dtypes.canonicalize_dtype(dtype))

    def abs(self, x: Array) -> Array:
        return x * jnp.sign(x)  # JAX's own has slope 1 at 0

    def maximum(self, x: Array, y: Array) -> Array:
        return jnp.where(jnp.isnan(x) | (x >= y), x, y)  # JAX's own shares the gradient at a tie

    def sum(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return jnp.sum(x, axis, keepdims=keepdims)

    def mean(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return jnp.mean(x, axis, keepdims=keepdims)

    def max(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return jnp.max(x, axis, keepdims=keepdims)

    def min(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return jnp.min(x, axis, keepdims=keepdims)

    def argmax(self, x: Array) -> Array:
        return jnp.argmax(x, -1)

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return jnp.split(x, np.cumsum(sizes)[:-1], -1)

    def gather(self, table: Array, indices: Array) -> Array:
        """Compiled code cannot raise, so an index out of range gives NaN."""
        indices = jnp.where(indices >= 0, indices, len(table))  # a negative one would wrap around
        return jnp.take(table, indices.astype(int), 0, mode="fill")

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = _in_one_dtype(x, W)
        return lax.conv_general_dilated(x, W, stride, pad, dimension_numbers=_CHANNELS_LAST)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        """A convolution is linear in its images, so JAX can transpose it."""
        x, W = _in_one_dtype(x, W)
        (height, width), _ = transposed_window(x, W, stride, pad)
        output = jax.ShapeDtypeStruct((len(x), height, width, W.shape[2]), x.dtype)
        transposed = jax.linear_transpose(lambda y: self.conv2d(y, W, stride, pad), output)
        return transposed(x)[0]

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        """Pools along the width and then the height, so a tie goes to the window's first entry.

        JAX's `reduce_window` will not do: its two derivatives may settle a tie differently.
        """
        padding = paddings(x.shape[1:3], size, stride, pad)
        x = jnp.pad(x, [(0, 0), *padding, (0, 0)], constant_values=-np.inf)
        x = self._max_pool_along(x, size[1], stride[1], axis=2)
        return self._max_pool_along(x, size[0], stride[0], axis=1)

    def _max_pool_along(self, x: Array, size: int, stride: int, axis: int) -> Array:
        starts = x.shape[axis] - size + 1
        # Slice i holds the i-th entry of every window.
        slices = [lax.slice_in_dim(x, i, i + starts, stride, axis) for i in range(size)]
        return functools.reduce(self.maximum, slices)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        sums = lax.reduce_window(x, 0.0, lax.add, (1, *size, 1), (1, *stride, 1), pad)
        return sums / window_counts(x, size, stride, pad)

    def random_normal(self, like: Array, source: Source) -> Array:
        return jax.random.normal(_to_key(source), like.shape, jnp.float32)

    def random_uniform(self, like: Array, source: Source) -> Array:
        return jax.random.uniform(_to_key(source), like.shape, jnp.float32)

    def fold_in(self, seed: Source, number: int) -> Source:
        return jax.random.fold_in(_to_key(seed), number)

    def scan(self, step: ScanStep, xs: Sequence[Array], state: Carry) -> tuple[Array, Carry]:
        def state_first(before: Carry, x: tuple[Array, ...]) -> tuple[Carry, Array]:
            output, after = step(before, *x)
            return after, output

        state, outputs = lax.scan(state_first, state, tuple(xs))
        return outputs, state

    def while_loop(
        self, condition: Callable[..., Array], body: Callable[..., Any], start: tuple[Array, ...]
    ) -> Any:
        return lax.while_loop(
            lambda values: condition(*values), lambda values: body(*values), start
        )


def _in_one_dtype(x: Array, W: Array) -> tuple[Array, Array]:
    dtype = jnp.result_type(x, W)
    return jnp.asarray(x, dtype), jnp.asarray(W, dtype)


def _to_key(seed: Source) -> Array:
    """The JAX key for any seed. A key holds two 32-bit words."""
    if seed is None:
        seed = _fresh_seed()
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    if any(isinstance(part, jax.Array) for part in jax.tree.leaves(seed)):
        words = _words_of_arrays(seed)
    else:
        words = _words_of_integers(seed)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _fresh_seed() -> Source:
    """A random seed from the system. Raises under `jit` and `vmap`, which would reuse it."""
    if under_jit():
        raise NetspecError(
            "under jax.jit a draw with no seed would be the same at every call; pass a key as seed="
        )
    if under_vmap():
        raise NetspecError(
            "under jax.vmap a draw with no seed would be the same for all members; "
            "map over keys from jax.random.split, and pass each as seed="
        )
    return np.random.SeedSequence().entropy


def _words_of_arrays(seed: Source) -> Array:
    """A key's words from one or two integers in JAX arrays, whose values `jit` may hide."""
    given = seed if isinstance(seed, list | tuple) else [seed]
    parts = [jnp.asarray(part) for part in given]
    count = sum(part.size for part in parts)
    are_integers = all(jnp.issubdtype(part.dtype, jnp.integer) for part in parts)
    if count not in (1, 2) or not are_integers:
        with at("seed"):
            raise expected(f"a JAX key, {SEEDS}", seed)
    words = [part.astype(jnp.uint32).ravel() for part in parts]
    return jnp.concatenate([*words, np.zeros(1, np.uint32)])[:2]  # `n` stands for `(n, 0)`


def _words_of_integers(seed: Source) -> Array:
    """A key's words from one or two of Python's or NumPy's integers.

    Integers that fit in 32 bits, signed or not, are used as they are, so that a seed draws the same
    after `jit` has made it an array. Larger integers are hashed.
    """
    pair = seed_pair(seed)  # which turns a negative n into 2**64 + n
    fit_32_bits = all(part < 2**32 or part >= 2**64 - 2**31 for part in pair)
    if fit_32_bits:
        return np.array(pair, np.uint64).astype(np.uint32)
    return np.random.SeedSequence(pair).generate_state(2)


BACKEND = Jax()
