"""The statistics of `VecNormalize` go into the models, through the wrappers that came after it."""

import copy
import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

import netspec
from netspec import LoadError
from tests.importers.sb3.cases import BOXES, CAMERA, CNN, FAR, LSTM, MULTI, PARTS, SMALL
from tests.importers.sb3.checks import check, close
from tests.importers.sb3_files import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    CHOICE,
    TORQUES,
    VECTOR,
    Spaces,
    make,
    normalized_env,
    rewrite,
    samples,
    saved,
    write,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")


PIXELS = spaces.Box(0, 255, (4, 5, 3), np.uint8)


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
        group = netspec.load_sb3(saved(model, tmp_path), group=True)
    check(model, models, samples(observed), env.normalize_obs)
    check(model, dict(group.items()), samples(observed), env.normalize_obs)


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


def test_statistics_of_another_model_are_refused(tmp_path):
    path = saved(make("PPO"), tmp_path)
    other = tmp_path / "other.pkl"
    for observed, message in [
        (TORQUES, r"shape \(3,\).*\(5,\)"),
        (
            spaces.Box(0, 1, (1,)),
            "no stack of those",
        ),  # five would have the size, but not the bounds
        (spaces.Dict({"a": VECTOR}), "the part 'a'"),
    ]:
        normalized_env(observed, CHOICE).save(other)
        with pytest.raises(LoadError, match=f"other.pkl.*{message}"):
            netspec.load_sb3(path, other)
    normalized_env(VECTOR, TORQUES).save(other)
    with pytest.raises(LoadError, match="another action space"):
        netspec.load_sb3(path, other)
    other.write_bytes(pickle.dumps({}))
    with pytest.raises(LoadError, match="not stable-baselines3's own VecNormalize"):
        netspec.load_sb3(path, other)


class Episodes(Spaces):
    """The same observations in each instance, and four steps to an episode."""

    def __init__(self, observed):
        super().__init__(copy.deepcopy(observed), TORQUES)
        self.observations = iter(samples(observed, 30))
        self.steps = 0

    def reset(self, seed=None, options=None):
        return next(self.observations), {}

    def step(self, action):
        self.steps += 1
        return next(self.observations), 0.0, self.steps % 4 == 0, False, {}


STACKED_PARTS = spaces.Dict({"z": FAR, "as is": VECTOR, "off": spaces.Box(0, 0, (1,))})


STACKS = {
    "vectors": (FAR, {}, {"clip_obs": 1.2}, None),
    "matrices": (spaces.Box(10, 30, (2, 3)), {}, {"clip_obs": np.array([0.5, 1, 2])}, None),
    "on the first axis": (spaces.Box(10, 30, (2, 3)), {}, {}, "first"),
    "images": (
        spaces.Box(0, 255, (1, 36, 40), np.uint8),
        CNN | {"normalize_images": False},
        {},
        "first",
    ),
    "parts": (STACKED_PARTS, MULTI, {"norm_obs_keys": ["z", "off"]}, None),
}


@pytest.mark.parametrize("case", STACKS)
def test_frames_stacked_after_it_give_sb3s_actions_from_an_episodes_first_step(case, tmp_path):
    observed, options, settings, order = STACKS[case]
    normalizer = normalized_env(observed, TORQUES, **settings)
    normalizer.save(tmp_path / "vecnormalize.pkl")
    normalizer.venv = DummyVecEnv([lambda: Episodes(observed)])
    theirs = VecFrameStack(normalizer, 3, order)
    raw = VecFrameStack(DummyVecEnv([lambda: Episodes(observed)]), 3, order)
    model = make("PPO", env=theirs, **options)
    models = netspec.load_sb3(saved(model, tmp_path))
    netspec.save(models["policy"], tmp_path / "policy")
    policy = netspec.load(tmp_path / "policy")
    if case == "vectors":
        netspec.export_onnx(policy.compile(), tmp_path / "policy.onnx")
    seen = theirs.reset()
    ours = raw.reset()
    for _ in range(7):
        actions = model.predict(seen, deterministic=True)[0]
        close(policy.env_action(policy.get_actions(ours, deterministic=True)[0]), actions)
        values = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0]).detach()
        close(models["value"].predict(policy.observation_space.flatten_n(ours)), values)
        if case == "vectors":
            session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
            close(session.run(["action"], {"observations": ours})[0], actions)
        seen = theirs.step(actions)[0]
        ours = raw.step(actions)[0]


def test_an_image_that_was_transposed_before_it_is_taken_as_the_environment_gives_it(tmp_path):
    env = VecNormalize(VecTransposeImage(DummyVecEnv([lambda: Spaces(CHANNELS_LAST, TORQUES)])))
    for _ in range(5):
        env.reset()
    env.save(tmp_path / "vecnormalize.pkl")
    model = make("PPO", env=env, normalize_images=False, **CNN)
    policy = netspec.load_sb3(saved(model, tmp_path))["policy"]
    [image] = samples(CHANNELS_LAST, 1)
    expected, _ = model.predict(env.normalize_obs(image.transpose(2, 0, 1)), deterministic=True)
    close(
        [policy.act(x, deterministic=True) for x in (image, image.transpose(2, 0, 1))],
        [expected] * 2,
    )


@pytest.mark.parametrize(
    ("observed", "seen"),
    [
        (PIXELS, PIXELS),  # before 1.7, the space stayed that of an image, and so was transposed
        (spaces.Box(-9, 0, (4, 5, 3)), spaces.Box(-9, 0, (3, 4, 5))),
        (
            spaces.Box(-9, 0, (3, 3, 3)),
            spaces.Box(-9, 0, (3, 3, 3)),
        ),  # only the last observation tells
    ],
)
def test_statistics_of_an_image_that_was_transposed_after_it_are_transposed_too(
    observed, seen, tmp_path
):
    env = normalized_env(observed, TORQUES)
    model = make("PPO", seen, TORQUES)
    env.save(tmp_path / "stats.pkl")
    model._last_obs = env.normalize_obs(env.old_obs).transpose(0, 3, 1, 2)
    policy = netspec.load_sb3(saved(model, tmp_path), tmp_path / "stats.pkl")["policy"]
    for image in samples(observed):
        expected, _ = model.predict(env.normalize_obs(image).transpose(2, 0, 1), deterministic=True)
        close(policy.act(image.transpose(2, 0, 1), deterministic=True), expected)


def test_the_first_her_joined_the_observation_and_the_goal_after_it(tmp_path):
    """Before 1.1, the zip had their joint Box, and the file had statistics of the Dict."""
    goals = spaces.Dict(achieved_goal=TORQUES, desired_goal=spaces.Box(1, 2, (3,)), observation=FAR)
    env = normalized_env(goals, TORQUES)
    model = make("SAC", spaces.Box(-np.inf, np.inf, (8,)), TORQUES, net_arch=[4])
    del env.norm_obs_keys
    write(env, tmp_path / "FetchReach-v1_1/FetchReach-v1/vecnormalize.pkl")
    env.norm_obs_keys = list(goals)
    her = {"goal_selection_strategy": 0, "model_class": "SAC"}
    path = rewrite(
        write(model, tmp_path / "FetchReach-v1_1/FetchReach-v1.zip"),
        data=lambda x: x | her,
        version="1.0",
    )
    policy, bare = (netspec.load_sb3(path, statistics)["policy"] for statistics in (None, False))
    for observation in samples(goals):
        seen = env.normalize_obs(observation)
        joined = np.concatenate([seen["observation"], seen["desired_goal"]])
        expected, _ = model.predict(joined, deterministic=True)
        close(
            [policy.act(observation, True), bare.act(seen, True), bare.act(joined, True)],
            [expected] * 3,
        )
    path = netspec.rl.rollout(
        Spaces(goals, TORQUES), policy.clone(env_spec=Spaces(goals, TORQUES)), 2
    )
    assert path["observations"].shape == (2, 8)
