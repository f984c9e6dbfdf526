"""Whatever a user's object holds beside its models comes back as it is now."""

import collections
import copy
import dataclasses
import datetime
import enum
import io
import logging
import pickle
import random
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import Checkpoints, NetspecError, Serializable, rl
from netspec.copies.attributes import own_attributes
from netspec.policies import GaussianGRUPolicy
from tests.calls import inputs_for, method_of
from tests.copies.holders import TorchAgent
from tests.copies.routes import (
    ROUTES,
    WITH_CODE,
    WITHOUT_CODE,
    every_route_and_in_place,
    net,
    without_code,
)
from tests.helpers import BOX, assert_equal, normal, randomize
from tests.table import MODELS, make

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


Transition = collections.namedtuple("Transition", "observation reward")


class Phase(enum.Enum):
    WARM_UP = 1
    LEARNING = 2


@dataclasses.dataclass(frozen=True)
class Best:
    score: float


class RunningMean:
    def __init__(self):
        self.lock = threading.Lock()
        self.count = 0
        self.mean = np.zeros(2)

    def add(self, x):
        with self.lock:
            self.count += 1
            self.mean += (x - self.mean) / self.count


@netspec.register
class Bookkeeper(Serializable):
    def __init__(self, label=""):
        self.steps = 0
        self._scores = []
        self.table = collections.defaultdict(float)
        self.shared = {"lock": threading.Lock(), "visits": 0}
        self.memory = collections.deque(maxlen=2)
        self.statistics = RunningMean()
        self.generators = [
            np.random.default_rng(),
            np.random.RandomState(),
            random.Random(),
            torch.Generator(),
        ]
        self.phase = Phase.WARM_UP
        self.ids = iter(range(9))
        self.log = logging.getLogger("bookkeeper")
        self.env = gym.make("CartPole-v1")
        self.temporary = 1
        self.weights = weights = np.zeros(2)
        self.total = lambda: weights.sum()
        self.first_weight = weights[:1]
        self.draw = np.random.default_rng().random

    def step(self):
        a, b, c, d = self.generators
        draws = [a.random(), b.random(), c.random(), torch.rand(1, generator=d).item()]
        self.steps += 1
        self._scores.append(np.float32(draws[0] + self.draw()))
        self.table[self.steps, "left"] += 1
        self.shared["visits"] += 1
        self.memory.append(Transition(np.array(draws), float("nan")))
        self.statistics.add(np.array(draws[:2]))
        self.weights += draws[2:]
        self.phase = Phase.LEARNING
        self.best = Best(draws[1])
        self.seen = {self.steps, b"x"}
        self.when = datetime.date(2020, 1, self.steps)
        self.where = Path("runs") / str(next(self.ids))
        vars(self).pop("temporary", None)

    def report(self):
        shown = {
            name: x
            for name, x in sorted(vars(self).items())
            if not name.startswith(("_init", "_netspec"))
        }
        shown |= {
            "shared": self.shared["visits"],
            "statistics": (self.statistics.count, self.statistics.mean),
        }
        shown |= {
            "total": self.total(),
            "env": self.env.spec.id,
            "seen": sorted(map(str, self.seen)),
        }
        return repr(
            {name: x for name, x in shown.items() if name not in ("generators", "ids", "draw")}
        )


@every_route_and_in_place
def test_plain_attributes_come_back_as_they_are_now(route, tmp_path):
    agent = Bookkeeper()
    for _ in range(3):
        agent.step()
    twin = route(route(agent, tmp_path), tmp_path)
    assert twin.report() == agent.report()
    assert twin.shared["lock"] is not agent.shared["lock"]
    twin.step()
    assert (agent.steps, twin.steps) == (3, 4)
    agent.step()
    assert twin.report() == agent.report()


class Counted(Serializable):
    runs = 0

    def __init__(self, label=""):
        Counted.runs += 1
        self.model = net()
        self.scores = []


@pytest.mark.parametrize("route", ["pickle", "cloudpickle", "deepcopy"])
def test_attributes_stay_shared_with_the_rest_of_a_pickle_and_no_constructor_runs(route):
    agent = Counted()
    agent.scores.append(agent.scores)
    runs = Counted.runs
    scores, twin = WITH_CODE[route]((agent.scores, agent), None)
    assert (twin.scores is scores, scores[0] is scores, Counted.runs) == (True, True, runs)
    assert copy.copy(agent).scores is agent.scores


def test_a_pickler_that_stays_alive_leaves_nothing_stale():
    agent = Bookkeeper()
    (pickler := pickle.Pickler(io.BytesIO())).dump(agent)
    agent.step()
    assert (copy.deepcopy(agent).report(), bool(pickler)) == (agent.report(), True)


@netspec.register
class CountingPolicy(GaussianGRUPolicy):
    def __init__(self, label="", **options):
        super().__init__(BOX, hidden_dim=2, **options)
        self._calls = 0
        self.size = [0]

    def get_action(self, observation, deterministic=False):
        self._calls += 1
        self.size[0] += 1
        return super().get_action(observation, deterministic)


@every_route_and_in_place
def test_a_subclass_of_a_policy_keeps_its_own_attributes(route, tmp_path):
    policy = randomize(CountingPolicy())
    policy.act(normal(3))
    policy.reset()
    twin = route(policy, tmp_path)
    assert (twin._calls, twin.size) == (1, [1])
    assert_equal(twin.act(normal(3), deterministic=True), policy.act(normal(3), deterministic=True))


@netspec.register
class Stack(netspec.LayersPowered, Serializable):
    def __init__(self, label=""):
        self.layers = [L.InputLayer((None, 2))]
        self.layers.append(L.DenseLayer(self.layers[0], 1))
        self.history = []
        netspec.LayersPowered.__init__(self, self.layers[-1])


@pytest.mark.parametrize("route", [*ROUTES.values(), lambda model, _: copy.copy(model)])
def test_layers_among_the_attributes_are_those_of_the_copy_s_own_graph(route, tmp_path):
    model = randomize(Stack())
    model.history.append(1)
    twin = route(model, tmp_path)
    assert twin.history == [1]
    assert_equal(
        twin.get_output(twin.layers[1], normal(4, 2)),
        model.get_output(model.layers[1], normal(4, 2)),
    )


@pytest.mark.parametrize(
    "route", [WITH_CODE["pickle"], WITH_CODE["deepcopy"], WITHOUT_CODE["checkpoint"]]
)
def test_attributes_that_were_set_on_one_of_netspec_s_objects(route, tmp_path):
    noise = rl.GaussianNoise(0.5)
    noise.sigma = rl.ConstantSchedule(0.25)
    noise._note = "decayed"
    twin = route(noise, tmp_path)
    assert (twin.sigma(0), twin._note) == (0.25, "decayed")
    assert noise.clone(sigma=2).sigma(0) == 2


@pytest.mark.parametrize("name", MODELS)
def test_none_of_netspec_s_insides_is_taken_for_a_user_s_attribute(name):
    model = make(name)
    getattr(model, method_of(model))(*inputs_for(model))
    if hasattr(model, "act"):
        model.act(
            model.observation_space.unflatten(
                np.reshape(inputs_for(model)[0], (-1, model.observation_space.flat_dim))[0]
            )
        )
    assert own_attributes(model).keys() <= {"_optimizer", "_tr_optimizer"}


@netspec.register
class Tuned(Serializable):
    def __init__(self, rate=0.1, width=2):
        self.rate = rate
        self.scale = {"twice": 2 * rate, "updates": 0}
        self.steps = 0
        self.projection = np.random.default_rng().normal(size=3)
        self.model = net(width)


def test_a_clone_with_overrides_keeps_all_that_they_have_no_say_in():
    agent = Tuned()
    agent.steps = agent.scale["updates"] = 7
    twin = agent.clone(rate=0.5, width=3)
    assert (twin.rate, twin.scale, twin.steps) == (0.5, {"twice": 1.0, "updates": 7}, 7)
    assert_equal(twin.projection, agent.projection)
    assert twin.model.get_param_shapes() == [(2, 3), (3,)]


def test_a_restore_in_place_keeps_a_new_setting_and_takes_back_what_came_later(tmp_path):
    agent = Tuned()
    agent.steps = 7
    Checkpoints(tmp_path).save(1, agent=agent)
    resumed = Tuned(rate=0.5)
    resumed.later = net()
    Checkpoints(tmp_path).restore(agent=resumed)
    assert (resumed.rate, resumed.steps, hasattr(resumed, "later")) == (0.5, 7, False)


def test_a_failed_restore_changes_no_attribute(tmp_path):
    trained = {"books": Bookkeeper(), "torch": TorchAgent(), "model": net()}
    given = {"books": Bookkeeper(), "torch": TorchAgent()}
    for agent in (trained["books"], trained["books"], trained["torch"], *given.values()):
        agent.step()
    Checkpoints(tmp_path).save(1, trained, last=tf.Variable(0.0))
    before = copy.deepcopy(given)
    with pytest.raises(netspec.LoadError, match="cannot restore 'last'"):
        Checkpoints(tmp_path).restore(given, last=tf.Variable([0.0]))
    assert given["books"].report() == before["books"].report()
    assert_equal(given["torch"].step(), before["torch"].step())


@without_code
def test_a_file_makes_no_object_of_a_class_that_could_run_code(route, tmp_path):
    agent = Tuned()
    agent.history = [RunningMean()]
    with pytest.raises(
        NetspecError, match=r"history\[0\].* RunningMean, which only a constructor can make"
    ):
        route(agent, tmp_path)


DEFAULTS = {"epsilon": 1.0}


@dataclasses.dataclass
class Options:
    total: int = 10


@netspec.register
class Configured(Serializable):
    def __init__(self, epsilon=1.0, seed=0, size=2, options=None):
        self.epsilon = epsilon
        self.options = options
        self.defaults = DEFAULTS
        self.rng = np.random.default_rng(seed)
        self.table = np.zeros(size)
        self.model = net()
        self.kind = "ppo"
        self.id = [1]


def test_a_restore_in_place_rolls_back_a_setting_that_has_moved_and_keeps_new_options(tmp_path):
    Checkpoints(tmp_path).save(1, agent=Configured(options=Options()))
    agent = Configured(options=(options := Options(total=99)))
    agent.epsilon = 0.1
    Checkpoints(tmp_path).restore(agent=agent)
    assert (agent.epsilon, agent.options is options, options.total) == (1.0, True, 99)
    with pytest.raises(netspec.LoadError, match=r"table was made as \(2,\)"):
        Checkpoints(tmp_path).restore(agent=Configured(size=3))


@without_code
def test_loading_writes_into_nothing_that_the_constructor_shares_with_its_module(route, tmp_path):
    agent = Configured()
    agent.defaults = {"epsilon": 0.1}
    assert (route(agent, tmp_path).defaults, DEFAULTS) == ({"epsilon": 0.1}, {"epsilon": 1.0})


def test_a_clone_with_another_seed_draws_as_a_new_object_would():
    assert Configured().clone(seed=1).rng.random() == np.random.default_rng(1).random()


Step = collections.namedtuple("Step", "observation action info")


@without_code
def test_a_long_replay_memory_takes_a_few_tensors(route, tmp_path):
    agent = Configured()
    steps = (Step(np.full(2, i, np.float32), i, {"done": i % 2 == 0}) for i in range(2000))
    agent.memory = collections.deque(steps, maxlen=5000)
    twin = route(agent, tmp_path)
    assert (repr(twin.memory[-1]), len(twin.memory), twin.memory.maxlen) == (
        repr(agent.memory[-1]),
        2000,
        5000,
    )
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 50_000
