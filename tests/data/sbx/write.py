"""Writes the zips in this folder, and SBX's own outputs for each. It needs `sbx-rl`; 0.28 wrote them.

To keep them small, each zip has only the entries that describe the policy, and is compressed.
"""

import base64
import io
import json
import re
import zipfile
from pathlib import Path

import flax.linen as nn
import gymnasium as gym
import jax
import numpy as np
import sbx
from gymnasium import spaces

VECTOR = spaces.Box(-3, 3, (5,))
TORQUES = spaces.Box(np.float32([-2, 0, -0.1]), np.float32([2, 5, 0.1]))
CHOICE = spaces.Discrete(4)
PICTURE = spaces.Box(0, 255, (36, 44, 1), np.uint8)
SMALL = {"net_arch": [4, 3]}
CASES = {
    "ppo": (sbx.PPO, "MlpPolicy", VECTOR, TORQUES, SMALL),
    "ppo_choices": (
        sbx.PPO,
        "MlpPolicy",
        spaces.Discrete(5, start=2),
        spaces.MultiDiscrete([3, 2]),
        SMALL | {"activation_fn": nn.gelu},
    ),
    "dqn_cnn": (sbx.DQN, "CnnPolicy", PICTURE, CHOICE, {"net_arch": [4]}),
    "sac": (sbx.SAC, "MlpPolicy", VECTOR, TORQUES, SMALL | {"layer_norm": True, "activation_fn": nn.leaky_relu}),
    "tqc_simba": (sbx.TQC, "SimbaPolicy", VECTOR, TORQUES, {"net_arch": [3, 3], "n_quantiles": 3}),
    "td3": (sbx.TD3, "MlpPolicy", VECTOR, TORQUES, SMALL),
    "crossq": (sbx.CrossQ, "MlpPolicy", VECTOR, TORQUES, SMALL | {"n_critics": 2}),
}
KEPT = ("policy_class", "policy_kwargs", "observation_space", "action_space", "policy")
RAW_ACTIONS = np.full((3, 3), 0.5, np.float32)
rng = np.random.default_rng(0)


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space


def moved(array):
    """So that no bias is zero and no target equals its source. A large kernel becomes sparse, and so compresses."""
    if np.asarray(array).dtype.kind != "f":
        return array
    if array.size > 500:
        return jax.numpy.float32(rng.choice([-0.25, 0, 0.25], array.shape, p=[0.01, 0.98, 0.01]))
    return array + np.float32(rng.uniform(-0.3, 0.4, array.shape))


def move_parameters(policy):
    for name in [name for name in vars(policy) if name.endswith("_state")]:
        state = getattr(policy, name)
        trees = [tree for tree in ("params", "target_params", "batch_stats") if hasattr(state, tree)]
        setattr(policy, name, state.replace(**{tree: jax.tree.map(moved, getattr(state, tree)) for tree in trees}))


def other_outputs(model, rows):
    policy = model.policy
    if isinstance(model, sbx.PPO):
        return {"value": policy.vf.apply(policy.vf_state.params, rows)}
    if isinstance(model, sbx.DQN):
        return {"policy_target": policy.qf.apply(policy.qf_state.target_params, rows)}
    if isinstance(model, sbx.CrossQ):
        variables = {"params": policy.qf_state.params, "batch_stats": policy.qf_state.batch_stats}
        return {"qf1": policy.qf.apply(variables, rows, RAW_ACTIONS)[1]}
    if isinstance(model, sbx.TD3):
        return {"qf1_target": policy.qf.apply(policy.qf_state.target_params, rows, RAW_ACTIONS)[1]}
    std = policy.actor.apply(policy.actor_state.params, rows).distribution.stddev()
    if isinstance(model, sbx.TQC):
        return {"std": std, "qf1": policy.qf.apply(policy.qf2_state.params, rows, RAW_ACTIONS)}
    return {"std": std, "qf1": policy.qf.apply(policy.qf_state.params, rows, RAW_ACTIONS)[1]}


def without_paths(entry):
    """cloudpickle records where each library was installed. Text of the same length keeps the pickle whole."""
    if ":serialized:" not in entry:
        return entry
    content = base64.b64decode(entry[":serialized:"])
    content = re.sub(rb"(/[\w.-]+)+(?=/(jax|flax|optax)/)", lambda found: b"." * len(found[0]), content)
    return {":serialized:": base64.b64encode(content).decode()}


def save(model, path):
    model.save(whole := io.BytesIO())
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as target:
        data = json.loads(source.read("data"))
        target.writestr("data", json.dumps({key: without_paths(data[key]) for key in KEPT}))
        target.writestr("_stable_baselines3_version", source.read("_stable_baselines3_version"))


for name, (algorithm, policy, observed, acted, options) in CASES.items():
    small_buffer = {} if algorithm is sbx.PPO else {"buffer_size": 4}
    model = algorithm(policy, Spaces(observed, acted), policy_kwargs=options, seed=0, **small_buffer)
    move_parameters(model.policy)
    save(model, Path(__file__).with_name(f"{name}.zip"))
    observed.seed(0)
    observations = np.array([observed.sample() for _ in range(3)])
    np.savez_compressed(
        Path(__file__).with_name(f"{name}.npz"),
        observations=observations,
        actions=model.predict(observations, deterministic=True)[0],
        **other_outputs(model, model.policy.prepare_obs(observations)[0]),
    )
