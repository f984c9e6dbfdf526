"""Each example runs for seconds here; `make slow` holds each to its target."""

import runpy
import sys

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


@pytest.mark.parametrize(
    "command",
    [
        "trpo.py --env CartPole-v1 --spec {specs}/categorical_gru.yaml --steps 1 --batch 100",
        "trpo.py --env Hopper-v5 --steps 1 --batch 100",
        "policy_gradient.py --steps 1",
        "policy_gradient.py --actor-critic --steps 1",
        "ppo.py --steps 1",
        "ppo.py --mdpo --steps 1",
        "ppo.py --env CartPoleNoVelocity-v1 --spec {specs}/cartpole_gru.yaml --steps 1",
        "ppo.py --env MaskedTaxi-v0 --spec {specs}/masked_taxi.yaml --steps 1 --num-envs 4",
        "ppo_torch.py --steps 1",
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
    assert np.isfinite(
        float(example(command.format(specs=SPECS) + " --seed 1 --logdir logs").split()[-1])
    )
    model = netspec.load("model")
    assert (
        model.get_param_values(trainable=True)
        != netspec.build(model.to_spec()).get_param_values(trainable=True)
    ).any()
    assert {"mean_return", "relative_error"} & set(
        EventAccumulator("logs").Reload().Tags()["tensors"]
        + EventAccumulator("logs").Reload().Tags()["scalars"]
    )


def test_a_policy_from_pytorch_acts_where_no_framework_is_installed(example):
    example("ppo_torch.py --steps 1")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "tensorflow"]))
        import netspec
        print(netspec.load("model").get_action([0, 0, 0.1, 0])[1]["prob"].tolist())
    """
    assert (
        run_python(code)
        == f"{netspec.load('model').get_action([0, 0, 0.1, 0])[1]['prob'].tolist()}\n"
    )


def test_trpo_resumes_to_the_same_vector(example):
    example("trpo.py --batch 1000 --steps 2000")
    unbroken = netspec.load("model").get_param_values()
    assert "starting afresh" in example("trpo.py --batch 1000 --steps 1000 --checkpoints run")
    assert "Resumed at step 1000" in example("trpo.py --batch 1000 --steps 2000 --checkpoints run")
    assert_equal(netspec.load("model").get_param_values(), unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_an_example_meets_its_target(name, tmp_path):
    run = RUNS[name]
    assert sum(run.is_met(score(name, seed, tmp_path)) for seed in range(run.seeds)) > run.seeds / 2
