"""Which `VecNormalize` file an import takes, and the wrappers that may have come after it."""

import copy

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

import netspec
from netspec import LoadError
from tests.importers.sb3_files import (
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
)
from tests.importers.test_sb3 import CNN, MULTI, check, close

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")

FAR = spaces.Box(10, 30, (5,))
PIXELS = spaces.Box(0, 255, (4, 5, 3), np.uint8)


def stepped(model):
    """A few steps in its environment, as training leaves their traces in the zip. No weight changes."""
    model.learn(3, callback=lambda *_: model.num_timesteps < 3)
    return model


@pytest.fixture(scope="module")
def normalized():
    env = normalized_env(FAR, TORQUES)
    return env, {name: stepped(make(name, env=env, net_arch=[4])) for name in ("PPO", "TD3")}


@pytest.fixture(scope="module")
def plain():
    return {name: stepped(make(name, FAR, TORQUES, net_arch=[4])) for name in ("PPO", "TD3")}


def write(thing, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    thing.save(path)
    return path


def another_env(observed=FAR):
    env = normalized_env(observed, TORQUES)
    env.obs_rms.mean += 7
    return env


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
@pytest.mark.parametrize(
    ("model", "statistics", "others"),
    [
        ("Env-v1_1/Env-v1.zip", "Env-v1_1/Env-v1/vecnormalize.pkl", "Env-v1_1/vec_normalize.pkl"),
        (
            "Env-v1_1/best_model.zip",
            "Env-v1_1/Env-v1/vecnormalize.pkl",
            "Env-v1_1/old/vecnormalize.pkl",
        ),
        (
            "Env-v1_12/rl_model_50_steps.zip",
            "Env-v1_12/Env-v1/vecnormalize.pkl",
            "Env-v1_1/Env-v1/vecnormalize.pkl",
        ),
        ("renamed/best_model.zip", "renamed/Env-v1/vecnormalize.pkl", "vecnormalize.pkl"),
        ("hub/ppo-Env.zip", "hub/vec_normalize.pkl", "hub/another_vecnormalize.pkl"),
        ("a[1].zip", "a[1]_vecnormalize.pkl", "a1_vecnormalize.pkl"),
        (
            "run_2_500_steps.zip",
            "run_2_vecnormalize_500_steps.pkl",
            "run_2_vecnormalize_1500_steps.pkl",
        ),
    ],
)
def test_the_file_beside_a_zip_is_used(algorithm, model, statistics, others, normalized, tmp_path):
    env, models = normalized
    write(env, tmp_path / statistics)
    write(another_env(), tmp_path / others)
    path = write(models[algorithm], tmp_path / model)
    check(models[algorithm], netspec.load_sb3(path), samples(FAR), env.normalize_obs)


def test_each_checkpoint_of_the_callback_gets_its_own_statistics(tmp_path):
    env = normalized_env(FAR, TORQUES)
    env.training = True
    model = make("TD3", env=env, net_arch=[4]).learn(
        4, CheckpointCallback(2, tmp_path, save_vecnormalize=True)
    )
    for steps in (2, 4):
        then = VecNormalize.load(tmp_path / f"rl_model_vecnormalize_{steps}_steps.pkl", env.venv)
        check(
            model,
            netspec.load_sb3(tmp_path / f"rl_model_{steps}_steps"),
            samples(FAR),
            then.normalize_obs,
        )


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
def test_a_zip_that_needs_a_file_is_refused_without_it_unless_the_wrapper_is_kept(
    algorithm, normalized, tmp_path
):
    model = normalized[1][algorithm]
    write(another_env(TORQUES), tmp_path / "vecnormalize.pkl")
    with pytest.raises(LoadError, match="trained under VecNormalize.*vecnormalize=False"):
        netspec.load_sb3(path := saved(model, tmp_path))
    write(normalized[0], tmp_path / "model_vecnormalize.pkl")
    check(model, netspec.load_sb3(path, vecnormalize=False), samples(VECTOR))


def test_an_off_policy_zip_shows_the_wrapper_by_its_dtypes_too(tmp_path):
    model = stepped(
        make("DQN", env=normalized_env(spaces.Box(-np.inf, np.inf, (3,), np.float64), CHOICE))
    )
    with pytest.raises(LoadError, match="trained under VecNormalize"):
        netspec.load_sb3(saved(model, tmp_path))


def test_another_models_file_is_never_used(normalized, plain, tmp_path):
    paths = {name: write(model, tmp_path / f"{name}.zip") for name, model in plain.items()}
    write(another_env(TORQUES), tmp_path / "vec_normalize.pkl")
    check(plain["TD3"], netspec.load_sb3(paths["TD3"]), samples(FAR))
    write(another_env(), tmp_path / "vec_normalize.pkl")
    check(plain["PPO"], netspec.load_sb3(paths["PPO"]), samples(FAR))
    for path in (paths["TD3"], write(normalized[1]["PPO"], tmp_path / "normalized.zip")):
        with pytest.raises(LoadError, match="nothing says whether.*vec_normalize.pkl"):
            netspec.load_sb3(path)
    write(another_env(), tmp_path / "PPO_vecnormalize.pkl")
    with pytest.raises(LoadError, match="trained without VecNormalize, yet"):
        netspec.load_sb3(paths["PPO"])
    write(another_env(), tmp_path / "vecnormalize_PPO.pkl")
    with pytest.raises(LoadError, match="several VecNormalize files"):
        netspec.load_sb3(paths["PPO"])


def test_the_last_observation_tells_whose_a_shared_file_is(normalized, plain, tmp_path):
    env, models = normalized
    write(plain["TD3"], tmp_path / "plain.zip")
    write(env, tmp_path / "vec_normalize.pkl")
    check(
        models["TD3"],
        netspec.load_sb3(saved(models["TD3"], tmp_path)),
        samples(FAR),
        env.normalize_obs,
    )


def test_a_damaged_file_beside_a_zip_is_not_passed_over(normalized, tmp_path):
    (tmp_path / "model_vecnormalize.pkl").touch()
    with pytest.raises(LoadError, match="model_vecnormalize.pkl: it is truncated"):
        netspec.load_sb3(saved(normalized[1]["PPO"], tmp_path))


class Episodes(Spaces):
    """The same observations in each instance, and four steps to an episode."""

    def __init__(self, observed):
        super().__init__(copy.deepcopy(observed), TORQUES)
        self.observations, self.steps = iter(samples(observed, 30)), 0

    def reset(self, seed=None, options=None):
        return next(self.observations), {}

    def step(self, action):
        self.steps += 1
        return next(self.observations), 0.0, self.steps % 4 == 0, False, {}


PARTS = spaces.Dict({"z": FAR, "as is": VECTOR, "off": spaces.Box(0, 0, (1,))})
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
    "parts": (PARTS, MULTI, {"norm_obs_keys": ["z", "off"]}, None),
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
    seen, ours = theirs.reset(), raw.reset()
    for _ in range(7):
        actions = model.predict(seen, deterministic=True)[0]
        close(policy.env_action(policy.get_actions(ours, deterministic=True)[0]), actions)
        values = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0]).detach()
        close(models["value"].predict(policy.observation_space.flatten_n(ours)), values)
        if case == "vectors":
            session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
            close(session.run(["action"], {"observations": ours})[0], actions)
        seen, ours = theirs.step(actions)[0], raw.step(actions)[0]


def test_an_image_that_was_transposed_before_it_is_taken_as_the_environment_gives_it(tmp_path):
    env = VecNormalize(VecTransposeImage(DummyVecEnv([lambda: Spaces(CHANNELS_LAST, TORQUES)])))
    for _ in range(5):
        env.reset()
    env.save(tmp_path / "vecnormalize.pkl")
    model = make("PPO", env=env, normalize_images=False, **CNN)
    policy, [image] = netspec.load_sb3(saved(model, tmp_path))["policy"], samples(CHANNELS_LAST, 1)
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
    env, model = normalized_env(observed, TORQUES), make("PPO", seen, TORQUES)
    env.save(tmp_path / "stats.pkl")
    model._last_obs = env.normalize_obs(env.old_obs).transpose(0, 3, 1, 2)
    policy = netspec.load_sb3(saved(model, tmp_path), tmp_path / "stats.pkl")["policy"]
    for image in samples(observed):
        expected, _ = model.predict(env.normalize_obs(image).transpose(2, 0, 1), deterministic=True)
        close(policy.act(image.transpose(2, 0, 1), deterministic=True), expected)


def test_the_first_her_joined_the_observation_and_the_goal_after_it(tmp_path):
    """Before 1.1, the zip had their joint Box, and the file had statistics of the Dict."""
    goals = spaces.Dict(achieved_goal=TORQUES, desired_goal=spaces.Box(1, 2, (3,)), observation=FAR)
    env, model = (
        normalized_env(goals, TORQUES),
        make("SAC", spaces.Box(-np.inf, np.inf, (8,)), TORQUES, net_arch=[4]),
    )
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


def test_a_zip_that_was_loaded_and_saved_again_still_needs_its_statistics(normalized, tmp_path):
    env, models = normalized
    again = type(models["PPO"]).load(write(models["PPO"], tmp_path / "first/model.zip"), env=env)
    with pytest.raises(LoadError, match="trained under VecNormalize"):
        netspec.load_sb3(write(again, tmp_path / "second/model.zip"))


def test_a_link_leads_to_the_statistics_beside_its_target(normalized, tmp_path):
    env, models = normalized
    write(env, tmp_path / "run/model_vecnormalize.pkl")
    link = tmp_path / "latest.zip"
    link.symlink_to(write(models["TD3"], tmp_path / "run/model.zip"))
    check(models["TD3"], netspec.load_sb3(link), samples(FAR), env.normalize_obs)


def test_a_file_that_normalized_only_rewards_is_no_doubt(plain, tmp_path):
    write(VecNormalize(plain["TD3"].get_env(), norm_obs=False), tmp_path / "vecnormalize.pkl")
    check(plain["TD3"], netspec.load_sb3(write(plain["TD3"], tmp_path / "model.zip")), samples(FAR))
