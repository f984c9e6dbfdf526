"""A constructor that runs again for a copy gives it its resources, and harms nothing."""

import copy
import functools
import itertools
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec import NetspecError, Serializable, rl
from netspec.policies import GaussianMLPPolicy
from tests.copies.holders import Pair, Record, Slotted
from tests.copies.routes import WITH_CODE, every_route_and_in_place, net, values, with_code
from tests.helpers import assert_equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


TEACHER = net()
LEAGUE = [net()]


class Borrowing(Serializable):
    def __init__(self, label=""):
        self.teacher = (TEACHER,)
        self.league = LEAGUE


@with_code
def test_a_copy_neither_shares_nor_overwrites_what_the_constructor_took_from_its_module(route):
    first = LEAGUE[0]
    twin = route(Borrowing(), None)
    assert (LEAGUE, twin.teacher[0] is TEACHER, twin.league[0] is first) == ([first], False, False)
    assert_equal(values(*twin.teacher, *twin.league), values(TEACHER, first))


@functools.cache
def hub():
    return Slotted([], [])


class Listening(Serializable):
    def __init__(self, label=""):
        self.model = net()
        self.hub = hub()
        self.hub.a.append(self.to_yaml)


@with_code
def test_a_copy_does_not_change_what_the_constructor_shares_with_the_original(route):
    hub.cache_clear()
    agents = [Listening(), Listening()]
    hub().b.append(model := net())
    twins = [route(agent, None) for agent in agents]
    assert (hub().b, [method.__self__ for method in hub().a[:2]]) == ([model], agents)
    assert_equal(
        values(*(twin.model for twin in twins)), values(*(agent.model for agent in agents))
    )


class Drawn(Serializable):
    def __init__(self):
        draw = np.random.default_rng().random
        self.members = [
            {"model": net(), "rate": draw()},
            Pair(draw(), net()),
            Record(net(), draw()),
        ]


@pytest.mark.parametrize("route", ["pickle", "clone"])
def test_numbers_that_the_constructor_drew_beside_a_model(route):
    agent = Drawn()
    twin = WITH_CODE[route](WITH_CODE[route](agent, None), None)
    rates = [
        (x.members[0]["rate"], x.members[1].a, x.members[2].b, *values(x.members[1].b))
        for x in (twin, agent)
    ]
    assert_equal(*rates)


class Consuming(Serializable):
    def __init__(self, rng, model, label=""):
        self.rng = rng
        self.model = model
        self.lock = threading.Lock()
        model.set_param_values(rng.normal(size=3))
        self.worker = Worker(self.lock)


class Worker(Serializable):
    def __init__(self, lock):
        self.lock = lock
        self.jobs = 0


@with_code
def test_a_constructor_that_runs_again_neither_uses_up_its_arguments_nor_parts_a_lock(route):
    agent = Consuming(np.random.default_rng(0), net())
    agent.worker.jobs = 2
    twin = route(agent, None)
    assert (twin.rng.random(), twin.worker.jobs, twin.worker.lock is twin.lock) == (
        agent.rng.random(),
        2,
        True,
    )
    assert_equal(twin.model.get_param_values(), agent.model.get_param_values())


@netspec.register
class Lazy(Serializable):
    resource_attributes = ("viewer",)

    def __init__(self, label=""):
        self.model = net()
        self.file = None
        self.viewer = itertools.chain()

    @functools.cached_property
    def lock(self):
        return threading.Lock()


@every_route_and_in_place
def test_resources_that_were_opened_later_are_as_the_constructor_leaves_them(route, tmp_path):
    agent = Lazy()
    with open(__file__) as agent.file, agent.lock:
        agent.viewer = (line for line in agent.file)
        twin = route(agent, tmp_path)
    assert (twin.file, list(twin.viewer), twin.lock.locked()) == (None, [], False)


class Seeding(Serializable):
    def __init__(self, label=""):
        np.random.seed(0)
        self.lock = threading.Lock()
        self.log = []
        self.rows = (row for row in "ab")
        self.note = self.log.append


@pytest.mark.parametrize("route", ["pickle", "deepcopy"])
def test_a_copy_leaves_the_original_and_the_global_generator_alone(route):
    agent = Seeding()
    expected = np.random.RandomState(0).random(2)
    np.random.random()
    twin = WITH_CODE[route](agent, None)
    twin.note(1)
    assert (agent.log, twin.log, np.random.random()) == ([], [1], expected[1])
    next(agent.rows)
    with pytest.raises(NetspecError, match="the attribute rows .* would start over"):
        WITH_CODE[route](agent, None)


def test_an_argument_that_does_not_pickle_is_refused_as_it_is_written():
    with pytest.raises(NetspecError, match="the argument lock of this Worker"):
        pickle.dumps(Worker(threading.Lock()))


@netspec.register
class Enclosing(Serializable):
    def __init__(self, label=""):
        self.model = net()
        calls = 0
        log = []

        def call():
            nonlocal calls
            calls += 1
            log.append(calls)
            return calls, list(log)

        self.call = call


@every_route_and_in_place
def test_a_closure_s_own_variables(route, tmp_path):
    agent = Enclosing()
    agent.call()
    assert route(agent, tmp_path).call() == (2, [1, 2])


@with_code
def test_a_module_and_its_global_generator_stay_themselves(route):
    agent = Enclosing()
    agent.library = np
    agent.draw = np.random.normal
    twin = route(agent, None)
    assert (twin.library is np, twin.draw is np.random.normal) == (True, True)


class Collecting(Serializable):
    def __init__(self, mode, label=""):
        self.envs = gym.make_vec("Pendulum-v1", 2, vectorization_mode=mode)
        self.collector = rl.Collector(
            self.envs, GaussianMLPPolicy(self.envs, hidden_sizes=[], seed=0), seed=0
        )


def test_a_collector_goes_on_in_its_episodes():
    agent = Collecting("sync")
    agent.collector.collect(2)
    twin = pickle.loads(pickle.dumps(agent))
    assert_equal(
        twin.collector.collect(2)["observations"], agent.collector.collect(2)["observations"]
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_environments_in_other_processes_are_not_shared_with_a_copy():
    agent = Collecting("async")
    twin = copy.deepcopy(agent)
    twin.envs.close()
    assert agent.collector.collect(1)["rewards"].shape == (2, 1)
    agent.envs.close()
