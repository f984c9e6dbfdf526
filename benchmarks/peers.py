"""Against SB3 and sb3-contrib on CPU PyTorch, and Keras: 17-64-64-6, and cells of 64."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.policies import BasePolicy

import netspec
from benchmarks.acting import OBSERVATION
from benchmarks.measure import ENV_SPEC, Row, peak_megabytes, process_seconds, seconds
from netspec.core.imports import tf
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy

# SB3 would import both for its logger, though its users need not have them.
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = sys.modules['tensorboard'] = None"
# The smallest value function that SB3 allows.
POLICY_ONLY = {"net_arch": {"pi": [64, 64], "vf": []}}


class Spaces(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))


def rows() -> Iterator[Row]:
    ours = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64))
    theirs = PPO("MlpPolicy", Spaces(), policy_kwargs=POLICY_ONLY, device="cpu").policy
    yield from one_action(ours, theirs)
    yield one_recurrent_action()

    many = np.tile(OBSERVATION, (1024, 1))
    calls = [partial(ours.get_actions, many), partial(theirs.predict, many)]
    times = seconds(*calls, rounds=7, at_least=0.5)
    yield Row("actions for 1,024 observations", "SB3 `predict`", *times, faster=1)

    times = seconds(
        partial(ours.set_param_values, ours.get_param_values()),
        partial(theirs.load_from_vector, theirs.parameters_to_vector()),
    )
    yield Row("`set_param_values`", "SB3 `load_from_vector`", *times, faster=15)
    yield from loading(ours, theirs)


def one_action(ours: GaussianMLPPolicy, theirs: BasePolicy) -> Iterator[Row]:
    act = partial(ours.get_action, OBSERVATION)
    predict = partial(theirs.predict, OBSERVATION)
    yield Row("one action, MLP", "SB3 `predict`", *seconds(act, predict), faster=15)

    hidden = [tf.keras.layers.Dense(64, activation="tanh") for _ in range(2)]
    keras = tf.keras.Sequential([tf.keras.Input((17,)), *hidden, tf.keras.layers.Dense(6)])
    times = seconds(act, partial(keras.predict_on_batch, OBSERVATION[None]))
    yield Row("one action, MLP", "Keras `predict_on_batch`", *times)

    live = ours.clone()
    # Each action now reads the variables, updated or not.
    live.get_params()[0].assign_add(tf.zeros((17, 64)))
    times = seconds(partial(live.get_action, OBSERVATION), predict)
    yield Row("one action with live variables", "SB3 `predict`", *times, faster=1)


def one_recurrent_action() -> Row:
    ours = GaussianLSTMPolicy(ENV_SPEC, hidden_dim=64, state_include_action=False)
    sizes = {"lstm_hidden_size": 64, "net_arch": [], "enable_critic_lstm": False}
    theirs = RecurrentPPO("MlpLstmPolicy", Spaces(), policy_kwargs=sizes, device="cpu")
    _, state = theirs.predict(OBSERVATION)
    step = partial(theirs.predict, OBSERVATION, state, np.zeros(1, bool))
    times = seconds(partial(ours.get_action, OBSERVATION), step)
    return Row("one action, LSTM", "sb3-contrib `RecurrentPPO.predict`", *times, faster=10)


def loading(ours: GaussianMLPPolicy, theirs: BasePolicy) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        our_file = str(Path(directory) / "ours")
        their_file = str(Path(directory) / "theirs")
        netspec.save(ours, our_file)
        theirs.save(their_file)
        times = seconds(
            lambda: netspec.load(our_file).get_action(OBSERVATION),
            lambda: type(theirs).load(their_file, "cpu").predict(OBSERVATION),
        )
        yield Row("reload and first action", "SB3 policy `load`", *times, faster=2)

        our_program = f"import netspec; netspec.load({our_file!r}).get_action([0.0] * 17)"
        their_program = (
            f"{WITHOUT_TENSORFLOW}\n"
            "from stable_baselines3.ppo import MlpPolicy\n"
            f"MlpPolicy.load({their_file!r}, 'cpu').predict([0.0] * 17)"
        )
        programs = [our_program, their_program]
        work = "new process: import, load, first action"
        yield Row(work, "SB3", *process_seconds(*programs, rounds=3), faster=10)
        yield Row(work, "SB3", *map(peak_megabytes, programs), faster=4, unit="MB")
