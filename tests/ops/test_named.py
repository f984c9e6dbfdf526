"""The functions that a spec can name, as an `op` and as a nonlinearity, against PyTorch's."""

import functools
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import netspec
from netspec import SpecError, ops
from netspec.core import registry
from netspec.policies import DeterministicMLPPolicy
from tests.frameworks import TENSORS, slopes
from tests.helpers import assert_close, normal
from tests.ship.shipping import onnx_session, run_c, run_onnx
from tests.table import built, dense
from tests.table.parts import BOX

IN_TORCH = "abs atan ceil cos erf exp floor log log1p negative round sign sin sqrt square trunc"
IN_FUNCTIONAL = "elu gelu mish relu relu6 selu sigmoid silu softplus tanh"
OF_ONE = {
    **{name: getattr(torch, name) for name in IN_TORCH.split()},
    **{name: getattr(functional, name) for name in IN_FUNCTIONAL.split()},
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "identity": torch.clone,
    "leaky_relu": functools.partial(functional.leaky_relu, negative_slope=0.2),
    "log_softmax": functools.partial(torch.log_softmax, dim=-1),
    "softmax": functools.partial(torch.softmax, dim=-1),
    "stop_gradient": torch.detach,
    "symlog": lambda x: torch.sign(x) * torch.log1p(x.abs()),
    "zeros_like": torch.zeros_like,
}
PAIRS = "add divide less less_equal maximum minimum multiply remainder subtract"
OF_SEVERAL = {
    **{name: (getattr(torch, name), 2) for name in PAIRS.split()},
    "equal": (torch.eq, 2),
    "power": (torch.pow, 2),
    "clip": (torch.clamp, 3),
    "where": (lambda condition, x, y: torch.where(condition != 0, x, y), 3),
}
ROWS = np.float32([[0, 0.5, -1.5], [2.5, -0.3, 7], [-4, 1, 0.8]])


def rows_for(name):
    return np.abs(ROWS) + 0.1 if name in ("log", "log1p", "sqrt", "power") else ROWS


def test_every_function_is_listed():
    ours = {x.__name__ for x in registry.functions().values() if registry.is_builtin(x)}
    assert ours == {*OF_ONE, *OF_SEVERAL, "argmax", "matmul"}


@pytest.mark.parametrize("name", OF_ONE)
def test_a_function_of_one_argument_is_an_op_and_a_nonlinearity(name):
    x = rows_for(name)
    expected = OF_ONE[name](torch.tensor(x)).numpy()
    for layer in ({"type": "op", "op": name}, {"type": "nonlinearity", "nonlinearity": name}):
        assert_close(built([3], layer).predict(x), expected)


@pytest.mark.parametrize("name", OF_SEVERAL)
def test_a_function_of_several_is_an_op_and_no_nonlinearity(name):
    function, count = OF_SEVERAL[name]
    x = rows_for(name)
    others = [[-1, 0.5, 0.75], [2, 0.625, 3]][: count - 1]
    expected = function(torch.tensor(x), *map(torch.tensor, others)).float().numpy()
    for op in (name, getattr(ops, name, name)):
        network = built([3], {"type": "op", "op": op, "operands": ["incoming", *others]})
        network = netspec.build(network.to_spec())
        assert_close(network.predict(x), expected)
        assert_close(network.predict_sym(torch.tensor(x)).numpy(), expected)
    with pytest.raises(SpecError, match=r"nonlinearity.*one argument"):
        netspec.build({"type": "Network", "layers": [dense(2, nonlinearity=name)]})


@pytest.mark.parametrize("function", ["maximum", "argmax", ops.minimum, lambda x, y: x])
@pytest.mark.parametrize("kind", ["GaussianMLPPolicy", "GaussianGRUPolicy", "MLPValueFunction"])
def test_a_model_names_the_option_that_is_no_nonlinearity(kind, function):
    with pytest.raises(SpecError, match=r"hidden_nonlinearity.*one argument"):
        netspec.build({"type": kind, "env_spec": BOX, "hidden_nonlinearity": function})


def test_a_policy_keeps_each_nonlinearity_in_copies_and_exports(tmp_path):
    policies = {}
    expected = {}
    for name, function in OF_ONE.items():
        policy = DeterministicMLPPolicy(
            BOX,
            hidden_sizes=[3],
            hidden_W_init=np.eye(3),
            hidden_nonlinearity=getattr(ops, name, name),
            output_W_init=normal(3, 2) / 1000,
            output_nonlinearity=None,
            rescale_actions=False,
        )
        assert policy.to_spec()["hidden_nonlinearity"] == name
        policy = policies[name] = pickle.loads(pickle.dumps(netspec.build(policy.to_spec())))
        x = rows_for(name)
        expected[name] = function(torch.tensor(x)).numpy() @ normal(3, 2)
        assert_close(1000 * np.stack([policy.act(row) for row in x]), expected[name], 1e-4)
        exported = run_onnx(onnx_session(policy, tmp_path), {"observations": x})
        assert_close(1000 * exported["action"], expected[name], 1e-4)

    in_c = run_c(tmp_path, policies, {name: rows_for(name) for name in policies})
    assert_close({name: 1000 * rows[:, 1:] for name, rows in in_c.items()}, expected, 1e-4)


@pytest.mark.parametrize("framework", TENSORS)
def test_symlog_has_a_slope_of_one_at_zero(framework):
    x = np.float32([-3, 0, 1])
    found = slopes(framework, lambda x: ops.sum(ops.symlog(x)), x, x)
    assert_close(found.gradient, 1 / (1 + np.abs(x)))
