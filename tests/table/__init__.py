"""Every public layer and model, as a spec. A test fails if one is missing.

Each row goes through all of `tests/conformance`, and through the tests of copies, specs and exports.
A new layer's row goes in `NETWORKS`, and a new model's in `POLICIES`, `REGRESSORS` or `CRITICS`.
"""

import netspec
import tests.functions  # noqa: F401
from tests.helpers import randomize
from tests.table.critics import CRITICS
from tests.table.networks import NETWORKS, NONLINEARITIES
from tests.table.parts import dense, graph
from tests.table.policies import POLICIES
from tests.table.regressors import REGRESSORS

__all__ = [
    "CRITICS",
    "MODELS",
    "NETWORKS",
    "NONLINEARITIES",
    "POLICIES",
    "REGRESSORS",
    "built",
    "dense",
    "graph",
    "make",
]

MODELS = NETWORKS | POLICIES | REGRESSORS | CRITICS


def make(name, **overrides):
    """The model of a row, with random values."""
    return randomize(netspec.build(MODELS[name], **({"seed": 0} | overrides)))


def built(shape, *layers):
    """The network of `graph(shape, *layers)`, with random values."""
    return randomize(netspec.build(graph(shape, *layers)))
