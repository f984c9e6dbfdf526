"""gymnax's spaces are taken as Gymnasium's are."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import netspec
from netspec import EnvSpec, NetspecError
from netspec.spaces import Box, Dict, Discrete, Tuple
from netspec.spaces.base import to_space
from tests.helpers import assert_equal


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "Catch-bsuite", "PointRobot-misc"]
)
def test_an_environment_s_spaces_equal_those_that_gymnax_makes_for_gymnasium(name):
    env, params = gymnax.make(name)
    space = env.observation_space(params)
    env_spec = EnvSpec(space, env.action_space(params))
    assert env_spec.observation_space == to_space(spaces.gymnax_space_to_gym_space(space))
    policy = netspec.policies.MLPPolicy(env_spec, hidden_sizes=[])
    assert env.action_space(params).contains(policy.act(np.zeros(space.shape)))
    assert netspec.build(policy.to_spec()).env_spec == env_spec


def test_nested_spaces_may_have_arrays_and_scalars_of_jax_as_bounds():
    box = spaces.Box(jnp.float32(-2), jnp.array([0.5, jnp.inf]), (2,))
    pair = spaces.Tuple([spaces.Discrete(jnp.int32(3)), spaces.Box(False, True, (), jnp.bool_)])
    ours = Tuple([Discrete(3, dtype="int32"), Box(0, 1, (), "bool")])
    expected = Dict({"z": Box(-2, [0.5, np.inf]), "a": ours})
    assert to_space(spaces.Dict({"z": box, "a": pair})) == expected


def test_a_tuple_of_jax_arrays_is_a_batch_of_each_part():
    space = Tuple([Discrete(2), Discrete(2)])
    batch = (jnp.array([0, 0]), jnp.array([1, 1]))
    assert_equal(space.flatten_n(batch), np.array([[1, 0, 0, 1], [1, 0, 0, 1]]))


def test_what_has_no_spaces_yet_is_refused():
    env, _ = gymnax.make("Pendulum-v1")
    with pytest.raises(NetspecError, match=r"env.action_space\(params\)"):
        EnvSpec.convert(env)
    with pytest.raises(NetspecError, match="outside jit"):
        jax.eval_shape(lambda high: to_space(spaces.Box(0, high, (1,))), 1.0)
