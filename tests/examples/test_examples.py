"""Each example runs for seconds here; `make slow` holds each to its target."""

import importlib
import runpy
import sys
from pathlib import Path

import gymnasium as gym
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
        "ppo.py --env CartPoleNoVelocity-v1 --spec {specs}/cartpole_history.yaml --steps 1",
        "ppo.py --mdpo --env MaskedTaxi-v0 --spec {specs}/masked_taxi.yaml --steps 1 --num-envs 4",
        "maml_jax.py --steps 1",
        "ddpg.py --steps 600 --parameter-noise",
        "ddpg.py --steps 600 --td3 --pop-art --demonstrations expert",
        "sac.py --steps 1000",
        "sac.py --env CentreTheDot-v0 --spec {specs}/sac_pixels.yaml --steps 1000",
        "dqn.py --steps 250",
        "gail.py --steps 1",
        "gail.py --steps 1 --no-cloning --linear",
        "autoencoder.py --steps 1",
    ],
)
def test_an_example_trains_logs_and_saves(example, command):
    netspec.save(netspec.build(SPECS / "gaussian_mlp.yaml", seed=0), "expert")
    check_trained(example(command.format(specs=SPECS) + " --seed 1 --logdir logs"))


@pytest.mark.parametrize("script", ["sac.py", "ddpg.py"])
def test_an_actor_alone_is_refused_where_the_spec_must_have_the_critic(example, script):
    with pytest.raises(SystemExit, match="type: Models"):
        example(f"{script} --spec {SPECS}/squashed_gaussian.yaml")


@pytest.mark.parametrize("line", ["squash: true", "ensemble: 2"])
def test_sac_refuses_a_spec_that_its_losses_would_misread(example, line, capsys):
    Path("agent.yaml").write_text((SPECS / "sac.yaml").read_text().replace(line, ""))
    with pytest.raises(SystemExit):
        example("sac.py --spec agent.yaml")
    assert "needs `squash: true`, and its critic an `ensemble`" in capsys.readouterr().err


def test_sac_trains_a_shared_encoder_by_the_critic_alone(example):
    """A critic whose last layer is zero and frozen sends nothing back, so the encoder must stay."""
    spec = netspec.read_spec(SPECS / "sac_pixels.yaml")
    spec["models"]["critic"] |= {
        "output_W_init": 0,
        "param_tags": {"output/W": {"trainable": False}},
    }
    agent = netspec.build(spec, seed=0)
    before = agent["actor"].get_param_dict()
    rng = np.random.default_rng(0)
    images = np.float32(rng.integers(256, size=(8, 144)))
    batch = {"observations": images, "next_observations": images}
    batch |= {"actions": np.zeros((8, 2), np.float32)}
    batch |= dict.fromkeys(["rewards", "discounts"], np.ones(8, np.float32))

    runpy.run_path(str(ROOT / "examples/sac.py"))["learner"](agent)(batch)

    for name, value in agent["actor"].get_param_dict().items():
        assert (value == before[name]).all() == name.startswith("feature_network/"), name


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "CategoricalMLPPolicy"},
        {"type": "CategoricalMLPPolicy", "history": 3},
        {"type": "CategoricalGRUPolicy", "state_include_action": True},
    ],
    ids=["plain", "history", "gru"],
)
def test_a_value_head_predicts_what_the_policy_does_step_by_step(example, spec):
    env = gym.make("CartPole-v1")
    policy = netspec.build(spec, env_spec=env, heads={"value": 1}, seed=0)
    path = netspec.rl.rollout(env, policy, deterministic=True, seed=0)
    pure = netspec.pure(policy)
    params = policy.get_param_values()
    state = pure.initial_state(params, 1)
    values = []
    for observation in path["observations"]:
        outputs, state = pure.step(params, observation[None], state, None)
        values.append(outputs["value"].item())

    baseline = importlib.import_module("common").ValueHead(policy)
    assert np.allclose(baseline.predict(path) / baseline.SCALE, values, atol=1e-6)
    netspec.rl.add_advantages([path], baseline)  # which appends the last observation
    assert path["advantages"].shape == path["rewards"].shape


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
