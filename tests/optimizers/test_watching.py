"""A loss computes with the Python values that it reads as they are now, not as they were traced."""

import collections
import dataclasses
import functools
import pathlib
import random
import sys
import types
import unittest.mock

import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import MLP, FlatObjective, NetspecError, ops
from netspec.optimizers import (
    ConjugateGradientOptimizer,
    FirstOrderOptimizer,
    LbfgsOptimizer,
    MeanKL,
)
from netspec.policies import DeterministicMLPPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, normal

WEIGHT = 2.0
THIS_MODULE = sys.modules[__name__]


def line():
    return MLP(1, input_shape=1, hidden_sizes=[], seed=0)


def global_weight():
    return WEIGHT


def weight_of(holder):
    return holder.weight


@dataclasses.dataclass(slots=True)
class Settings:
    weight: float = 2.0
    steps: int = 0

    @property
    def computed(self):
        return 1 * self.weight

    def read(self):
        return self.computed

    def __call__(self):
        return self.weight


class Derived(Settings):
    def read(self):
        return super().read()


class Scaled(tf.keras.layers.Layer):
    weight = 2.0

    def call(self, x):
        return self.weight * x


def ways_to_read():
    """Each reads the 2 that `change` turns into a 5. `pass_time` changes only what none reads."""
    number = 2.0
    settings = Derived()
    config = {"loss": {"weight": 2.0}, "steps": 0}
    weights = collections.defaultdict(float, a=2.0)
    array = np.array([2.0], np.float32)
    tensor = torch.tensor(2.0, requires_grad=True)
    agent = types.SimpleNamespace(
        constant=tf.constant(2.0), history=np.zeros(1), path=pathlib.Path("a")
    )
    mock = unittest.mock.MagicMock(weight=2.0)
    layer = Scaled()
    teacher = line()
    teacher.set_param_values([0, 2])

    def change():
        nonlocal number
        number = settings.weight = config["loss"]["weight"] = weights["a"] = array[0] = 5.0
        tensor.data.fill_(5)
        mock.weight = layer.weight = 5.0
        agent.constant = tf.constant(5.0)
        teacher.set_param_values([0, 5])

    def pass_time():
        settings.steps += 1
        config["steps"] += 1
        agent.history += 1

    readers = {
        "closure": lambda: number,
        "helper's global": global_weight,
        "module": lambda: THIS_MODULE.WEIGHT,
        "attribute": lambda: settings.weight,
        "passed on": lambda: weight_of(settings),
        "either object": lambda: (settings if len(array) else agent).weight,
        "property and super": settings.read,
        "callable object": settings,
        "partial": functools.partial(weight_of, settings),
        "default": lambda own=config["loss"]: own["weight"],
        "nested key": lambda: config["loss"]["weight"],
        "whole dict": lambda: sum(x for x in weights.values()),
        "array": lambda: array[0] * agent.history.shape[0],
        "tensor": lambda: agent.constant * len(pathlib.Path(agent.path).parent.parent.parts or [0]),
        "object without end": lambda: weight_of(mock),
        "torch": lambda: tensor.item(),
        "another model": lambda: teacher.get_param_values()[1],
        "Keras layer": lambda: layer(tf.ones(())),
        "name as text": lambda: getattr(settings, "".join("weight")),
    }
    return readers, change, pass_time


@pytest.mark.parametrize("name", ways_to_read()[0])
def test_a_loss_is_traced_again_just_when_what_it_reads_has_changed(name, monkeypatch):
    readers, change, pass_time = ways_to_read()
    read = readers[name]
    calls = []

    def loss(params, batch):
        calls.append(1)
        return read() * ops.sum(params)

    objective = FlatObjective(line(), loss)
    assert objective.value([1, 0]) == 2
    change()
    monkeypatch.setattr(THIS_MODULE, "WEIGHT", 5.0)
    assert objective.value([1, 0]) == 5
    if name != "name as text":  # which could be any attribute's
        pass_time()
    assert objective.value([2, 0]) == 10
    assert len(calls) == 2


def test_a_loss_that_counts_its_calls_may_serve_two_optimizers():
    model = line()
    calls = 0

    def loss(params, batch):
        nonlocal calls
        calls += 1
        return ops.sum(ops.square(params - batch))

    optimizers = [LbfgsOptimizer(), FirstOrderOptimizer(max_epochs=1)]
    for optimizer in optimizers:
        optimizer.update_opt(loss, model)
    counts = []
    for goal in range(4):
        for optimizer in optimizers:
            optimizer.optimize(goal)
        counts.append(calls)
    assert counts[1] == counts[3]


def test_what_a_loss_counts_hides_no_change():
    state = {"calls": 0, "weight": 0.0}
    settings = Settings()

    def loss(params, batch):
        state["calls"] += 1
        settings.steps += 1
        return (state.get("weight") + settings.steps // 100) * ops.sum(params)

    objective = FlatObjective(line(), loss)
    for i in range(4):
        state["weight"] = 10.0 * i
        settings.steps = 100 * i
        assert objective.value([1, 0]) == 11 * i


def test_a_loss_is_not_traced_again_for_what_it_only_writes():
    log = {"calls": 0}
    settings = Settings()
    calls = []

    def loss(params, batch):
        calls.append(1)
        log["calls"] += 1
        log["loss"] = settings.weight = ops.sum(params)
        settings.steps += 1
        return ops.sum(params)

    objective = FlatObjective(line(), loss)
    for i in range(3):
        log.update(calls=0, iteration=i)
        settings.steps = 10 * i
        assert objective.value([i, 0]) == i
    assert len(calls) == 1


def test_minibatches_in_a_loop_see_what_a_callback_changes():
    model = line()
    settings = Settings()

    @tf.function
    def loss(params, batch):
        return settings.weight * ops.sum(params) * ops.mean(batch)

    def anneal(info):
        settings.weight /= 2

    sgd = {"type": "SGD", "learning_rate": 1}
    optimizer = FirstOrderOptimizer(optimizer=sgd, max_epochs=2, batch_size=1, callback=anneal)
    optimizer.update_opt(loss, model)
    before = model.get_param_values()
    optimizer.optimize(np.ones(3))
    assert_close(model.get_param_values(), before - 3 * 2 - 3 * 1)


@pytest.mark.parametrize("kind", ["function", "kl"])
def test_a_constraint_reads_present_values(kind):
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False, seed=0)
    settings = Settings(weight=1.0)
    observations = normal(8, 3)
    start = policy.get_param_values()

    def dist_info(params, batch):
        return policy.dist_info_sym(batch, params=settings.weight * params)

    def ball(params, batch):
        return ops.sum(ops.square(settings.weight * (params - start)))

    optimizer = ConjugateGradientOptimizer()
    constraint = ball if kind == "function" else MeanKL(dist_info, policy.distribution)
    optimizer.update_opt(lambda params, _: ops.sum(params), policy, (constraint, 0.01))
    lengths = []
    for settings.weight in (1.0, 10.0):
        policy.set_param_values(start)
        optimizer.optimize(observations)
        lengths.append(np.linalg.norm(policy.get_param_values() - start))
    assert 8 * 0.99 < lengths[0] / lengths[1] < 12.5 * 1.01  # 10, give or take one backtrack


def test_a_function_in_a_layer_reads_present_values():
    settings = Settings()
    scaled = L.OpLayer(
        L.DenseLayer(L.InputLayer((None, 1)), 1, nonlinearity=None), lambda x: settings.weight * x
    )
    network = netspec.Network(scaled)
    objective = FlatObjective(network, lambda params, xs: ops.sum(network.predict_sym(xs, params)))
    assert objective.value([1, 0], np.ones((1, 1))) == 2
    settings.weight = 5.0
    assert objective.value([1, 0], np.ones((1, 1))) == 5


def test_a_subclass_s_method_that_netspec_calls_reads_present_values():
    class Amplified(DeterministicMLPPolicy):
        gain = 2.0

        def dist_info_sym(self, *args, **kwargs):
            return {key: self.gain * x for key, x in super().dist_info_sym(*args, **kwargs).items()}

    policy = Amplified(BOX, hidden_sizes=[], output_nonlinearity=None)
    objective = FlatObjective(policy, lambda params, xs: policy.get_action_sym(xs, params)[0, 0])
    theta = np.ones_like(policy.get_param_values())
    assert objective.value(theta, np.zeros((1, 3))) == 2
    policy.gain = 5.0
    assert objective.value(theta, np.zeros((1, 3))) == 5


def test_a_value_that_a_helper_s_own_trace_keeps_is_refused():
    settings = Settings()
    helper = tf.function(lambda x: settings.weight * x, autograph=False)
    objective = FlatObjective(line(), lambda params, _: helper(ops.sum(params)) + settings.steps)
    assert objective.value([1, 0]) == 2
    settings.steps = 1
    assert objective.value([1, 0]) == 3
    settings.weight = 5.0
    for _ in range(2):
        with pytest.raises(
            NetspecError, match="settings.weight has changed, but helper.*tf.function"
        ):
            objective.value([1, 0])


@pytest.mark.parametrize("source", [np.random.default_rng(0), np.random, random])
def test_a_draw_that_would_happen_only_once_is_refused(source):
    objective = FlatObjective(line(), lambda params, _: source.random() * ops.sum(params))
    with pytest.raises(NetspecError, match="source would draw only once"):
        objective.value([1, 0])
