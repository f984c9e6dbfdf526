"""Spaces agree with Gymnasium's, and name what is wrong with an element."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces as G

import netspec
from netspec import EnvSpec, NetspecError, rl
from netspec.policies import CategoricalGRUPolicy, CategoricalMLPPolicy
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces import Box, Dict, Discrete, MultiDiscrete, Product, Tuple
from tests.helpers import assert_close, assert_equal

GYM_SPACES = [
    G.Box(-1, 1, (3,)),
    G.Box(np.float32([-np.inf, 0, -np.inf, -4.8]), np.float32([np.inf, np.inf, 2, 4.8])),
    G.Box(0, 255, (2, 3, 1), np.uint8),
    G.Box(-1, 1, (), np.float64),
    G.Discrete(3, start=-1),
    G.MultiDiscrete([2, 3], start=[1, -1]),
    G.MultiDiscrete([[2, 3], [4, 1]]),
    G.MultiDiscrete([3, 4], dtype=np.int32),
    G.Discrete(3, start=-1, dtype=np.int8),
    G.Tuple([G.Discrete(2, dtype=np.uint8), G.MultiDiscrete([2], dtype=np.uint16)]),
    G.MultiBinary(3),
    G.MultiBinary([2, 2]),
    G.Tuple([G.Discrete(2), G.Discrete(3)]),
    G.Dict(
        [("z", G.Tuple([G.Box(0, 1, (2,)), G.MultiBinary(2)])), ("type", G.Dict(a=G.Discrete(2)))]
    ),
]


@pytest.mark.parametrize("theirs", GYM_SPACES, ids=str)
def test_a_space_agrees_with_gymnasium(theirs):
    ours = EnvSpec(theirs, theirs).action_space
    theirs.seed(0)
    xs = [theirs.sample() for _ in range(2)]
    expected = np.array([G.flatten(theirs, x) for x in xs])
    batch = gym.vector.utils.concatenate(theirs, xs, gym.vector.utils.create_empty_array(theirs, 2))
    assert ours.flat_dim == G.flatdim(theirs)
    assert_close(
        [ours.flatten(xs[0]), ours.flatten_n(xs), ours.flatten_n(batch)],
        [expected[0], expected, expected],
    )
    assert_close([ours.unflatten(expected[0]), *ours.unflatten_n(expected)], [xs[0], *xs])
    assert all(ours.contains(x) for x in xs)
    assert all(
        theirs.contains(x) for x in [ours.unflatten(expected[0]), *ours.unflatten_n(expected)]
    )
    assert all(theirs.contains(ours.sample(seed)) for seed in range(20))
    assert not any(ours.contains(x) for x in ("a", None, np.full(ours.flat_dim + 1, 0), np.nan))
    assert netspec.from_yaml(ours.to_yaml()) == pickle.loads(pickle.dumps(ours)) == ours


def test_dict_order_is_kept_and_matters():
    parts = {"b": Discrete(2), "a": Box(0, 9, 1)}
    assert_equal(Dict(parts).flatten({"a": [5], "b": 1}), np.array([0, 1, 5]))
    assert Dict(parts) != Dict(dict(reversed(parts.items())))
    assert Product is Tuple


@pytest.mark.parametrize(
    ("space", "x", "message"),
    [
        (Box(0, 1, 3), np.zeros((1, 3)), r"expected shape \(3,\).*found shape \(1, 3\)"),
        (Box(0, 1, 3), (np.zeros(3), {}), "expected numbers"),
        (Discrete(3), 3, "3 is not in Discrete"),
        (Discrete(3), -1, "-1 is not in Discrete"),
        (MultiDiscrete([2, 2]), [0, 0.5], "0.5 is not in"),
        (Tuple([Discrete(2), Discrete(2)]), (0,), "2 parts"),
        (Dict({"a": Box(0, 1, 2)}), {"b": 0}, r"keys \['a'\], found the keys \['b'\]"),
        (Dict({"a": Box(0, 1, 2)}), {"a": 0}, "part 'a': expected shape"),
    ],
)
def test_a_wrong_element_is_named(space, x, message):
    with pytest.raises(NetspecError, match=message):
        space.flatten(x)


def test_env_spec_forms():
    expected = EnvSpec.convert("CartPole-v1")
    assert expected.observation_space.shape == (4,)
    for form in (gym.make("CartPole-v1"), gym.make_vec("CartPole-v1", 3), expected.to_spec()):
        assert EnvSpec.convert(form) == expected
    for bad, message in [
        ("os:CartPole-v1", "without a module"),
        ("CartPol-v1", "Did you mean"),
        (3, "found 3"),
    ]:
        with pytest.raises(netspec.SpecError, match=message):
            EnvSpec.convert(bad)
    with pytest.raises(netspec.SpecError, match="observation_space: expected a Box.*Text"):
        EnvSpec(G.Text(3), G.Discrete(2))
    with pytest.raises(netspec.SpecError, match="low is above high"):
        Box([0, 2], 1)


@pytest.mark.parametrize(
    "theirs",
    [
        G.MultiDiscrete([3, 4], dtype=np.int32),
        G.Discrete(3, start=-1, dtype=np.int8),
        G.Discrete(3, dtype=np.uint8),
    ],
    ids=str,
)
def test_actions_have_the_space_s_dtype(theirs):
    spec = EnvSpec(theirs, theirs)
    x = theirs.sample()
    policy = pickle.loads(pickle.dumps(CategoricalMLPPolicy(spec)))
    models = [policy, DiscreteMLPQFunction(spec)] if isinstance(theirs, G.Discrete) else [policy]
    actions = [CategoricalGRUPolicy(spec).act(x), *policy.env_action(policy.get_actions([x, x])[0])]
    for model in models:
        explorers = rl.EpsilonGreedy(0), rl.EpsilonGreedy(1), rl.ParameterNoise()
        actions += [model.act(x), *(explorer.get_action(0, x, model) for explorer in explorers)]
    assert [action for action in actions if not theirs.contains(action)] == []
    (buffer := rl.ReplayBuffer(spec, 1)).add(x, x, 0, np.copy(x), True)
    assert buffer.sample(1)["observations"].dtype == np.float32


def test_the_default_dtype_is_not_stored():
    for space, arguments in [
        (Discrete(3, dtype=np.int64), {"n": 3, "start": 0}),
        (
            EnvSpec(G.Discrete(1), G.MultiDiscrete([2, 3])).action_space,
            {"nvec": [2, 3], "start": [0, 0]},
        ),
    ]:
        assert space.to_spec() == {"type": space.to_spec()["type"], **arguments}
        assert list(space.__getstate__()["arguments"]) == list(arguments)
        assert space.clone(dtype="int32").to_spec() == space.to_spec() | {"dtype": "int32"}
        assert space.clone(dtype="int32") != space == space.clone(dtype="int32").clone(dtype=int)


def test_a_dtype_must_hold_the_choices():
    assert Discrete(256, dtype="uint8").unflatten(np.arange(256)) == 255
    for arguments, message in [
        ((257, 0, "uint8"), "from 0 to 256"),
        ((2, -1, "uint8"), "-1"),
        ((2, 0, float), "int8"),
    ]:
        with pytest.raises(netspec.SpecError, match=f"dtype: .*{message}"):
            Discrete(*arguments)
    assert EnvSpec(
        G.Discrete(100, start=100, dtype=np.int8), G.Discrete(2)
    ).observation_space == Discrete(100, 100)
