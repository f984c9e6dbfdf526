"""A user's program for another system's Python, with no pytest: `python elsewhere.py FOLDER`.

It compiles, exports and checkpoints, compares with NumPy, and prints "all is well".
"""

import gc
import sys
import threading
from pathlib import Path

import numpy as np

import netspec
from netspec import EnvSpec, policies
from netspec.cli import main
from netspec.policies.actor import Actor
from netspec.spaces import Box, Discrete

OBSERVATIONS = Box(-9, 9, 17)


def check_acting(policy):
    xs = np.random.default_rng(0).standard_normal((50, 17), np.float32)

    def actions(model):
        model.reseed(1)
        model.reset()
        singles = [model.act(x) for x in xs]
        model.reset()
        return np.array([singles, model.env_action(model.get_actions(xs)[0])])

    expected = actions(policy)
    compiled = policy.clone().compile()
    in_numpy = Actor.step
    Actor.step = None
    found = actions(compiled)
    Actor.step = in_numpy
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, atol=2e-5)


def check_files(policy, folder):
    saved = folder / "policy.safetensors"
    netspec.save(policy, saved)
    assert netspec.load(saved).to_spec() == policy.to_spec()
    assert main(["export", str(saved), "-o", str(folder / "policy.h")]) == 0

    checkpoints = netspec.Checkpoints(folder / "run", keep=1)
    with open(checkpoints.save(1, policy=policy), "rb"):
        newest = checkpoints.save(2, policy=policy)
    with open(newest, "rb") as reader:
        threading.Timer(0.5, reader.close).start()
        checkpoints.save(2, policy=policy, again=True)
    assert checkpoints.steps == [2]
    assert checkpoints.restore()["again"]


if __name__ == "__main__":
    gaussian = policies.GaussianMLPPolicy(
        EnvSpec(OBSERVATIONS, Box(-1, 1, 6)), hidden_sizes=[300, 70], seed=0
    )
    check_acting(gaussian)
    check_acting(policies.CategoricalGRUPolicy(EnvSpec(OBSERVATIONS, Discrete(5)), seed=0))
    check_files(gaussian, Path(sys.argv[1]))
    netspec.ship.native.compiler._build_and_load.cache_clear()
    gc.collect()  # which unloads the libraries
    print("all is well")
