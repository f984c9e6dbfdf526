"""stable-baselines3's models with weights that matter, its answers, and its zips rewritten."""

import copy
import io
import json
import warnings
import zipfile

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import netspec

VECTOR = spaces.Box(-3, 3, (5,))
TORQUES = spaces.Box(np.float32([-2, 0, -0.1]), np.float32([2, 5, 0.1]))
CHOICE = spaces.Discrete(4)
CHANNELS_LAST = spaces.Box(0, 255, (44, 52, 3), np.uint8)
CHANNELS_FIRST = spaces.Box(0, 255, (2, 52, 44), np.uint8)
_OFF_POLICY = ("SAC", "TQC", "TD3", "DDPG", "DQN", "QRDQN")


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def samples(space, count=6):
    space.seed(1)
    return [space.sample() for _ in range(count)]


def make(
    algorithm,
    observed=VECTOR,
    acted=CHOICE,
    policy="MlpPolicy",
    env=None,
    use_sde=False,
    **policy_kwargs,
):
    """Every tensor is moved, so that none is zero and no target equals its source."""
    cls = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    options = {"use_sde": True} if use_sde else {}
    if algorithm in _OFF_POLICY:
        options["buffer_size"] = 4
    elif algorithm != "ARS":
        options["n_steps"] = 128
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = cls(
            policy,
            env or Spaces(observed, acted),
            policy_kwargs=policy_kwargs,
            seed=0,
            device="cpu",
            **options,
        )
    with torch.no_grad():
        for tensor in model.policy.parameters():
            scale = 0.3 if tensor.ndim == 1 else tensor[0].numel() ** -0.5
            tensor += torch.randn_like(tensor) * scale
    return model


def normalized_env(observed, acted, **options):
    env = VecNormalize(DummyVecEnv([lambda: Spaces(copy.deepcopy(observed), acted)]), **options)
    env.reset()
    for _ in range(20):
        env.step([acted.sample()])
    env.training = False
    return env


def write(thing, path):
    """Saves a model or a `VecNormalize`, in a folder that may be new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    thing.save(path)
    return path


def saved(model, folder):
    return write(model, folder / "model.zip")


def load_quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return netspec.load_sb3(*args, **options)


def zipped(members, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def torch_bytes(value, legacy=False):
    content = io.BytesIO()
    torch.save(value, content, _use_new_zipfile_serialization=not legacy)
    return content.getvalue()


def rewrite(path, tensors=lambda x: x, data=lambda x: x, version=None, legacy=False):
    """Changes the state dict, the JSON or the version of a zip that the tests wrote."""
    members = members_of(path.read_bytes())
    state_dict = torch.load(io.BytesIO(members["policy.pth"]))
    members["policy.pth"] = torch_bytes(tensors(state_dict), legacy)
    members["data"] = json.dumps(data(json.loads(members["data"])))
    if version:
        members["_stable_baselines3_version"] = version
    path.write_bytes(zipped(members))
    return path
