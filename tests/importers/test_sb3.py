"""Imported models against the installed stable-baselines3."""

import base64
import pickle
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

import netspec
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close, assert_equal, run_python
from tests.importers.sb3_files import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    CHOICE,
    TORQUES,
    VECTOR,
    Spaces,
    load_quietly,
    make,
    normalized_env,
    rewrite,
    samples,
    saved,
)

SEVERAL, BITS = spaces.MultiDiscrete([3, 2, 4]), spaces.MultiBinary(3)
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
        x: ("SAC", VECTOR, TORQUES, SMALL | {"activation_fn": getattr(nn, x)})
        for x in ACTIVATIONS.split()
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


def stacked(observations):
    if isinstance(observations[0], dict):
        return {key: np.stack([x[key] for x in observations]) for key in observations[0]}
    return np.stack(observations)


def close(found, expected):
    np.testing.assert_allclose(
        found, np.asarray(expected).reshape(np.shape(found)), rtol=1e-4, atol=1e-4
    )


@torch.no_grad()
def check(model, models, observations, normalize=lambda x: x):
    """Actions, the distribution and every critic. The observations are one episode."""
    theirs, policy, state = model.policy, models["policy"], None
    for observation in observations:
        action, state = theirs.predict(normalize(observation), state, deterministic=True)
        ours = policy.act(observation, deterministic=True)
        assert np.shape(ours) == action.shape
        close(ours, action)
    tensors, flat = (
        theirs.obs_to_tensor(normalize(stacked(observations)))[0],
        policy.observation_space.flatten_n(observations),
    )
    if hasattr(theirs, "value_net"):
        check_actor_critic(theirs, models, tensors, flat)
    elif hasattr(theirs, "actor"):
        check_off_policy(theirs, models, tensors, flat)
    for key, name in (("policy", ""), ("policy_target", "_target")):
        if hasattr(theirs, "q_net"):
            close(models[key].get_qvals(flat), getattr(theirs, f"q_net{name}")(tensors))
        if hasattr(theirs, "quantile_net"):
            close(
                models[key].get_quantiles(flat),
                getattr(theirs, f"quantile_net{name}")(tensors).swapaxes(1, 2).contiguous(),
            )


def check_actor_critic(theirs, models, tensors, flat):
    policy, value = models["policy"], models["value"]
    if policy.recurrent:
        zeros = (torch.zeros(theirs.lstm_hidden_state_shape),) * 2
        actions, values, likelihoods, _ = theirs(
            tensors, RNNStates(zeros, zeros), torch.zeros(len(flat))
        )
        info = {key: x[0] for key, x in policy.dist_info(flat[None]).items()}
    else:
        (actions, values, likelihoods), info = theirs(tensors), policy.dist_info(flat)
    close(value.predict(flat[None] if value.recurrent else flat), values)
    if theirs.squash_output:  # SB3 adds 1e-6 to the slope of tanh, so its likelihoods are not exact
        normal = theirs.get_distribution(tensors).distribution
        close([info["mean"], info["log_std"]], np.array([normal.mean, normal.stddev.log()]))
    else:
        close(policy.distribution.log_likelihood(actions.numpy(), info), likelihoods)


def check_off_policy(theirs, models, tensors, flat):
    actions = theirs.actor(tensors)
    if hasattr(theirs, "actor_target"):
        close(models["policy_target"].dist_info(flat)["action"], theirs.actor_target(tensors))
    else:
        normal, info = theirs.actor.action_dist.distribution, models["policy"].dist_info(flat)
        close([info["mean"], info["log_std"]], np.array([normal.mean, normal.stddev.log()]))
    for suffix in ("", "_target"):
        values = getattr(theirs, f"critic{suffix}")(tensors, actions)
        for i, expected in enumerate(values if isinstance(values, tuple) else values.unbind(1)):
            critic = models[f"qf{i}{suffix}"]
            close(
                (critic.get_quantiles if critic.num_quantiles else critic.get_qval)(
                    flat, actions.numpy()
                ),
                expected,
            )


@pytest.mark.parametrize("case", CASES)
def test_an_import_computes_what_sb3_does_and_so_does_its_saved_file(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    model = make(algorithm, observed, acted, **options)
    models = load_quietly(saved(model, tmp_path), action_mask=False)
    for key, part in models.items():
        netspec.save(part, tmp_path / key)
        assert netspec.from_yaml(part.to_yaml()).to_spec() == part.to_spec()
    check(model, models, samples(observed))
    check(model, {key: netspec.load(tmp_path / key) for key in models}, samples(observed))


@pytest.mark.parametrize(
    "case", ["PPO", "QRDQN", "SAC box", "gSDE, SAC", "channels last", "parts", "LSTM", "linear"]
)
def test_an_import_compiles_and_exports(case, tmp_path):
    import onnxruntime

    algorithm, observed, acted, options = CASES[case]
    model = make(algorithm, observed, acted, **options)
    models = load_quietly(saved(model, tmp_path))
    policy, [observation] = models["policy"], samples(observed, 1)
    netspec.export_c(policy, tmp_path / "policy.h")
    netspec.export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    space, feeds = policy.observation_space, {}
    stored = space.unflatten(space.flatten(observation))
    for x in session.get_inputs():
        value = (
            np.zeros(x.shape[1:])
            if x.name == "state"
            else stored
            if x.name == "observations"
            else stored[x.name]
        )
        feeds[x.name] = np.array([value], np.float32 if "float" in x.type else np.int64)
    close(session.run(["action"], feeds)[0], model.predict(observation, deterministic=True)[0])
    check(model, models | {"policy": policy.compile()}, samples(observed))


@pytest.mark.parametrize("case", ["PPO box", "gSDE", "SAC box"])
def test_an_import_trains_further(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    models = load_quietly(saved(make(algorithm, observed, acted, **options), tmp_path))
    policy, xs, actions = (
        models["policy"],
        np.stack(samples(observed)),
        np.full((6, 3), 0.5, np.float32),
    )

    def loss(params, batch):
        info = policy.dist_info_sym(batch["xs"], params=params)
        return -netspec.ops.mean(policy.distribution.log_likelihood_sym(batch["actions"], info))

    before, optimizer = policy.get_param_dict(trainable=True), FirstOrderOptimizer(max_epochs=5)
    optimizer.update_opt(loss, policy)
    result = optimizer.optimize({"xs": xs, "actions": actions})
    assert result.loss_after < result.loss_before
    assert all((policy.get_param_dict()[name] != x).any() for name, x in before.items())
    if "value" in models:
        assert models["value"].fit(xs, np.arange(6)).loss_after < 0.01


NORMALIZED = {
    "a vector": ("PPO", spaces.Box(10, 30, (2, 3)), CHOICE, {}, {"clip_obs": 1.2, "epsilon": 0.5}),
    "no clip": ("SAC", VECTOR, TORQUES, SMALL, {"clip_obs": np.inf}),
    "rewards only": ("DQN", VECTOR, CHOICE, {}, {"norm_obs": False}),
    "every part": ("TQC", BOXES, TORQUES, MULTI | SMALL, {"clip_obs": 1.2}),
    "some parts": (
        "PPO",
        PARTS,
        TORQUES,
        MULTI,
        {"norm_obs_keys": ["z"], "clip_obs": 0.5, "epsilon": 0.5},
    ),
    "all but the cameras": ("DQN", CAMERA, CHOICE, MULTI, {"norm_obs_keys": ["speed"]}),
    "a clip for each entry": (
        "PPO",
        VECTOR,
        TORQUES,
        {},
        {"clip_obs": np.array([0.1, 1, np.inf, 0.5, 0])},
    ),
    "a clip for each column": (
        "SAC",
        spaces.Box(10, 30, (3, 2)),
        TORQUES,
        SMALL,
        {"clip_obs": np.float32([0.3, 1])},
    ),
    "an image": ("PPO", CHANNELS_FIRST, CHOICE, CNN | {"normalize_images": False}, {}),
    "a recurrent critic": ("RecurrentPPO", VECTOR, CHOICE, LSTM, {}),
}


@pytest.mark.parametrize("case", NORMALIZED)
def test_vecnormalize_goes_into_every_model(case, tmp_path):
    algorithm, observed, acted, options, settings = NORMALIZED[case]
    env = normalized_env(observed, acted, **settings)
    model = make(algorithm, env=env, **options)
    env.save(tmp_path / "vecnormalize.pkl")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        models = netspec.load_sb3(saved(model, tmp_path))
    check(model, models, samples(observed), env.normalize_obs)


def test_an_imported_normalizer_goes_on_as_vecnormalize_would(tmp_path):
    env = normalized_env(VECTOR, CHOICE)
    env.save(tmp_path / "stats.pkl")
    model = make("PPO", env=env)
    policy = netspec.load_sb3(saved(model, tmp_path), tmp_path / "stats.pkl")["policy"]
    policy.update_normalizer(more := 2 + np.stack(samples(VECTOR)))
    env.obs_rms.update(more)
    values = policy.get_param_dict()
    close(
        [values["normalizer/mean"], values["normalizer/std"] ** 2],
        [env.obs_rms.mean, env.obs_rms.var],
    )


@pytest.mark.parametrize(
    ("observed", "acted", "options"),
    [
        (VECTOR, CHOICE, {}),
        (spaces.Discrete(4), SEVERAL, {}),
        (PARTS, BITS, MULTI),
        (CHANNELS_LAST, CHOICE, CNN),
    ],
)
@torch.no_grad()
def test_a_mask_is_a_part_of_the_observation(observed, acted, options, tmp_path):
    model, rng = make("MaskablePPO", observed, acted, **options), np.random.default_rng(0)
    models = netspec.load_sb3(saved(model, tmp_path))
    policy, counts = (
        models["policy"],
        [4] if acted is CHOICE else [2] * 3 if acted is BITS else [3, 2, 4],
    )
    for observation in samples(observed):
        mask = np.concatenate([rng.permutation(n) < rng.integers(1, n + 1) for n in counts])
        ours = {"action_mask": mask} | (
            observation if observed is PARTS else {"observation": observation}
        )
        tensors = model.policy.obs_to_tensor(observation)[0]
        action, info = policy.get_action(ours, deterministic=True)
        assert_equal(action, model.predict(observation, deterministic=True, action_masks=mask)[0])
        theirs = model.policy.get_distribution(tensors, mask)
        close(
            info["prob"],
            torch.cat(
                [x.probs for x in getattr(theirs, "distributions", None) or [theirs.distribution]],
                1,
            ),
        )
        close(
            models["value"].predict(policy.observation_space.flatten_n([ours])),
            model.policy.predict_values(tensors),
        )


def test_an_image_policy_takes_both_orders_and_keeps_its_own_in_a_clone(tmp_path):
    observed = spaces.Box(0, 255, (4, 5, 3), np.uint8)
    policy = netspec.load_sb3(saved(make("PPO", observed), tmp_path))["policy"]
    images = np.stack(samples(observed))
    expected = policy.get_actions(images.transpose(0, 3, 1, 2), True)
    for copy in (
        policy,
        pickle.loads(pickle.dumps(policy)),
        policy.clone(env_spec=Spaces(observed, CHOICE)),
    ):
        assert_equal(copy.get_actions(list(images), True), expected)
    with pytest.raises(netspec.NetspecError, match=r"expected shape \(3, 4, 5\)"):
        policy.act(images[0].transpose(1, 0, 2))


def test_choices_count_from_zero_as_in_sb3(tmp_path):
    model = make("PPO", VECTOR, spaces.Discrete(3, start=-1))
    with pytest.warns(UserWarning, match="ignores their start"):
        models = netspec.load_sb3(saved(model, tmp_path))
    check(model, models, samples(VECTOR))


def test_ars_takes_its_best_choice_without_being_asked_to(tmp_path):
    model, xs = make("ARS"), samples(VECTOR, 30)
    policy = netspec.load_sb3(saved(model, tmp_path))["policy"]
    assert [policy.act(x) for x in xs] == [model.predict(x)[0] for x in xs]


def test_gsde_warns_of_what_differs(tmp_path):
    with pytest.warns(UserWarning, match="gSDE.*fresh noise"):
        netspec.load_sb3(saved(make("PPO", VECTOR, TORQUES, use_sde=True), tmp_path))


def renamed(*pairs):
    def rename(tensors):
        for old, new in pairs:
            tensors = {key.replace(old, new): x for key, x in tensors.items()}
        return tensors

    return rename


def test_layers_that_were_shared_run_before_each_branch(tmp_path):
    model = make("PPO", VECTOR, TORQUES, net_arch={"pi": [8, 7, 6], "vf": [8, 7]})
    extractor = model.policy.mlp_extractor
    extractor.value_net.load_state_dict(extractor.policy_net[:4].state_dict())

    def share(tensors):
        tensors = {key: x for key, x in tensors.items() if "mlp_extractor.value_net" not in key}
        return renamed(
            ("policy_net.0", "shared_net.0"), ("policy_net.2", "shared_net.2"), ("net.4", "net.0")
        )(tensors)

    check(
        model,
        netspec.load_sb3(rewrite(saved(model, tmp_path), share, version="1.6.2")),
        samples(VECTOR),
    )


def test_the_first_releases_names_and_formats_are_read(tmp_path):
    """Two critics by other names, an extractor of the policy's own, gym's spaces and PyTorch's legacy file."""
    model = make("SAC", CHANNELS_FIRST, TORQUES, **CNN, **SMALL, share_features_extractor=True)

    def older(tensors):
        tensors |= {
            key.removeprefix("actor."): x
            for key, x in tensors.items()
            if key.startswith("actor.features")
        }
        return renamed(("qf0", "q1_net"), ("qf1", "q2_net"))(tensors)

    def as_gym(data):
        for key in ("observation_space", "action_space"):
            content = pickle.dumps(getattr(model, key), protocol=0).replace(b"gymnasium.", b"gym.")
            data[key][":serialized:"] = base64.b64encode(
                content.replace(b"_shape", b"shape")
            ).decode()
        return data

    path = rewrite(saved(model, tmp_path), older, as_gym, "0.7.0", legacy=True)
    check(model, netspec.load_sb3(path), samples(CHANNELS_FIRST))


def test_an_old_nature_cnn_ends_in_fewer_filters(tmp_path):
    model = make("DQN", CHANNELS_FIRST, policy="CnnPolicy")
    for net in (model.q_net, model.q_net_target):
        extractor = net.features_extractor
        extractor.cnn[4] = nn.Conv2d(64, 32, 3)
        extractor.linear[0] = nn.Linear(extractor.linear[0].in_features // 2, 512)
    check(model, netspec.load_sb3(saved(model, tmp_path)), samples(CHANNELS_FIRST))


@pytest.mark.parametrize("sizes", [[], [5]])
def test_old_gsde_had_layers_of_its_own(sizes, tmp_path):
    model = make("PPO", VECTOR, TORQUES, use_sde=True, net_arch=[5])
    model.policy.sde_features_extractor = own = nn.Sequential(
        *([nn.Linear(5, 5), nn.Tanh()] if sizes else [])
    )
    model.policy_kwargs["sde_net_arch"] = sizes
    policy, xs = (
        load_quietly(rewrite(saved(model, tmp_path), version="1.2.0"))["policy"],
        np.stack(samples(VECTOR)),
    )
    with torch.no_grad():
        variance = own(torch.from_numpy(xs)) ** 2 @ model.policy.log_std.exp() ** 2
    assert_close(np.exp(2 * policy.dist_info(xs)["log_std"]), variance.numpy() + 1e-6)
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


def test_a_mean_that_is_clipped_at_infinity_is_not(tmp_path):
    model = make("SAC", VECTOR, TORQUES, use_sde=True, clip_mean=np.inf)
    policy, xs = (
        load_quietly(saved(model, tmp_path).with_suffix(""))["policy"],
        np.stack(samples(VECTOR)),
    )
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


def test_a_compiled_critic_sees_new_values_and_its_copy_is_plain(tmp_path):
    critic = netspec.load_sb3(saved(make("DQN"), tmp_path))["policy"].compile()
    xs = np.stack(samples(VECTOR, 8))
    critic.set_param_values(-critic.get_param_values())
    expected = critic.get_qvals(xs).argmax(1)
    assert_close([critic.get_actions(xs), np.array([critic.act(x) for x in xs])], [expected] * 2)
    assert_close(pickle.loads(pickle.dumps(critic)).get_actions(xs), expected)
    with pytest.raises(netspec.NetspecError, match="NaN"):
        critic.act(np.full(5, np.nan))


def test_importing_and_acting_need_only_numpy(tmp_path):
    env = normalized_env(VECTOR, TORQUES)
    env.save(tmp_path / "stats.pkl")
    paths = [
        saved(make(name, env=env), tmp_path).rename(tmp_path / f"{name}.zip")
        for name in ("PPO", "SAC")
    ]
    code = """
        import sys
        absent = "torch tensorflow stable_baselines3 gymnasium cloudpickle yaml pydantic scipy rich threadpoolctl"
        sys.modules |= dict.fromkeys(absent.split())
        import netspec
        print(*(netspec.load_sb3(path, sys.argv[1])["policy"].act([0.0] * 5).shape for path in sys.argv[2:]))
    """
    assert run_python(code, tmp_path / "stats.pkl", *paths).strip() == "(3,) (3,)"
