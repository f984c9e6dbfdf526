"""Each example runs for seconds here; `make slow` holds each to its target."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import netspec
from benchmarks.learning import RUNS, score
from tests.helpers import ROOT, assert_equal, run_python

SPECS = ROOT / "examples/specs"


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(command):
        name, *args = command.split()
        monkeypatch.setattr(sys, "argv", [name, "--output", "model", *args])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def check_trained(printed):
    """It printed a score, saved a model that is not as it began, and logged its progress."""
    assert np.isfinite(float(printed.split()[-1]))
    model = netspec.load("model")
    untrained = netspec.build(model.to_spec())
    assert (
        model.get_param_values(trainable=True) != untrained.get_param_values(trainable=True)
    ).any()
    tags = EventAccumulator("logs").Reload().Tags()
    assert {"mean_return", "relative_error"} & {*tags["tensors"], *tags["scalars"]}


# Each run costs its traces, so options that do not exclude each other share one.
@pytest.mark.parametrize(
    "command",
    [
        "trpo.py --env CartPole-v1 --spec {specs}/categorical_gru.yaml --steps 1 --batch 100",
        "policy_gradient.py --steps 1",
        "policy_gradient.py --actor-critic --steps 1",
        "ppo.py --steps 1",
        "ppo.py --env CartPoleNoVelocity-v1 --spec {specs}/cartpole_gru.yaml --steps 1",
        "ppo.py --mdpo --env MaskedTaxi-v0 --spec {specs}/masked_taxi.yaml --steps 1 --num-envs 4",
        "maml_jax.py --steps 1",
        "ddpg.py --steps 600 --parameter-noise",
        "ddpg.py --steps 600 --td3 --pop-art --demonstrations expert",
        "sac.py --steps 1000",
        "dqn.py --steps 250",
        "gail.py --steps 1",
        "gail.py --steps 1 --no-cloning --linear",
        "autoencoder.py --steps 1",
    ],
)
def test_an_example_trains_logs_and_saves(example, command):
    netspec.save(netspec.build(SPECS / "gaussian_mlp.yaml", seed=0), "expert")
    check_trained(example(command.format(specs=SPECS) + " --seed 1 --logdir logs"))


def test_ppo_in_pytorch_trains_a_policy_that_acts_where_no_framework_is_installed(example):
    check_trained(example("ppo_torch.py --steps 1 --seed 1 --logdir logs"))
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "tensorflow"]))
        import netspec
        print(netspec.load("model").get_action([0, 0, 0.1, 0])[1]["prob"].tolist())
    """
    _, info = netspec.load("model").get_action([0, 0, 0.1, 0])
    assert run_python(code) == f"{info['prob'].tolist()}\n"


def test_ppo_on_gymnax_moves_neither_frozen_weights_nor_statistics_by_gradient(example):
    Path("frozen.yaml").write_text("{type: GaussianMLPPolicy, hidden_sizes: [4], learn_std: false}")
    options = "--env Pendulum-v1 --spec frozen.yaml --runs 2 --steps 1 --seed 1 --logdir logs"
    check_trained(example(f"ppo_gymnax.py {options}"))
    model = netspec.load("model")
    assert not model.dist_info(np.ones((1, 3)))["log_std"].any()
    assert model.get_param_dict()["normalizer/count"] == 2048


def test_trpo_trains_on_mujoco_and_resumes_to_the_same_vector(example):
    command = "trpo.py --env Hopper-v5 --batch 100 --steps 400 --seed 1 --checkpoints run"
    printed = example(f"{command} --logdir logs")
    assert "starting afresh" in printed
    check_trained(printed)
    unbroken = netspec.load("model").get_param_values()

    max(Path("run").iterdir()).unlink()  # as if it had been stopped before its last update
    assert f"Resumed at step {netspec.Checkpoints('run').steps[-1]}." in example(command)
    assert_equal(netspec.load("model").get_param_values(), unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_an_example_meets_its_target(name, tmp_path):
    run = RUNS[name]
    assert sum(run.is_met(score(name, seed, tmp_path)) for seed in range(run.seeds)) > run.seeds / 2
