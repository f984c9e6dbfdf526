"""Whether the caller is inside `jax.jit`, `jax.vmap` or a `tf.function`.

Asking never imports a framework and runs no operation, so it does not start JAX's runtime in a
program that merely has JAX loaded.
"""

import sys
from typing import Any


def under_jit() -> bool:
    """Whether JAX is recording a program to run again, as in `jit`, `scan` and `checkpoint`."""
    return _jax_trace("DynamicJaxprTrace") is not None


def under_vmap() -> bool:
    """Whether JAX is running this code once for all members of a batch, or for all devices."""
    return _jax_trace("BatchTrace", "ShardMapTrace") is not None


def recording() -> object | None:
    """The trace of JAX, or the graph of TensorFlow, that the caller's operations go into."""
    tensorflow: Any = sys.modules.get("tensorflow")
    if hasattr(tensorflow, "inside_function") and tensorflow.inside_function():
        return tensorflow.compat.v1.get_default_graph()
    return _jax_trace("DynamicJaxprTrace")


def _jax_trace(*kinds: str) -> object | None:
    """The innermost active trace of these kinds. JAX has no public way to list them."""
    context = getattr(sys.modules.get("jax._src.core"), "trace_ctx", None)
    trace = getattr(context, "trace", None)
    while trace is not None and type(trace).__name__ not in kinds:
        trace = getattr(trace, "parent_trace", None)
    return trace
