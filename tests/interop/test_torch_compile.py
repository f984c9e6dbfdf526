"""`torch.compile(fullgraph=True)` of a module gives what the module gives."""

import copy

import pytest
import torch

import netspec
from tests.frameworks import to_numpy
from tests.helpers import CHOICE, assert_close, normal, randomize
from tests.interop.test_torch import (
    NOISY,
    Tempered,
    X,
    arguments_for,
    gradient,
    model_with_own_layer,
    tensors,
)
from tests.table import MODELS, built, dense, make


def compiled(module, backend="aot_eager"):
    return torch.compile(module, fullgraph=True, backend=backend)


def check(model, sizes, backend="aot_eager"):
    module = netspec.to_torch(model)
    fast = compiled(module, backend)
    for rows in sizes:
        randomize(model, rows)
        arguments = tensors(arguments_for(model, rows))
        found = fast(*arguments)
        expected = module(*arguments)
        assert_close(to_numpy(found), to_numpy(expected), 1e-4)
        assert_close(gradient(module, model, found), gradient(module, model, expected), 1e-4)


@pytest.mark.parametrize("name", ["squashed", "masked"])
def test_batches_of_any_size(name):
    check(make(name), (3, 5, 6))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_model(name):
    check(make(name), (3, 5))


@pytest.mark.slow
def test_inductor():
    check(make("gaussian_mlp"), (3, 5), "inductor")


def test_training_mode():
    module = netspec.to_torch(built([3], *NOISY))
    twin = copy.deepcopy(module)
    fast = compiled(module)
    for rows, is_training in [(8, True), (9, True), (9, False)]:
        x = normal(rows, 3)
        torch.manual_seed(0)
        found = fast.train(is_training)(x)
        torch.manual_seed(0)
        assert_close(to_numpy(found), to_numpy(twin.train(is_training)(x)))
        found.sum().backward()
        assert_close(module.model.get_param_values(), twin.model.get_param_values())


def test_a_call_with_a_seed_stays_outside_the_graph():
    module = netspec.to_torch(built([3], dense(8), {"type": "dropout"})).train()
    x = torch.tensor(X)
    with pytest.raises(RuntimeError, match="cannot take seed="):
        compiled(module)(x, seed=1)
    fast = torch.compile(module, backend="aot_eager")
    for seed in (1, 1, 2):
        assert_close(to_numpy(fast(x, seed=seed)), to_numpy(module(x, seed=seed)))


def test_within_a_users_module():
    both = netspec.JointParameterized([make("squashed"), make("MLP")])
    outer = torch.nn.Sequential(torch.nn.Tanh(), netspec.to_torch(both))
    x = torch.tensor(X)
    assert_close(to_numpy(compiled(outer)(x)), to_numpy(outer(x)))


def test_a_rebound_buffer_is_read():
    policy = make("gaussian_mlp")
    module = netspec.to_torch(policy)
    fast = compiled(module)
    for _ in range(3):
        module.normalizer.mean.data = module.normalizer.mean + 0.25
        assert_close(to_numpy(fast(torch.tensor(X))), policy.dist_info(X))


def test_a_users_code_and_its_settings():
    model = model_with_own_layer()
    module = netspec.to_torch(model)
    found = compiled(module)(X)
    assert_close(to_numpy(found), model.get_output("gain_0", X))
    assert_close(gradient(module, model, found), gradient(module, model, module(X)))

    policy = Tempered(CHOICE, state_include_action=False)
    fast = compiled(netspec.to_torch(policy))
    for temperature in (2.0, 3.0, 4.0):
        policy.temperature = temperature
        found = fast(torch.tensor(X[:, None]))["logits"] * temperature
        assert_close(to_numpy(found), policy.dist_info(X[:, None])["logits"])


def test_parts_of_a_dict_and_live_variables():
    policy = make("categorical_mlp")
    fast = compiled(netspec.to_torch(policy))
    parts = {"z": normal(2, 2, 2), "a": [2, 0]}
    for _ in range(2):
        policy.get_params()[-1].assign_add([1, 2, 3])
        found = fast({key: torch.tensor(part) for key, part in parts.items()})
        assert_close(to_numpy(found), policy.dist_info(policy.observation_space.flatten_n(parts)))


def test_many_modules_do_not_share_the_limit_on_compilations():
    with torch._dynamo.config.patch(recompile_limit=1):
        for network in [make("sum"), make("sum")]:
            found = compiled(netspec.to_torch(network), "eager")(torch.tensor(X))
            assert_close(to_numpy(found), network.predict(X))
