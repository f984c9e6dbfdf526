"""Data to fit, measures of a fit, and a way to fit one regressor afresh."""

import functools

import gymnasium
import numpy as np
from sklearn import metrics, neural_network, preprocessing

import netspec
from netspec.regressors import BernoulliMLPRegressor, CategoricalMLPRegressor
from tests.helpers import normal

FREE = {"use_trust_region": False}


def data_for(regressor, rows=30, seed=0):
    xs = normal(rows, 3, seed=seed)
    if isinstance(regressor, CategoricalMLPRegressor):
        return xs, (xs[:, 0] > xs[:, 1]).astype(int)
    return xs, xs[:, :2] > 0 if isinstance(regressor, BernoulliMLPRegressor) else np.sin(xs[:, :2])


@functools.cache
def dynamics(name):
    """The inputs and targets of 1,000 transitions to fit, and of 1,000 that are held out."""
    env = gymnasium.make(name)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    xs = []
    ys = []
    for _ in range(2000):
        action = env.action_space.sample()
        following, _, terminated, truncated, _ = env.step(action)
        xs.append(np.r_[observation, action])
        ys.append(following - observation)
        observation = env.reset()[0] if terminated or truncated else following
    order = np.random.default_rng(0).permutation(2000)
    xs = np.array(xs, float)[order]
    ys = np.array(ys, float)[order]
    return xs[:1000], ys[:1000], xs[1000:], ys[1000:]


@functools.cache
def scikit_learn_s_r2(name):
    """The held-out R² of its MLP of the same size, on standardized `dynamics`."""
    xs, ys, test_xs, test_ys = dynamics(name)
    xs, test_xs = np.split(preprocessing.scale(np.r_[xs, test_xs]), 2)
    ys, test_ys = np.split(preprocessing.scale(np.r_[ys, test_ys]), 2)
    mlp = neural_network.MLPRegressor(hidden_layer_sizes=(32, 32), max_iter=1000, random_state=0)
    return r2(test_ys, mlp.fit(xs, ys).predict(test_xs))


def r2(ys, predictions, weights=None):
    return metrics.r2_score(ys, predictions, sample_weight=weights, multioutput="raw_values")


def scores(regressor, xs, ys):
    info = regressor.dist_info(xs)
    return (ys - info["mean"]) / np.exp(info["log_std"])


def rewinder(regressor, folder):
    """A function that takes `regressor` back to its present state. A new one would trace again."""
    checkpoints = netspec.Checkpoints(folder)
    checkpoints.save(0, regressor=regressor)
    return lambda: checkpoints.restore_or_initialize(regressor=regressor)
