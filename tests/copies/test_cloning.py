"""What `clone` makes anew, and what it keeps."""

import gc
import pickle
import weakref

import pytest

from netspec import NetspecError, Serializable
from tests.copies.routes import net, values, with_code
from tests.helpers import assert_equal, randomize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Sized(Serializable):
    def __init__(self, count=2, width=1):
        self.critics = [net() for _ in range(count)]
        self.q = net(width)


def test_an_override_makes_its_place_anew_unless_a_later_change_would_be_lost():
    agent = Sized()
    agent.q = randomize(net())
    twin = agent.clone(count=5)
    assert len(twin.critics) == 5
    assert_equal(values(*twin.critics[:2], twin.q), values(*agent.critics, agent.q))
    agent.critics.append(net())
    with pytest.raises(
        NetspecError,
        match=r"critics of this Sized has changed since construction, and clone\(count=",
    ):
        agent.clone(count=5)


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        agent = Sized()
        references = (
            weakref.ref(agent),
            weakref.ref(agent.q),
            weakref.ref(pickle.loads(pickle.dumps(agent))),
        )
        del agent
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


class Owning(Serializable):
    def __init__(self, label=""):
        self.q = net()
        self.q.owner = self
        self.target = self.q.clone()


@with_code
def test_a_constructor_may_clone_a_part_that_refers_back_to_it(route):
    agent = Owning()
    twin = route(agent, None)
    assert twin.q.owner is twin
    assert_equal(values(twin.q, twin.target), values(agent.q, agent.target))
