"""A model and its modules have one set of values, whichever writes."""

import copy
import io
import multiprocessing.reduction
import pickle
import sys

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, parametrize, prune, vector_to_parameters

import netspec
from netspec import NetspecError
from netspec.interop.torch.tensors import Tensors
from netspec.policies import GaussianMLPPolicy
from tests.frameworks import to_numpy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python
from tests.table import make

X = normal(5, 3)


def joined(name="gaussian_mlp"):
    policy = make(name)
    return policy, netspec.to_torch(policy)


def values_in(module):
    state = module.state_dict()
    names = [x.name.replace("/", ".") for x in module.model.param_layout()]
    return torch.cat([state[name].float().ravel() for name in names]).numpy()


def assert_one_set(policy, module, tolerance=1e-5):
    """Acting comes first, since other reads look at the tensors themselves."""
    actions = np.stack([policy.get_action(x, deterministic=True)[0] for x in X])
    reference = GaussianMLPPolicy(**{k: v for k, v in policy.to_spec().items() if k != "type"})
    reference.set_param_values(values_in(module))
    assert_close(actions, reference.dist_info(X)["mean"])
    assert_close(to_numpy(module(torch.tensor(X))["mean"].float()), actions, tolerance)
    assert_equal(policy.get_param_values(), values_in(module))


def step(module, optimizer=None, **options):
    optimizer = optimizer or torch.optim.Adam(module.parameters(), 0.1, eps=1e-3, **options)
    optimizer.zero_grad()
    sum(y.square().mean() for y in module(X).values()).backward()
    nn.utils.clip_grad_norm_(module.parameters(), 0.5)
    optimizer.step()


def other_state(module):
    return {name: tensor + 0.5 for name, tensor in module.state_dict().items()}


def rebind_all(module):
    for tensor in [*module.parameters(), *module.buffers()]:
        tensor.data = tensor.data + 0.5


def set_storage(module):
    with torch.no_grad():
        module.mean_network.output.b.set_(torch.ones_like(module.mean_network.output.b))


def send_and_step(module):
    """Sending a tensor to another process moves its storage to shared memory."""
    pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(module.state_dict()))
    step(module)


def as_future_pytorch_loads(module):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        module.cpu().load_state_dict(other_state(module), assign=True)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


WRITES = {
    "adam": step,
    "foreach": lambda module: step(module, foreach=True),
    "fused": lambda module: step(module, fused=True),
    "load": lambda module: module.load_state_dict(other_state(module)),
    "assign": lambda module: module.load_state_dict(other_state(module), assign=True),
    "swap": as_future_pytorch_loads,
    "data": rebind_all,
    "data in place": lambda module: module.mean_network.output.b.data.add_(1),
    "set_": set_storage,
    "vector": lambda m: vector_to_parameters(
        parameters_to_vector(m.parameters()) + 1, m.parameters()
    ),
    "init": lambda module: nn.init.normal_(module.mean_network.output.W),
    "set_param_values": lambda module: randomize(module.model, 7),
    "update_normalizer": lambda module: module.model.update_normalizer(3 * X),
    "soft_update": lambda m: netspec.soft_update(m.model, randomize(m.model.clone(), 8), 0.5),
}
PLACES = {
    "plain": lambda module: module,
    "double": lambda module: module.double(),
    "bfloat16": lambda module: module.bfloat16(),
    "there and back": lambda module: module.double().float(),
    "shared": lambda module: module.share_memory(),
    "meta and back": lambda module: module.to("meta").to_empty(device="cpu"),
    "compiled": lambda module: module.model.compile(),
    "variables": lambda module: module.model.get_params(),
}


@pytest.mark.parametrize("place", PLACES)
def test_every_write_reaches_both(place):
    policy, module = joined()
    second = netspec.to_torch(policy)
    before = policy.get_param_values()
    tolerance = 0.02 if place == "bfloat16" else 1e-5
    PLACES[place](module)
    assert_close(policy.get_param_values(), before, tolerance)
    for name, write in (WRITES | {"sent": send_and_step}).items():
        before = policy.get_param_values()
        write(module)
        assert_one_set(policy, module, tolerance)
        assert (policy.get_param_values() != before).any(), name
        assert_equal(values_in(second), values_in(module))


def calls_in_an_action(policy):
    calls = []
    policy.get_action(X[0])
    sys.setprofile(lambda frame, event, arg: calls.append(event))
    policy.get_action(X[0])
    sys.setprofile(None)
    return len(calls)


def test_acting_costs_no_more_after_any_write():
    policy, module = joined()
    expected = calls_in_an_action(make("gaussian_mlp"))
    for name, write in (WRITES | {"back": PLACES["there and back"]}).items():
        write(module)
        policy.get_action(X[0])
        assert calls_in_an_action(policy) == expected, name


def test_rebinding_keeps_pytorchs_meaning():
    policy, module = joined()
    before = policy.get_param_values()
    backup = [parameter.data for parameter in module.parameters()]
    flat = torch.zeros(policy.get_param_values(trainable=True).size)
    vector_to_parameters(flat, module.parameters())
    policy.get_action(X[0])
    flat += 0.25  # the parameters are views of it
    assert_one_set(policy, module)
    assert (policy.get_param_values(trainable=True) == 0.25).all()
    for parameter, old in zip(module.parameters(), backup, strict=True):
        parameter.data = old
    assert_equal(policy.get_param_values(), before)


def test_a_module_made_or_used_in_inference_mode_still_trains():
    with torch.inference_mode():
        policy, module = joined()
        module(torch.tensor(X))
    step(module)
    assert_one_set(policy, module)


def test_acting_follows_the_first_step_and_a_step_after_torch_export():
    policy, module = joined()
    step(module)
    assert_one_set(policy, module)
    exported = torch.export.export(module, (torch.tensor(X),)).module()
    assert_close(to_numpy(exported(torch.tensor(X))), policy.dist_info(X))
    step(module)
    assert_one_set(policy, module)


def test_a_restore_of_the_model_alone_reaches_its_module(tmp_path):
    policy, module = joined()
    before = policy.get_param_values()
    netspec.Checkpoints(tmp_path).save(1, {"policy": policy})
    step(module)
    netspec.Checkpoints(tmp_path).restore({"policy": policy})
    assert_equal(values_in(module), before)


def test_a_regressors_fit_reaches_its_module():
    regressor = netspec.regressors.GaussianMLPRegressor((3,), 1, hidden_sizes=[2])
    module = netspec.to_torch(regressor)
    step(module)
    regressor.fit(X, X[:, :1])
    assert_close(to_numpy(module(X)), regressor.dist_info(X), 1e-4)


def test_statistics_keep_their_digits_in_half_precision():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True)
    module = netspec.to_torch(policy).half()
    policy.update_normalizer(normal(70_001, 3))
    assert module.normalizer.count.item() == 70_001


def test_a_write_before_backward_raises_only_if_it_matters():
    for dtype in (torch.float32, torch.float64):
        policy, module = joined()
        loss = module.to(dtype)(X)["mean"].sum()
        policy.update_normalizer(X)
        loss.backward(retain_graph=True)
        randomize(policy, 1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("compiled", [False, True])
def test_acting_on_a_diverged_step_raises(compiled):
    policy = GaussianMLPPolicy(BOX, hidden_nonlinearity="relu")
    module = netspec.to_torch(policy.compile() if compiled else policy)
    module.mean_network.hidden_0.W.data[0, 0] = np.nan
    with pytest.raises(NetspecError, match="'mean_network/hidden_0/W' holds NaN"):
        policy.act(X[0])


def test_what_would_part_the_two_is_refused():
    policy, module = joined()
    layer = module.mean_network.output
    for change in [
        lambda: setattr(layer.b, "data", torch.zeros(9)),
        lambda: setattr(layer, "b", nn.Parameter(torch.zeros(9))),
        lambda: setattr(layer, "b", None),
        lambda: prune.random_unstructured(layer, "W", 0.5),
        lambda: parametrize.register_parametrization(layer, "W", nn.Tanh()),
    ]:
        with pytest.raises(NetspecError):
            change()
    step(module)
    assert_one_set(policy, module)


def test_groups_and_frozen_parameters():
    policy, module = joined()
    module.mean_network.hidden_0.requires_grad_(False)
    biases = [p for name, p in module.named_parameters() if name.endswith(".b")]
    weights = [p for name, p in module.named_parameters() if name.endswith(".W")]
    before = policy.get_param_dict()
    step(module, torch.optim.SGD([{"params": biases, "lr": 0}, {"params": weights}], 0.1))
    moved = [
        name for name, value in policy.get_param_dict().items() if (value != before[name]).any()
    ]
    assert moved == ["mean_network/output/W"]


def test_tensorflow_and_jax_see_the_same_values():
    policy = make("gaussian_mlp")
    in_tensorflow = tf.function(lambda: policy.dist_info_sym(X)["mean"])
    in_jax = jax.jit(lambda: policy.dist_info_sym(X)["mean"])
    in_tensorflow(), in_jax()
    module = netspec.to_torch(policy)
    for _ in range(2):
        step(module)
        found = [in_tensorflow().numpy(), np.asarray(in_jax())]
        assert_close(found, 2 * to_numpy([module(X)["mean"]]))
    before = to_numpy(module(X)["mean"])
    [bias] = [x for x in policy.get_params() if x.path == "mean_network/output/b"]
    bias.assign_add([1, 1])
    assert_close(to_numpy(module(torch.tensor(X))["mean"]), before + 1)


def test_a_tf_function_sees_a_loaded_state_dict():
    policy, module = joined()
    in_tensorflow = tf.function(lambda: policy.dist_info_sym(X)["mean"])
    in_tensorflow()
    module.load_state_dict({name: 0.5 * value for name, value in module.state_dict().items()})
    assert_close(in_tensorflow().numpy(), to_numpy(module(X)["mean"]))


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_loss_sees_a_target_network_that_pytorch_wrote(backend):
    model, target = (netspec.MLP(1, input_shape=3, seed=seed) for seed in range(2))

    def loss(params, batch):
        errors = model.predict_sym(batch, params) - target.predict_sym(batch)
        return netspec.ops.mean(errors**2)

    objective = netspec.FlatObjective(model, loss, backend=backend)
    theta = model.get_param_values()
    assert objective.value(theta, X) > 0.01
    pairs = zip(*(netspec.to_torch(x).parameters() for x in (target, model)), strict=True)
    for ours, theirs in pairs:
        ours.data.copy_(theirs)
    assert objective.value(theta, X) < 1e-10


@pytest.mark.parametrize("has_variables", [False, True])
def test_a_write_does_not_undo_another_threads_step(has_variables, monkeypatch):
    policy = GaussianMLPPolicy("Pendulum-v1", normalize_observations=True)
    bias = netspec.to_torch(policy).mean_network.output.b
    if has_variables:
        policy.get_params()
    push = Tensors.push
    steps = []

    def push_after_a_step(self, values):
        steps.append(bias.data.add_(1))
        push(self, values)

    monkeypatch.setattr(Tensors, "push", push_after_a_step)
    policy.update_normalizer(X)
    assert bias.item() == len(steps) > 0


def test_a_module_lies_in_the_vector_whatever_the_default_device_is():
    with torch.device("meta"):
        policy, module = joined()
    assert_one_set(policy, module)


def through_torch_save(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.deepcopy, through_torch_save, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize("make_copy", COPIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_copy_is_independent_and_keeps_its_ties(make_copy, dtype):
    policy, module = joined()
    adam = torch.optim.Adam(module.to(dtype).train().parameters(), 0.1)
    step(module, adam)
    before = policy.get_param_values()
    new_policy, new_module, new_adam = make_copy((policy, module, adam))
    alone = make_copy(module)
    assert new_module.model is new_policy
    assert new_module.training
    step(new_module, new_adam)
    step(alone)
    assert_one_set(new_policy, new_module)
    assert_one_set(alone.model, alone)
    assert_equal(policy.get_param_values(), before)
    step(module, adam)
    assert_equal(new_policy.get_param_values(), policy.get_param_values())

    both = make_copy(netspec.to_torch(netspec.JointParameterized([policy])))
    step(both[0])
    assert_equal(both.model.get_param_values(), values_in(both[0]))


def test_a_trained_model_goes_on_without_pytorch(tmp_path):
    policy, module = joined()
    step(module.double())
    (tmp_path / "pickle").write_bytes(pickle.dumps(policy))
    step(module)
    netspec.save(policy, tmp_path / "file")
    step(module)
    assert_equal(policy.clone(seed=1).get_param_values(), values_in(module))
    code = """
        import pickle, sys
        sys.modules["torch"] = None
        import netspec
        print(pickle.load(open(sys.argv[1] + "/pickle", "rb")).get_param_values().tolist())
        print(netspec.load(sys.argv[1] + "/file").get_param_values().tolist())
    """
    _, twin = joined()
    for line in run_python(code, tmp_path).splitlines():
        step(twin.double())
        assert line == str(values_in(twin).tolist())


@pytest.mark.parametrize("keys", [("policy", "module", "adam"), ("adam", "module")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_checkpoint_restores_in_place(tmp_path, keys, dtype):
    def new_run(seed):
        policy, module = joined()
        randomize(policy, seed)
        run = {"policy": policy, "module": module.to(dtype)}
        return run | {"adam": torch.optim.Adam(module.parameters(), 0.1)}

    first, second = new_run(1), new_run(2)
    step(first["module"], first["adam"])
    netspec.Checkpoints(tmp_path).save(1, {key: first[key] for key in keys})
    netspec.Checkpoints(tmp_path).restore({key: second[key] for key in keys})
    for run in (first, second):
        step(run["module"], run["adam"])
    assert_one_set(second["policy"], second["module"])
    assert_equal(*(to_numpy(list(run["module"].parameters())) for run in (first, second)))


class Agent(netspec.Serializable):
    def __init__(self, seed=0, note=""):
        self.policy = make("gaussian_mlp", seed=seed)
        self.module = netspec.to_torch(self.policy)
        self.target = copy.deepcopy(self.module)
        self.adam = torch.optim.Adam(self.module.parameters(), 0.1)


class OwnTrainer(GaussianMLPPolicy):
    def __init__(self, seed=0, note=""):
        super().__init__(BOX, hidden_sizes=[4], seed=seed)
        self.module = netspec.to_torch(self)
        self.adam = torch.optim.Adam(self.module.parameters(), 0.1)


@pytest.mark.parametrize("cls", [Agent, OwnTrainer])
def test_a_users_object_that_holds_a_module(cls, tmp_path, forget_names):
    netspec.register(cls)

    def through_a_file(agent):
        netspec.save(agent, tmp_path / "agent")
        return netspec.load(tmp_path / "agent")

    for make_copy in [*COPIES, through_a_file, lambda agent: agent.clone(note="new")]:
        agent = cls()
        step(agent.module, agent.adam)
        twin = make_copy(agent)
        policy = getattr(twin, "policy", twin)
        assert twin.module.model is policy
        step(twin.module, twin.adam)
        assert (values_in(twin.module) != values_in(agent.module)).any()
        step(agent.module, agent.adam)
        assert_equal(policy.get_param_values(), values_in(agent.module))
