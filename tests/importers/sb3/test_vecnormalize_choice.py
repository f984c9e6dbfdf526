"""Which `VecNormalize` file an import takes, and when it is in doubt."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize

import netspec
from netspec import LoadError
from tests.importers.sb3.cases import FAR
from tests.importers.sb3.checks import check
from tests.importers.sb3_files import (
    CHOICE,
    TORQUES,
    VECTOR,
    make,
    normalized_env,
    samples,
    saved,
    write,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")


def stepped(model):
    """A few steps in its environment, as training leaves their traces in the zip. No weight changes."""
    model.learn(3, callback=lambda *_: model.num_timesteps < 3)
    return model


@pytest.fixture(scope="module")
def normalized():
    env = normalized_env(FAR, TORQUES)
    return env, {name: stepped(make(name, env=env, net_arch=[4])) for name in ("PPO", "TD3")}


@pytest.fixture(scope="module")
def plain():
    return {name: stepped(make(name, FAR, TORQUES, net_arch=[4])) for name in ("PPO", "TD3")}


def another_env(observed=FAR):
    env = normalized_env(observed, TORQUES)
    env.obs_rms.mean += 7
    return env


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
@pytest.mark.parametrize(
    ("model", "statistics", "others"),
    [
        ("Env-v1_1/Env-v1.zip", "Env-v1_1/Env-v1/vecnormalize.pkl", "Env-v1_1/vec_normalize.pkl"),
        (
            "Env-v1_1/best_model.zip",
            "Env-v1_1/Env-v1/vecnormalize.pkl",
            "Env-v1_1/old/vecnormalize.pkl",
        ),
        (
            "Env-v1_12/rl_model_50_steps.zip",
            "Env-v1_12/Env-v1/vecnormalize.pkl",
            "Env-v1_1/Env-v1/vecnormalize.pkl",
        ),
        ("renamed/best_model.zip", "renamed/Env-v1/vecnormalize.pkl", "vecnormalize.pkl"),
        ("hub/ppo-Env.zip", "hub/vec_normalize.pkl", "hub/another_vecnormalize.pkl"),
        ("a[1].zip", "a[1]_vecnormalize.pkl", "a1_vecnormalize.pkl"),
        (
            "run_2_500_steps.zip",
            "run_2_vecnormalize_500_steps.pkl",
            "run_2_vecnormalize_1500_steps.pkl",
        ),
    ],
)
def test_the_file_beside_a_zip_is_used(algorithm, model, statistics, others, normalized, tmp_path):
    env, models = normalized
    write(env, tmp_path / statistics)
    write(another_env(), tmp_path / others)
    path = write(models[algorithm], tmp_path / model)
    check(models[algorithm], netspec.load_sb3(path), samples(FAR), env.normalize_obs)


def test_each_checkpoint_of_the_callback_gets_its_own_statistics(tmp_path):
    env = normalized_env(FAR, TORQUES)
    env.training = True
    model = make("TD3", env=env, net_arch=[4]).learn(
        4, CheckpointCallback(2, tmp_path, save_vecnormalize=True)
    )
    for steps in (2, 4):
        then = VecNormalize.load(tmp_path / f"rl_model_vecnormalize_{steps}_steps.pkl", env.venv)
        check(
            model,
            netspec.load_sb3(tmp_path / f"rl_model_{steps}_steps"),
            samples(FAR),
            then.normalize_obs,
        )


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
def test_a_zip_that_needs_a_file_is_refused_without_it_unless_the_wrapper_is_kept(
    algorithm, normalized, tmp_path
):
    model = normalized[1][algorithm]
    write(another_env(TORQUES), tmp_path / "vecnormalize.pkl")
    with pytest.raises(LoadError, match="trained under VecNormalize.*vecnormalize=False"):
        netspec.load_sb3(path := saved(model, tmp_path))
    write(normalized[0], tmp_path / "model_vecnormalize.pkl")
    check(model, netspec.load_sb3(path, vecnormalize=False), samples(VECTOR))


def test_an_off_policy_zip_shows_the_wrapper_by_its_dtypes_too(tmp_path):
    model = stepped(
        make("DQN", env=normalized_env(spaces.Box(-np.inf, np.inf, (3,), np.float64), CHOICE))
    )
    with pytest.raises(LoadError, match="trained under VecNormalize"):
        netspec.load_sb3(saved(model, tmp_path))


def test_another_models_file_is_never_used(normalized, plain, tmp_path):
    paths = {name: write(model, tmp_path / f"{name}.zip") for name, model in plain.items()}
    write(another_env(TORQUES), tmp_path / "vec_normalize.pkl")
    check(plain["TD3"], netspec.load_sb3(paths["TD3"]), samples(FAR))
    write(another_env(), tmp_path / "vec_normalize.pkl")
    check(plain["PPO"], netspec.load_sb3(paths["PPO"]), samples(FAR))
    for path in (paths["TD3"], write(normalized[1]["PPO"], tmp_path / "normalized.zip")):
        with pytest.raises(LoadError, match="nothing says whether.*vec_normalize.pkl"):
            netspec.load_sb3(path)
    write(another_env(), tmp_path / "PPO_vecnormalize.pkl")
    with pytest.raises(LoadError, match="trained without VecNormalize, yet"):
        netspec.load_sb3(paths["PPO"])
    write(another_env(), tmp_path / "vecnormalize_PPO.pkl")
    with pytest.raises(LoadError, match="several VecNormalize files"):
        netspec.load_sb3(paths["PPO"])


def test_the_last_observation_tells_whose_a_shared_file_is(normalized, plain, tmp_path):
    env, models = normalized
    write(plain["TD3"], tmp_path / "plain.zip")
    write(env, tmp_path / "vec_normalize.pkl")
    check(
        models["TD3"],
        netspec.load_sb3(saved(models["TD3"], tmp_path)),
        samples(FAR),
        env.normalize_obs,
    )


def test_a_damaged_file_beside_a_zip_is_not_passed_over(normalized, tmp_path):
    (tmp_path / "model_vecnormalize.pkl").touch()
    with pytest.raises(LoadError, match="model_vecnormalize.pkl: it is truncated"):
        netspec.load_sb3(saved(normalized[1]["PPO"], tmp_path))


def test_a_zip_that_was_loaded_and_saved_again_still_needs_its_statistics(normalized, tmp_path):
    env, models = normalized
    again = type(models["PPO"]).load(write(models["PPO"], tmp_path / "first/model.zip"), env=env)
    with pytest.raises(LoadError, match="trained under VecNormalize"):
        netspec.load_sb3(write(again, tmp_path / "second/model.zip"))


def test_a_link_leads_to_the_statistics_beside_its_target(normalized, tmp_path):
    env, models = normalized
    write(env, tmp_path / "run/model_vecnormalize.pkl")
    link = tmp_path / "latest.zip"
    link.symlink_to(write(models["TD3"], tmp_path / "run/model.zip"))
    check(models["TD3"], netspec.load_sb3(link), samples(FAR), env.normalize_obs)


def test_a_file_that_normalized_only_rewards_is_no_doubt(plain, tmp_path):
    write(VecNormalize(plain["TD3"].get_env(), norm_obs=False), tmp_path / "vecnormalize.pkl")
    check(plain["TD3"], netspec.load_sb3(write(plain["TD3"], tmp_path / "model.zip")), samples(FAR))
