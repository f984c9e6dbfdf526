"""A subclass's own method is used, or the call is refused."""

import functools

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec import NetspecError, rl
from netspec.policies import GaussianMLPPolicy
from netspec.q_functions import DiscreteMLPQFunction
from netspec.regressors import DeterministicMLPRegressor
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal

EXPORTS = [netspec.export_onnx, netspec.export_c, netspec.export_saved_model]


def silencing(base, *methods):
    """A subclass in which these methods give zeros."""

    def silenced(method):
        @functools.wraps(method)
        def own(self, *args, **kwargs):
            result = method(self, *args, **kwargs)
            return (0 * result[0], result[1]) if isinstance(result, tuple) else 0 * result

        return own

    return type("Silent", (base,), {name: silenced(getattr(base, name)) for name in methods})


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(
    ("base", "arguments", "method"),
    [
        *(
            (GaussianMLPPolicy, [BOX], method)
            for method in ("act", "get_action", "get_actions", "env_action")
        ),
        (DiscreteMLPQFunction, [CHOICE], "act"),
        (DeterministicMLPRegressor, [[3], 1], "predict"),
    ],
)
def test_an_export_is_refused(export, base, arguments, method, tmp_path):
    with pytest.raises(NetspecError, match=f"would skip Silent's own {method};"):
        export(silencing(base, method)(*arguments), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_method_that_is_only_added_is_no_obstacle(tmp_path):
    policy = type(
        "Wrapped", (GaussianMLPPolicy,), {"predict": lambda self, x: (self.act(x), None)}
    )(BOX)
    netspec.export_c(policy, tmp_path / "policy.h")
    assert "policy_act" in (tmp_path / "policy.h").read_text()


@pytest.mark.parametrize("method", ["act", "get_action"])
def test_acting_on_batches_is_refused_without_get_actions(method):
    envs = gym.make_vec("Pendulum-v1", 2, max_episode_steps=3)
    policy = silencing(GaussianMLPPolicy, method)(envs)
    for call in (
        lambda: rl.collect(envs, policy, 1),
        lambda: rl.Collector(envs, policy),
        lambda: policy.population([policy.get_param_values()]),
    ):
        with pytest.raises(NetspecError, match=f"would skip Silent's own {method};"):
            call()
    both = silencing(GaussianMLPPolicy, method, "get_actions")(envs)
    assert_equal(rl.collect(envs, both, 1)[0]["actions"], np.zeros((3, 1)))


@pytest.mark.parametrize("method", ["act", "get_action", "get_actions", "env_action"])
def test_one_environment_uses_any_of_them(method):
    env = gym.make("Pendulum-v1", max_episode_steps=3)
    policy = silencing(GaussianMLPPolicy, method)(env)
    env.reset(seed=0)
    idle = sum(env.step(np.zeros(1))[1] for _ in range(3))
    assert_close(rl.evaluate(env, policy, 1, seed=0)[0], idle)
    if method == "act":
        with pytest.raises(NetspecError, match="rollout would skip"):
            rl.rollout(env, policy)
    else:
        assert_close(rl.rollout(env, policy, seed=0)["rewards"].sum(), idle)


def test_exploration_uses_them_or_refuses():
    noise = rl.GaussianNoise(0)
    for method in ("get_action", "get_actions"):
        assert_equal(
            noise.get_action(0, normal(3), silencing(GaussianMLPPolicy, method)(BOX)), np.zeros(2)
        )
    with pytest.raises(NetspecError, match="exploration would skip Silent's own act"):
        noise.get_action(0, normal(3), silencing(GaussianMLPPolicy, "act")(BOX))


def test_compiled_acting_uses_them():
    assert_equal(
        silencing(GaussianMLPPolicy, "env_action")(BOX).compile().act(normal(3)), np.zeros(2)
    )


class ByName(GaussianMLPPolicy):
    def get_action(self, observation, **options):
        action, info = super().get_action(observation, **options)
        return action + 100, info

    def get_actions(self, observations, *, deterministic=False):
        actions, infos = super().get_actions(observations, deterministic)
        return actions + 100, infos


class AsInRllab(GaussianMLPPolicy):
    def get_action(self, observation):
        return np.float32([100]), {}

    def get_actions(self, observations):
        return np.full((len(observations), 1), 100, np.float32), {}


@pytest.mark.parametrize("cls", [ByName, AsInRllab])
def test_an_override_need_not_take_deterministic_by_position(cls):
    env = gym.make("Pendulum-v1", max_episode_steps=3)
    envs = gym.make_vec("Pendulum-v1", 2, max_episode_steps=3)
    policy = cls(env, seed=0)
    assert policy.act(np.zeros(3)) == 2
    assert rl.rollout(env, policy)["actions"].min() > 90
    assert rl.collect(envs, policy, 1)[0]["actions"].min() > 90
    if cls is AsInRllab:
        with pytest.raises(
            NetspecError, match=r"AsInRllab\.get_action cannot be asked for the most likely"
        ):
            rl.evaluate(env, policy, 1)
    else:
        path = rl.rollout(env, policy, deterministic=True)
        assert_close(path["actions"], path["agent_infos"]["mean"] + 100)


def test_an_override_s_own_type_error_is_not_hidden():
    policy = GaussianMLPPolicy(BOX)
    policy.get_action = lambda observation, deterministic=False: len(deterministic)
    with pytest.raises(TypeError, match="has no len"):
        policy.act(normal(3))
