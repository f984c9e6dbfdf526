"""What a module computes, against the model's NumPy methods and the gradient through `params`."""

import numpy as np
import pytest
import torch
from torch import nn

import netspec
from netspec import NetspecError, ops, spaces
from netspec.layers import DenseLayer, InputLayer, Layer
from netspec.policies import CategoricalGRUPolicy, DeterministicMLPPolicy, GaussianMLPPolicy, Policy
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces.goals import GOAL_KEYS, GoalBox
from tests.calls import inputs_for, method_of
from tests.frameworks import to_numpy
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize, run_python
from tests.table import MODELS, built, dense, graph, make

X = normal(5, 3)
NOISY = [dense(4), {"type": "batch_norm", "name": "bn"}, {"type": "dropout", "name": "drop"}]


def arguments_for(model, rows=3):
    """The module's arguments in NumPy, in their shortest form."""
    first, *others = inputs_for(model, rows)
    if isinstance(first, dict) and len(first) == 1:
        [first] = first.values()
    if isinstance(model, DiscreteMLPQFunction) or (isinstance(model, Policy) and not others[0]):
        others = []
    return first, *others


def results(model, arguments, suffix="", **named):
    """What a module must give, from the model's own methods."""
    name = "get_qvals" if isinstance(model, DiscreteMLPQFunction) else method_of(model)
    found = getattr(model, name + suffix)(*arguments, **named)
    for head in model.to_spec().get("heads") or ():
        found[head] = getattr(model, "head" + suffix)(head, *arguments, **named)
    return found


def tensors(nest, dtype=None):
    return torch.utils._pytree.tree_map(lambda x: torch.tensor(x, dtype=dtype), nest)


def total(result):
    return sum(x.clamp(-9, 9).sin().sum() for x in torch.utils._pytree.tree_leaves(result))


def gradient(module, model, result):
    """The gradient of `total`, in the order of the trainable vector."""
    by_name = dict(module.named_parameters())
    ordered = [by_name[x.name.replace("/", ".")] for x in model.param_layout(trainable=True)]
    slopes = torch.autograd.grad(total(result), ordered, materialize_grads=True)
    return torch.cat([slope.ravel() for slope in slopes]).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_every_model(name):
    model = make(name)
    arguments = arguments_for(model)
    expected = results(model, arguments)
    theta = torch.tensor(model.get_param_values(trainable=True), requires_grad=True)
    through_theta = results(
        model, arguments, "_sym", params=model.params_from(theta, trainable=True)
    )
    [expected_gradient] = torch.autograd.grad(total(through_theta), theta)
    values = {key.replace("/", "."): value for key, value in model.get_param_dict().items()}

    module = netspec.to_torch(model)
    assert module.model is model
    assert_equal(to_numpy(dict(module.state_dict())), values)
    buffers = {x.name.replace("/", ".") for x in model.param_layout(trainable=False)}
    assert dict(module.named_buffers()).keys() == buffers
    for given in (arguments, tensors(arguments)):
        result = module(*given)
        assert_close(to_numpy(result), expected, 1e-4)
        assert_close(gradient(module, model, result), expected_gradient.numpy(), 1e-4)

    in_double = module.double()(*arguments)
    assert {x.dtype for x in torch.utils._pytree.tree_leaves(in_double)} == {torch.float64}
    assert_close(to_numpy(in_double), expected, 1e-4)
    assert torch.isfinite(total(module.float().train()(*arguments)))
    with torch.autocast("cpu"):
        assert torch.isfinite(total(module(*tensors(arguments))))
    assert total(module.half()(*arguments)).dtype == torch.float16
    assert total(module.to("meta")(*arguments)).is_meta


def test_a_module_of_float64_is_exact_enough_for_gradcheck():
    module = netspec.to_torch(make("gaussian_mlp")).double()
    x = torch.tensor(0.1 * X, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: module(x)["mean"], x)


@pytest.mark.parametrize("name", ["masked", "mixed", "categorical_mlp", "squashed"])
def test_outputs_are_a_dist_info_and_observations_may_come_by_parts(name):
    policy = make(name)
    space = policy.observation_space
    samples = [space.sample(seed) for seed in range(6)]
    leading = (2, 3) if policy.recurrent else (6,)
    by_parts = torch.utils._pytree.tree_map(
        lambda *parts: np.reshape(parts, leading + np.shape(parts[0])), *samples
    )
    state_info = {key: normal(*leading, *shape) for key, shape in policy.state_info_specs}
    info = policy.dist_info(space.flatten_n(samples).reshape(*leading, -1), state_info)
    actions = policy.distribution.sample(info, 0)
    for observations in (by_parts, tensors(by_parts)):
        outputs = netspec.to_torch(policy)(observations=observations, state_info=state_info)
        found = policy.distribution.log_likelihood_sym(actions, outputs)
        assert_close(to_numpy(found), policy.distribution.log_likelihood(actions, info), 1e-4)


def test_bad_parts():
    module = netspec.to_torch(make("categorical_mlp"))
    z = torch.zeros(2, 2, 2)
    for observations, message in [
        ({"z": z}, "expected a dict with the keys"),
        ({"z": z, "a": torch.zeros(3)}, "same leading axes"),
        ({"z": z[..., :1], "a": torch.zeros(2)}, "found shape"),
        ({"z": z, "a": np.array([0, 3])}, "3 is not in"),
    ]:
        with pytest.raises(NetspecError, match=message):
            module(observations)
    logits = module({"z": z, "a": torch.tensor([0, 3])})["logits"]
    assert logits.isnan().any(1).tolist() == [False, True]
    with pytest.raises(NetspecError, match="rows of shape"):
        module(torch.zeros(2, 6))


def test_tensors_do_not_skip_what_a_part_s_space_does():
    class Doubled(spaces.Box):
        def flatten_n(self, xs):
            return 2 * super().flatten_n(xs)

    def module_on(part):
        env_spec = netspec.EnvSpec(spaces.Dict({"a": part}), spaces.Box(-1, 1, (1,)))
        return netspec.to_torch(GaussianMLPPolicy(env_spec))

    with pytest.raises(NetspecError, match="own flatten_n"):
        module_on(Doubled(-1, 1, (3,)))({"a": torch.tensor(X)})
    means = module_on(spaces.MultiBinary(2))({"a": torch.tensor([[0, 1], [0, 2]])})["mean"]
    assert means.isnan().any(1).tolist() == [False, True]


def test_a_goal_environments_dict_may_hold_sequences_of_tensors():
    env_spec = netspec.EnvSpec(GoalBox(-1, 1, (6,)), spaces.Discrete(2))
    policy = CategoricalGRUPolicy(env_spec, state_include_action=False)
    parts = dict(zip(GOAL_KEYS, np.split(normal(2, 4, 6), 2, -1), strict=True))
    found = netspec.to_torch(policy)(tensors(parts))["prob"]
    joined = np.concatenate(list(parts.values()), -1)
    assert_close(to_numpy(found), policy.dist_info(joined)["prob"])


def test_a_recurrent_policy_takes_its_state_and_resets():
    policy = make("gaussian_gru")
    policy.get_actions(X[:3])
    mode = {"initial_state": policy.get_state(), "resets": normal(3, 4) > 0.5}
    arguments = arguments_for(policy)
    found = netspec.to_torch(policy)(*arguments, **mode)
    assert_close(to_numpy(found), policy.dist_info(*arguments, **mode))


def test_what_cannot_be_a_module():
    for model, message in [
        (GaussianMLPPolicy(BOX, heads={"mean": 1}), "head 'mean' has the name of"),
        (DeterministicMLPPolicy(BOX, heads={"action": 1}), "head 'action' has the name of"),
        (built([3], dense(2, name="a.b"), dense(2, name="a/b")), "would have the name 'a.b.W'"),
        (netspec.MLP(2), "only a description"),
        (nn.Linear(1, 1), "expected a policy"),
    ]:
        with pytest.raises(NetspecError, match=message):
            netspec.to_torch(model)


def test_layers_may_have_any_name():
    names = ["training", "type", "forward", "model", "a.b", "a", "a/W", "_modules", "0"]
    network = built([3], *(dense(3, name=name) for name in names))
    module = netspec.to_torch(network).train().eval()
    assert set(module.state_dict()) == {key.replace("/", ".") for key in network.get_param_dict()}
    other = randomize(network.clone(), 1)
    module.load_state_dict(netspec.to_torch(other).state_dict())
    assert_equal(network.get_param_values(), other.get_param_values())
    assert_close(to_numpy(module(X)), other.predict(X))


def test_an_output_does_not_change_with_the_parameters():
    network = built([3], {"type": "param", "num_units": 2})
    module = netspec.to_torch(network)
    with torch.no_grad():
        outputs = [module(X), module(torch.tensor(X))]
    expected = network.predict(X)
    randomize(network, 1)
    assert_equal(to_numpy(outputs), [expected, expected])


def test_training_mode():
    network = built([3], *NOISY)
    reference = network.clone()
    module = netspec.to_torch(network)
    x = torch.tensor(normal(50, 3))
    assert not module.training
    assert_close(to_numpy(module(x)), reference.predict(x))
    assert_equal(network.get_param_values(), reference.get_param_values())

    found = module.train()(x, seed=1)
    assert_close(to_numpy(found), to_numpy(reference.predict_sym(x, training=True, seed=1)))
    reference.update_statistics(x)
    assert_close(network.get_param_values(), reference.get_param_values())
    (found + module(x)).sum().backward()  # two passes may come before one backward
    reference.update_statistics(x)

    module(x[:0])
    module(x, valids=torch.zeros(50))
    assert_close(to_numpy(module(x, training=False)), reference.predict(x))
    module.bn.eval()
    assert (module(x) == 0).any()
    module.drop.eval()
    assert_close(to_numpy(module(x)), reference.predict(x))
    assert_close(network.get_param_values(), reference.get_param_values())


class Tempered(CategoricalGRUPolicy):
    """It takes no `params`, and no mode."""

    temperature = 2.0

    def dist_info_sym(self, observations, state_info=None):
        logits = super().dist_info_sym(observations, state_info)["logits"] / self.temperature
        return {"logits": logits, "prob": ops.softmax(logits)}


class Shifted(netspec.MLP):
    def predict_sym(self, inputs, params, training=False):
        return super().predict_sym(inputs, params) + params[-1] + training


def test_a_users_own_method_is_called():
    policy = Tempered(CHOICE, feature_network=NOISY[:2], heads={"value": 1}, seed=0)
    plain = CategoricalGRUPolicy(CHOICE, feature_network=NOISY[:2], heads={"value": 1}, seed=0)
    arguments = arguments_for(policy)
    found = netspec.to_torch(policy).train()(*arguments)
    expected = netspec.to_torch(plain).train()(*arguments)
    assert_close(
        to_numpy([2 * found["logits"], found["value"]]),
        to_numpy([expected["logits"], expected["value"]]),
    )
    assert found["logits"].requires_grad
    assert_close(policy.get_param_values(), plain.get_param_values())  # the statistics moved once

    network = randomize(Shifted(1, input_shape=3))
    module = netspec.to_torch(network).train()
    found = module(torch.tensor(X))
    assert_close(to_numpy(found), network.predict(X) + network.get_param_values()[-1] + 1)
    found.sum().backward()
    assert module.output.b.grad.item() == 2 * len(X)


def test_a_users_method_may_keep_dropout_on():
    class AlwaysNoisy(netspec.Network):
        def predict_sym(self, inputs, params=None):
            return super().predict_sym(inputs, params, training=True, seed=1)

    network = AlwaysNoisy([{"type": "input", "shape": [None, 3]}, dense(8), {"type": "dropout"}])
    found = to_numpy(netspec.to_torch(network)(X))
    assert (found == 0).any()
    assert_close(found, to_numpy(network.predict_sym(torch.tensor(X))))


class Gain(Layer):
    def __init__(self, incoming):
        super().__init__(incoming)
        self.add_param("gain", (2,), "ones")

    def forward(self, params, x):
        return x * params["gain"] * np.array([1, -2], np.float32)


def model_with_own_layer():
    return randomize(netspec.LayersPowered(Gain(DenseLayer(InputLayer((None, 3), "x"), 2))))


def test_a_users_own_layer_and_model():
    model = model_with_own_layer()
    found = netspec.to_torch(model)(X)
    assert_close(to_numpy(found), model.get_output("gain_0", X))
    assert found.requires_grad


def test_a_joint_model_is_a_sequence_of_its_members():
    policy = make("squashed")
    critic = make("MLP")
    both = netspec.JointParameterized([policy, netspec.JointParameterized([critic])])
    module = netspec.to_torch(both)
    assert list(module.state_dict()) == [x.name.replace("/", ".") for x in both.param_layout()]
    of_policy, [of_critic] = module
    assert (of_policy.model, of_critic.model, module[-1][0]) == (policy, critic, of_critic)
    randomize(both, 1)
    assert_close(to_numpy(module(X)), [results(policy, [X]), [critic.predict(X)]])


def test_functional_call_leaves_the_model_alone():
    network = make("MLP")
    others = [randomize(network.clone(), seed) for seed in (1, 2)]
    module = netspec.to_torch(network)
    before = network.get_param_values()
    x = torch.tensor(X)
    stacked, _ = torch.func.stack_module_state([netspec.to_torch(other) for other in others])
    module(x)
    found = torch.vmap(lambda params: torch.func.functional_call(module, params, x))(stacked)
    assert_close(to_numpy(found), np.stack([other.predict(X) for other in others]))
    assert_equal(network.get_param_values(), before)
    assert_close(to_numpy(module(x)), network.predict(X))


def test_it_makes_no_more_autograd_nodes_than_a_plain_module():
    def nodes(output):
        found = [output.grad_fn]
        for node in found:
            found += [source for source, _ in node.next_functions if source]
        return len(found)

    module = netspec.to_torch(netspec.build(graph([3], dense(4, nonlinearity="tanh"), dense(2))))
    plain = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    assert nodes(module(torch.tensor(X))) <= nodes(plain(torch.tensor(X)))


def test_ddp_on_two_processes(tmp_path):
    script = tmp_path / "ddp.py"
    script.write_text("""
import os, sys, numpy as np, torch, netspec
from torch import distributed

def trained(module, x):
    sgd = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(2):
        sgd.zero_grad()
        sum(y.square().mean() for y in module(x).values()).backward()
        sgd.step()

def policy(seed):
    return netspec.policies.GaussianMLPPolicy("Pendulum-v1", normalize_observations=True, heads={"value": 1}, seed=seed)

torch.optim.SGD([torch.zeros(1)])  # its imports, once for both processes
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
x = torch.randn(2, 8, 3)
child = os.fork()
rank = int(child == 0)
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
ours, alone = policy(rank), policy(0)
trained(torch.nn.parallel.DistributedDataParallel(netspec.to_torch(ours)), x[rank])
trained(netspec.to_torch(alone), x.flatten(0, 1))
np.testing.assert_allclose(ours.get_param_values(), alone.get_param_values(), atol=1e-6)
distributed.destroy_process_group()
if child:
    print(os.waitpid(child, 0)[1], "tensorflow" in sys.modules)
""")
    assert run_python(script, tmp_path / "store", timeout=120) == "0 False\n"


def test_a_vector_of_integers_is_a_batch_of_choices_whatever_its_length():
    critic = netspec.q_functions.DiscreteMLPQFunction("FrozenLake-v1")
    module = netspec.to_torch(critic).requires_grad_(False)
    for choices in (torch.arange(16), np.array([0, 3, 5])):
        assert_close(module(choices), critic.get_qvals(choices.tolist()))


@pytest.mark.parametrize("write", [netspec.save, netspec.export_c, netspec.export_onnx])
def test_a_module_in_place_of_its_model_is_told_so(write, tmp_path):
    with pytest.raises(NetspecError, match="pass the module's .model"):
        write(netspec.to_torch(netspec.MLP(1, input_shape=2)), tmp_path / "x")


@pytest.mark.parametrize("options", [{}, {"ensemble": 3}, {"num_quantiles": 4, "ensemble": 2}])
def test_a_value_function_s_module_gives_its_values_for_a_tensor(options):
    value = netspec.q_functions.MLPValueFunction("Pendulum-v1", **options)
    xs = normal(5, 3)
    assert_close(netspec.to_torch(value)(torch.tensor(xs).float()).detach(), value.get_value(xs))
