"""Whole runs on CartPole learn: the quickstart, a recurrent policy, and CMA-ES."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from netspec import rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.policies import CategoricalGRUPolicy, CategoricalMLPPolicy
from tests.helpers import ROOT, run_python, surrogate


@pytest.mark.parametrize(
    ("seed", "iterations", "least"),
    [(0, 5, 100), *(pytest.param(x, 50, 475, marks=pytest.mark.slow) for x in range(3))],
)
def test_the_quickstart_learns_cartpole_quietly(seed, iterations, least, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    options = ["--seed", str(seed), "--iterations", str(iterations)]
    command = [sys.executable, ROOT / "examples/quickstart.py", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    # On some processors TensorFlow prints these two notes before it reads its log level.
    notes = ("oneDNN custom operations", "absl::InitializeLog")
    assert [line for line in done.stderr.splitlines() if not any(x in line for x in notes)] == []
    assert "without TensorFlow" in done.stdout
    assert float(done.stdout.split()[-1]) >= least


def score_without_velocities(cls, **options):
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    envs = gym.wrappers.vector.TransformObservation(
        gym.make_vec("CartPole-v1", 16), lambda x: x[:, ::2], single_observation_space=space
    )
    policy = cls(envs, seed=0, **options)
    baseline = rl.LinearFeatureBaseline()
    dist_info, loss = surrogate(policy)
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(
        loss=loss, target=policy, leq_constraint=(MeanKL(dist_info, policy.distribution), 0.01)
    )
    envs.reset(seed=0)
    for _ in range(80):
        paths = rl.collect(envs, policy, 5000)
        rl.add_advantages(paths, baseline)
        baseline.fit(paths)
        optimizer.optimize(rl.pad_paths(paths) if policy.recurrent else rl.concat_paths(paths))
    return np.mean([path["rewards"].sum() for path in rl.collect(envs, policy, 10_000)])


@pytest.mark.slow
def test_a_gru_balances_without_velocities_where_an_mlp_cannot():
    mlp = score_without_velocities(CategoricalMLPPolicy)
    gru = score_without_velocities(CategoricalGRUPolicy)
    print(f"MLP {mlp:.0f}, GRU {gru:.0f}")
    assert gru >= 3 * mlp


@pytest.mark.slow
def test_cma_es_solves_cartpole():
    assert float(run_python(ROOT / "examples/cma_es.py").split()[-1]) >= 475
