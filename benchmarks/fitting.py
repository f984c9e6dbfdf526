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
    thetas = rng.normal(0, 0.1, (256, policy.get_param_values(trainable=True).size)).astype(
        np.float32
    )
    members, observations = policy.population(thetas), rng.normal(size=(256, 17)).astype(np.float32)

    def loop() -> list[np.ndarray]:
        means = []
        for theta, observation in zip(thetas, observations, strict=True):
            policy.set_param_values(theta, trainable=True)
            means.append(policy.get_action(observation)[1]["mean"])
        return means

    np.testing.assert_allclose(members.get_actions(observations)[1]["mean"], loop(), atol=1e-5)
    times = seconds(partial(members.get_actions, observations), loop)
    return Row(
        "a population of 256 acts",
        "a loop of `set_param_values` and `get_action`",
        *times,
        faster=8,
    )


def gaussian_fit() -> Row:
    xs = rng.normal(size=(5000, 17)).astype(np.float32)
    ys = np.sin(xs[:, :3]).sum(1) + 0.1 * rng.normal(size=5000)
    regressor, counts = GaussianMLPRegressor(17, 1, hidden_sizes=(64, 64), seed=0), []
    objective = netspec.FlatObjective(
        regressor, lambda p, batch: -ops.mean(regressor.log_likelihood_sym(*batch, p))
    )
    evaluate = partial(
        objective.value_and_grad, regressor.get_param_values(trainable=True), (xs, ys)
    )
    fit, one = seconds(lambda: counts.append(regressor.fit(xs, ys).evaluations), evaluate)
    count = np.median(counts)
    return Row(
        "a Gaussian fit, 5,000 x 17",
        f"its {count:.0f} loss evaluations alone",
        fit,
        count * one,
        within=2,
    )


def rows() -> Iterator[Row]:
    yield population()
    yield gaussian_fit()
