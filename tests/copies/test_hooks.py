"""A class's own `__getstate__` and `__setstate__` are honoured by every kind of copy."""

import types

import numpy as np
import pytest

import netspec
from netspec import NetspecError, Serializable
from tests.copies.holders import Slotted
from tests.copies.routes import every_route, net, values, without_code
from tests.helpers import assert_equal, randomize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@netspec.register
class Counting(Serializable):
    def __init__(self, rate=0.1, label=""):
        self.model = net()
        self.rate = rate
        self.seen = (0, [])

    def __getstate__(self):
        return super().__getstate__() | {"seen": self.seen, "rate": self.rate}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.seen = state["seen"]
        self.rate = state["rate"]
        self.cached = self.model.get_param_values()


@netspec.register
class HoldsCounting(Serializable):
    def __init__(self, label=""):
        self.parts = {"a": [Counting()]}


@every_route
@pytest.mark.parametrize("as_part", [False, True])
def test_a_user_s_own_state_is_honoured(route, as_part, tmp_path):
    agent, find = (
        (HoldsCounting(), lambda x: x.parts["a"][0]) if as_part else (Counting(), lambda x: x)
    )
    find(agent).seen = (3, [np.arange(2)])
    find(agent).rate = 0.05
    expected = values(randomize(find(agent).model))
    twin = find(route(agent, tmp_path))
    assert (repr(twin.seen), twin.rate) == (repr(find(agent).seen), 0.05)
    assert_equal([twin.cached, *values(twin.model)], expected * 2)
    assert twin.seen[1] is not find(agent).seen[1]


def test_but_not_over_an_override():
    counting = Counting()
    counting.seen = 4
    twin = counting.clone(rate=0.5)
    assert (twin.seen, twin.rate) == (4, 0.5)


@without_code
def test_or_refused_where_it_is_no_plain_data(route, tmp_path):
    agent = HoldsCounting()
    agent.parts["a"][0].seen = Slotted(1, 2)
    with pytest.raises(
        NetspecError, match=r"the attribute parts\[a\]\[0\]/__getstate__\(\).*\[seen\]"
    ):
        route(agent, tmp_path)
    assert list(tmp_path.iterdir()) == []


@netspec.register
class ByDict(Serializable):
    whole = False

    def __init__(self, rate=1.0):
        self.model = net()
        self.settings = types.SimpleNamespace(rate=rate)
        self.schedule = netspec.rl.ConstantSchedule(rate)

    def __getstate__(self):
        return {
            key: value
            for key, value in vars(self).items()
            if key not in ("settings", "schedule") or self.whole
        }

    def __setstate__(self, state):
        vars(self).update(state)


@without_code
def test_an_object_that_its_own_hooks_filled(route, tmp_path):
    agent = ByDict().clone()
    agent.target = net()
    twin = route(agent.clone(), tmp_path)
    assert_equal(values(twin.model, twin.target), values(agent.model, agent.target))


def test_hooks_do_not_undo_what_an_override_decided():
    agent = ByDict()
    agent.whole = True
    twin = agent.clone(rate=2.0)
    assert (twin.settings.rate, twin.schedule(0), twin.whole, twin.to_spec()["rate"]) == (
        2,
        2,
        True,
        2,
    )
