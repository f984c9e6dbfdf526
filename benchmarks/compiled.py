"""Compiled policies, against ONNX Runtime on their export, SB3, and themselves uncompiled."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from stable_baselines3 import PPO

import netspec
from benchmarks.images import SPEC
from benchmarks.measure import ENV_SPEC, Row, new_process, seconds
from benchmarks.peers import POLICY_ONLY, Spaces
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy, Policy
from netspec.spaces import Box

RUNTIME = "ONNX Runtime"


def observations(policy: Policy, rows: int) -> np.ndarray:
    return np.array([policy.observation_space.sample(i % 16) for i in range(rows)])


def in_runtime(policy: Policy, rows: int, **state: np.ndarray) -> Callable[[], object]:
    """At its fastest for a small network: one thread, and only the outputs that acting needs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.onnx")
        netspec.export_onnx(policy, path)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    floats = observations(policy, rows).astype(np.float32)
    wanted = ["action", "next_state"] if state else ["action"]
    return partial(session.run, wanted, {"observations": floats, **state})


def against_runtime(title: str, policy: Policy, targets: Sequence[float]) -> Iterator[Row]:
    """`targets` are for one row, one sampled row, and 8, 256 and 4,096 rows."""
    [x] = observations(policy, 1)
    runtime = in_runtime(policy, 1)
    times = seconds(partial(policy.act, x, True), runtime)
    yield Row(f"compiled: {title}, 1 row", RUNTIME, *times, faster=targets[0])
    times = seconds(partial(policy.get_action, x), runtime)
    yield Row(f"compiled: {title}, 1 row, sampled", RUNTIME, *times, faster=targets[1])
    for count, target in zip((8, 256, 4096), targets[2:], strict=True):
        act = partial(policy.get_actions, observations(policy, count), True)
        times = seconds(act, in_runtime(policy, count))
        yield Row(f"compiled: {title}, {count:,} rows", RUNTIME, *times, faster=target)


def seconds_to_compile(policy: str) -> float:
    """In a new process, where nothing is built yet."""
    lines = [
        "import time, netspec",
        "from netspec.policies import *",
        "from netspec.spaces import *",
        f"policy = {policy}",
        "start = time.perf_counter()",
        "policy.compile()",
        "print(time.perf_counter() - start)",
    ]
    return float(new_process("\n".join(lines)))


def rows() -> Iterator[Row]:
    plain = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64), seed=0)
    policy = plain.clone().compile()
    yield from against_runtime("17-64-64-6", policy, [15, 8, 6, 1.5, 1.5])
    env_spec = netspec.EnvSpec(Box(-1, 1, 48), Box(-1, 1, 12))
    wide = GaussianMLPPolicy(env_spec, hidden_sizes=(512, 256, 128)).compile()
    yield from against_runtime("48-512-256-128-12", wide, [3, 2.5, 1.2, 1.05, 1.05])

    atari = netspec.build(SPEC).compile()
    [frames] = observations(atari, 1)
    times = seconds(partial(atari.act, frames, True), in_runtime(atari, 1))
    yield Row("compiled: the Atari network, 1 row", RUNTIME, *times, faster=1)

    [x] = observations(policy, 1)
    lstm = GaussianLSTMPolicy(ENV_SPEC, hidden_dim=64, state_include_action=False).compile()
    runtime = in_runtime(lstm, 1, state=np.zeros((1, 128), np.float32))
    times = seconds(partial(lstm.act, x, True), runtime)
    yield Row("compiled: one LSTM step", RUNTIME, *times, faster=2)

    sb3 = PPO("MlpPolicy", Spaces(), policy_kwargs=POLICY_ONLY, device="cpu").policy
    times = seconds(partial(policy.get_action, x), partial(sb3.predict, x))
    yield Row("compiled: one sampled action", "SB3 `predict`", *times, faster=60)

    size = policy.get_param_values(trainable=True).size
    thetas = np.random.default_rng(0).normal(0, 0.1, (256, size))
    xs = observations(policy, 256)
    calls = [partial(one.population(thetas).get_actions, xs) for one in (policy, plain)]
    yield Row("compiled: a population of 256", "uncompiled", *seconds(*calls), faster=2)

    first = seconds_to_compile("GaussianMLPPolicy('Pendulum-v1', hidden_sizes=(64, 64))")
    yield Row("`compile()` in a new process", "a budget of 2 s", first, 2, within=1)
    parts = "netspec.EnvSpec(Box(-1, 1, 17), MultiDiscrete(range(2, 102)))"
    first = seconds_to_compile(f"CategoricalMLPPolicy({parts})")
    yield Row("`compile()`, a `MultiDiscrete` of 100 parts", "a budget of 2 s", first, 2, within=1)
