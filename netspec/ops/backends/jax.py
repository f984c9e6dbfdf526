"""JAX. A cell's steps are one `lax.scan`, so compiling takes no longer for a longer sequence."""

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
    Backend,
    Carry,
    Pair,
    paddings,
    seed_pair,
    transposed_window,
)
from netspec.ops.backends.numpy import window_counts
from netspec.support.arrays import as_floats, backend_of
from netspec.support.transformations import under_jit, under_vmap

_IMAGES = ("NHWC", "HWIO", "NHWC")


def _reduction(function: Any) -> Any:
    return lambda self, x, axis, keepdims: function(x, axis, keepdims=keepdims)


class Jax(Backend):
    name = "JAX"

    def __init__(self) -> None:
        table = {
            jnp: "broadcast_to cos exp log log1p matmul reshape round sin sqrt tanh transpose where zeros_like",
            jax.nn: "log_softmax relu sigmoid softmax softplus",
            lax: "erf stop_gradient",
        }
        vars(self).update(
            {
                name: getattr(module, name)
                for module, names in table.items()
                for name in names.split()
            }
        )
        self.concat = jnp.concatenate

    max, mean, min, sum = map(_reduction, (jnp.max, jnp.mean, jnp.min, jnp.sum))

    def floats(self, x: Any, what: str = "an argument") -> Array:
        first = x[0] if isinstance(x, list | tuple) and x else x
        # A copy, since on a CPU JAX may go on reading the array's own memory.
        return jnp.asarray(
            x if backend_of(first) is self else as_floats(x, what).copy(), jnp.float32
        )

    def to_numpy(self, x: Array) -> Any:
        if isinstance(x, jax.core.Tracer):
            raise NetspecError(
                "this call needs numbers; make it outside jit, grad and vmap, or use its _sym form"
            )
        return np.asarray(x, np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else None)

    def cast(self, x: Array, dtype: Any) -> Array:
        return x.astype(
            jax.dtypes.canonicalize_dtype(dtype)
        )  # 64 bits become 32, unless the user has enabled them

    def abs(self, x: Array) -> Array:
        return x * jnp.sign(x)

    def argmax(self, x: Array) -> Array:
        return jnp.argmax(x, -1)

    def maximum(self, x: Array, y: Array) -> Array:
        return jnp.where(jnp.isnan(x) | (x >= y), x, y)  # JAX's own shares the gradient at a tie

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return jnp.split(x, np.cumsum(sizes)[:-1], -1)

    def gather(self, table: Array, indices: Array) -> Array:
        """Compiled code cannot raise, so an index out of range gives NaN."""
        return jnp.take(
            table, jnp.where(indices >= 0, indices, len(table)).astype(int), 0, mode="fill"
        )

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        return lax.conv_general_dilated(*_alike(x, W), stride, pad, dimension_numbers=_IMAGES)

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        x, W = _alike(x, W)
        image = jax.ShapeDtypeStruct(
            (len(x), *transposed_window(x, W, stride, pad)[0], W.shape[2]), x.dtype
        )
        return jax.linear_transpose(lambda y: self.conv2d(y, W, stride, pad), image)(x)[0]

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        """From slices, since the two derivatives of `reduce_window` may settle a tie differently."""
        x = jnp.pad(
            x, [(0, 0), *paddings(x.shape[1:3], size, stride, pad), (0, 0)], constant_values=-np.inf
        )
        for axis, k, s in zip((2, 1), size[::-1], stride[::-1], strict=True):
            slices = [lax.slice_in_dim(x, i, x.shape[axis] - k + 1 + i, s, axis) for i in range(k)]
            x = functools.reduce(self.maximum, slices)
        return x

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        sums = lax.reduce_window(x, 0.0, lax.add, (1, *size, 1), (1, *stride, 1), pad)
        return sums / window_counts(x, size, stride, pad)

    def random_normal(self, like: Array, source: Any) -> Array:
        return jax.random.normal(_key(source), like.shape, jnp.float32)

    def random_uniform(self, like: Array, source: Any) -> Array:
        return jax.random.uniform(_key(source), like.shape, jnp.float32)

    def fold_in(self, seed: Any, number: int) -> Any:
        return jax.random.fold_in(_key(seed), number)

    def scan(
        self, step: Callable[..., tuple[Array, Carry]], xs: Sequence[Array], state: Carry
    ) -> tuple[Array, Carry]:
        state, outputs = lax.scan(lambda before, x: step(before, *x)[::-1], state, tuple(xs))
        return outputs, state


def _alike(x: Array, W: Array) -> list[Array]:
    return [jnp.asarray(value, jnp.result_type(x, W)) for value in (x, W)]


def _key(seed: Any) -> Array:
    if seed is None:
        if under_jit():
            raise NetspecError(
                "under jax.jit a draw with no seed would be the same at every call; pass a key as seed="
            )
        if under_vmap():
            raise NetspecError(
                "under jax.vmap a draw with no seed would be the same for all members; "
                "map over keys from jax.random.split, and pass each as seed="
            )
        seed = np.random.SeedSequence().entropy
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    if any(isinstance(part, jax.Array) for part in jax.tree.leaves(seed)):
        parts = [jnp.asarray(part) for part in (seed if isinstance(seed, list | tuple) else [seed])]
        if sum(x.size for x in parts) not in (1, 2) or not all(
            jnp.issubdtype(x.dtype, jnp.integer) for x in parts
        ):
            with at("seed"):
                raise expected(f"a JAX key, {SEEDS}", seed)
        words = jnp.concatenate(
            [*(x.astype(jnp.uint32).ravel() for x in parts), np.zeros(1, np.uint32)]
        )[:2]
    else:  # what fits in 32 bits draws as it does when `jit` makes it an array
        pair = seed_pair(seed)
        fits = all((x + 2**31) % 2**64 < 2**31 + 2**32 for x in pair)
        words = (
            np.array(pair, np.uint64).astype(np.uint32)
            if fits
            else np.random.SeedSequence(pair).generate_state(2)
        )
    return jax.random.wrap_key_data(words, impl="threefry2x32")


BACKEND = Jax()
