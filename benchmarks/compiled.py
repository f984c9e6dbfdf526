"""Compiled policies, against ONNX Runtime on their export, SB3, and themselves uncompiled."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from stable_baselines3 import PPO

import netspec
from benchmarks.images import SPEC
from benchmarks.measure import ENV_SPEC, Row, seconds
from benchmarks.peers import POLICY_ONLY, Spaces
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy, Policy
from netspec.spaces import Box

RUNTIME = "ONNX Runtime"
PLAIN = "uncompiled"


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
    wanted = ["action", "next_state"] if state else ["action"]
    return partial(session.run, wanted, {"observations": observations(policy, rows), **state})


def against_plain(work: str, policy: Policy, rows: int) -> Row:
    compiled = policy.clone().compile()
    if rows == 1:
        [x] = observations(policy, 1)
        times = seconds(partial(compiled.get_action, x), partial(policy.get_action, x))
        return Row(f"compiled: {work}, 1 row", PLAIN, *times, faster=1)
    xs = observations(policy, rows)
    times = seconds(partial(compiled.get_actions, xs), partial(policy.get_actions, xs))
    return Row(f"compiled: {work}, {rows:,} rows", PLAIN, *times, faster=1)


def rows() -> Iterator[Row]:
    plain = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64), seed=0)
    start = time.perf_counter()
    policy = plain.clone().compile()
    yield Row("`compile()`", "a budget of 1 s", time.perf_counter() - start, 1, within=1)

    [x] = observations(policy, 1)
    runtime = in_runtime(policy, 1)
    times = seconds(partial(policy.act, x, True), runtime)
    yield Row("compiled: one deterministic `act`", RUNTIME, *times, faster=4)

    work = "compiled: one sampled `get_action`"
    sample = partial(policy.get_action, x)
    yield Row(work, RUNTIME, *seconds(sample, runtime), faster=2)
    sb3 = PPO("MlpPolicy", Spaces(), policy_kwargs=POLICY_ONLY, device="cpu").policy
    yield Row(work, "SB3 `predict`", *seconds(sample, partial(sb3.predict, x)), faster=60)

    lstm = GaussianLSTMPolicy(ENV_SPEC, hidden_dim=64, state_include_action=False).compile()
    runtime = in_runtime(lstm, 1, state=np.zeros((1, 128), np.float32))
    times = seconds(partial(lstm.act, x, True), runtime)
    yield Row("compiled: one LSTM step", RUNTIME, *times, faster=2)

    xs = observations(policy, 8)
    times = seconds(partial(policy.get_actions, xs, True), in_runtime(policy, 8))
    yield Row("compiled: 8 rows", RUNTIME, *times, faster=2)

    size = policy.get_param_values(trainable=True).size
    thetas = np.random.default_rng(0).normal(0, 0.1, (256, size))
    xs = observations(policy, 256)
    calls = [partial(one.population(thetas).get_actions, xs) for one in (policy, plain)]
    yield Row("compiled: a population of 256", PLAIN, *seconds(*calls), faster=2)

    for count in (32, 4096):
        yield against_plain("17-64-64-6", plain, count)
    env_spec = netspec.EnvSpec(Box(-1, 1, 48), Box(-1, 1, 12))
    wide = GaussianMLPPolicy(env_spec, hidden_sizes=(512, 256, 128))
    for count in (1, 256):
        yield against_plain("48-512-256-128-12", wide, count)
    yield against_plain("the Atari network", netspec.build(SPEC), 1)
