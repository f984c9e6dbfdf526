"""Imported modules against the modules themselves."""

import copy
import io
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import netspec
from netspec import NetspecError
from tests.helpers import assert_close, assert_equal
from tests.importers.pytorch import modules
from tests.importers.pytorch.modules import CASES, VECTOR, Lambda, mlp

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def scripted(module):
    return reloaded(torch.jit.script(module))


def arrays(value):
    return [leaf.detach().numpy().copy() for leaf in tree_leaves(value)]


def names(ports):
    return [port.name for port in ports]


def layer_types(network):
    return {x["name"]: x["type"].removeprefix("netspec.") for x in network.to_spec()["layers"]}


def check(network, module, inputs):
    feeds = dict(zip(names(network.interface.inputs), arrays(inputs), strict=True))
    assert_close(tree_leaves(network.predict(feeds)), arrays(module.eval()(*inputs)), 1e-4)


@pytest.mark.parametrize(
    ("case", "form"),
    [
        *((case, "eager") for case in CASES),
        *((case, "scripted") for case in ("mlp", "cells", "top experts", "twins", "in place")),
        *((case, "traced") for case in ("cnn", "lstm", "encoder", "masked encoder")),
        ("encoder", "scripted"),
    ],
)
def test_an_import_computes_what_the_module_does_on_other_rows(case, form):
    make, inputs = CASES[case]
    module = make()
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor += torch.rand(tensor.shape) / 4 if tensor.is_floating_point() else 0
    given = module
    if form == "scripted":
        given = scripted(module)
    elif form == "traced":
        with torch.no_grad():  # an encoder layer is then one operator
            given = reloaded(torch.jit.trace(module.eval(), inputs(2), check_trace=False))
    network = netspec.from_torch(given, *inputs(1 if form == "eager" else 4))
    check(network, module, inputs(5))


@pytest.mark.parametrize(
    ("case", "inputs", "outputs", "layers"),
    [
        ("cells", "x g h c", "next_g next_h next_c", {"gru": "gru_steps", "lstm": "lstm_steps"}),
        (
            "lstm",
            "obs state_0 state_1",
            "output_0 output_1_0 output_1_1",
            {"lstm_l1": "lstm_steps"},
        ),
        ("twins", "obs_state obs_goal", "output", {"encoder": "dense", "tied_0": "tied"}),
    ],
)
def test_names_come_from_the_module(case, inputs, outputs, layers):
    make, example = CASES[case]
    network = netspec.from_torch(make(), *example(2))
    assert names(network.interface.inputs) == inputs.split()
    assert names(network.interface.outputs) == outputs.split()
    assert layer_types(network).items() >= layers.items()


def test_an_import_is_an_ordinary_network(tmp_path):
    module = mlp().double().eval()
    network = netspec.from_torch(module, np.zeros((1, 5)))
    assert list(layer_types(network).values()) == ["input", "dense", "dense"]
    x = torch.randn(4, 5)
    expected = arrays(module(x.double()))[0]
    netspec.save(network, tmp_path / "saved")
    for other in (netspec.load(tmp_path / "saved"), pickle.loads(pickle.dumps(network))):
        assert_close(other.predict(x.numpy()), expected)
    netspec.export_onnx(network, tmp_path / "x.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"input": x.numpy()})
    assert_close(found, expected)


@pytest.mark.parametrize("form", [lambda x: x, scripted])
def test_only_parameters_that_require_grad_are_trainable(form):
    module = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 4), nn.Linear(4, 1))
    module[1].requires_grad_(False)
    network = netspec.from_torch(form(module), *VECTOR(2))
    assert list(network.get_param_dict(trainable=True)) == ["0/beta", "0/gamma", "2/W", "2/b"]


def test_a_loose_parameter_is_trainable_and_a_buffer_is_not():
    module = Lambda(lambda m, x: (x - m.mean) * m.gain, gain=nn.Parameter(torch.tensor(3.0)))
    module.register_buffer("mean", torch.arange(5.0))
    network = netspec.from_torch(module, *VECTOR(1))
    assert_equal(network.get_param_values(trainable=True), np.float32([3]))
    assert_equal(network.get_param_values(trainable=False), np.arange(5.0))


def test_a_log_std_stays_the_parameter_that_is_trained():
    log_std = nn.Parameter(torch.zeros(5))
    module = Lambda(lambda m, x: (x, m.log_std.exp().expand_as(x)), log_std=log_std)
    network = netspec.from_torch(module, *VECTOR(1))
    network.set_param_dict({"log_std/param": np.full(5, -2)})
    assert_close(network.predict(np.zeros((2, 5)))["output_1"], np.full((2, 5), np.exp(-2)))


def test_the_module_and_its_example_stay_as_they_are_and_nothing_is_printed(capfd, recwarn):
    inner = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout())
    module = Lambda(lambda m, x: (m.inner(x.mul_(2)), torch.randn_like(x)), inner=inner)
    example = torch.ones(2, 5)
    before = arrays([module.state_dict(), torch.get_rng_state(), example])
    netspec.from_torch(module, example)
    with pytest.raises(NetspecError, match="aten::digamma, which PyTorch cannot export"):
        netspec.from_torch(Lambda(lambda _, x: x.digamma()), example)
    assert_equal(arrays([module.state_dict(), torch.get_rng_state(), example]), before)
    assert all(part.training for part in module.modules())
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_random_outputs_are_left_out_and_a_distribution_may_validate():
    def act(module, x):
        normal = torch.distributions.Normal(module.actor(x), 1)
        return {"action": normal.sample(), "mean": normal.mean, "normal": normal}

    module = Lambda(act, actor=mlp()).eval()
    network = netspec.from_torch(module, *VECTOR(1))
    assert "'action' is left out: it is random" in network.summary()
    assert "'normal' is left out: it is a Normal" in network.summary()
    check(network, module.actor, VECTOR(3))


def test_other_arguments_stay_fixed_and_an_unread_input_needs_no_value():
    class Flagged(nn.Module):
        def forward(self, x, unread, negate=False):
            return -x if negate else x

    for negate, sign in ((True, -1), (False, 1)):
        network = netspec.from_torch(Flagged(), torch.ones(1, 2), torch.ones(1, 3), negate)
        assert_equal(network.predict({"x": [[1, 2]]}), sign * np.array([[1, 2]]))


@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda m, x: m.actor(x).softmax(0), [5]), (lambda m, x: m.actor(x.view(1, 5))[0], [1, 5])],
)
def test_a_module_of_one_row_gains_a_batch_axis(function, shape):
    module = Lambda(function, actor=mlp()).eval()
    network = netspec.from_torch(module, torch.zeros(shape))
    x = torch.randn(4, 5)
    assert_close(network.predict(x.numpy()), np.array(arrays([module(row) for row in x])))


def test_a_vector_of_one_entry_is_a_row():
    module = nn.Linear(1, 3)
    check(netspec.from_torch(module, torch.zeros(1)), module, [torch.randn(4, 1)])


def test_a_module_may_accept_only_inputs_like_its_example():
    def checked(module, x):
        assert (x > 10).all()
        return x.log()

    network = netspec.from_torch(Lambda(checked), torch.full((1, 2), 11.0))
    assert_close(network.predict([[20, 30]]), np.log([[20, 30]]))


@pytest.mark.parametrize(
    ("make", "form", "memory"),
    [
        (modules.Exporter, copy.deepcopy, {"hidden_state": (2, 1, 4), "cell_state": (2, 1, 4)}),
        (modules.Exporter, scripted, {"hidden_state": (2, 1, 4), "cell_state": (2, 1, 4)}),
        (modules.Smoother, scripted, {"last": (1, 3)}),
        (modules.LateMemory, copy.deepcopy, {"state_0": (1, 1, 4), "state_1": (1, 1, 4)}),
    ],
)
def test_memory_becomes_an_input_and_an_output(make, form, memory):
    module = form(make().eval())
    network = netspec.from_torch(module, torch.ones(1, 5))
    state = {name: np.zeros(shape) for name, shape in memory.items()}
    for x in torch.randn(4, 1, 5):
        outputs = network.predict({"x": x.numpy(), **state})
        assert_close(outputs["output"], arrays(module(x))[0])
        state = {name: outputs[f"next_{name}"] for name in memory}


def test_a_cache_or_a_log_is_no_memory():
    def forward(module, x):
        if module.table is None:
            module.table = torch.arange(5.0)
        module.last_features = x + module.table
        return module.last_features

    module = Lambda(forward, table=None)
    module(torch.ones(1, 5, requires_grad=True))  # `deepcopy` refuses what this leaves behind
    module.table = None
    check(netspec.from_torch(module, *VECTOR(1)), module, VECTOR(3))


def count(module, x):
    module.steps += 1
    return x if module.steps < 1000 else -x


def grow(module, x):
    module.past = torch.cat([module.past, x], 1)
    return module.past.mean(1)


def smooth(module, x):
    module.mean = x if module.mean is None else (module.mean + x) / 2
    return module.mean


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Lambda(lambda _, x: x - x.mean(0)), "'output' for one row depends on the other rows"),
        (Lambda(lambda _, x: x @ x.T), "'output' has no axis with an entry for each row"),
        (Lambda(lambda _, x: -x if x.max() > 1e6 else x), r"of \['x'\] \(test_from_torch.py, line"),
        (Lambda(lambda _, x: x * (x.tolist()[0][0] < 1e6)), "a number that depends"),
        (Lambda(lambda _, x: x * (x.max().item() < 1e6)), "a number that depends"),
        (Lambda(lambda _, x: x[x[:, 0] > 0]), "a shape that depends"),
        (Lambda(lambda _, x: x + torch.randn(5)), "no output.*'output'.*random"),
        (Lambda(lambda _, x: x.cumprod(1)), "cumprod"),
        (Lambda(count, steps=0), "attribute 'steps' changes from call to call"),
        (Lambda(grow, past=torch.zeros(1, 1)), "memory 'past' changes its shape"),
        (Lambda(smooth, mean=None), r"first call sets up its memory, \['mean'\]"),
        (nn.Linear(4, 2), "module Linear: calling it raises RuntimeError: .*shapes"),
        (nn.LazyLinear(2), "lazy parameters"),
        (nn.Linear, "module: expected an instance of torch.nn.Module"),
    ],
)
def test_what_no_network_can_do_is_refused_by_name(module, message):
    with pytest.raises(NetspecError, match=message):
        netspec.from_torch(module, torch.zeros(1, 5))


def test_a_scripted_branch_is_refused_even_if_no_random_input_takes_it():
    class Rare(nn.Module):
        def forward(self, x):
            return x.clamp(-1, 1) if bool(x.max() > 1e6) else x

    with pytest.raises(NetspecError, match="module Rare: it has a condition"):
        netspec.from_torch(scripted(Rare()), torch.zeros(1, 5))


def test_a_closure_cannot_lead_back_to_the_user_s_module():
    norm = nn.BatchNorm1d(5)
    with pytest.raises(NetspecError, match=r"reaches 'norm\..*' through a closure"):
        netspec.from_torch(Lambda(lambda _, x: norm(x), norm=norm), torch.ones(2, 5))
    assert norm.num_batches_tracked == 0


def test_an_example_is_needed():
    with pytest.raises(NetspecError, match="needs an example"):
        netspec.from_torch(mlp())
