"""The state of PyTorch, JAX and Keras within a user's object."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import NetspecError, Serializable
from netspec.policies import GaussianMLPPolicy
from tests.copies.holders import TorchAgent
from tests.copies.routes import every_route_and_in_place, with_code, without_code
from tests.helpers import BOX, assert_equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@netspec.register
class JaxAgent(Serializable):
    def __init__(self, label=""):
        self.policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
        self.params = {
            "theta": jnp.asarray(self.policy.get_param_values()),
            "scale": jnp.ones(1, jnp.bfloat16),
        }
        self.adam = optax.adam(0.1)
        self.moments = self.adam.init(self.params)
        self.key = jax.random.key(np.random.default_rng().integers(99))

    def step(self):
        self.key, key = jax.random.split(self.key)
        gradients = jax.tree.map(
            lambda x: x + jax.random.normal(key, x.shape, x.dtype), self.params
        )
        updates, self.moments = self.adam.update(gradients, self.moments)
        self.params = optax.apply_updates(self.params, updates)
        return [np.asarray(x, np.float32) for x in self.params.values()]


@netspec.register
class KerasAgent(Serializable):
    def __init__(self, label=""):
        self.policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
        self.log_alpha = tf.Variable(0.5)
        self.critic = tf.keras.layers.Dense(1)
        self.adam = tf.keras.optimizers.Adam(0.1)  # which its first step builds
        self.generator = tf.random.Generator.from_non_deterministic_state()

    def step(self):
        x = self.generator.normal([5, 3])
        with tf.GradientTape() as tape:
            loss = (
                tf.reduce_mean((self.policy.dist_info_sym(x)["mean"] - self.critic(x)) ** 2)
                * self.log_alpha
            )
        variables = [*self.policy.get_params()[:-1], self.log_alpha, *self.critic.variables]
        self.adam.apply(tape.gradient(loss, variables), variables)
        return [self.policy.get_param_values(), *(x.numpy() for x in variables[-3:])]


@pytest.mark.parametrize("cls", [TorchAgent, JaxAgent, KerasAgent])
@every_route_and_in_place
def test_a_trained_agent_s_next_step_is_the_original_s(route, cls, tmp_path):
    agent = cls()
    for _ in range(3):
        agent.step()
    twin = route(route(agent, tmp_path), tmp_path)
    assert_equal([twin.step(), twin.step()], [agent.step(), agent.step()])


def test_an_override_reaches_into_a_trained_optimizer():
    agent = TorchAgent()
    agent.step()
    twin = agent.clone(rate=0.5)
    assert twin.adam.param_groups[0]["lr"] == 0.5
    agent.adam.param_groups[0]["lr"] = 0.5
    assert_equal(twin.step(), agent.step())


@with_code
def test_a_keras_optimizer_that_was_attached_later(route):
    agent = KerasAgent()
    agent.adam = tf.keras.optimizers.SGD(0.01, momentum=0.9)
    agent.step()
    assert_equal(route(agent, None).step(), agent.step())


@netspec.register
class Growing(Serializable):
    def __init__(self, label=""):
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
        self.net[0].register_forward_hook(lambda module, inputs, output: 2 * output)
        self.net[1].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        self.target = self.net
        self.sgd = torch.optim.SGD(self.net[0].parameters(), 0.1, momentum=0.9)

    def step(self):
        self.sgd.zero_grad()
        (self.net(torch.ones(2)) - self.target(torch.zeros(2)).detach()).square().backward()
        self.sgd.step()
        return [x.detach().numpy().copy() for x in self.net.parameters()]


@every_route_and_in_place
def test_hooks_a_later_target_and_a_later_group_of_parameters(route, tmp_path):
    agent = Growing()
    agent.target = copy.deepcopy(agent.net)
    agent.sgd.add_param_group({"params": agent.net[1].parameters(), "lr": 0.5})
    agent.step()
    assert_equal(route(agent, tmp_path).step(), agent.step())


@without_code
def test_a_module_that_the_constructor_would_not_make_is_refused(route, tmp_path):
    agent = Growing()
    agent.net[1] = torch.nn.Tanh()
    with pytest.raises(
        NetspecError, match="the attribute net.* unlike any that the constructor leaves"
    ):
        route(agent, tmp_path)


class Scripted(Serializable):
    def __init__(self):
        self.net = torch.jit.script(torch.nn.Linear(1, 1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_that_was_trained_is_not_started_over():
    agent = Scripted()
    agent.net.weight.data += 1
    with pytest.raises(NetspecError, match="the attribute net .* would start over"):
        copy.deepcopy(agent)
