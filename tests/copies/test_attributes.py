"""Whatever a user's object holds beside its models comes back as it is now, in every kind of copy."""

import collections
import copy
import dataclasses
import datetime
import enum
import functools
import io
import itertools
import logging
import pickle
import random
import threading
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import Checkpoints, NetspecError, Serializable, rl
from netspec.copies.attributes import own_attributes
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.calls import inputs_for, method_of
from tests.copies.test_copies import WITH_CODE, WITHOUT_CODE, net, with_code, without_code
from tests.helpers import BOX, assert_equal, normal, randomize
from tests.table import MODELS, make

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def in_place(agent, folder):
    Checkpoints(folder).save(1, agent=agent)
    return Checkpoints(folder).restore(agent=type(agent)())["agent"]


def through_joblib(agent, _):
    joblib.dump(agent, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


ROUTES = WITH_CODE | WITHOUT_CODE | {"checkpoint in place": in_place, "joblib": through_joblib}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)

Transition = collections.namedtuple("Transition", "observation reward")


class Phase(enum.Enum):
    WARM_UP = 1
    LEARNING = 2


@dataclasses.dataclass(frozen=True)
class Best:
    score: float


class RunningMean:
    def __init__(self):
        self.lock, self.count, self.mean = threading.Lock(), 0, np.zeros(2)

    def add(self, x):
        with self.lock:
            self.count += 1
            self.mean += (x - self.mean) / self.count


@netspec.register
class Bookkeeper(Serializable):
    def __init__(self, label=""):
        self.steps, self._scores, self.table = 0, [], collections.defaultdict(float)
        self.shared = {"lock": threading.Lock(), "visits": 0}
        self.memory, self.statistics = collections.deque(maxlen=2), RunningMean()
        self.generators = [
            np.random.default_rng(),
            np.random.RandomState(),
            random.Random(),
            torch.Generator(),
        ]
        self.phase, self.ids, self.log = (
            Phase.WARM_UP,
            iter(range(9)),
            logging.getLogger("bookkeeper"),
        )
        self.env, self.temporary = gym.make("CartPole-v1"), 1
        self.weights = weights = np.zeros(2)
        self.total, self.first_weight = lambda: weights.sum(), weights[:1]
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
        self.phase, self.best, self.seen = Phase.LEARNING, Best(draws[1]), {self.steps, b"x"}
        self.when, self.where = (
            datetime.date(2020, 1, self.steps),
            Path("runs") / str(next(self.ids)),
        )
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


@every_route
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


@netspec.register
class TorchAgent(Serializable):
    def __init__(self, rate=0.1, label=""):
        self.policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
        self.theta = theta = torch.tensor(self.policy.get_param_values(), requires_grad=True)
        self.critic = torch.nn.Sequential(
            torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1)
        )
        torch.nn.utils.parametrizations.weight_norm(self.critic[2])
        self.adam = torch.optim.Adam([theta, *self.critic.parameters()], rate)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.adam, 2, 0.5)
        self.average, self.generator = theta.detach(), torch.Generator()
        self.size = lambda: theta.square().sum()

    def step(self):
        x = torch.randn(5, 3, generator=self.generator)
        self.loss = (
            (self.policy.dist_info_sym(x, params=self.theta)["mean"] - self.critic(x))
            .square()
            .mean()
        )
        self.adam.zero_grad()
        (self.loss + self.size()).backward()
        self.adam.step()
        self.schedule.step()
        self.average = 0.9 * self.average + 0.1 * self.theta.detach()
        return [
            x.detach().numpy().copy()
            for x in (self.theta, self.average, *self.critic.state_dict().values())
        ]


@netspec.register
class JaxAgent(Serializable):
    def __init__(self, label=""):
        self.policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
        self.params = {
            "theta": jnp.asarray(self.policy.get_param_values()),
            "scale": jnp.ones(1, jnp.bfloat16),
        }
        self.adam = optax.adam(0.1)
        self.moments, self.key = (
            self.adam.init(self.params),
            jax.random.key(np.random.default_rng().integers(99)),
        )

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
        self.log_alpha, self.critic = tf.Variable(0.5), tf.keras.layers.Dense(1)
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
@every_route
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


class Counted(Serializable):
    runs = 0

    def __init__(self, label=""):
        Counted.runs += 1
        self.model, self.scores = net(), []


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


class Consuming(Serializable):
    def __init__(self, rng, model, label=""):
        self.rng, self.model, self.lock = rng, model, threading.Lock()
        model.set_param_values(rng.normal(size=3))
        self.worker = Worker(self.lock)


class Worker(Serializable):
    def __init__(self, lock):
        self.lock, self.jobs = lock, 0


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
        self.model, self.file, self.viewer = net(), None, itertools.chain()

    @functools.cached_property
    def lock(self):
        return threading.Lock()


@every_route
def test_resources_that_were_opened_later_are_as_the_constructor_leaves_them(route, tmp_path):
    agent = Lazy()
    with open(__file__) as agent.file, agent.lock:
        agent.viewer = (line for line in agent.file)
        twin = route(agent, tmp_path)
    assert (twin.file, list(twin.viewer), twin.lock.locked()) == (None, [], False)


@netspec.register
class CountingPolicy(GaussianGRUPolicy):
    def __init__(self, label="", **options):
        super().__init__(BOX, hidden_dim=2, **options)
        self._calls, self.size = 0, [0]

    def get_action(self, observation, deterministic=False):
        self._calls += 1
        self.size[0] += 1
        return super().get_action(observation, deterministic)


@every_route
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
    noise.sigma, noise._note = rl.ConstantSchedule(0.25), "decayed"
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
        self.rate, self.scale, self.steps = rate, {"twice": 2 * rate, "updates": 0}, 0
        self.projection, self.model = np.random.default_rng().normal(size=3), net(width)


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
        self.epsilon, self.options, self.defaults = epsilon, options, DEFAULTS
        self.rng, self.table, self.model = np.random.default_rng(seed), np.zeros(size), net()
        self.kind, self.id = "ppo", [1]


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


class Seeding(Serializable):
    def __init__(self, label=""):
        np.random.seed(0)
        self.lock, self.log, self.rows = threading.Lock(), [], (row for row in "ab")
        self.note = self.log.append


@pytest.mark.parametrize("route", ["pickle", "deepcopy"])
def test_a_copy_leaves_the_original_and_the_global_generator_alone(route):
    agent, expected = Seeding(), np.random.RandomState(0).random(2)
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
class Growing(Serializable):
    def __init__(self, label=""):
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
        self.net[0].register_forward_hook(lambda module, inputs, output: 2 * output)
        self.net[1].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        self.target, self.sgd = (
            self.net,
            torch.optim.SGD(self.net[0].parameters(), 0.1, momentum=0.9),
        )

    def step(self):
        self.sgd.zero_grad()
        (self.net(torch.ones(2)) - self.target(torch.zeros(2)).detach()).square().backward()
        self.sgd.step()
        return [x.detach().numpy().copy() for x in self.net.parameters()]


@every_route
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


@netspec.register
class Enclosing(Serializable):
    def __init__(self, label=""):
        self.model, calls, log = net(), 0, []

        def call():
            nonlocal calls
            calls += 1
            log.append(calls)
            return calls, list(log)

        self.call = call


@every_route
def test_a_closure_s_own_variables(route, tmp_path):
    agent = Enclosing()
    agent.call()
    assert route(agent, tmp_path).call() == (2, [1, 2])


@with_code
def test_a_module_and_its_global_generator_stay_themselves(route):
    agent = Enclosing()
    agent.library, agent.draw = np, np.random.normal
    twin = route(agent, None)
    assert (twin.library is np, twin.draw is np.random.normal) == (True, True)


@netspec.register
class Wired(Serializable):
    def __init__(self, label=""):
        self.output = L.DenseLayer(L.InputLayer((None, 2)), 1)
        self.model = netspec.LayersPowered(self.output)
        self.model.updates = 0


@every_route
def test_a_model_that_is_no_serializable_travels_with_its_maker(route, tmp_path):
    agent = Wired()
    agent.model.set_param_values([1, 2, 3])
    agent.model.updates = 4
    twin = route(route(agent, tmp_path), tmp_path)
    assert (twin.model.get_output(twin.output, [[1, 1]]), twin.model.updates) == (6, 4)
    assert twin.model is not agent.model


class Scripted(Serializable):
    def __init__(self):
        self.net = torch.jit.script(torch.nn.Linear(1, 1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_that_was_trained_is_not_started_over():
    agent = Scripted()
    agent.net.weight.data += 1
    with pytest.raises(NetspecError, match="the attribute net .* would start over"):
        copy.deepcopy(agent)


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
