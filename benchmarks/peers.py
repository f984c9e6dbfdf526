"""Against stable-baselines3 and sb3-contrib on CPU PyTorch, and Keras: 17-64-64-6, and cells of 64."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import netspec
from benchmarks.acting import OBSERVATION
from benchmarks.measure import ENV_SPEC, Row, new_process, peak_megabytes, seconds
from netspec.core.imports import tf
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy

# SB3 would import both for its logger, though its users need not have them.
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = sys.modules['tensorboard'] = None"
POLICY_ONLY = {
    "net_arch": {"pi": [64, 64], "vf": []}
}  # the smallest value function that SB3 allows


class Spaces(gym.Env):
    observation_space, action_space = (
        gym.spaces.Box(-np.inf, np.inf, (17,)),
        gym.spaces.Box(-1, 1, (6,)),
    )


def rows() -> Iterator[Row]:
    ours = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64))
    theirs = PPO("MlpPolicy", Spaces(), policy_kwargs=POLICY_ONLY, device="cpu").policy
    act, predict = partial(ours.get_action, OBSERVATION), partial(theirs.predict, OBSERVATION)
    yield Row("one action, MLP", "SB3 `predict`", *seconds(act, predict), faster=15)

    dense = partial(tf.keras.layers.Dense, activation="tanh")
    keras = tf.keras.Sequential(
        [tf.keras.Input((17,)), dense(64), dense(64), tf.keras.layers.Dense(6)]
    )
    yield Row(
        "one action, MLP",
        "Keras `predict_on_batch`",
        *seconds(act, partial(keras.predict_on_batch, OBSERVATION[None])),
    )

    live = ours.clone()
    live.get_params()[0].assign_add(
        tf.zeros((17, 64))
    )  # each action now reads the variables, updated or not
    yield Row(
        "one action with live variables",
        "SB3 `predict`",
        *seconds(partial(live.get_action, OBSERVATION), predict),
        faster=1,
    )

    sizes = {"lstm_hidden_size": 64, "net_arch": [], "enable_critic_lstm": False}
    recurrent, lstm = (
        RecurrentPPO("MlpLstmPolicy", Spaces(), policy_kwargs=sizes, device="cpu"),
        GaussianLSTMPolicy(ENV_SPEC, hidden_dim=64, state_include_action=False),
    )
    step = partial(
        recurrent.predict, OBSERVATION, recurrent.predict(OBSERVATION)[1], np.zeros(1, bool)
    )
    yield Row(
        "one action, LSTM",
        "sb3-contrib `RecurrentPPO.predict`",
        *seconds(partial(lstm.get_action, OBSERVATION), step),
        faster=10,
    )

    many = np.tile(OBSERVATION, (1024, 1))
    times = seconds(
        partial(ours.get_actions, many), partial(theirs.predict, many), rounds=7, at_least=0.5
    )
    yield Row("actions for 1,024 observations", "SB3 `predict`", *times, faster=1)

    times = seconds(
        partial(ours.set_param_values, ours.get_param_values()),
        partial(theirs.load_from_vector, theirs.parameters_to_vector()),
    )
    yield Row("`set_param_values`", "SB3 `load_from_vector`", *times, faster=15)

    with tempfile.TemporaryDirectory() as directory:
        files = str(Path(directory) / "ours"), str(Path(directory) / "theirs")
        netspec.save(ours, files[0])
        theirs.save(files[1])
        times = seconds(
            lambda: netspec.load(files[0]).get_action(OBSERVATION),
            lambda: type(theirs).load(files[1], "cpu").predict(OBSERVATION),
        )
        yield Row("reload and first action", "SB3 policy `load`", *times, faster=2)

        programs = [
            f"import netspec; netspec.load({files[0]!r}).get_action([0.0] * 17)",
            f"{WITHOUT_TENSORFLOW}\n"
            f"from stable_baselines3.ppo import MlpPolicy; MlpPolicy.load({files[1]!r}, 'cpu').predict([0.0] * 17)",
        ]
        work = "new process: import, load, first action"
        yield Row(
            work,
            "SB3",
            *seconds(*(partial(new_process, code) for code in programs), rounds=3),
            faster=10,
        )
        yield Row(work, "SB3", *map(peak_megabytes, programs), faster=4, unit="MB")
