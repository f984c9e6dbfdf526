"""The models within a user's object: each copy is exact, or is refused as it is written."""

import collections
import functools
import itertools
import sys
import threading
import types

import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import Checkpoints, NetspecError, Serializable
from netspec.optimizers import FirstOrderOptimizer
from tests.copies.holders import Record, Slotted
from tests.copies.routes import (
    WITH_CODE,
    WITHOUT_CODE,
    every_route,
    every_route_and_in_place,
    net,
    values,
    with_code,
    without_code,
)
from tests.helpers import assert_equal, normal, randomize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Module(tf.Module):
    pass


def in_module(model):
    module = Module()
    module.parts = {"a": model}
    return module


HOLDERS = {
    "set": (
        lambda model: {model, net(2)},
        lambda held: next(x for x in held if x.get_param_values().size == 3),
    ),
    "key": (lambda model: {model: 1}, lambda held: next(iter(held))),
    "closure": (lambda model: lambda: model, lambda held: held()),
    "default": (lambda model: lambda found=model: found, lambda held: held()),
    "method": (lambda model: model.predict, lambda held: held.__self__),
    "partial": (lambda model: functools.partial(max, [model]), lambda held: held()),
    "user dict": (lambda model: collections.UserDict(a=model), lambda held: held["a"]),
    "proxy": (lambda model: types.MappingProxyType({"a": model}), lambda held: held["a"]),
    "module": (in_module, lambda held: held.parts["a"]),
    "iterator": (lambda model: iter([model] * 9), next),
}


if sys.version_info < (3, 14):  # from then on, itertools do not pickle
    HOLDERS["repeat"] = (itertools.repeat, next)


@netspec.register
class Holding(Serializable):
    def __init__(self, how=None, label=""):
        self.held = HOLDERS[how][0](net()) if how else net()


@pytest.mark.parametrize("how", HOLDERS)
@every_route
def test_a_model_is_found_wherever_the_constructor_put_it(route, how, tmp_path):
    agent = Holding(how)
    find = HOLDERS[how][1]
    expected = values(randomize(find(agent.held)))
    assert_equal(values(find(route(agent, tmp_path).held)), expected)


@pytest.mark.parametrize("how", HOLDERS)
@with_code
def test_or_wherever_it_was_put_later(route, how):
    agent = Holding()
    hold, find = HOLDERS[how]
    model = randomize(net())
    agent.later = hold(model)
    found = find(route(agent, None).later)
    assert found is not model
    assert_equal(values(found), values(model))


@netspec.register
class Learner(Serializable):
    def __init__(self, log=None, label=""):
        self.q = net()
        self.steps = 0
        self.pool = []
        self.parts = {"file": open(log or __file__), "q": self.q, "returns": [], "elo": np.zeros(2)}  # noqa: SIM115
        self.optimizer = FirstOrderOptimizer(
            max_epochs=1, callback=lambda _: self.parts["file"].tell()
        )
        self.optimizer.update_opt(lambda params, _: netspec.ops.sum(params), self.q)
        q = self.q
        self.predict = lambda x: q.predict(x)

    def __del__(self):
        self.parts["file"].close()


@every_route
def test_what_the_constructor_tied_to_a_model_is_tied_to_the_copy_s(route, tmp_path):
    agent = Learner()
    randomize(agent.q)
    agent.steps = 7
    twin = route(agent, tmp_path)
    assert (twin.steps, twin.parts["q"] is twin.q, twin.parts["file"] is agent.parts["file"]) == (
        7,
        True,
        False,
    )
    for learner in (agent, twin):
        learner.optimizer.optimize(None)
    assert_equal(
        [*values(twin.q), twin.predict(normal(2))], [*values(agent.q), agent.q.predict(normal(2))]
    )


@every_route
def test_plain_data_beside_a_model_travels_with_it(route, tmp_path):
    agent = Learner()
    agent.parts["returns"].append(1.5)
    agent.parts["elo"][1] = 3
    agent.pool.append((agent.parts["file"], agent.q.clone()))
    twin = route(agent, tmp_path)
    assert (twin.parts["returns"], twin.parts["elo"].tolist()) == ([1.5], [0, 3])
    assert twin.pool[0][0] is twin.parts["file"]
    assert_equal(values(twin.pool[0][1]), values(agent.q))


@with_code
def test_what_does_not_pickle_and_no_constructor_made_is_refused_unless_it_is_named(
    route, monkeypatch
):
    agent = Holding()
    agent.sampler = Record(threading.Lock(), agent.held)
    with pytest.raises(
        NetspecError, match=r"the attribute sampler\.a of this Holding.*lock.*resource_attributes"
    ):
        route(agent, None)
    monkeypatch.setattr(Holding, "resource_attributes", ["sampler"])
    assert not hasattr(route(agent, None), "sampler")
    agent.sampler.a = 3
    assert route(agent, None).sampler.a == 3


@with_code
def test_variables_that_were_taken_later_are_the_copy_s(route):
    agent = Holding()
    agent.trainer = Record(agent.held, agent.held.get_params())
    twin = route(agent, None)
    twin.trainer.b[1].assign([5])
    assert (twin.held.predict([0, 0]), agent.held.predict([0, 0])) == (5, 0)


@without_code
def test_a_file_keeps_models_that_were_attached_replaced_or_removed_later(route, tmp_path):
    agent = Learner()
    agent.target = randomize(agent.q)
    agent.q = randomize(net(2))
    agent.pool.append(randomize(net(3)))
    del agent.parts["q"]
    twin = route(agent, tmp_path)
    for learner in (agent, twin):
        learner.optimizer.optimize(None)  # which moves the first model, wherever that is now
    assert_equal(
        values(twin.target, twin.q, *twin.pool), values(agent.target, agent.q, *agent.pool)
    )
    assert "q" not in twin.parts


@without_code
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda agent: setattr(agent, "act", net().predict), "act"),
        (
            lambda agent: agent.pool.append(net().clone(output_nonlinearity=lambda x: x)),
            r"pool\[0\]",
        ),
        (lambda agent: setattr(agent, "helper", Slotted(1, 2)), "helper.*resource_attributes"),
        (lambda agent: agent.pool.extend([1, np.tanh, 2]), r"pool\[1\]"),
        (lambda agent: setattr(agent, "predict", agent.to_spec), "predict.*another function"),
        (lambda agent: agent.parts.update(rows=(x for x in "ab")), r"parts\[rows\]"),
    ],
)
def test_a_form_without_code_refuses_by_name_and_keeps_the_old_file(route, change, name, tmp_path):
    route(agent := Learner(), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    change(agent)
    with pytest.raises(NetspecError, match=f"the attribute {name}"):
        route(agent, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@every_route
def test_a_model_may_be_replaced_by_its_like_and_functions_may_be_attached(route, tmp_path):
    agent = Holding()
    agent.held = randomize(net().clone(seed=3))
    agent.step = (
        tf.function(agent.held.predict_sym)
        if route in WITHOUT_CODE.values()
        else agent.held.predict
    )
    assert_equal(values(route(agent, tmp_path).held), values(agent.held))


@netspec.register
class Ranked(Serializable):
    def __init__(self):
        self.players = [("a", net()), ("b", net())]


@without_code
def test_models_that_changed_places_keep_their_labels(route, tmp_path):
    agent = Ranked()
    agent.players.reverse()
    labels, models = zip(*route(agent, tmp_path).players, strict=True)
    assert labels == ("b", "a")
    assert_equal(values(*models), values(*dict(agent.players).values()))


@netspec.register
class Two(Serializable):
    def __init__(self, first, second, label=""):
        self.first = first
        self.second = second
        first.owner = self
        second.set_param_values(first.get_param_values())


@every_route
def test_arguments_stay_shared_and_the_constructor_does_not_undo_their_training(route, tmp_path):
    twin = route(Two(*[randomize(net())] * 2), tmp_path)
    assert (twin.first is twin.second, twin.first.owner is twin) == (True, True)
    agent = Two(net(), net())
    randomize(agent.second)
    twin = route(agent, tmp_path)
    assert_equal(values(twin.first, twin.second), values(agent.first, agent.second))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("route", ["pickle", "cloudpickle", "deepcopy"])
def test_a_part_that_is_pickled_beside_its_owner_is_still_its_part(route, order):
    agent = Learner()
    other = Holding()
    other.pool = agent.pool
    agent.pool.append(randomize(agent.q))
    twin, q, twin_other = WITH_CODE[route]([agent, agent.q, other][::order], None)[::order]
    assert (twin.q is q, twin.parts["q"] is q, twin.pool is twin_other.pool, twin.pool) == (
        True,
        True,
        True,
        [q],
    )
    twin.optimizer.optimize(None)
    agent.optimizer.optimize(None)
    assert_equal(
        [twin.predict(normal(2)), *values(q)], [agent.predict(normal(2)), *values(agent.q)]
    )


def test_a_checkpoint_s_items_stay_shared(tmp_path):
    agent = Holding()
    Checkpoints(tmp_path).save(1, agent=agent, model=randomize(agent.held))
    restored = Checkpoints(tmp_path).restore()
    assert restored["agent"].held is restored["model"]
    assert_equal(values(restored["model"]), values(agent.held))


@netspec.register
class Child(Serializable):
    def __init__(self, parent, label=""):
        self.parent = parent
        self.model = net(parent.width)


@netspec.register
class Parent(Serializable):
    def __init__(self, width=2, label=""):
        self.width = width
        self.model = net()
        self.child = Child(self)


@every_route
@pytest.mark.parametrize("start", ["parent", "child"])
def test_a_part_that_was_given_its_parent(route, start, tmp_path):
    parent = Parent()
    expected = values(randomize(parent.model), randomize(parent.child.model, seed=1))
    twin = route(parent, tmp_path) if start == "parent" else route(parent.child, tmp_path).parent
    assert twin.child.parent is twin
    assert_equal(values(twin.model, twin.child.model), expected)


@with_code
def test_one_that_was_given_its_parent_later(route):
    parent = Parent()
    parent.second, parent.optimizer = Child(parent), FirstOrderOptimizer(callback=parent.to_spec)
    parent.joint = randomize(netspec.JointParameterized([parent.model, parent.second.model]))
    twin = route(parent, None)
    assert (twin.second.parent, twin.optimizer._callback.__self__) == (twin, twin)
    assert twin.joint.components == (twin.model, twin.second.model)
    assert_equal(values(twin.joint), values(parent.joint))


@netspec.register
class Wired(Serializable):
    def __init__(self, label=""):
        self.output = L.DenseLayer(L.InputLayer((None, 2)), 1)
        self.model = netspec.LayersPowered(self.output)
        self.model.updates = 0


@every_route_and_in_place
def test_a_model_that_is_no_serializable_travels_with_its_maker(route, tmp_path):
    agent = Wired()
    agent.model.set_param_values([1, 2, 3])
    agent.model.updates = 4
    twin = route(route(agent, tmp_path), tmp_path)
    assert (twin.model.get_output(twin.output, [[1, 1]]), twin.model.updates) == (6, 4)
    assert twin.model is not agent.model
