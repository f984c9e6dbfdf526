"""What tests of every package share: comparisons, random data, and new processes."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import tensorflow as tf

import netspec
from netspec import EnvSpec, ops
from netspec.spaces import Box, Discrete

ROOT = Path(__file__).parents[1]
BOX = EnvSpec(Box(-1, 1, (3,)), Box(-1, 1, (2,)))
CHOICE = EnvSpec(Box(-1, 1, (3,)), Discrete(4))


def assert_close(found, expected, tolerance=1e-5):
    """Nests of arrays have the same structure and shapes, and agree."""
    tf.nest.assert_same_structure(found, expected)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=tolerance, atol=tolerance)


def assert_equal(found, expected):
    assert_close(found, expected, tolerance=0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def randomize(model, seed=0):
    """Gives every parameter, zero biases and statistics too, a value that matters."""
    model.set_param_values(0.5 * normal(model.get_param_values().size, seed=seed))
    return model


def run_python(code, *args, timeout=240):
    """Runs code, or a script, in a new process and gives what it printed."""
    program = [code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    done = subprocess.run(
        [sys.executable, *program, *map(str, args)], capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def surrogate(policy):
    """TRPO's `dist_info` and `loss` functions."""

    def dist_info(params, batch):
        return policy.dist_info_sym(batch["observations"], batch["agent_infos"], params=params)

    def loss(params, batch):
        new = dist_info(params, batch)
        ratio = policy.distribution.likelihood_ratio_sym(
            batch["actions"], batch["agent_infos"], new
        )
        return -ops.sum(ratio * batch["advantages"] * batch["valids"]) / ops.sum(batch["valids"])

    return dist_info, loss


def random_batch(policy, rows=12, time=5, seed=0):
    """On-policy data. A recurrent policy's is padded, and has garbage in the padding."""
    rng = np.random.default_rng(seed)
    space = policy.observation_space
    leading = (rows, time) if policy.recurrent else (rows,)
    samples = [space.sample(rng) for _ in range(np.prod(leading))]
    observations = space.flatten_n(samples).reshape(*leading, -1)
    infos = {key: normal(*leading, *shape, seed=seed) for key, shape in policy.state_info_specs}
    infos |= policy.dist_info(observations, infos)
    valids = np.ones(rows)
    if policy.recurrent:
        lengths = rng.integers(1, time + 1, (rows, 1))
        valids = np.arange(time) < lengths
    return {
        "observations": observations,
        "agent_infos": infos,
        "actions": policy.distribution.sample(infos, rng),
        "advantages": normal(*leading, seed=seed + 1),
        "valids": valids.astype(np.float32),
    }


def mean_kl(policy, batch):
    """From the batch's distribution to the policy's present one, in NumPy."""
    old = batch["agent_infos"]
    kl = policy.distribution.kl(old, policy.dist_info(batch["observations"], old))
    return np.average(kl, weights=batch["valids"])


def public_names():
    """What `netspec` and its public packages export, by name."""
    exported = [getattr(netspec, name) for name in netspec.__all__]
    packages = [*filter(inspect.ismodule, exported), netspec]
    values = {name: getattr(package, name) for package in packages for name in package.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}
