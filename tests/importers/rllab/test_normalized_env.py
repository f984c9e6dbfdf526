"""What rllab's `NormalizedEnv` did to observations and actions goes into the policy."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec import LoadError, NetspecError, rl
from netspec.cli import main
from netspec.legacy import load_rllab
from tests.helpers import assert_close
from tests.importers.rllab_files import (
    PARAMS,
    TF,
    Object,
    X,
    box,
    by_hand,
    dumps,
    gaussian,
    quick,
    repeating_lists,
)


def normalized_env(used=False, **state):
    return quick(
        TF + "envs.base.TfEnv",
        quick("rllab.envs.normalized_env.NormalizedEnv", None, 1.0, used, **state),
    )


class Recording(gym.Env):
    """Always shows X[0], and pays the sum of the action that it is given."""

    observation_space = gym.spaces.Box(-9, 9, (3,))

    def __init__(self, low=(2, -30), high=(10, 10)):
        self.action_space = gym.spaces.Box(np.float32(low), np.float32(high))

    def reset(self, seed=None, options=None):
        return X[0], {}

    def step(self, action):
        return X[0], float(action.sum()), True, False, {}


SMALL_PARAMS = PARAMS / 4  # so that no action is clipped


RESCALED = np.array([2, -30]) + (by_hand(X[0], SMALL_PARAMS) + 1) / 2 * np.array([8, 40])


@pytest.mark.filterwarnings("ignore:.*lacks the environment's own bounds")
def test_the_statistics_of_a_normalized_env_go_into_the_models_and_are_not_done_without(file):
    mean = np.array([1.0, 2, 3])
    variance = np.array([4, 0.25, 9])
    env = normalized_env(True, _obs_mean=mean, _obs_var=variance)
    policy = load_rllab(file(dumps({"policy": gaussian(PARAMS), "env": env})))["policy"]
    assert_close(policy.dist_info(X)["mean"], by_hand((X - mean) / np.sqrt(variance)))
    for env in (normalized_env(True), normalized_env(True, _obs_mean=repeating_lists())):
        with pytest.raises(LoadError, match="lacks the statistics"):
            load_rllab(file(dumps({"policy": gaussian(PARAMS), "env": env})))


def test_the_actions_of_a_normalized_env_are_rescaled_to_the_bounds_of_any_environment(file):
    with pytest.warns(UserWarning, match=r"clone\(env_spec=env\)"):
        policy = load_rllab(
            file(dumps({"policy": gaussian(SMALL_PARAMS), "env": normalized_env()}))
        )["policy"]
    policy = pickle.loads(pickle.dumps(policy))
    envs = gym.vector.SyncVectorEnv([Recording] * 2)
    assert_close(policy.clone(env_spec=Recording()).act(X[0], deterministic=True), RESCALED)
    rewards = [
        rl.evaluate(Recording(), policy, 1)[0],
        rl.rollout(Recording(), policy, deterministic=True)["rewards"][0],
        rl.collect(envs, policy, 1, deterministic=True)[0]["rewards"][0],
        rl.Collector(envs, policy).collect(1, deterministic=True)["rewards"][0, 0],
        rl.Collector(Recording(), policy).collect(1, deterministic=True)["rewards"][0, 0],
    ]
    assert_close(np.array(rewards), np.full(5, RESCALED.sum()))
    assert_close(
        rl.evaluate(Recording((-1, -1), (1, 1)), policy, 1)[0], by_hand(X[0], SMALL_PARAMS).sum()
    )
    with pytest.raises(NetspecError, match="needs a finite Box"):
        rl.evaluate(Recording(high=(np.inf, 10)), policy, 1)


def test_garage_showed_its_policy_the_true_bounds(file):
    stored = gaussian(SMALL_PARAMS)
    bounds = Object(
        "garage.spaces.box.Box", {"low": np.array([2.0, -30]), "high": np.array([10.0, 10])}
    )
    stored.state["__args"] = (
        "policy",
        quick("garage.envs.env_spec.EnvSpec", box(3), bounds),
        *stored.state["__args"][2:],
    )
    policy = load_rllab(file(dumps({"policy": stored, "env": normalized_env()})))["policy"]
    assert_close(policy.act(X[0], True), RESCALED)


def test_the_command_takes_the_bounds_from_an_environment(file, capsys, tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Recording-v0", Recording, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    path = str(file(dumps({"policy": gaussian(SMALL_PARAMS), "env": normalized_env()})))
    output = str(tmp_path / "new")
    assert main(["import", path, "-o", output]) == 0
    assert "import it with --env" in capsys.readouterr().err
    assert main(["run", output, "--env", spec.id, "--deterministic", "--episodes", "1"]) == 0
    assert f"mean return {RESCALED.sum():.1f}" in capsys.readouterr().out
    assert main(["import", path, "-o", output, "--env", spec.id]) == 0
    assert not capsys.readouterr().err
    assert_close(netspec.load(output).act(X[0], deterministic=True), RESCALED)
    assert main(["import", path, "-o", "x", "--key", "polcy"]) == 1
    assert "did you mean 'policy'" in capsys.readouterr().err
