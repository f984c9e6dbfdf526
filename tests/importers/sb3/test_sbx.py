"""Zips of SBX against the outputs that it recorded."""

import numpy as np
import pytest

import netspec
from tests.helpers import ROOT
from tests.importers.sb3.checks import close, values_of

SBX = ROOT / "tests/data/sbx"


@pytest.mark.parametrize(
    "name", ["ppo", "ppo_choices", "dqn_cnn", "sac", "tqc_simba", "td3", "crossq"]
)
def test_a_zip_of_sbx_gives_the_outputs_that_sbx_recorded(name, tmp_path):
    expected = dict(np.load(SBX / f"{name}.npz"))
    models = netspec.load_sb3(SBX / f"{name}.zip")
    netspec.save(models["policy"], tmp_path / "policy")
    policy = netspec.load(tmp_path / "policy")
    observations = expected.pop("observations")
    close([policy.act(x, deterministic=True) for x in observations], expected.pop("actions"))
    flat = policy.observation_space.flatten_n(observations)
    if "std" in expected:
        close(np.exp(policy.dist_info(flat)["log_std"]), expected.pop("std"))
    [(key, values)] = expected.items()
    critic = models[key]
    if key == "value":
        close(critic.predict(flat), values)
    elif key == "policy_target":
        close(critic.get_qvals(flat), values)
    else:
        close(values_of(critic, flat, np.full((3, 3), 0.5)), values)
