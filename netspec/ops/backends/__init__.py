"""One table of primitives for each framework; `base.py` says what a table holds.

A backend's module is imported when the first array from one of its packages is met, so nobody
pays for a framework that they do not use. What comes from no such package is NumPy's.
"""

from netspec.support.arrays import register_backend

register_backend("netspec.ops.backends.numpy", "")
register_backend("netspec.ops.backends.tensorflow", "tensorflow")
register_backend("netspec.ops.backends.torch", "torch")
register_backend("netspec.ops.backends.jax", "jax", "jaxlib")
