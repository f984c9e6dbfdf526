import copy
import dataclasses
import functools
import inspect
import pickle
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import MLP, LayersPowered, Serializable, ops
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


class Critic(LayersPowered, Serializable):
    def __init__(self, obs_dim, *, width=64):
        Serializable.quick_init(self, locals())
        self.l_obs = L.InputLayer(shape=(None, obs_dim), name="obs")
        hidden = L.DenseLayer(self.l_obs, num_units=width, nonlinearity=tf.nn.relu, name="h")
        self.l_out = L.DenseLayer(hidden, num_units=1, name="out")
        LayersPowered.__init__(self, [self.l_out])


def test_a_class_written_as_in_rllab():
    critic = randomize(Critic(3, width=5))
    x = normal(4, 3)
    p = critic.get_param_dict()
    assert list(p) == ["h/W", "h/b", "out/W", "out/b"]
    expected = np.maximum(x @ p["h/W"] + p["h/b"], 0) @ p["out/W"] + p["out/b"]
    for model in (critic, reloaded(critic), Serializable.clone(critic)):
        assert_close(model.get_output(model.l_out, {model.l_obs: x}), expected)
        assert_close(model.get_output_sym(model.l_out, {model.l_obs: x}), expected)
    assert Serializable.clone(critic, width=2).get_param_shapes()[0] == (3, 2)
    with pytest.raises(netspec.SpecError, match="Critic is not registered.*netspec.register"):
        critic.to_spec()


class Everything(Serializable):
    def __init__(self, a, /, b=2, *rest, c, d=4, **more):
        Serializable.quick_init(self, locals())
        self.seen = copy.deepcopy((a, b, rest, c, d, more))


class Outer(Everything):
    def __init__(self, n):
        super().__init__(n, c=n + 1)
        Serializable.quick_init(self, locals())


def test_every_kind_of_argument_is_recorded_as_it_was():
    sizes = [1, [2]]
    array = np.zeros(2)
    original = Everything(sizes, 5, 6, 7, c=array, e=9)
    sizes[1].append(3)
    array += 1
    assert_equal(reloaded(original).seen, ([1, [2]], 5, (6, 7), np.zeros(2), 4, {"e": 9}))
    assert original.clone(d=0, f=1).seen[4:] == (0, {"e": 9, "f": 1})


def test_the_outermost_constructor_counts():
    assert reloaded(Outer(1)).seen == (1, 2, (), 2, 4, {})
    assert Outer(1).clone(n=5).seen[3] == 6


class Narrow(GaussianMLPPolicy):
    def __init__(self, env, width=3, **options):
        super().__init__(
            env, **({} if "mean_network" in options else {"hidden_sizes": width}), **options
        )


def test_a_policy_subclass_keeps_neither_the_environment_nor_old_network_values():
    network = MLP(1, input_shape=(3,))
    policy = randomize(Narrow(gym.make("Pendulum-v1"), mean_network=network))
    assert b"gymnasium" not in pickle.dumps(policy)
    assert_equal(reloaded(policy).get_param_values(), policy.get_param_values())
    assert_equal(policy.clone(name="other").get_param_values(), policy.get_param_values())


class Agent(Serializable):
    def __init__(self):
        self.policy = GaussianMLPPolicy(BOX)
        self.critics = [Critic(3), Critic(3)]


def test_models_that_a_constructor_makes_travel_with_it():
    agent = Agent()
    twin = reloaded(agent)
    assert_equal(twin.policy.get_param_values(), agent.policy.get_param_values())
    assert_equal(twin.critics[1].get_param_values(), agent.critics[1].get_param_values())


def test_a_local_class_and_either_base_order():
    class Local(Serializable, LayersPowered):
        def __init__(self):
            LayersPowered.__init__(self, MLP(2, input_shape=3, name="net").output_layer)

    model = Local()
    assert model.param_layout()[0].name == "net/hidden_0/W"
    assert_equal(reloaded(model).get_param_values(), model.get_param_values())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.softsign(x),
        functools.partial(lambda x, k: x / (k + tf.abs(x)), k=1),
        tf.nn.softsign,
    ],
)
def test_a_tensorflow_function_acts_and_survives_plain_pickle(function):
    policy = randomize(GaussianMLPPolicy(BOX, hidden_sizes=[], output_nonlinearity=function))
    p = policy.get_param_dict()
    x = normal(3)
    before = x @ p["mean_network/output/W"] + p["mean_network/output/b"]
    action = reloaded(policy).get_action(x, deterministic=True)[0]
    assert type(action) is np.ndarray
    assert_close(action, before / (1 + np.abs(before)))
    with pytest.raises(
        netspec.SpecError, match="output_nonlinearity: the function .* is not registered"
    ):
        policy.to_yaml()


@pytest.mark.parametrize(
    "name", ["tanh", "relu", "elu", "leaky_relu", "gelu", "silu", "sigmoid", "softplus", "softmax"]
)
def test_tensorflow_nonlinearities_are_recorded_by_name(name):
    x = np.concatenate([np.linspace(-6, 6, 99), [-200, 200]]).astype(np.float32)[None]
    for function in (getattr(tf.nn, name), getattr(tf.keras.activations, name)):
        assert (
            GaussianMLPPolicy(BOX, hidden_nonlinearity=function).to_spec()["hidden_nonlinearity"]
            == name
        )
        assert_close(getattr(ops, name)(x), function(tf.constant(x)), 1e-6)


@netspec.register
def own_mish(x):
    x *= ops.tanh(ops.softplus(x))
    return x


def test_a_registered_function_in_a_script_acts_without_tensorflow_after_a_reload(tmp_path):
    save = """
        import pickle, sys, netspec
        @netspec.register
        def twice(x):
            return 2 * netspec.ops.tanh(x)
        model = netspec.MLP(1, input_shape=2, hidden_nonlinearity="twice")
        assert pickle.loads(pickle.dumps(model)).to_spec() == model.to_spec()
        pickle.dump(model, open(sys.argv[1], "wb"))
        print(model.predict([1, 2]), "tensorflow" in sys.modules)
    """
    load = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).predict([1, 2]), 'tensorflow' in sys.modules)"
    printed = run_python(save, tmp_path / "model")
    assert printed.endswith("False\n")
    assert run_python(load, tmp_path / "model") == printed


def test_a_registered_function_cannot_write_into_its_input():
    layers = [
        {"type": "input", "name": "x", "shape": [None, 3]},
        {"type": "nonlinearity", "nonlinearity": "own_mish"},
    ]
    x = normal(2, 3)
    assert_close(netspec.Network(layers).predict(x), x * np.tanh(np.log1p(np.exp(x))))
    assert_equal(x, normal(2, 3))


@dataclasses.dataclass
class Unregistered:
    size: int = 1


@netspec.register
class Custom(Serializable):
    def __init__(
        self,
        env_spec,
        rate=0.1,
        sizes=(1,),
        f=tf.nn.relu,
        g: Callable | None = None,
        n: int = 1,
        names: list[str] | None = None,
        any=None,
    ):
        self.seen = env_spec, rate, sizes, f, g, n, names, any


def test_a_registered_class_is_built_from_a_spec():
    custom = netspec.from_yaml(
        "{type: custom, env_spec: CartPole-v1, rate: '1e-3', sizes: [2, 3], f: tanh, g: own_mish, n: 2}"
    )
    assert custom.seen[0].action_space.n == 2
    assert custom.seen[1:6] == (1e-3, (2, 3), ops.tanh, own_mish, 2)
    for bad, message in [
        ({"n": True}, "n: expected an integer"),
        ({"names": ["a", 1]}, r"names\[1\]: .*string"),
    ]:
        with pytest.raises(netspec.SpecError, match=message):
            netspec.build(custom.to_spec(), **bad)


def test_unannotated_arguments_survive_a_spec():
    value = [{"type": "plain"}, np.arange(2, dtype=np.int8), own_mish, BOX.action_space]
    back = netspec.from_yaml(Custom(BOX, any=value).to_yaml()).seen[-1]
    assert back[1].dtype == np.int8
    assert [back[0], back[1].tolist(), *back[2:]] == [value[0], [0, 1], *value[2:]]
    with pytest.raises(netspec.SpecError, match="any: expected plain data"):
        Custom(BOX, any=Unregistered()).to_spec()


def test_a_seeded_copy_continues_the_stream_and_the_episode():
    policy = GaussianGRUPolicy(BOX, seed=0)
    x = normal(2, 3)
    policy.get_actions(x)
    policy.reset([0, 1])
    twin = reloaded(policy)
    for model in (policy, twin):
        randomize(model)
    assert_equal(twin.get_actions(x), policy.get_actions(x))


def test_an_unseeded_copy_draws_afresh_until_reseeded():
    policy = GaussianMLPPolicy(BOX)
    x = normal(3)
    twin = reloaded(policy)
    assert_equal(twin.get_param_values(), policy.get_param_values())
    assert (twin.get_action(x)[0] != policy.get_action(x)[0]).all()
    policy.reseed(3)
    twin.reseed(3)
    assert_equal(reloaded(twin).get_action(x), policy.get_action(x))


def test_clone_keeps_values_unless_an_argument_brings_its_own():
    policy = randomize(GaussianMLPPolicy(BOX, seed=0))
    assert_equal(
        policy.clone(learn_std=False, min_std=0.1).get_param_values(), policy.get_param_values()
    )
    network = randomize(MLP(2, input_shape=3), seed=9)
    assert_equal(
        policy.clone(mean_network=network).get_param_values(),
        np.append(network.get_param_values(), policy.get_param_values()[-2:]),
    )
    with pytest.raises(netspec.SpecError, match="did you mean 'hidden_sizes'"):
        policy.clone(hidden_size=4)


def test_a_newer_pickle_is_refused():
    state = GaussianMLPPolicy(BOX).__getstate__() | {"version": 99}
    with pytest.raises(netspec.LoadError, match="version 99"):
        object.__new__(GaussianMLPPolicy).__setstate__(state)


def test_signature_and_repr_show_forwarded_options():
    assert inspect.signature(GaussianGRUPolicy).parameters["init_std"].default == 1.0
    text = repr(GaussianGRUPolicy(BOX, init_std=2, feature_network=MLP(2)))
    assert text == f"GaussianGRUPolicy(env_spec={BOX}, init_std=2.0, feature_network=MLP(...))"
