"""Each layer of the table that declares `broadcasts = True` does what that promises.

Acting gives such a layer one row with no batch axis, and a population gives it parameters with a
leading axis. Both must agree with an ordinary batch, which is all that any other layer gets.
"""

import operator

import numpy as np
import pytest

from netspec import ops
from netspec.core.nests import map_leaves
from netspec.engine.powered import graph_of
from netspec.layers import Cell, InputLayer, Layer
from netspec.layers.base import bind_forward, title
from netspec.layers.recurrent import cell_functions
from netspec.models.observer import mask_of
from netspec.networks import Network
from netspec.ops.backends.numpy import NUMPY
from netspec.policies import Policy
from netspec.q_functions import QFunction
from tests.conformance.checks import stack
from tests.helpers import assert_close, normal, randomize
from tests.table import MODELS, make

ROWS = 5


def run(layer, params, inputs):
    """The layer's `output`. A cell has its state as the last input, and also gives the next."""
    if not isinstance(layer, Cell):
        return {"output": bind_forward(layer, params, NUMPY)(*inputs)}
    x, state = inputs
    cell = cell_functions(layer, params, NUMPY)
    output, state = cell.step(cell.forward(x), state)
    return {"output": output, "state": state}


def layers_with_arguments(model):
    """Yields each layer, with its parameters and the batch of inputs that reaches it."""
    graph = graph_of(model)
    values = model.get_param_dict()
    has_mask = isinstance(model, Policy | QFunction) and mask_of(model) is not None
    outputs = {}
    for seed, layer in enumerate(graph.layers):
        if isinstance(layer, InputLayer):
            x = normal(ROWS, *layer.shape[1:], seed=seed)
            outputs[layer] = ops.cast(x > 0) if has_mask else x  # a mask holds only 0 and 1
            continue
        params = graph.params_of(layer, values)
        inputs = [outputs[source] for source in layer.incoming]
        if isinstance(layer, Cell):
            inputs.append(map_leaves(lambda h: normal(ROWS, *h.shape), layer.initial_state(params)))
        outputs[layer] = run(layer, params, inputs)["output"]
        yield layer, params, inputs


def take(nest, index):
    """Indexes the first axis of each array."""
    return map_leaves(operator.itemgetter(index), nest)


def check_no_batch_axis(layer, params, inputs):
    rows = [run(layer, params, take(inputs, row)) for row in range(ROWS)]
    assert_close(stack(rows), run(layer, params, inputs))


def check_a_population(layer, params, inputs):
    """Member i has parameters of its own, and gets row i of the inputs."""
    members = [
        {name: value * (1 + 0.25 * row) for name, value in params.items()} for row in range(ROWS)
    ]
    one_by_one = [take(run(layer, member, inputs), row) for row, member in enumerate(members)]
    assert_close(run(layer, stack(members), inputs), stack(one_by_one))


CHECKS = {
    "one row with no batch axis": check_no_batch_axis,
    "a population's parameters, which have a leading axis": check_a_population,
}


def check_layers_that_declare_it(model):
    for layer, params, inputs in layers_with_arguments(model):
        if not layer.broadcasts:
            continue
        for case, check in CHECKS.items():
            try:
                check(layer, params, inputs)
            except Exception as error:
                raise AssertionError(
                    f"the {title(layer)} declares `broadcasts = True`, but fails on {case}; "
                    "count axes from the end, as in `x[..., :1]`, or leave `broadcasts` False"
                ) from error


@pytest.mark.parametrize("name", MODELS)
def test_layers_that_declare_broadcasts_do(name):
    check_layers_that_declare_it(make(name))


class ClaimsToBroadcast(Layer):
    """Gives `formula(x, b)`, with a learned vector `b`."""

    broadcasts = True

    def __init__(self, incoming, formula, name=None):
        super().__init__(incoming, name=name)
        self.formula = formula
        self.add_param("b", self.input_shape[1:], 1.0)

    def forward(self, params, x, /):
        return self.formula(x, params["b"])


@pytest.mark.parametrize(
    ("formula", "case"),
    [
        (lambda x, b: b * x[:, :1], "no batch axis"),
        (lambda x, b: x + np.sum(b), "a population's parameters"),
    ],
)
def test_a_false_declaration_is_caught(formula, case):
    network = randomize(Network(ClaimsToBroadcast(InputLayer((None, 3)), formula)))
    with pytest.raises(AssertionError, match=f"`broadcasts = True`, but fails on .*{case}"):
        check_layers_that_declare_it(network)
