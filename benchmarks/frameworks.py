"""Forward and backward on 256 rows: a policy against the same by hand, and an ensemble."""

from collections.abc import Iterator

import jax
import numpy as np
import torch

import netspec
from benchmarks.measure import ENV_SPEC, Row, seconds
from netspec.policies import GaussianMLPPolicy
from netspec.q_functions import ContinuousMLPQFunction

POLICY = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64), seed=0)
ROWS = np.random.default_rng(0).normal(size=(256, 17)).astype(np.float32)


def loss(info: dict) -> object:
    return (info["mean"] ** 2).mean() + info["log_std"].mean()


def linear(W: np.ndarray, b: np.ndarray) -> torch.nn.Linear:
    layer = torch.nn.Linear(*W.shape)
    layer.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
    return layer


def in_torch() -> Row:
    x = torch.tensor(ROWS)
    our_module = netspec.to_torch(POLICY.clone())
    our_weights = list(our_module.parameters())
    W0, b0, W1, b1, W2, b2, log_std = POLICY.get_param_dict().values()
    tanh = torch.nn.Tanh()
    module = torch.nn.Sequential(linear(W0, b0), tanh, linear(W1, b1), tanh, linear(W2, b2))
    log_std = torch.nn.Parameter(torch.tensor(log_std))
    weights = [*module.parameters(), log_std]

    def ours() -> tuple:
        return torch.autograd.grad(loss(our_module(x)), our_weights)

    def theirs() -> tuple:
        info = {"mean": module(x), "log_std": log_std.expand(len(x), -1)}
        return torch.autograd.grad(loss(info), weights)

    for our_gradient, their_gradient in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(our_gradient, their_gradient.t(), atol=1e-5)
    times = seconds(ours, theirs)
    return Row("forward and backward, 256 rows, PyTorch", "a `torch.nn` module", *times, within=1.1)


def in_jax() -> Row:
    def our_loss(theta: jax.Array, x: jax.Array) -> jax.Array:
        return loss(POLICY.dist_info_sym(x, params=POLICY.params_from(theta, trainable=True)))

    def by_hand(weights: list, x: jax.Array) -> jax.Array:
        W0, b0, W1, b1, W2, b2, log_std = weights
        mean = jax.numpy.tanh(jax.numpy.tanh(x @ W0 + b0) @ W1 + b1) @ W2 + b2
        return loss({"mean": mean, "log_std": jax.numpy.broadcast_to(log_std, mean.shape)})

    x = jax.device_put(ROWS)
    theta = jax.device_put(POLICY.get_param_values())
    weights = jax.device_put(list(POLICY.get_param_dict().values()))
    ours = jax.jit(jax.grad(our_loss))
    theirs = jax.jit(jax.grad(by_hand))
    their_gradient = np.concatenate([grad.ravel() for grad in theirs(weights, x)])
    np.testing.assert_allclose(ours(theta, x), their_gradient, atol=1e-5)
    times = seconds(
        lambda: jax.block_until_ready(ours(theta, x)),
        lambda: jax.block_until_ready(theirs(weights, x)),
    )
    return Row("forward and backward, 256 rows, `jax.jit`", "hand-written JAX", *times, within=1.1)


def ensemble_in_torch(merge: int) -> Row:
    """`merge` is the `action_merge_layer`: 0 as in SAC and REDQ, or the default of -2."""
    ensemble = ContinuousMLPQFunction(
        ENV_SPEC, hidden_sizes=(64, 64), action_merge_layer=merge, ensemble=10, seed=0
    )
    critics = [ensemble.clone(ensemble=None) for _ in range(10)]
    for index, critic in enumerate(critics):
        critic.set_param_dict({name: x[index] for name, x in ensemble.get_param_dict().items()})
    inputs = torch.tensor(ROWS), torch.tensor(ROWS[:, :6])
    module = netspec.to_torch(ensemble)
    modules = torch.nn.ModuleList(map(netspec.to_torch, critics))
    our_weights = list(module.parameters())
    their_weights = list(modules.parameters())

    def ours() -> tuple:
        return torch.autograd.grad((module(*inputs) ** 2).mean(), our_weights)

    def theirs() -> tuple:
        values = torch.stack([one(*inputs) for one in modules], -1)
        return torch.autograd.grad((values**2).mean(), their_weights)

    by_member = [gradient[index] for index in range(10) for gradient in ours()]
    for our_gradient, their_gradient in zip(by_member, theirs(), strict=True):
        np.testing.assert_allclose(our_gradient, their_gradient, atol=1e-5)
    work = f"forward and backward, 256 rows, PyTorch, `ensemble: 10`, `action_merge_layer: {merge}`"
    return Row(work, "ten critics", *seconds(ours, theirs), faster=2)


def rows() -> Iterator[Row]:
    yield in_torch()
    yield in_jax()
    yield ensemble_in_torch(0)
    yield ensemble_in_torch(-2)
