"""`load_sb3(group=True)` against the modules that stable-baselines3 itself shares."""

import pytest

import netspec
from netspec.cli import main
from tests.helpers import assert_equal
from tests.importers.sb3.cases import ACTIVATIONS, CASES, CNN
from tests.importers.sb3.checks import check, close
from tests.importers.sb3_files import (
    CHANNELS_LAST,
    CHOICE,
    TORQUES,
    load_quietly,
    make,
    samples,
    saved,
)


def users_of_the_extractor(group):
    records = [x for x in group.param_layout() if x.name.startswith("extractor/")]
    return set(group) & records[0].tags if records else set()


@pytest.mark.parametrize(
    ("algorithm", "is_shared", "users"),
    [
        ("PPO", True, {"policy", "value"}),
        ("PPO", False, set()),
        ("SAC", True, {"policy", "qf0", "qf1"}),
        ("TD3", False, {"qf0", "qf1"}),
    ],
)
def test_extractors_are_shared_and_targets_are_copies(algorithm, is_shared, users, tmp_path):
    model = make(algorithm, CHANNELS_LAST, TORQUES, **CNN, share_features_extractor=is_shared)
    group = load_quietly(saved(model, tmp_path), group=True)
    assert users_of_the_extractor(group) == users
    check(model, dict(group.items()), samples(CHANNELS_LAST))
    for key, member in group.items():
        assert key.endswith("_target") == (not member.param_layout(trainable=True))


@pytest.mark.parametrize("case", [case for case in CASES if case not in ACTIVATIONS.split()])
def test_a_group_computes_what_sb3_does(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    model = make(algorithm, observed, acted, **options)
    group = load_quietly(saved(model, tmp_path), action_mask=False, group=True)
    check(model, dict(group.items()), samples(observed))


def test_an_lstm_of_the_policys_own_follows_the_shared_extractor(tmp_path, capsys):
    options = CNN | {"policy": "CnnLstmPolicy", "lstm_hidden_size": 7}
    model = make("RecurrentPPO", CHANNELS_LAST, CHOICE, **options)
    path = saved(model, tmp_path)
    group = load_quietly(path, group=True)
    assert users_of_the_extractor(group) == {"policy", "value"}
    check(model, dict(group.items()), samples(CHANNELS_LAST))
    assert main(["import", str(path), "--group", "-o", str(tmp_path / "agent")]) == 0
    assert "a group of policy, value" in capsys.readouterr().out
    assert_equal(netspec.load(tmp_path / "agent").get_param_dict(), group.get_param_dict())


def test_a_value_function_takes_the_action_mask_off_its_observation(tmp_path):
    path = saved(make("MaskablePPO", CHANNELS_LAST, CHOICE, **CNN), tmp_path)
    group = load_quietly(path, group=True)
    assert users_of_the_extractor(group) == {"policy", "value"}
    space = group["value"].observation_space
    flat = space.flatten_n([space.sample(seed) for seed in range(3)])
    close(group["value"].get_value(flat), load_quietly(path)["value"].predict(flat))


def test_an_extractor_that_cannot_stay_shared_is_refused(tmp_path):
    model = make("PPO", CHANNELS_LAST, TORQUES, **CNN, use_sde=True, net_arch=[4])
    with pytest.raises(netspec.LoadError, match="gSDE"):
        load_quietly(saved(model, tmp_path), group=True)
