"""One table of primitives for each framework; `base.py` says what a table holds.

A backend's module is imported when the first array from one of its packages is met, so nobody
pays for a framework that they do not use. A value of any other type, such as a list or a
number, goes to NumPy's backend.
"""

from netspec.support.arrays import register_backend

register_backend("netspec.ops.backends.numpy", "")
register_backend("netspec.ops.backends.tensorflow", "tensorflow")
register_backend("netspec.ops.backends.torch", "torch")
register_backend("netspec.ops.backends.jax", "jax", "jaxlib")
