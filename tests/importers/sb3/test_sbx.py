"""Zips of SBX against the outputs that it recorded."""

import base64
import json

import numpy as np
import pytest

import netspec
from tests.helpers import ROOT
from tests.importers.rllab_files import Object, dumps
from tests.importers.sb3.checks import close, values_of
from tests.importers.sb3_files import members_of, zipped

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


def policy_with(**attributes):
    return Object("sbx.ppo.policies.PPOPolicy", {"qf": Object("sbx.Critic", {})} | attributes)


def state_with(params):
    return Object("flax.training.train_state.TrainState", {"params": params})


@pytest.mark.parametrize(
    ("key", "stored", "message"),
    [
        ("policy", [], "its policy is no object"),
        ("policy", policy_with(), "no algorithm that is known"),
        ("policy", policy_with(activation_fn="my.swish"), "activation, 'my.swish'"),
        ("policy", policy_with(qf_state=None), "has no state"),
        (
            "policy",
            policy_with(qf_state=state_with({}), qf="my.Critic"),
            "custom code, 'my.Critic'",
        ),
        (
            "policy",
            policy_with(qf_state=state_with(Object("flax.FrozenDict", {"__call_args": 5}))),
            "lacks an output layer",
        ),
        (
            "observation_space",
            Object("gymnasium.spaces.discrete.Discrete", {"n": 2, "start": "one"}),
            "observation_space is not valid",
        ),
    ],
)
def test_what_is_damaged_or_custom_is_refused(key, stored, message, tmp_path):
    members = members_of((SBX / "ppo.zip").read_bytes())
    data = json.loads(members["data"])
    data[key] = {":serialized:": base64.b64encode(dumps(stored)).decode()}
    (tmp_path / "changed.zip").write_bytes(zipped(members | {"data": json.dumps(data)}))
    with pytest.raises(netspec.LoadError, match=message):
        netspec.load_sb3(tmp_path / "changed.zip")
