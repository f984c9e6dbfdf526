"""The objects in a checkpoint: what comes back, what is restored in place, and what is refused."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch

from netspec import MLP, Checkpoints, EnvSpec, LoadError, NetspecError, Serializable, rl
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from netspec.regressors import DeterministicMLPRegressor
from netspec.spaces import Box, Dict
from netspec.specs import limits
from tests.helpers import BOX, assert_equal, randomize


def model(seed=0):
    return randomize(MLP(1, input_shape=2), seed)


def without_a_spec(weight):
    """A lambda is not registered, so no spec describes this model."""
    options = {"output_W_init": weight, "output_nonlinearity": lambda x: x}
    return MLP(1, input_shape=2, hidden_sizes=[], **options)


def test_tensors_and_nests_of_arrays_are_made_anew_when_none_are_given(tmp_path):
    moments = optax.adam(0.1).init(jnp.ones(2, jnp.bfloat16))
    stored = {
        "tensor": torch.ones(2, dtype=torch.bfloat16),
        "moments": moments,
        "weak": jnp.asarray(0.5),
    }
    Checkpoints(tmp_path).save(1, stored, key=jax.random.key(3))
    restored = Checkpoints(tmp_path).restore().objects
    assert jax.random.bits(restored.pop("key")) == jax.random.bits(jax.random.key(3))
    assert repr(restored) == repr(stored)


def test_lists_dicts_and_arrays_are_restored_in_place_and_the_mapping_gets_the_numbers(tmp_path):
    def start():
        return {"scores": [], "best": {"return": -np.inf}, "visits": np.zeros(2), "episodes": 0}

    Checkpoints(tmp_path).save(1, scores=[1.5], best={"return": 1.5}, visits=np.ones(2), episodes=3)
    run = start()
    scores, best, visits, _ = run.values()
    Checkpoints(tmp_path).restore_or_initialize(run)
    assert scores == [1.5]
    assert best == {"return": 1.5}
    assert visits.tolist() == [1, 1]
    assert run["episodes"] == 3
    assert run["scores"] is scores
    assert run["best"] is best
    assert run["visits"] is visits


def test_restoring_is_all_or_nothing(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    adam = tf.keras.optimizers.Adam()
    adam.build(model().get_params())
    checkpoints.save(1, first=model(1), second=model(2), adam=adam, custom=without_a_spec(0))
    first = model()
    for others, message in [
        ({"adam": tf.keras.optimizers.Adam()}, "call optimizer.build"),
        ({"adam": tf.keras.optimizers.SGD()}, "it was a 'Adam'"),
        ({"second": MLP(2, input_shape=2)}, r"\[32, 1\].*\[32, 2\]"),
        ({"second": model().clone(hidden_nonlinearity="relu")}, "hidden_nonlinearity was 'tanh'"),
        ({"secnd": model()}, "did you mean 'second'"),
    ]:
        with pytest.raises(LoadError, match=message):
            checkpoints.restore(first=first, **others)
        assert_equal(first.get_param_values(), model().get_param_values())
    with pytest.raises(LoadError, match="make one and pass it to restore"):
        checkpoints.restore()
    custom = checkpoints.restore(custom=without_a_spec(5))["custom"]
    assert not custom.get_param_values().any()
    with pytest.raises(NetspecError, match="cannot checkpoint"):
        checkpoints.save(2, thing=object())


def observing(**parts):
    return EnvSpec(
        Dict({key: Box(-1, 1, (size,)) for key, size in parts.items()}), BOX.action_space
    )


class Agent(Serializable):
    def __init__(self, **options):
        self.parts = [(1, GaussianMLPPolicy(BOX, **options))]


@pytest.mark.parametrize(
    ("make", "stored", "given", "message"),
    [
        (
            GaussianMLPPolicy,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(a=2, z=1)},
            r"keys \['z', 'a'\]",
        ),
        (
            GaussianMLPPolicy,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(z=1, b=2)},
            r"has \['z', 'b'\]",
        ),
        (
            GaussianMLPPolicy,
            {"env_spec": observing(type=1, seed=1)},
            {"env_spec": observing(seed=1, type=1)},
            "keys",
        ),
        (Agent, {"heads": {"b": 1, "a": 1}}, {"heads": {"a": 1, "b": 1}}, "heads had the keys"),
        (
            Agent,
            {},
            {"hidden_nonlinearity": "relu"},
            r"parts\[0\]\[1\].hidden_nonlinearity was 'tanh'",
        ),
        (functools.partial(rl.ReplayBuffer, BOX), {}, {"discount": 0.5}, "discount was 0.99"),
        (functools.partial(rl.ReplayBuffer, BOX), {}, {"n_step": 2}, "n_step was 1"),
        (
            rl.ReplayBuffer,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(a=2, z=1)},
            "keys",
        ),
        (functools.partial(rl.PrioritizedReplayBuffer, BOX), {}, {"alpha": 1}, "alpha was 0.6"),
        (tf.Variable, {"initial_value": [1.0]}, {"initial_value": 1.0}, "dtype and shape"),
    ],
)
def test_state_that_would_mean_something_else_is_refused(tmp_path, make, stored, given, message):
    Checkpoints(tmp_path).save(1, it=make(**stored))
    assert Checkpoints(tmp_path).restore(it=make(**stored)).step == 1
    with pytest.raises(LoadError, match=f"cannot restore 'it': .*{message}"):
        Checkpoints(tmp_path).restore(it=make(**given))


def test_settings_that_the_state_does_not_depend_on_may_differ(tmp_path):
    regressor = randomize(DeterministicMLPRegressor(1, 1))
    buffer = rl.ReplayBuffer(BOX, 4)
    buffer.add(np.ones(3), np.ones(2), 5, np.ones(3), False)
    Checkpoints(tmp_path).save(1, regressor=regressor, buffer=buffer)
    restored = Checkpoints(tmp_path).restore(
        regressor=DeterministicMLPRegressor(1, 1, optimizer="FirstOrderOptimizer"),
        buffer=rl.ReplayBuffer(BOX, 9, seed=1),
    )
    assert_equal(restored["regressor"].get_param_values(), regressor.get_param_values())
    assert restored["buffer"].sample(1)["rewards"] == 5


def test_a_running_episode_ends_if_the_checkpoint_has_none(tmp_path):
    policy = randomize(GaussianGRUPolicy(BOX))
    Checkpoints(tmp_path).save(1, policy=policy)
    first = policy.act(np.ones(3), deterministic=True)
    Checkpoints(tmp_path).restore(policy=policy)
    assert_equal(policy.act(np.ones(3), deterministic=True), first)


def nested(depth):
    return functools.reduce(lambda inner, _: {"a": inner}, range(depth), 1)


@pytest.fixture
def small_header(monkeypatch):
    """A few thousand single items then pass the limit, where it would take a million."""
    monkeypatch.setattr(limits, "HEADER_BYTES", 30_000)


@pytest.mark.parametrize(
    "data",
    [
        nested(31),
        nested(100),
        [0.1] * 25_000,
        list(range(2000)),
        [True] * 2000,
        (1, (2.0,), []),
        np.zeros(()),
        2**200,
        {1: {2.5}, (0, "a"): b"b"},
    ],
    ids=range(9),
)
def test_plain_data_comes_back_as_it_was(tmp_path, data, small_header):
    Checkpoints(tmp_path).save(1, data=data)
    found = Checkpoints(tmp_path).restore()["data"]
    assert found == data
    assert type(found) is type(data)
    assert repr(found)[:99] == repr(data)[:99]


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_every_generator(tmp_path, kind):
    rng = np.random.Generator(getattr(np.random, kind)(0))
    rng.integers(9, dtype=np.uint32)
    Checkpoints(tmp_path).save(1, rng=rng)
    assert_equal(
        Checkpoints(tmp_path).restore()["rng"].random(3, np.float32), rng.random(3, np.float32)
    )


@pytest.mark.parametrize(
    "data",
    [
        nested(101),
        [object()],
        ["text" * 10] * 900,
        np.ma.masked_array([1], [1]),
        np.ones(1, np.longdouble),
        {1: print},
    ],
    ids=range(6),
)
def test_what_would_not_come_back_is_refused_by_name_and_nothing_is_removed(
    tmp_path, data, small_header
):
    checkpoints = Checkpoints(tmp_path, keep=1)
    checkpoints.save(1, model=model())
    with pytest.raises(NetspecError, match="^cannot checkpoint 'scores': "):
        checkpoints.save(2, model=model(), scores=data)
    assert checkpoints.steps == [1]


@pytest.mark.parametrize("make", [tf.Variable, tf.keras.Variable])
def test_a_variable(tmp_path, make):
    Checkpoints(tmp_path).save(1, temperature=make(np.float32(0.25), trainable=False))
    given = make(np.float32(1))
    assert Checkpoints(tmp_path).restore(temperature=given)["temperature"] is given
    made = Checkpoints(tmp_path).restore()["temperature"]
    assert given.numpy() == 0.25
    assert made.numpy() == 0.25
    assert made.dtype == tf.float32
    assert not made.trainable


def test_one_item_loads_beside_others_that_no_spec_describes(tmp_path):
    adam = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        checkpoints.save(step, policy=model(step), adam=adam, best=step / 2)
    reader = Checkpoints(tmp_path)
    assert_equal(reader.load("policy").get_param_values(), model(2).get_param_values())
    assert reader.load("best", step=1) == 0.5
    with pytest.raises(LoadError, match="`load` the other items"):
        reader.restore()
    with pytest.raises(LoadError, match="the checkpoint lacks it"):
        reader.load("critic")
    with pytest.raises(NetspecError, match="overwrite"):  # loading is no resuming
        reader.save(1, policy=model())


class Settings(dict):
    pass


class WrappedSettings(collections.UserDict):
    pass


class Search:
    def __init__(self, rate):
        self.options = Settings(rate=rate, solver=np.linalg.eigh)
        self.options.is_locked = bool(rate)


@pytest.mark.parametrize("cls", [Settings, WrappedSettings])
def test_a_dict_of_the_user_s_class_is_restored_in_place(cls, tmp_path):
    Checkpoints(tmp_path).save(1, settings=cls(rate=1))
    settings = cls(rate=0, extra=2)
    assert Checkpoints(tmp_path).restore(settings=settings)["settings"] is settings
    assert dict(settings) == {"rate": 1}
    assert Checkpoints(tmp_path).load("settings") == {"rate": 1}


def test_such_a_dict_in_an_attribute_keeps_its_class_its_attributes_and_its_functions(tmp_path):
    Checkpoints(tmp_path).save(1, search=Search(1))
    search = Search(0)
    Checkpoints(tmp_path).restore(search=search)
    assert search.options == {"rate": 1, "solver": np.linalg.eigh}
    assert type(search.options) is Settings
    assert search.options.is_locked


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("read-only")


def test_a_read_only_dict_is_replaced_and_nested_ones_are_restored_in_place(tmp_path):
    Checkpoints(tmp_path).save(1, fixed=ReadOnly(a=1), nested=[Settings(inner=Settings(a=1))])
    fixed = ReadOnly(a=2)
    inner = Settings(a=2)
    restored = Checkpoints(tmp_path).restore(fixed=fixed, nested=[Settings(inner=inner)])
    assert (restored["fixed"], fixed, inner) == ({"a": 1}, {"a": 2}, {"a": 1})
