"""A user's object that holds models: each copy is exact, or is refused as it is written.

`test_attributes.py` has what such an object holds beside its models.
"""

import collections
import copy
import dataclasses
import functools
import gc
import itertools
import pickle
import sys
import threading
import types
import weakref

import cloudpickle
import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, Checkpoints, NetspecError, Serializable
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import BOX, assert_equal, normal, randomize, run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def net(outputs=1):
    return MLP(outputs, input_shape=2, hidden_sizes=[])


def values(*models):
    return [model.get_param_values() for model in models]


def through_file(agent, folder):
    netspec.save(agent, folder / "agent")
    return netspec.load(folder / "agent")


def through_checkpoint(agent, folder):
    Checkpoints(folder).save(1, agent=agent)
    return Checkpoints(folder).restore()["agent"]


WITH_CODE = {
    "pickle": lambda agent, _: pickle.loads(pickle.dumps(agent)),
    "cloudpickle": lambda agent, _: pickle.loads(cloudpickle.dumps(agent)),
    "deepcopy": lambda agent, _: copy.deepcopy(agent),
    "clone": lambda agent, _: agent.clone(),
    "clone with an override": lambda agent, _: agent.clone(label="other"),
}
WITHOUT_CODE = {"file": through_file, "checkpoint": through_checkpoint}
with_code = pytest.mark.parametrize("route", WITH_CODE.values(), ids=WITH_CODE)
without_code = pytest.mark.parametrize("route", WITHOUT_CODE.values(), ids=WITHOUT_CODE)
every_route = pytest.mark.parametrize(
    "route", (WITH_CODE | WITHOUT_CODE).values(), ids=WITH_CODE | WITHOUT_CODE
)


@dataclasses.dataclass
class Record:
    a: object
    b: object


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a, b):
        self.a, self.b = a, b


Pair = collections.namedtuple("Pair", "a b")


def as_array(a, b):
    array = np.empty(2, object)
    array[0], array[1] = a, b
    return array


CONTAINERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"z": a, 1: b},
    lambda a, b: collections.OrderedDict(z=a, a=b),
    lambda a, b: collections.deque([a, b], maxlen=9),
    lambda a, b: types.SimpleNamespace(a=a, b=b),
    Record,
    Slotted,
    Pair,
    as_array,
]


def grow(rng, depth, known):
    """A random nest. It may hold again what is in `known`, to which it adds its models and containers."""
    draw = rng.random()
    if draw < 0.15:
        return int(rng.integers(100))
    if draw < 0.3 and known:
        return known[rng.integers(len(known))]
    if draw < 0.4 and depth:
        made = Nest(int(rng.integers(10**6)), depth - 1)
    elif draw < 0.55 or not depth:
        made = net(int(rng.integers(1, 3)))
    else:
        made = CONTAINERS[rng.integers(len(CONTAINERS))](
            grow(rng, depth - 1, known), grow(rng, depth - 1, known)
        )
    known.append(made)
    return made


@netspec.register
class Nest(Serializable):
    def __init__(self, plan, depth=3, given=None, label=""):
        rng, known = np.random.default_rng(plan), [self, *filter(None, [given])]
        self.lock = threading.Lock()
        self.a, self.b = (
            [net(), grow(rng, depth, known)],
            {"k": grow(rng, depth, known), "model": net()},
        )
        self.given = given


def places(value):
    """What a value holds, by key, written with no help from netspec."""
    if isinstance(value, Nest):
        return {
            key: x for key, x in sorted(vars(value).items()) if key in ("a", "b", "given", "later")
        }
    if isinstance(value, Record | Slotted | types.SimpleNamespace):
        return {key: getattr(value, key) for key in ("a", "b", "later") if hasattr(value, key)}
    if isinstance(value, dict):
        return dict(value)
    return (
        dict(enumerate(value))
        if isinstance(value, list | tuple | collections.deque | np.ndarray)
        else {}
    )


def reach(root):
    found = {id(root): root}
    for value in (pending := [root]):
        pending += [
            found.setdefault(id(x), x) for x in places(value).values() if id(x) not in found
        ]
    return pending


def is_model(value):
    return isinstance(value, Serializable)


def picture(root):
    """The nest as nested lists: its types, sharing, values and numbers."""
    numbers = {}

    def draw(value):
        if not isinstance(value, tuple | int):
            if id(value) in numbers:
                return numbers[id(value)]
            numbers[id(value)] = f"object {len(numbers)}"
        own = (
            value.get_param_values().tolist()
            if isinstance(value, MLP)
            else value
            if isinstance(value, int)
            else None
        )
        return [
            type(value).__name__,
            own,
            [(key, draw(x)) for key, x in places(value).items() if x is not None],
        ]

    return draw(root)


def holds_a_new_slotted(agent, made):
    return any(isinstance(x, Slotted) and id(x) not in made for x in reach(agent))


def disturb(rng, root):
    """One random change to something that leads to a model."""
    holders = [
        x
        for x in reach(root)
        if places(x) and not isinstance(x, tuple) and any(map(is_model, reach(x)))
    ]
    holder = holders[rng.integers(len(holders))]
    keys, draw = list(places(holder)), rng.random()
    key, new = (
        keys[rng.integers(len(keys))],
        grow(rng, 2, [x for x in reach(root) if any(map(is_model, reach(x)))]),
    )
    if isinstance(holder, list | collections.deque) and draw < 0.6:
        (holder.reverse, holder.pop, functools.partial(holder.append, new))[int(draw * 5)]()
    elif isinstance(holder, dict) and draw < 0.6:
        holder.pop(key) if draw < 0.3 else holder.update({f"new {draw}": new})
    elif isinstance(holder, list | collections.deque | dict | np.ndarray):
        holder[key] = new
    elif draw < 0.2:
        delattr(holder, key)
    else:
        setattr(holder, "later" if draw < 0.5 and not isinstance(holder, Slotted) else key, new)


@pytest.mark.parametrize("changes", [0, 1, 4])
@every_route
def test_random_nests_randomly_changed(route, changes, tmp_path):
    for seed in range(12):
        rng = np.random.default_rng([seed, changes])
        agent = Nest(seed, given=[None, net(), Nest(seed + 1, 1)][seed % 3])
        made = {id(x): x for x in reach(agent)}
        for _ in range(changes):
            disturb(rng, agent)
        for i, model in enumerate(x for x in reach(agent) if isinstance(x, MLP)):
            randomize(model, seed=i)
        before = picture(agent)
        try:
            twin = route(agent, tmp_path)
        except NetspecError as error:  # a file cannot make an object of an ordinary class
            assert route in WITHOUT_CODE.values() and holds_a_new_slotted(agent, made), seed
            assert "it is a Slotted, which only a constructor can make" in str(error)
            continue
        assert picture(twin) == before, seed
        assert picture(route(twin, tmp_path)) == before, seed
        for model in (x for x in reach(twin) if isinstance(x, MLP)):
            randomize(model, seed=99)
        assert picture(agent) == before, seed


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
    agent, find = Holding(how), HOLDERS[how][1]
    expected = values(randomize(find(agent.held)))
    assert_equal(values(find(route(agent, tmp_path).held)), expected)


@pytest.mark.parametrize("how", HOLDERS)
@with_code
def test_or_wherever_it_was_put_later(route, how):
    agent, (hold, find), model = Holding(), HOLDERS[how], randomize(net())
    agent.later = hold(model)
    found = find(route(agent, None).later)
    assert found is not model
    assert_equal(values(found), values(model))


@netspec.register
class Learner(Serializable):
    def __init__(self, log=None, label=""):
        self.q, self.steps, self.pool = net(), 0, []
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
    agent.target, agent.q = randomize(agent.q), randomize(net(2))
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
        self.first, self.second = first, second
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
    agent, other = Learner(), Holding()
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
        self.parent, self.model = parent, net(parent.width)


@netspec.register
class Parent(Serializable):
    def __init__(self, width=2, label=""):
        self.width, self.model = width, net()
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
class Counting(Serializable):
    def __init__(self, rate=0.1, label=""):
        self.model, self.rate, self.seen = net(), rate, (0, [])

    def __getstate__(self):
        return super().__getstate__() | {"seen": self.seen, "rate": self.rate}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.seen, self.rate, self.cached = (
            state["seen"],
            state["rate"],
            self.model.get_param_values(),
        )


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
    find(agent).seen, find(agent).rate = (3, [np.arange(2)]), 0.05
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
@dataclasses.dataclass
class Plain(Serializable):
    width: int
    sizes: list[int] = dataclasses.field(default_factory=lambda: [3])
    model: MLP = dataclasses.field(default_factory=net)
    lock: object = dataclasses.field(default_factory=threading.Lock)
    label: str = ""

    def __post_init__(self):
        self.critic = net(self.width)


@netspec.register
@dataclasses.dataclass(kw_only=True)
class Derived(Plain):
    more: float = 0.5


@netspec.register
@dataclasses.dataclass(frozen=True, slots=True)
class Frozen(Serializable):
    width: int
    sizes: list[int] = dataclasses.field(default_factory=lambda: [3])
    model: MLP = dataclasses.field(default_factory=net)
    critic: MLP = dataclasses.field(default_factory=net, init=False)
    label: str = ""


@pytest.mark.parametrize("cls", [Plain, Derived, Frozen])
@every_route
def test_a_dataclass(route, cls, tmp_path):
    for agent in (cls(2), cls(2, model=net(3))):
        expected = values(randomize(agent.model), randomize(agent.critic, seed=1))
        twin = route(agent, tmp_path)
        assert (type(twin), twin.width, twin.to_spec()["sizes"]) == (cls, 2, [3])
        assert_equal(values(twin.model, twin.critic), expected)
    with pytest.raises(netspec.SpecError, match="did you mean 'width'"):
        cls(widht=1)


def test_a_frozen_dataclass_whose_constructor_was_looked_at_before_its_first_use():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Point(Serializable):
        width: int

    assert callable(Point.__init__)  # as the decorator itself does, from Python 3.14
    assert copy.deepcopy(Point(2)).clone(width=3) == Point(3)


TEACHER, LEAGUE = net(), [net()]


class Borrowing(Serializable):
    def __init__(self, label=""):
        self.teacher, self.league = (TEACHER,), LEAGUE


@with_code
def test_a_copy_neither_shares_nor_overwrites_what_the_constructor_took_from_its_module(route):
    first = LEAGUE[0]
    twin = route(Borrowing(), None)
    assert (LEAGUE, twin.teacher[0] is TEACHER, twin.league[0] is first) == ([first], False, False)
    assert_equal(values(*twin.teacher, *twin.league), values(TEACHER, first))


class Sized(Serializable):
    def __init__(self, count=2, width=1):
        self.critics, self.q = [net() for _ in range(count)], net(width)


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


@netspec.register
class Evolving(Serializable):
    def __init__(self, locked):
        self.q, self.lock = net(), threading.Lock() if locked else None


def gaining_a_model(self, locked):
    self.target, self.q, self.lock = net(), net(), threading.Lock()


@pytest.mark.parametrize("locked", [False, True])
def test_a_class_that_has_gained_a_model_never_gives_random_weights(locked, monkeypatch, tmp_path):
    agent = Evolving(locked)
    stored = pickle.dumps(agent)
    netspec.save(agent, tmp_path / "agent")
    monkeypatch.setattr(Evolving, "__init__", gaining_a_model)
    twin = pickle.loads(stored)
    assert not hasattr(twin, "target")
    assert_equal(values(twin.q), values(agent.q))
    with pytest.raises(netspec.LoadError, match="nothing was stored for the attribute target"):
        netspec.load(tmp_path / "agent")


def test_a_class_that_no_longer_makes_a_resource(monkeypatch):
    stored = pickle.dumps(Evolving(locked=True))
    monkeypatch.setattr(Evolving, "__init__", lambda self, locked: setattr(self, "q", net()))
    with pytest.raises(
        netspec.LoadError, match="has 'lock', which its constructor no longer makes"
    ):
        pickle.loads(stored)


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


def test_a_script_s_classes_stay_themselves_and_their_pickle_holds_none_of_netspec_s_code():
    code = """
        import copy, dataclasses, cloudpickle, netspec
        from typing import Annotated
        seen = []
        @dataclasses.dataclass
        class Entry:
            model: object
            def note(self):
                seen.append(1)
        from netspec.core import kinds
        class Agent(netspec.Serializable):
            def __init__(self, sizes: kinds.Sizes = (), mode: Annotated[str, kinds.one_of("a")] = "a"):
                self.pool = []
        agent = Agent()
        agent.pool.append(Entry(netspec.MLP(1, input_shape=1)))
        copy.deepcopy(agent).pool[0].note()
        print(seen, netspec.__path__[0].encode() in cloudpickle.dumps(agent))  # code names its file
    """
    assert run_python(code) == "[1] False\n"


def test_a_model_that_was_unseeded_later_stays_so():
    policy = netspec.policies.GaussianMLPPolicy(BOX, seed=0)
    policy.reseed(None)
    assert len({float(policy.clone().get_action(normal(3))[0][0]) for _ in range(3)}) == 3


def define(source):
    exec(source, namespace := {"netspec": netspec, "net": net, "__name__": "notebook"})
    return namespace


@pytest.mark.parametrize(
    ("source", "make"),
    [
        (
            "@netspec.register\ndef again(x):\n    return 2 * x",
            lambda _: MLP(1, input_shape=2, hidden_nonlinearity="again"),
        ),
        (
            "@netspec.register\nclass Again(netspec.Serializable):\n    def __init__(self):\n        self.model, self.k = net(), 2",
            lambda namespace: namespace["Again"](),
        ),
        (
            "K = 2\n@netspec.register\ndef again(x):\n    return K * x\n"
            "@netspec.register\nclass OfAPart(netspec.Serializable):\n    def __init__(self):\n"
            "        self.model = netspec.MLP(1, input_shape=2, hidden_nonlinearity='again')",
            lambda namespace: namespace["OfAPart"](),
        ),
    ],
    ids=["function", "class", "function of a part"],
)
def test_a_name_that_was_registered_again_is_saved_only_if_its_code_is_the_same(
    source, make, tmp_path
):
    old = make(define(source))
    define("\n\n" + source)
    assert type(through_file(old, tmp_path)).__name__ == type(old).__name__
    define(source.replace("= 2", "= 3").replace("2 *", "3 *").replace("(), 2", "(), 3"))
    with pytest.raises(NetspecError, match="registered again with other code"):
        netspec.save(old, tmp_path / "agent")


@netspec.register
class Typed(Serializable):
    def __init__(self, size: int = 1, note=None):
        self.model = net()


@pytest.mark.parametrize("arguments", [{"size": 1.5}, {"note": "none"}])
def test_an_argument_that_a_spec_would_not_give_back_is_refused_as_it_is_written(
    arguments, tmp_path
):
    with pytest.raises(NetspecError, match=f"^{next(iter(arguments))}: "):
        netspec.save(Typed(**arguments), tmp_path / "agent")
    Checkpoints(tmp_path).save(1, agent=(agent := Typed(**arguments)))
    assert_equal(
        values(Checkpoints(tmp_path).restore(agent=Typed(**arguments))["agent"].model),
        values(agent.model),
    )


@netspec.register
class Untyped(Serializable):
    def __init__(self, env_spec, hidden, config=None):
        self.policy, self.config = (
            netspec.policies.GaussianMLPPolicy(env_spec, hidden_sizes=hidden + (2,)),  # noqa: RUF005
            config,
        )


@without_code
@pytest.mark.parametrize("env_spec", ["Pendulum-v1", BOX.to_spec()], ids=["id", "mapping"])
def test_arguments_without_annotations_come_back_in_their_own_types(route, env_spec, tmp_path):
    config = {"type": (1, [(2,)]), "list": [3]}
    joint = randomize(netspec.JointParameterized([net()]))
    twin = route(Untyped(env_spec, (3,), [config, joint]), tmp_path)
    assert (twin.policy.get_param_shapes()[2], twin.config[0]) == ((3, 2), config)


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


@functools.cache
def hub():
    return Slotted([], [])


class Listening(Serializable):
    def __init__(self, label=""):
        self.model, self.hub = net(), hub()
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


@netspec.register
class ByDict(Serializable):
    whole = False

    def __init__(self, rate=1.0):
        self.model, self.settings = net(), types.SimpleNamespace(rate=rate)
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
