"""Checkpoints that each version of rsl_rl wrote, against what it computes from them."""

import json
import shutil

import numpy as np
import pytest
import torch

import netspec
from netspec import LoadError, SpecError
from tests.helpers import ROOT, assert_close, run_python

FILES = ROOT / "tests/data/rsl_rl"
PEERS = ROOT.parent / "shared/peers"
PPO = ["policy", "value"]
DISTILLATION = ["policy", "teacher"]
SAC = ["policy", "qf0", "qf0_target", "qf1", "qf1_target"]
CASES = {
    "2.1.1-plain": (PPO, {"activation": "lrelu"}),
    "2.1.1-lstm": (PPO, {}),
    "2.2.4-log_std": (PPO, {"activation": "crelu"}),
    "2.3.3-gru": (PPO, {"activation": "selu"}),
    "2.3.3-student": (DISTILLATION, {}),
    "3.0.1-gru": (PPO, {"activation": "swish"}),
    "3.3.0-dependent": (PPO, {"activation": "GELU", "std_type": "scalar"}),
    "3.3.0-student": (DISTILLATION, {}),
    "4.0.1-lstm": (PPO, {}),
    "4.0.1-student": (DISTILLATION, {"std_type": "log"}),
    "5.0.1-log_std": (PPO, {"activation": "mish"}),
    "5.5.2-dependent": (PPO, {"std_type": "scalar", "std_range": (0.2, 0.5)}),
    "6.1.0-student": (DISTILLATION, {"activation": "softplus"}),
    "6.1.0-sac": (SAC, {}),
    "6.1.0-residual": (SAC, {"value_range": (-2, 7)}),
}


def imported(name):
    return netspec.load_rsl_rl(FILES / f"{name}.pt", **{"activation": "elu"} | CASES[name][1])


def recorded(name):
    by_key = json.loads((FILES / f"{name}.json").read_text())
    return {key: {x: np.float32(y) for x, y in arrays.items()} for key, arrays in by_key.items()}


def episode(policy, observations):
    """The deterministic actions and the standard deviations, each `[batch, time, actions]`."""
    policy.reset([True] * len(observations))
    actions = []
    stds = []
    for x in observations.swapaxes(0, 1):
        action, info = policy.get_actions(x, deterministic=True)
        actions.append(policy.env_action(action))
        stds.append(np.exp(info.get("log_std", action)))
    return np.stack(actions, 1), np.stack(stds, 1)


@pytest.mark.parametrize("name", CASES)
def test_each_model_computes_what_rsl_rl_does(name, tmp_path):
    models = imported(name)
    assert list(models) == CASES[name][0]
    arrays = recorded(name)
    for key, expected in arrays.items():
        netspec.save(models[key], tmp_path / "saved")
        model = netspec.load(tmp_path / "saved")
        x = expected["x"]
        rows = x.reshape(-1, x.shape[-1])
        if key == "value":
            y = model.get_value(x if model.recurrent else rows)
        elif key.startswith("qf"):
            y = model.get_qval(rows, np.tanh(arrays["policy"]["x"][..., :2]).reshape(-1, 2))
        else:
            y, std = episode(model, x)
            assert ("std" in expected) == ("log_std" in model.distribution.dist_info_keys)
            if "std" in expected:
                assert_close(std, expected["std"], 1e-4)
        assert_close(y.reshape(expected["y"].shape), expected["y"], 1e-4)

        assert model.to_spec()["normalize_observations"] == ("next_mean" in expected)
        if "next_mean" in expected:
            model.update_normalizer(rows)
            for statistic in ("mean", "std", "count"):
                found = model.get_param_dict()[f"normalizer/{statistic}"]
                assert_close(found, expected[f"next_{statistic}"].ravel())


def test_a_recurrent_policy_compiles():
    policy = imported("5.5.2-dependent")["policy"]
    expected = recorded("5.5.2-dependent")["policy"]
    policy.compile()
    assert_close(episode(policy, expected["x"]), (expected["y"], expected["std"]), 1e-4)


def test_it_needs_no_framework():
    code = """
        import sys, netspec
        netspec.load_rsl_rl(sys.argv[1])
        assert not {"torch", "tensorflow", "jax", "rsl_rl"} & set(sys.modules)
    """
    run_python(code, FILES / "4.0.1-lstm.pt")


@pytest.mark.skipif(not PEERS.exists(), reason="the file is not part of the project")
def test_a_published_checkpoint_gives_its_recorded_outputs():
    entry = json.loads((PEERS / "expected.json").read_text())["rsl_rl_drone"]
    policy = netspec.load_rsl_rl(PEERS / entry["file"], entry["activation"])["policy"]
    actions, info = policy.get_actions(entry["observations"], deterministic=True)
    assert_close(actions, np.array(entry["actions"]), 1e-4)
    assert_close(np.exp(info["log_std"]), np.broadcast_to(entry["std"], actions.shape), 1e-4)


@pytest.fixture
def altered(tmp_path):
    """Gives the path of a checkpoint, after `change` has been applied to its content."""

    def alter(name, change, **options):
        content = torch.load(FILES / f"{name}.pt", weights_only=True)
        change(content)
        torch.save(content, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return alter


def put(entry, key, value):
    return lambda content: content.setdefault(entry, {}).update({key: value})


def add_module(entry, module):
    return lambda content: content[entry]._metadata.update({module: {}})


def drop(entry, key):
    return lambda content: content[entry].pop(key)


def test_the_legacy_format_and_an_unpacked_file_are_the_same(altered, tmp_path):
    expected = imported("2.1.1-lstm")["policy"].get_param_values()
    shutil.unpack_archive(FILES / "2.1.1-lstm.pt", tmp_path / "unpacked", "zip")
    legacy = altered("2.1.1-lstm", len, _use_new_zipfile_serialization=False)
    for path in (legacy, tmp_path / "unpacked"):
        assert_close(netspec.load_rsl_rl(path, "elu")["policy"].get_param_values(), expected, 0)


JOINT = "model_state_dict"
ACTOR = "actor_state_dict"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("6.1.0-cnn", len, "actor_state_dict.cnns' is a CNN"),
        ("6.1.0-beta", len, "BetaDistribution cannot be converted"),
        ("3.3.0-dependent", len, "--std-type"),
        ("3.0.1-gru", add_module(JOINT, "actor.5"), "ends in a module"),
        ("3.0.1-gru", drop(JOINT, "std"), "a distribution that rsl_rl does not"),
        ("5.0.1-log_std", drop(ACTOR, "distribution.log_std_param"), "a distribution that"),
        ("3.0.1-gru", put(JOINT, "actor.1.weight", torch.ones(4)), "no place for.*actor.1.weight"),
        ("3.0.1-gru", put(JOINT, "encoder.0.weight", torch.ones(4)), "model_state_dict.encoder'"),
        ("3.0.1-gru", put("normalizer", "mean", torch.ones(3)), r"holds \['normalizer'\]"),
        ("3.0.1-gru", put("obs_norm_state_dict", "_mean", torch.ones(3)), "obs_norm_state_dict"),
        ("3.0.1-gru", put(JOINT, "std", torch.ones(3)), "std' does not fit"),
        ("3.0.1-gru", put(JOINT, "std", torch.ones(2) / 0), "not finite"),
        ("3.0.1-gru", put(JOINT, "actor.2.weight", torch.ones(3, 9)), "actor.2' does not fit"),
        ("3.0.1-gru", put(JOINT, "memory_a.rnn.bias_hh_l1", torch.ones(8)), "neither an LSTM"),
        ("3.0.1-gru", drop(JOINT, "actor.0.weight"), "actor.0.weight' is missing"),
        ("4.0.1-lstm", put(ACTOR, "obs_normalizer.count", torch.tensor(-1)), "should be a count"),
        ("6.1.0-sac", put(ACTOR, "distribution.range_scale", torch.ones(3)), "no range for each"),
        ("4.0.1-lstm", dict.clear, "no checkpoint of rsl_rl"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(altered, name, change, message):
    with pytest.raises(LoadError, match=f"model.pt: .*{message}"):
        netspec.load_rsl_rl(altered(name, change))


def test_what_a_fork_added_can_be_ignored_and_what_serves_training_is(altered):
    def change(content):
        put(JOINT, "estimator.0.weight", torch.ones(4))(content)
        for entry in ("discriminator", "rnd_state_dict", "amp_optimizer_state_dict", "infos"):
            content[entry] = {"weight": torch.ones(1)}
        content["config"] = {"sizes": [1, 2]}

    path = altered("2.1.1-lstm", change)
    with pytest.raises(LoadError, match=r"holds \['discriminator'\]"):
        netspec.load_rsl_rl(path, ignore=["estimator"])
    assert list(netspec.load_rsl_rl(path, "elu", ignore=["estimator", "discriminator"])) == PPO


def test_a_critic_that_cannot_be_converted_is_left_out_with_a_warning(altered):
    with pytest.warns(UserWarning, match="cannot convert 'qf.*--value-range"):
        assert list(netspec.load_rsl_rl(FILES / "6.1.0-residual.pt", "elu")) == ["policy"]
    path = altered("3.0.1-gru", put(JOINT, "critic.1.weight", torch.ones(4)))
    with pytest.warns(UserWarning, match="cannot convert 'value'.*critic.1.weight"):
        assert list(netspec.load_rsl_rl(path, "elu")) == ["policy"]


def test_a_normalizer_that_was_saved_without_its_count_still_applies(altered):
    with pytest.warns(UserWarning, match="no count"):
        models = netspec.load_rsl_rl(
            altered("2.1.1-lstm", drop("obs_norm_state_dict", "count")), "elu"
        )
    expected = recorded("2.1.1-lstm")["policy"]
    assert_close(episode(models["policy"], expected["x"])[0], expected["y"], 1e-4)


def test_crelu_is_refused_where_it_may_mean_relu():
    with pytest.raises(LoadError, match="'crelu' meant 'relu' in rsl_rl 1"):
        netspec.load_rsl_rl(FILES / "2.1.1-plain.pt", "crelu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "rleu"}, "activation: .*did you mean"),
        ({"activation": None}, "activation: expected"),
        ({"std_type": "exp"}, "std_type"),
        ({"std_range": (2, 1)}, "std_range: expected a lower and a higher"),
        ({"value_range": [1]}, "value_range"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(SpecError, match=message):
        netspec.load_rsl_rl(FILES / "2.1.1-plain.pt", **options)


def test_an_activation_that_is_left_out_gives_a_warning():
    with pytest.warns(UserWarning, match="does not hold its activation, so elu is assumed"):
        netspec.load_rsl_rl(FILES / "2.1.1-plain.pt")
