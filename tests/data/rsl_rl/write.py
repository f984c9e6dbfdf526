"""Writes the checkpoints in this folder, each by the runner of the rsl_rl that its name starts with.

    pip install --no-deps --target VERSIONS/3.3.0 rsl-rl-lib==3.3.0    # and so on, for each version
    python write.py VERSIONS                                           # needs tensordict and GitPython

Beside each is what rsl_rl computes from it, for each model's key: `x` as [batch, time, features], its `y`, an actor's
`std`, and the normalizer's `next_mean`, `next_std` and `next_count` after it has also seen `x`. Version 1 is not on PyPI.
It has the layout of version 2 with no normalizers.
"""

import json
import subprocess
import sys
import types
from pathlib import Path

FOLDER = Path(__file__).parent
ROWS, STEPS, ACTIONS = 2, 3, 2
SIZES = {"policy": 3, "critic": 4, "teacher": 4}
GRU = {"rnn_type": "gru", "rnn_hidden_dim": 3, "rnn_num_layers": 2}
LSTM = GRU | {"rnn_type": "lstm"}
GAUSSIAN = {"class_name": "GaussianDistribution"}
DEPENDENT = {"class_name": "HeteroscedasticGaussianDistribution"}
SQUASHED = {"class_name": "SquashedGaussianDistribution", "action_range": ([-2, 0], [2, 5])}
RESIDUAL = {"class_name": "ResidualMLP", "hidden_dim": 3, "num_blocks": 2, "expansion": 2}


def joint(class_name, algorithm="PPO", normalize=True, **options):
    """A config of versions 1 to 3."""
    roles = ("actor", "critic") if algorithm == "PPO" else ("student", "teacher")
    for role in roles:
        options |= {f"{role}_hidden_dims": [4, 3], f"{role}_obs_normalization": normalize}
    return {
        "algorithm": {"class_name": algorithm},
        "policy": {"class_name": class_name, **options},
        "empirical_normalization": normalize,
        "obs_groups": {"policy": ["policy"], "critic": ["critic"], "teacher": ["teacher"]},
    }


def model(class_name="MLPModel", **options):
    return {"class_name": class_name, "hidden_dims": [4, 3], "obs_normalization": True, **options}


def split(algorithm="PPO", settings=None, **models):
    """A config of versions from 4 on."""
    groups = {role: [role if role in SIZES else "policy"] for role in models}
    return {"algorithm": {"class_name": algorithm, **(settings or {})}, "obs_groups": groups, **models}


def sac(actor, critic, **settings):
    small = {"replay_buffer_capacity": 100, "num_warmup_transitions": 4}
    return split("SAC", small | settings, actor=actor, critic=critic)


CASES = {
    "2.1.1-plain": joint("ActorCritic", normalize=False, activation="lrelu"),
    "2.1.1-lstm": joint("ActorCriticRecurrent", rnn_hidden_size=3, rnn_num_layers=2),
    "2.2.4-log_std": joint("ActorCritic", noise_std_type="log", activation="crelu"),
    "2.3.3-gru": joint("ActorCriticRecurrent", activation="selu", **GRU),
    "2.3.3-student": joint("StudentTeacherRecurrent", "Distillation", teacher_recurrent=True, **GRU),
    "3.0.1-gru": joint("ActorCriticRecurrent", activation="swish", **GRU),
    "3.3.0-dependent": joint("ActorCritic", state_dependent_std=True, activation="gelu"),
    "3.3.0-student": joint("StudentTeacherRecurrent", "Distillation", noise_std_type="log", **LSTM),
    "4.0.1-lstm": split(actor=model("RNNModel", stochastic=True, **LSTM), critic=model()),
    "4.0.1-student": split(
        "Distillation",
        student=model(stochastic=True, state_dependent_std=True, noise_std_type="log"),
        teacher=model(),
    ),
    "5.0.1-log_std": split(
        actor=model(distribution_cfg=GAUSSIAN | {"std_type": "log"}, activation="mish"),
        critic=model("RNNModel", activation="mish", **GRU),
    ),
    "5.5.2-dependent": split(
        actor=model("RNNModel", distribution_cfg=DEPENDENT | {"std_range": (0.2, 0.5)}, **GRU),
        critic=model(obs_normalization=False),
    ),
    "6.1.0-student": split(
        "Distillation",
        student=model(distribution_cfg=GAUSSIAN, activation="softplus"),
        teacher=model("RNNModel", distribution_cfg=GAUSSIAN, activation="softplus", **LSTM),
    ),
    "6.1.0-sac": sac(model(distribution_cfg=SQUASHED), model("QMLPModel"), critic_loss_type="mse"),
    "6.1.0-residual": sac(
        model(distribution_cfg=SQUASHED | {"action_range": (-3, 1)}, network_cfg=RESIDUAL),
        model("QMLPModel", network_cfg=RESIDUAL | {"num_blocks": 1}),
        num_bins=5,
        value_range=(-2, 7),
    ),
    "6.1.0-beta": split(actor=model(distribution_cfg={"class_name": "BetaDistribution"}), critic=model()),
    "6.1.0-cnn": split(
        actor=model("CNNModel", distribution_cfg=GAUSSIAN, cnn_cfg={"output_channels": [1], "kernel_size": 2}),
        critic=model(),
    )
    | {"obs_groups": {"actor": ["policy", "image"], "critic": ["critic"]}},
}


def write(name):
    import numpy as np
    import torch
    from rsl_rl import runners
    from tensordict import TensorDict

    torch.manual_seed(0)
    major = int(name[0])
    config = json.loads(json.dumps(CASES[name])) | {"num_steps_per_env": 4, "save_interval": 1}
    algorithm = config["algorithm"]["class_name"]
    steps = [
        TensorDict({key: torch.randn(ROWS, size) for key, size in SIZES.items()}, [ROWS])
        for _ in range(STEPS)
    ]
    first = steps[0].clone().set("image", torch.zeros(ROWS, 1, 3, 3))
    observed = first if major > 2 else (first["policy"], {"observations": dict(first)})
    env = types.SimpleNamespace(
        num_envs=ROWS, num_actions=ACTIONS, cfg={}, get_observations=lambda: observed
    )
    runner_name = {"SAC": "OffPolicyRunner", "Distillation": "DistillationRunner"}.get(algorithm, "")
    runner = getattr(runners, runner_name, runners.OnPolicyRunner)(env, config)
    runner.logger_type = "tensorboard"  # `learn` would set these
    if major > 2 and hasattr(runner, "logger"):
        runner.logger.logger_type = runner.logger.writer = None

    def networks():
        """For each key: the observation group, the normalizer, the function of a step, and the std."""
        alg = runner.alg
        if major > 3:
            if algorithm == "Distillation":
                found = {"policy": ("policy", alg.student), "teacher": ("teacher", alg.teacher)}
            elif algorithm == "PPO":
                found = {"policy": ("policy", alg.actor), "value": ("critic", alg.critic)}
            else:
                found = {"policy": ("policy", alg.actor), "qf0": ("critic", alg.critics[0])}
                found["qf1_target"] = ("critic", alg.target_critics[1])
            for key, (group, module) in found.items():

                def call(obs, module=module):
                    return module(obs)

                def std(obs, module=module):
                    module(obs, stochastic_output=True)
                    return module.output_std

                def q_value(obs, module=module):
                    return alg._expected_value(module(obs, obs["policy"][:, :ACTIONS].tanh()))

                is_random = getattr(module, "stochastic", module.distribution is not None)
                function = q_value if key.startswith("qf") else call
                yield key, group, module, module.obs_normalizer, function, std if is_random else None
            return
        module = getattr(alg, "policy", None) or alg.actor_critic
        roles = ("actor", "critic") if algorithm == "PPO" else ("student", "teacher")
        if major == 3:
            normalizers = [getattr(module, f"{role}_obs_normalizer") for role in roles]
        else:
            other = getattr(runner, "privileged_obs_normalizer", None) or runner.critic_obs_normalizer
            normalizers = [runner.obs_normalizer, other]

        def fed(method, group, normalizer):
            return method if major == 3 else lambda obs: method(normalizer(obs[group]))

        def std(obs):
            fed(module.act, "policy", normalizers[0])(obs)
            return module.action_std

        act = fed(module.act_inference, "policy", normalizers[0])
        yield "policy", "policy", module, normalizers[0], act, std
        key = "value" if algorithm == "PPO" else "teacher"
        evaluate = fed(module.evaluate, roles[1], normalizers[1])
        yield key, roles[1], module, normalizers[1], evaluate, None

    def episode(module, function):
        for part in module.modules():  # forget the last episode
            for attribute in {"hidden_state", "hidden_states"} & set(vars(part)):
                setattr(part, attribute, None)
        return torch.stack([function(obs) for obs in steps], 1)

    expected = {}
    with torch.no_grad():
        for key, group, module, normalizer, _, _ in networks():
            for tensor_name, tensor in module.state_dict().items():
                if tensor.is_floating_point() and "normalizer" not in tensor_name and "range" not in tensor_name:
                    is_positive = tensor_name.endswith(("std", "std_param", "running_var"))
                    tensor.uniform_(0.2 if is_positive else -1, 1)
            if key == "policy" and name == "3.3.0-dependent":  # its std must be positive
                module.actor[-2].bias[ACTIONS:] += 5
            if hasattr(normalizer, "update"):  # the first column hardly varies, so that eps matters
                scales = torch.linspace(0.02, 2, SIZES[group])
                normalizer.train().update(torch.randn(7, SIZES[group]) * scales + 0.3)
        for obs in steps:
            for group in SIZES:
                obs[group][:, 0] = 0.3 + 0.03 * obs[group][:, 0]
        runner.save(str(FOLDER / f"{name}.pt"))
        if name.endswith(("beta", "cnn")):  # these are refused
            return
        for key, group, module, normalizer, function, std in networks():
            module.eval()
            normalizer.eval()
            found = {"x": torch.stack([obs[group] for obs in steps], 1), "y": episode(module, function)}
            if std:
                found["std"] = episode(module, std)
            if hasattr(normalizer, "update"):
                normalizer.train().update(found["x"].flatten(0, 1))
                found |= {f"next_{x}": getattr(normalizer, x) for x in ("mean", "std", "count")}
            expected[key] = {x: np.round(y.double().numpy(), 7).tolist() for x, y in found.items()}
    (FOLDER / f"{name}.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    versions, *chosen = sys.argv[1:]
    if chosen:
        sys.path.insert(0, f"{versions}/{chosen[0]}")
        for name in CASES:
            if name.startswith(chosen[0]):
                write(name)
    else:  # a process can import only one version
        for version in sorted({name.split("-")[0] for name in CASES}):
            subprocess.run([sys.executable, __file__, versions, version], check=True)
