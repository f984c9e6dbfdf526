"""JAX's transformations. Each function is traced and compiled for one set of shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from numpy.typing import NDArray

from netspec.core.errors import MissingDependencyError, NetspecError
from netspec.ops.backends.base import Array
from netspec.ops.backends.jax import BACKEND
from netspec.ops.transforms.base import Accumulator, Compiled, Pullback, Spec, Tensors, Transforms

if jax.__version_info__ < (0, 8):
    raise MissingDependencyError(
        f"backend='jax' needs JAX 0.8 or later, found {jax.__version__}; "
        "upgrade it with: pip install --upgrade jax"
    )

# JAX keeps the trace of each jitted function and loop body, under a key that includes this value.
_CACHE_KEY = jax.make_user_context()


class _Accumulator(Accumulator):
    def add(self, *values: Array) -> None:
        jax.debug.callback(super().add, *values)

    def total(self) -> NDArray[np.float64]:
        jax.effects_barrier()
        return super().total()

    def reset(self) -> None:
        jax.effects_barrier()
        super().reset()


class JaxTransforms(Transforms):
    framework = "jax"
    backend = BACKEND
    traces = True
    needs_fixed_shapes = True
    seed_count = 2**31
    failures = (TypeError, ValueError, jax.errors.JaxRuntimeError)

    def tensor(self, array: NDArray[Any]) -> Array:
        if array.dtype == np.float64:
            return array  # outside the function that takes it, JAX would round it
        if array.dtype.kind in "iu":
            _check_fits(array, jax.dtypes.canonicalize_dtype(array.dtype))
        return jax.device_put(array)

    def jit(self, function: Callable[..., Any], specs: Sequence[Spec]) -> Compiled:
        """JAX has float64 only under a switch, which also changes what a user's code computes in.

        So the switch is on just for a function with such an argument. One that it calls in turn
        runs under the user's own setting again.
        """
        has_doubles = jax.enable_x64.value or any(spec.dtype == np.float64 for spec in specs)
        jitted = jax.jit(function)

        def call(*tensors: Array) -> Any:
            with jax.enable_x64(has_doubles):
                return jitted(*tensors)

        abstract = list(map(_abstract_tensor, specs))
        with jax.enable_x64(has_doubles):
            trace = jitted.trace(*abstract)
        return Compiled(call, specs, is_pure=not trace.jaxpr.effects)

    def vjp(self, function: Callable[..., Tensors], xs: Tensors) -> tuple[Tensors, Pullback]:
        """JAX gives zeros for an unused input, so each passes a probe that tells if it is used."""
        reached: set[int] = set()
        probes = [_probe(functools.partial(reached.add, i)) for i in range(len(xs))]

        def probed(*xs: Array) -> Tensors:
            return function(*(probe(x) for probe, x in zip(probes, xs, strict=True)))

        ys, dense_pullback = jax.vjp(probed, *xs)

        def pullback(us: Tensors) -> list[Array | None]:
            gradients = dense_pullback(list(us))
            return [grad if i in reached else None for i, grad in enumerate(gradients)]

        return ys, pullback

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Traces anew each jitted function and loop within, whose old trace may hold old values."""
        with _CACHE_KEY(object()):
            return function(*args)

    def accumulator(self, term: Callable[..., Array], shape: tuple[int, ...]) -> Accumulator:
        return _Accumulator(term, shape)

    def sum_over(self, term: Callable[..., Array], stacks: Tensors, like: Array) -> Array:
        def add_term(total: Array, tensors: Tensors) -> tuple[Array, None]:
            return total + term(*tensors), None

        total, _ = lax.scan(add_term, jnp.zeros_like(like), stacks)
        return total


def _check_fits(integers: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Raises if an integer would wrap around in `dtype`, as JAX lets it."""
    lost = integers[integers.astype(dtype) != integers]
    if lost.size:
        raise NetspecError(
            f"the batch holds the integer {lost[0]}, which does not fit in JAX's {dtype}; "
            "pass it as a float, or set jax_enable_x64"
        )


def _abstract_tensor(spec: Spec) -> Any:
    """The shape and dtype of what `tensor` makes of an array of this spec."""
    dtype = spec.dtype if spec.dtype == np.float64 else jax.dtypes.canonicalize_dtype(spec.dtype)
    return jax.ShapeDtypeStruct(spec.shape, dtype)


def _probe(notify: Callable[[], None]) -> Callable[[Array], Array]:
    """The identity. It calls `notify` when a backward pass is traced through it."""

    def backward(_: None, gradient: Array) -> tuple[Array]:
        notify()
        return (gradient,)

    probe = jax.custom_vjp(lambda x: x)
    probe.defvjp(lambda x: (x, None), backward)
    return probe


TRANSFORMS = JaxTransforms()
