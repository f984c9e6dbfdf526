"""A name that a user registers shadows netspec's, and a stored name keeps its meaning."""

import copy
import functools
import io
import pickle

import gymnasium as gym
import jsonschema
import numpy as np
import pytest

import netspec
import netspec.layers as L
from netspec import MLP, SpecError, ops
from netspec.core import formats, naming, registry
from netspec.core.old_names import RESERVED
from netspec.layers.initializers import Initializer
from tests.helpers import BOX, ROOT, assert_close
from tests.importers import sb3_files

pytestmark = pytest.mark.usefixtures("forget_names")

X = np.float32([[-1.0, 2.0]])
MISH = X * np.tanh(np.log1p(np.exp(X)))
INPUT = {"type": "input", "shape": [None, 2]}


def own(name):
    """Registers a function that triples."""
    return netspec.register(lambda x: 3 * x, name=name)


def chain(*functions):
    return netspec.Network(
        [INPUT, *({"type": "nonlinearity", "nonlinearity": f} for f in functions)]
    )


class Negate(L.Layer):
    def forward(self, params, x):
        return -x


class Sevens(Initializer):
    def __call__(self, shape, rng):
        return np.full(shape, 7.0)


def named(cls, name):
    return netspec.register(type(name, (cls,), {}))


@pytest.mark.parametrize("name", ["relu", "tanh", "mish", "identity"])
def test_any_function_can_be_shadowed(name):
    ours = getattr(ops, name)
    own(name)
    for spelling in (name, name.upper()):
        assert_close(chain(spelling).predict(X), 3 * X)
    for spelling in (f"netspec.{name}", f"netspec.ops.{name}", f"nn.{name}", ours):
        assert_close(chain(spelling).predict(X), ours(X))
    assert_close(netspec.from_yaml(chain(name, ours).to_yaml()).predict(X), ours(3 * X))


def test_any_class_can_be_shadowed_and_netspec_s_models_keep_their_own():
    def models():
        env = gym.make("CartPole-v1")
        return [
            netspec.policies.CategoricalGRUPolicy(env, seed=0),
            netspec.policies.GaussianMLPPolicy(BOX, seed=0),
        ]

    before = models()
    names = registry.classes() | registry.functions()
    for name, entry in names.items():
        if registry.is_builtin(entry) and isinstance(entry, type):
            mine = named(entry, name)
            assert registry.find_class(name, entry) is mine
            assert registry.find_class(f"netspec.{name}") is entry
        elif registry.is_builtin(entry):
            own(name)
    for old, new in zip(before, models(), strict=True):
        xs = np.ones((1, 2, 4) if old.recurrent else (1, 3))
        for twin in (new, netspec.from_yaml(new.to_yaml())):
            assert (type(twin), twin.env_spec, twin.param_layout()) == (
                type(old),
                old.env_spec,
                old.param_layout(),
            )
            assert_close(twin.get_param_values(), old.get_param_values())
            state = {"prev_action": np.zeros((1, 2, 2))} if old.recurrent else None
            assert_close(twin.dist_info(xs, state), old.dist_info(xs, state))


def test_a_name_is_shadowed_in_any_spelling_but_only_where_the_user_s_can_stand():
    named(Negate, "Flatten")
    named(Negate, "Normal")
    named(Negate, "Relu")
    assert_close(netspec.Network([INPUT, "flatten"]).predict(X), -X)
    assert_close(chain("relu").predict(X), np.maximum(X, 0))
    network = netspec.Network(
        [INPUT, {"type": "dense", "num_units": 2, "W": {"type": "normal", "mean": 5, "std": 0}}]
    )
    assert network.get_param_values().tolist() == [5, 5, 5, 5, 0, 0]


@pytest.mark.parametrize("W", ["zeros", "xavier", {"type": "xavier", "gain": 1.0}])
def test_an_initializer_is_shadowed_too(W):
    class WithGain(Sevens):
        def __init__(self, gain=1.0):
            pass

    named(WithGain, W if isinstance(W, str) else W["type"])
    network = netspec.Network([INPUT, {"type": "dense", "num_units": 1, "W": W}])
    assert network.get_param_values().tolist() == [7, 7, 0]


def test_an_imported_policy_gets_netspec_s_layers_and_functions(tmp_path):
    theirs = sb3_files.make("PPO", acted=sb3_files.TORQUES)
    own("tanh")
    named(Negate, "dense")
    policy = netspec.load_sb3(sb3_files.saved(theirs, tmp_path))["policy"]
    for observation in sb3_files.samples(sb3_files.VECTOR):
        assert_close(
            policy.act(observation, deterministic=True),
            theirs.predict(observation, deterministic=True)[0],
        )


def test_an_rllab_snapshot_gets_netspec_s_spaces_and_functions():
    snapshot = ROOT / "tests/data/reference/gaussian_mlp.pkl"
    before = netspec.legacy.load_rllab(snapshot)["policy"]
    own("tanh")
    named(netspec.spaces.Box, "box")
    after = netspec.legacy.load_rllab(snapshot)["policy"]
    assert after.env_spec == before.env_spec
    xs = np.ones((1, before.observation_space.flat_dim))
    assert_close(after.dist_info(xs), before.dist_info(xs))


def test_a_shadowed_layer_keeps_its_parameters_names():
    named(Negate, "dense")
    network = netspec.Network([INPUT, {"type": "netspec.dense", "num_units": 1}])
    assert list(network.get_param_dict()) == ["dense_0/W", "dense_0/b"]


def test_a_user_can_give_one_of_netspec_s_functions_another_s_name():
    netspec.register(ops.relu, name="tanh")
    assert_close(chain("tanh").predict(X), np.maximum(X, 0))
    assert_close(netspec.build(chain(ops.tanh).to_spec()).predict(X), np.tanh(X))


def test_a_wrapper_that_copies_netspec_s_name_is_the_user_s():
    wrapper = netspec.register(functools.wraps(ops.relu)(lambda x: 3 * x))
    assert registry.find_function("relu") is wrapper
    assert not registry.is_builtin(wrapper)


def test_two_of_the_user_s_cannot_share_a_name():
    own("mish")
    with pytest.raises(netspec.NetspecError, match="already names"):
        netspec.register(Negate, name="mish")
    with pytest.raises(netspec.NetspecError, match="is netspec's"):
        own("netspec.mish")


def test_a_spec_says_whose_a_name_is_only_where_that_matters(forget_names):
    own("tripled")
    assert "own_names" not in chain("tripled").to_yaml()
    assert "netspec." not in chain("mish").to_yaml()
    own("mish")
    named(MLP, "MLP")
    specs = [chain("mish").to_spec(), netspec.build({"type": "mlp", "output_dim": 1}).to_spec()]
    ours = chain(ops.mish).to_spec()
    assert [spec["layers"][1]["nonlinearity"] for spec in (specs[0], ours)] == [
        "mish",
        "netspec.mish",
    ]
    validator = jsonschema.Draft202012Validator(netspec.json_schema())
    assert all(map(validator.is_valid, [*specs, ours, MLP(1).to_spec()]))

    forget_names()
    assert_close(netspec.build(ours).predict(X), MISH)
    for spec in specs:
        with pytest.raises(SpecError, match="own_names: .*writer's own.*@netspec.register"):
            netspec.build(spec)


class ByName(netspec.LayersPowered, netspec.Serializable):
    """Its constructor names a function, so its spec does not."""

    def __init__(self):
        self.x = L.InputLayer((None, 2))
        self.y = L.NonlinearityLayer(self.x, "mish")
        netspec.LayersPowered.__init__(self, [self.y])

    def predict(self, xs):
        return self.get_output(self.y, {self.x: xs})


def store(model):
    own_names = naming.own_names(model)
    with registry.meaning(own_names):
        return own_names, model.to_spec()


def load(own_names, spec):
    with formats.reading(3), registry.meaning(own_names):
        return netspec.build(spec)


@pytest.mark.parametrize("make", [ByName, functools.partial(chain, "mish")])
def test_a_stored_name_means_what_it_meant(make, forget_names):
    netspec.register(ByName)
    ours = make()
    stored = store(ours)
    own("mish")
    assert store(ours) == stored
    assert_close(load(*stored).predict(X), MISH)

    stored = store(make())
    assert_close(load(*stored).predict(X), 3 * X)
    forget_names()
    netspec.register(ByName)
    with pytest.raises(SpecError, match="'mish'.*writer's own"):
        load(*stored)


def test_one_stored_model_can_use_both():
    own("mish")
    assert_close(load(*store(chain(ops.mish, "mish"))).predict(X), 3 * MISH)


def test_under_a_file_s_meaning_a_spec_equals_the_file_s_only_if_its_functions_do():
    ours = chain("mish")
    own_names, spec = store(ours)
    own("mish")
    mine = chain("mish")
    with registry.meaning(own_names):
        assert ours.to_spec() == spec != mine.to_spec()


def test_in_an_old_file_the_user_s_name_wins_if_it_could_be_registered_then():
    own("mish")
    own("relu")
    mine = named(Negate, "Flatten")
    with formats.reading(2):
        assert_close(chain("relu", "mish").predict(X), np.float32([[0, 6]]))
        assert_close(chain("netspec.mish").predict(X), MISH)
        assert registry.find_class("flatten") is L.FlattenLayer
        assert registry.find_class("Flatten") is mine


def test_every_name_of_the_old_formats_is_still_there():
    assert all(registry.is_builtin(registry.builtin(name)) for name in RESERVED)


def test_a_function_from_a_pickle_keeps_its_name_and_shadows_nothing():
    def tripled(x):
        return 3 * x

    registry.adopt(tripled, "mish")
    assert_close(chain("mish").predict(X), MISH)
    assert_close(load(*store(chain(ops.mish, tripled))).predict(X), 3 * MISH)


def through_saved_file(model, tmp_path):
    netspec.save(model, file := io.BytesIO())
    return lambda: netspec.load(io.BytesIO(file.getvalue()))


def through_checkpoint(model, tmp_path):
    netspec.Checkpoints(tmp_path).save(1, model=model)
    return lambda: netspec.Checkpoints(tmp_path).restore()["model"]


def through_pickle(model, tmp_path):
    return functools.partial(pickle.loads, pickle.dumps(model))


def through_deepcopy(model, tmp_path):
    return functools.partial(copy.deepcopy, model)


@pytest.mark.parametrize("make", [ByName, functools.partial(chain, "mish")])
@pytest.mark.parametrize(
    "route", [through_saved_file, through_checkpoint, through_pickle, through_deepcopy]
)
def test_netspec_s_function_comes_back_in_a_program_that_has_its_own(route, make, tmp_path):
    netspec.register(ByName)
    reopen = route(make(), tmp_path)
    own("mish")
    assert_close(reopen().predict(X), MISH)


@pytest.mark.parametrize("make", [ByName, functools.partial(chain, "mish")])
@pytest.mark.parametrize("route", [through_saved_file, through_checkpoint])
def test_a_file_that_means_the_user_s_function_gives_it_or_is_refused(
    route, make, tmp_path, forget_names
):
    netspec.register(ByName)
    own("mish")
    reopen = route(make(), tmp_path)
    assert_close(reopen().predict(X), 3 * X)
    forget_names()
    netspec.register(ByName)
    with pytest.raises(netspec.NetspecError, match="mish"):
        reopen()


def test_a_checkpoint_fits_a_model_only_if_its_functions_are_the_same(tmp_path):
    ours = chain("mish")
    netspec.Checkpoints(tmp_path).save(1, model=ours)
    own("mish")
    netspec.Checkpoints(tmp_path).restore(model=ours)
    with pytest.raises(netspec.NetspecError, match="your own"):
        netspec.Checkpoints(tmp_path).restore(model=chain("mish"))
