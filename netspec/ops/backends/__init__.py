"""One table of primitives for each framework. A backend is imported when the first array of its kind is met."""

from netspec.support.arrays import register_backend

register_backend("netspec.ops.backends.numpy", "")
register_backend("netspec.ops.backends.tensorflow", "tensorflow")
register_backend("netspec.ops.backends.torch", "torch")
register_backend("netspec.ops.backends.jax", "jax", "jaxlib")
