"""Dataclasses, a script's classes, classes that have changed, and their arguments."""

import copy
import dataclasses
import pickle
import threading

import pytest

import netspec
from netspec import MLP, Checkpoints, NetspecError, Serializable
from tests.copies.routes import every_route, net, through_file, values, without_code
from tests.helpers import BOX, assert_equal, normal, randomize, run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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


@netspec.register
class Evolving(Serializable):
    def __init__(self, locked):
        self.q = net()
        self.lock = threading.Lock() if locked else None


def gaining_a_model(self, locked):
    self.target = net()
    self.q = net()
    self.lock = threading.Lock()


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
