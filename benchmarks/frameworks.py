"""Forward and backward of the policy on 256 rows, against the same written by hand in each framework."""

from collections.abc import Iterator

import jax
import numpy as np
import torch

from benchmarks.measure import ENV_SPEC, Row, seconds
from netspec.policies import GaussianMLPPolicy

POLICY = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64), seed=0)
ROWS = np.random.default_rng(0).normal(size=(256, 17)).astype(np.float32)


def loss(info: dict) -> object:
    return (info["mean"] ** 2).mean() + info["log_std"].mean()


def our_loss(theta: object, x: object) -> object:
    return loss(POLICY.dist_info_sym(x, params=POLICY.params_from(theta, trainable=True)))


def in_torch() -> Row:
    x, theta = (
        torch.tensor(ROWS),
        torch.nn.Parameter(torch.tensor(POLICY.get_param_values(trainable=True))),
    )
    *values, log_std = (
        torch.nn.Parameter(torch.tensor(value.T)) for value in POLICY.get_param_dict().values()
    )
    linears = [torch.nn.Linear(*W.shape[::-1]) for W in values[::2]]
    for linear, W, b in zip(linears, values[::2], values[1::2], strict=True):
        linear.load_state_dict({"weight": W, "bias": b})
    module = torch.nn.Sequential(
        linears[0], torch.nn.Tanh(), linears[1], torch.nn.Tanh(), linears[2]
    )
    weights = [*module.parameters(), log_std]

    def ours() -> tuple:
        return torch.autograd.grad(our_loss(theta, x), theta)

    def theirs() -> tuple:
        return torch.autograd.grad(
            loss({"mean": module(x), "log_std": log_std.expand(len(x), -1)}), weights
        )

    np.testing.assert_allclose(
        ours()[0], torch.cat([grad.t().ravel() for grad in theirs()]), atol=1e-5
    )
    return Row(
        "forward and backward, 256 rows, PyTorch",
        "a `torch.nn` module",
        *seconds(ours, theirs),
        within=1.5,
    )


def in_jax() -> Row:
    def by_hand(weights: list, x: jax.Array) -> jax.Array:
        W0, b0, W1, b1, W2, b2, log_std = weights
        mean = jax.numpy.tanh(jax.numpy.tanh(x @ W0 + b0) @ W1 + b1) @ W2 + b2
        return loss({"mean": mean, "log_std": jax.numpy.broadcast_to(log_std, mean.shape)})

    x, theta, weights = jax.device_put(
        (ROWS, POLICY.get_param_values(), list(POLICY.get_param_dict().values()))
    )
    ours, theirs = jax.jit(jax.grad(our_loss)), jax.jit(jax.grad(by_hand))
    np.testing.assert_allclose(
        ours(theta, x), np.concatenate([grad.ravel() for grad in theirs(weights, x)]), atol=1e-5
    )
    times = seconds(
        lambda: jax.block_until_ready(ours(theta, x)),
        lambda: jax.block_until_ready(theirs(weights, x)),
    )
    return Row("forward and backward, 256 rows, `jax.jit`", "hand-written JAX", *times, within=1.1)


def rows() -> Iterator[Row]:
    yield in_torch()
    yield in_jax()
