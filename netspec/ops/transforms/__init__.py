"""Each framework's function transformations, over which the optimizers are written.

`ops/backends` has what a framework does to arrays. This has what it does to functions: it
differentiates them, and it compiles them. `base.py` says what a table holds.
"""

import importlib

from netspec.core.imports import require
from netspec.ops.transforms.base import Transforms

FRAMEWORKS = ("tensorflow", "torch", "jax")
"""The packages that have a table, in the order in which a default is looked for."""


def transforms_of(framework: str) -> Transforms:
    """The table of one of `FRAMEWORKS`. It imports that package, or says how to install it."""
    if framework != "tensorflow":  # which its table imports, quietly
        require(framework, f"backend={framework!r}")
    return importlib.import_module(f"{__name__}.{framework}").TRANSFORMS
