"""The algorithms, spaces and options that are imported. A case is the arguments of `make`."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from tests.importers.sb3_files import CHANNELS_FIRST, CHANNELS_LAST, CHOICE, TORQUES, VECTOR

SEVERAL = spaces.MultiDiscrete([3, 2, 4])
BITS = spaces.MultiBinary(3)
FAR = spaces.Box(10, 30, (5,))  # so far from 0 that its statistics matter


PARTS = spaces.Dict(
    [("z", spaces.Box(-9, 20, (2, 3))), ("input", spaces.Discrete(3)), ("b", BITS), ("m", SEVERAL)]
)


BOXES = spaces.Dict([("z", spaces.Box(10, 30, (2, 2))), ("a", VECTOR)])


DEPTH = spaces.Box(0, 255, (40, 50, 1), np.uint8)


CAMERA = spaces.Dict(
    [("speed", spaces.Box(10, 30, (2,))), ("left", CHANNELS_LAST), ("depth", DEPTH)]
)


SMALL = {"net_arch": [8, 6]}


CNN = {"policy": "CnnPolicy", "features_extractor_kwargs": {"features_dim": 8}}


MULTI = {"policy": "MultiInputPolicy", "features_extractor_kwargs": {"cnn_output_dim": 8}}


LSTM = {"policy": "MlpLstmPolicy", "lstm_hidden_size": 7}


ACTIVATIONS = (
    "Tanh ReLU ELU CELU GELU SiLU SELU Mish ReLU6 Sigmoid Softplus LeakyReLU Hardtanh Identity"
)


CASES = {
    **{name: (name, VECTOR, CHOICE, {}) for name in ("PPO", "DQN", "QRDQN", "ARS", "MaskablePPO")},
    **{
        f"{x} box": (x, VECTOR, TORQUES, {})
        for x in ("PPO", "A2C", "TRPO", "SAC", "TQC", "TD3", "DDPG", "ARS")
    },
    **{
        x: ("PPO", VECTOR, TORQUES, SMALL | {"activation_fn": getattr(nn, x)})
        for x in ACTIVATIONS.split()
    },
    **{  # these are no ordinary option of a dense layer, which matters to an MLP with two outputs
        f"SAC, {x}": ("SAC", VECTOR, TORQUES, SMALL | {"activation_fn": getattr(nn, x)})
        for x in ("LeakyReLU", "Hardtanh", "Identity")
    },
    "several choices": ("A2C", SEVERAL, SEVERAL, {}),
    "bits": ("PPO", spaces.MultiBinary([2, 3]), BITS, {}),
    "maskable bits": ("MaskablePPO", spaces.Discrete(5), BITS, {}),
    "matrices": ("PPO", spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-1, 1, (2, 2)), {}),
    "integer actions": ("PPO", VECTOR, spaces.Box(-5, 5, (2,), np.int32), {}),
    "no hidden layer": ("PPO", VECTOR, TORQUES, {"net_arch": []}),
    "no hidden layer, SAC": ("SAC", spaces.Box(-1, 1, (2, 3)), TORQUES, {"net_arch": []}),
    "pi and vf": (
        "PPO",
        VECTOR,
        CHOICE,
        {"net_arch": {"pi": [3] * 7, "vf": [9]}, "activation_fn": nn.LeakyReLU},
    ),
    "pi and qf": (
        "TQC",
        VECTOR,
        TORQUES,
        {"net_arch": {"pi": [4], "qf": [5, 6]}, "n_critics": 3, "n_quantiles": 4},
    ),
    "gSDE": ("PPO", VECTOR, TORQUES, {"use_sde": True}),
    "gSDE squashed": (
        "A2C",
        VECTOR,
        TORQUES,
        {"use_sde": True, "squash_output": True, "use_expln": True, "full_std": False},
    ),
    "gSDE on the observation": (
        "PPO",
        spaces.Box(-1, 1, (2, 3)),
        TORQUES,
        {"use_sde": True, "net_arch": []},
    ),
    "gSDE, SAC": ("SAC", VECTOR, TORQUES, SMALL | {"use_sde": True, "clip_mean": np.float32(0.3)}),
    "gSDE unclipped": ("TQC", VECTOR, TORQUES, SMALL | {"use_sde": True, "clip_mean": 0.0}),
    "linear": ("ARS", VECTOR, TORQUES, {"policy": "LinearPolicy"}),
    "linear squashed": (
        "ARS",
        VECTOR,
        TORQUES,
        {"policy": "LinearPolicy", "squash_output": True, "with_bias": True},
    ),
    "ARS unsquashed": ("ARS", VECTOR, TORQUES, {"squash_output": False, "with_bias": False}),
    "channels last": ("PPO", CHANNELS_LAST, CHOICE, CNN),
    "channels first": ("QRDQN", CHANNELS_FIRST, CHOICE, CNN | {"n_quantiles": 3}),
    "two CNNs": ("A2C", CHANNELS_LAST, TORQUES, CNN | {"share_features_extractor": False}),
    "a shared CNN": (
        "TD3",
        CHANNELS_LAST,
        TORQUES,
        CNN | SMALL | {"share_features_extractor": True},
    ),
    "unscaled pixels": (
        "DQN",
        spaces.Box(0, 1, (1, 40, 40)),
        CHOICE,
        CNN | {"normalize_images": False},
    ),
    "an MLP on pixels": ("PPO", spaces.Box(0, 255, (4, 5, 3), np.uint8), CHOICE, {}),
    "a CNN by its class": (
        "DQN",
        CHANNELS_LAST,
        CHOICE,
        CNN | {"policy": "MlpPolicy", "features_extractor_class": NatureCNN},
    ),
    "parts": ("PPO", PARTS, CHOICE, MULTI),
    "one part": ("DQN", spaces.Dict({"input": CHANNELS_LAST}), CHOICE, MULTI),
    "cameras": ("SAC", CAMERA, TORQUES, MULTI | SMALL),
    "LSTM": ("RecurrentPPO", VECTOR, CHOICE, LSTM | {"n_lstm_layers": 2}),
    "shared LSTM": (
        "RecurrentPPO",
        VECTOR,
        TORQUES,
        LSTM | {"shared_lstm": True, "enable_critic_lstm": False},
    ),
    "no critic LSTM": (
        "RecurrentPPO",
        VECTOR,
        BITS,
        LSTM | {"enable_critic_lstm": False, "lstm_kwargs": {"bias": False}},
    ),
    "LSTM, gSDE": ("RecurrentPPO", VECTOR, TORQUES, LSTM | {"use_sde": True}),
    "LSTM on cameras": (
        "RecurrentPPO",
        CAMERA,
        CHOICE,
        MULTI | LSTM | {"policy": "MultiInputLstmPolicy"},
    ),
}
