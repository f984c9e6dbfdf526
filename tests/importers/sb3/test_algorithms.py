"""Imported models against the installed stable-baselines3."""

import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import netspec
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close, assert_equal, run_python
from tests.importers.sb3.cases import BITS, CASES, CNN, MULTI, PARTS, SEVERAL
from tests.importers.sb3.checks import check, close
from tests.importers.sb3_files import (
    CHANNELS_LAST,
    CHOICE,
    TORQUES,
    VECTOR,
    Spaces,
    load_quietly,
    make,
    normalized_env,
    samples,
    saved,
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

    algorithm, observed, acted, options = CASES[case]
    model = make(algorithm, observed, acted, **options)
    models = load_quietly(saved(model, tmp_path))
    policy = models["policy"]
    [observation] = samples(observed, 1)
    netspec.export_c(policy, tmp_path / "policy.h")
    netspec.export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    space = policy.observation_space
    feeds = {}
    stored = space.unflatten(space.flatten(observation))
    for x in session.get_inputs():
        if x.name == "state":
            value = np.zeros(x.shape[1:])
        elif x.name == "observations":
            value = stored
        else:
            value = stored[x.name]
        feeds[x.name] = np.array([value], np.float32 if "float" in x.type else np.int64)
    close(session.run(["action"], feeds)[0], model.predict(observation, deterministic=True)[0])
    check(model, models | {"policy": policy.compile()}, samples(observed))


@pytest.mark.parametrize("case", ["PPO box", "gSDE", "SAC box"])
def test_an_import_trains_further(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    models = load_quietly(saved(make(algorithm, observed, acted, **options), tmp_path))
    policy = models["policy"]
    xs = np.stack(samples(observed))
    actions = np.full((6, 3), 0.5, np.float32)

    def loss(params, batch):
        info = policy.dist_info_sym(batch["xs"], params=params)
        return -netspec.ops.mean(policy.distribution.log_likelihood_sym(batch["actions"], info))

    before = policy.get_param_dict(trainable=True)
    optimizer = FirstOrderOptimizer(max_epochs=5)
    optimizer.update_opt(loss, policy)
    result = optimizer.optimize({"xs": xs, "actions": actions})
    assert result.loss_after < result.loss_before
    assert all((policy.get_param_dict()[name] != x).any() for name, x in before.items())
    if "value" in models:
        assert models["value"].fit(xs, np.arange(6)).loss_after < 0.01


@pytest.mark.parametrize(
    ("observed", "acted", "counts", "options"),
    [
        (VECTOR, CHOICE, [4], {}),
        (spaces.Discrete(4), SEVERAL, [3, 2, 4], {}),
        (PARTS, BITS, [2, 2, 2], MULTI),
        (CHANNELS_LAST, CHOICE, [4], CNN),
    ],
)
@torch.no_grad()
def test_a_mask_is_a_part_of_the_observation(observed, acted, counts, options, tmp_path):
    model = make("MaskablePPO", observed, acted, **options)
    rng = np.random.default_rng(0)
    models = netspec.load_sb3(saved(model, tmp_path))
    policy = models["policy"]
    for observation in samples(observed):
        mask = np.concatenate([rng.permutation(n) < rng.integers(1, n + 1) for n in counts])
        ours = {"action_mask": mask} | (
            observation if observed is PARTS else {"observation": observation}
        )
        tensors = model.policy.obs_to_tensor(observation)[0]
        action, info = policy.get_action(ours, deterministic=True)
        assert_equal(action, model.predict(observation, deterministic=True, action_masks=mask)[0])
        theirs = model.policy.get_distribution(tensors, mask)
        choices = getattr(theirs, "distributions", None) or [theirs.distribution]
        close(info["prob"], torch.cat([x.probs for x in choices], 1))
        value = models["value"].predict(policy.observation_space.flatten_n([ours]))
        close(value, model.policy.predict_values(tensors))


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
    model = make("ARS")
    xs = samples(VECTOR, 30)
    policy = netspec.load_sb3(saved(model, tmp_path))["policy"]
    assert [policy.act(x) for x in xs] == [model.predict(x)[0] for x in xs]


def test_gsde_warns_of_what_differs(tmp_path):
    with pytest.warns(UserWarning, match="gSDE.*fresh noise"):
        netspec.load_sb3(saved(make("PPO", VECTOR, TORQUES, use_sde=True), tmp_path))


def test_a_mean_that_is_clipped_at_infinity_is_not(tmp_path):
    model = make("SAC", VECTOR, TORQUES, use_sde=True, clip_mean=np.inf)
    policy = load_quietly(saved(model, tmp_path).with_suffix(""))["policy"]
    xs = np.stack(samples(VECTOR))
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
