"""Acting and loading, against bare NumPy that checks nothing."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import ENV_SPEC, Row, peak_megabytes, process_seconds, seconds
from netspec.policies import GaussianGRUPolicy, GaussianLSTMPolicy, GaussianMLPPolicy, Policy

rng = np.random.default_rng(0)
OBSERVATION = rng.normal(size=17).astype(np.float32)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def by_hand_mlp(policy: Policy) -> Callable:
    W0, b0, W1, b1, W2, b2, log_std = policy.get_param_dict().values()

    def act(x: np.ndarray) -> tuple:
        mean = np.tanh(np.tanh(x @ W0 + b0) @ W1 + b1) @ W2 + b2
        return mean + np.exp(log_std) * rng.standard_normal(6, np.float32), mean

    return act


def by_hand_gru(policy: Policy) -> Callable:
    h, W_x, W_h, b, W, b_out, log_std = policy.get_param_dict().values()
    action = np.zeros(6, np.float32)

    def act(observation: np.ndarray) -> tuple:
        nonlocal h, action
        x = np.concatenate([observation, action]) @ W_x + b
        from_h = h @ W_h
        gates = sigmoid(x[:128] + from_h[:128])
        h = h + gates[64:] * (np.tanh(x[128:] + gates[:64] * from_h[128:]) - h)
        mean = h @ W + b_out
        action = mean + np.exp(log_std) * rng.standard_normal(6, np.float32)
        return action, mean

    return act


def by_hand_lstm(policy: Policy) -> Callable:
    h, c, W_x, W_h, b, W, b_out, log_std = policy.get_param_dict().values()
    action = np.zeros(6, np.float32)

    def act(observation: np.ndarray) -> tuple:
        nonlocal h, c, action
        z = np.concatenate([observation, action]) @ W_x + h @ W_h + b
        c = sigmoid(z[64:128] + 1) * c + sigmoid(z[:64]) * np.tanh(z[128:192])
        h = sigmoid(z[192:]) * np.tanh(c)
        mean = h @ W + b_out
        action = mean + np.exp(log_std) * rng.standard_normal(6, np.float32)
        return action, mean

    return act


def rows() -> Iterator[Row]:
    mlp = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64))
    for name, policy, by_hand, limit in [
        ("MLP", mlp, by_hand_mlp, 1.8),
        ("GRU", GaussianGRUPolicy(ENV_SPEC, hidden_dim=64), by_hand_gru, 2),
        ("LSTM", GaussianLSTMPolicy(ENV_SPEC, hidden_dim=64), by_hand_lstm, 2),
    ]:
        ours = partial(policy.get_action, OBSERVATION)
        theirs = partial(by_hand(policy), OBSERVATION)
        np.testing.assert_allclose(ours()[1]["mean"], theirs()[1], atol=1e-5)
        yield Row(f"one action, {name}", "hand-written NumPy", *seconds(ours, theirs), within=limit)

    flat = mlp.get_param_values()
    out = flat.copy()

    def check_and_copy() -> None:
        np.isfinite(flat).all()
        np.copyto(out, flat)

    times = seconds(partial(mlp.set_param_values, flat), check_and_copy)
    yield Row("`set_param_values`", "`np.copyto` and `np.isfinite`", *times, within=10)

    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "policy.pkl"
        file.write_bytes(pickle.dumps(mlp))
        code = f"import pickle; pickle.load(open({str(file)!r}, 'rb')).get_action([0.0] * 17)"
        work = "new process: import, unpickle, first action"
        yield Row(work, "`import numpy`", *process_seconds(code, "import numpy"), within=4)
        yield Row(work, "a budget of 80 MB", peak_megabytes(code), 80, within=1, unit="MB")
