"""`netspec import` on stable-baselines3's zips."""

import hashlib
import pickle
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import stable_baselines3

import netspec
from netspec.cli import main
from tests.helpers import assert_close
from tests.importers.sb3_files import (
    CHANNELS_LAST,
    CHOICE,
    TORQUES,
    VECTOR,
    Spaces,
    make,
    normalized_env,
    samples,
    saved,
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_zip_and_its_statistics_become_one_file_that_records_them():
    env = normalized_env(VECTOR, TORQUES)
    env.save("stats.pkl")
    model = make("SAC", env=env, net_arch=[4])
    saved(model, Path())
    assert not main(["import", "model.zip", "--vecnormalize", "stats.pkl"])
    [x] = samples(VECTOR, 1)
    expected, _ = model.predict(env.normalize_obs(x), deterministic=True)
    assert_close(netspec.load("model.safetensors").act(x, deterministic=True), expected)
    digests = [
        hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("model.zip", "stats.pkl")
    ]
    assert netspec.read_metadata("model.safetensors")["source"] == {
        "library": "stable-baselines3",
        "version": stable_baselines3.__version__,
        "policy_class": "stable_baselines3.sac.policies.SACPolicy",
        "file": "model.zip",
        "sha256": digests[0],
        "vecnormalize": {"file": "stats.pkl", "sha256": digests[1]},
        "key": "policy",
    }
    assert not main(["import", "model.zip", "--key", "qf1", "-o", "critic"])
    assert isinstance(netspec.load("critic"), netspec.q_functions.ContinuousMLPQFunction)


def test_statistics_beside_an_unpacked_zip_are_used_and_named_unless_declined(capsys):
    env = normalized_env(VECTOR, TORQUES)
    env.save("model_vecnormalize.pkl")
    model = make("PPO", env=env)
    shutil.unpack_archive(saved(model, Path()), "model")
    Path("model.zip").unlink()
    [x] = samples(VECTOR, 1)
    assert not main(["import", "model/"])
    assert "model_vecnormalize.pkl, so it takes raw observations" in capsys.readouterr().out
    assert (
        netspec.read_metadata("model.safetensors")["source"]["vecnormalize"]["file"]
        == "model_vecnormalize.pkl"
    )
    expected, _ = model.predict(env.normalize_obs(x), deterministic=True)
    assert_close(netspec.load("model.safetensors").act(x, deterministic=True), expected)
    assert not main(["import", "model", "--no-vecnormalize", "-o", "bare"])
    assert netspec.read_metadata("bare")["source"]["vecnormalize"] is False
    assert_close(netspec.load("bare").act(env.normalize_obs(x), deterministic=True), expected)
    for source in ("model_vecnormalize.pkl", "model/policy.pth"):
        assert main(["import", "model", "-o", source]) == 1
        assert "the input" in capsys.readouterr().err


def test_the_output_is_named_after_the_input_and_is_never_an_export(capsys):
    saved(make("PPO"), Path()).rename("lr0.001")
    assert not main(["import", "lr0.001"])
    assert Path("lr0.001.safetensors").exists()
    assert not main(["import", "lr0.001", "-o", "policy.onnx"])
    assert "`netspec export` makes ONNX" in capsys.readouterr().err


def test_the_options_reach_the_importer(capsys):
    saved(make("MaskablePPO"), Path()).rename("no_suffix")
    assert not main(["import", "no_suffix", "-o", "a"])
    assert "mask of legal actions under 'action_mask'" in capsys.readouterr().out
    assert netspec.read_metadata("a")["source"]["action_mask"] == "action_mask"
    assert not main(["import", "no_suffix", "-o", "a", "--no-action-mask"])
    assert netspec.load("a").observation_space.shape == VECTOR.shape
    options = ["--action-mask", "legal", "--assume-stock", "--activation", "elu"]
    assert not main(["import", "no_suffix", "-o", "b", *options])
    spec = netspec.load("b").to_spec()
    assert spec["action_mask"] == "legal"
    assert spec["hidden_nonlinearity"] == "elu"
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["import", "model.zip"], "model.safetensors exists"),
        (["import", "model.zip", "--vecnormalize", "other.pkl", "-o", "other.pkl"], "is the input"),
        (
            ["import", "other.pkl", "--assume-stock", "-o", "x"],
            "not a stable-baselines3 zip, which --assume-stock is for",
        ),
        (["import", "model.zip", "--key", "vale", "-o", "x"], "did you mean 'value'"),
        (["summary", "model.zip"], "`netspec import` if it is stable-baselines3's"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(args, message, capsys):
    saved(make("PPO"), Path())
    Path("model.safetensors").write_text("mine")
    Path("other.pkl").write_bytes(pickle.dumps({}))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(args) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_image_policy_runs_in_the_environment_that_it_came_from(capsys, monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Camera-v0", lambda: Spaces(CHANNELS_LAST, CHOICE), disable_env_checker=True
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    saved(make("DQN", CHANNELS_LAST, policy="CnnPolicy"), Path())
    assert not main(["import", "model.zip"])
    assert not main(
        ["run", "model.safetensors", "--env", spec.id, "--episodes", "1", "--max-steps", "2"]
    )
    assert "mean return 0.0" in capsys.readouterr().out
