"""Populations, and a regressor's fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import netspec
from benchmarks.measure import ENV_SPEC, Row, seconds
from netspec import ops
from netspec.policies import GaussianMLPPolicy
from netspec.regressors import GaussianMLPRegressor

rng = np.random.default_rng(0)


def population() -> Row:
    policy = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64))
    size = policy.get_param_values(trainable=True).size
    thetas = rng.normal(0, 0.1, (256, size)).astype(np.float32)
    members = policy.population(thetas)
    observations = rng.normal(size=(256, 17)).astype(np.float32)

    def loop() -> list[np.ndarray]:
        means = []
        for theta, observation in zip(thetas, observations, strict=True):
            policy.set_param_values(theta, trainable=True)
            means.append(policy.get_action(observation)[1]["mean"])
        return means

    np.testing.assert_allclose(members.get_actions(observations)[1]["mean"], loop(), atol=1e-5)
    times = seconds(partial(members.get_actions, observations), loop)
    peer = "a loop of `set_param_values` and `get_action`"
    return Row("a population of 256 acts", peer, *times, faster=8)


def gaussian_fit() -> Row:
    xs = rng.normal(size=(5000, 17)).astype(np.float32)
    ys = np.sin(xs[:, :3]).sum(1) + 0.1 * rng.normal(size=5000)
    regressor = GaussianMLPRegressor(17, 1, hidden_sizes=(64, 64), seed=0)
    counts = []

    def fit() -> None:
        counts.append(regressor.fit(xs, ys).evaluations)

    def loss(params: ops.Array, batch: tuple) -> ops.Array:
        return -ops.mean(regressor.log_likelihood_sym(*batch, params))

    objective = netspec.FlatObjective(regressor, loss)
    start = regressor.get_param_values(trainable=True)
    one_fit, one_evaluation = seconds(fit, partial(objective.value_and_grad, start, (xs, ys)))
    count = np.median(counts)
    peer = f"its {count:.0f} loss evaluations alone"
    return Row("a Gaussian fit, 5,000 x 17", peer, one_fit, count * one_evaluation, within=2)


def rows() -> Iterator[Row]:
    yield population()
    yield gaussian_fit()
