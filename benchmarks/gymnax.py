"""The loop of `examples/ppo_gymnax.py` on `netspec.pure`, against it on a hand-written network."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

import netspec
from benchmarks.learning import EXAMPLES
from benchmarks.measure import Row, seconds

SEEDS = 4
UPDATES = 10


class ByHand:
    """The policy and its distribution in plain JAX, with a dict of arrays as the parameters."""

    def step(self, params: dict, x: jax.Array, state: dict, key: jax.Array | None = None) -> tuple:
        mean, std, _ = jax.lax.stop_gradient(params["statistics"])
        hidden = (x - mean) / jnp.where(std > 0, std, 1)
        for W, b in params["hidden"]:
            hidden = jnp.tanh(hidden @ W + b)
        logits, value = (hidden @ W + b for W, b in params["outputs"])
        action = logits.argmax(-1) if key is None else jax.random.categorical(key, logits)
        outputs = {"action": action, "raw_action": action, "logits": logits, "value": value}
        return outputs | {"log_likelihood": self.log_likelihood_sym(action, outputs)}, state

    def log_likelihood_sym(self, actions: jax.Array, outputs: dict) -> jax.Array:
        log_probabilities = jax.nn.log_softmax(outputs["logits"])
        return (jax.nn.one_hot(actions, log_probabilities.shape[-1]) * log_probabilities).sum(-1)

    def update_normalizer(self, params: dict, observations: jax.Array) -> dict:
        mean, std, count = params["statistics"]
        rows = observations.reshape(-1, observations.shape[-1])
        share = len(rows) / (count + len(rows))
        shift = rows.mean(0) - mean
        variance = (1 - share) * (std**2 + share * shift**2) + share * rows.var(0)
        return params | {"statistics": (mean + share * shift, variance**0.5, count + len(rows))}


def as_dict(policy: netspec.policies.Policy) -> dict:
    W0, b0, W1, b1, W2, b2, W3, b3, *statistics = policy.get_param_dict().values()
    layers = {"hidden": [(W0, b0), (W1, b1)], "outputs": [(W2, b2), (W3, b3)]}
    return layers | {"statistics": tuple(statistics)}


def compiled_runs() -> list[functools.partial]:
    """Both runs, netspec's first, each compiled and with its arguments."""
    sys.path.insert(0, str(EXAMPLES))
    example = importlib.import_module("ppo_gymnax")
    env, _ = gymnax.make("CartPole-v1")
    spec = EXAMPLES / "specs/cartpole_value_head.yaml"
    policies = [netspec.build(spec, seed=i, normalize_observations=True) for i in range(SEEDS)]
    pure = netspec.pure(policies[0])
    by_hand = ByHand()

    x = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    ours, _ = pure.step(pure.update_normalizer(policies[0].get_param_values(), x), x, {})
    theirs, _ = by_hand.step(by_hand.update_normalizer(as_dict(policies[0]), x), x, {})
    for name, output in theirs.items():
        np.testing.assert_allclose(ours[name], output, atol=1e-5)

    def compiled(params_of: Callable, policy: object, distribution: object) -> functools.partial:
        params = jax.tree.map(lambda *arrays: jnp.stack(arrays), *map(params_of, policies))
        keys = jax.random.split(jax.random.key(0), SEEDS)
        run = jax.jit(jax.vmap(example.PPO(policy, distribution, env, UPDATES).train))
        return functools.partial(run.lower(params, keys).compile(), params, keys)

    return [
        compiled(netspec.Parameterized.get_param_values, pure, policies[0].distribution),
        compiled(as_dict, by_hand, by_hand),
    ]


def rows() -> Iterator[Row]:
    ours, theirs = compiled_runs()
    times = seconds(lambda: jax.block_until_ready(ours()), lambda: jax.block_until_ready(theirs()))
    work = f"the gymnax example: {UPDATES} updates of {SEEDS} seeds"
    yield Row(work, "the same loop with a hand-written network", *times, within=1.1)
