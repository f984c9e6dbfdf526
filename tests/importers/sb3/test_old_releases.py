"""Zips of earlier releases of stable-baselines3, made by rewriting those of the installed one."""

import base64
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import netspec
from tests.helpers import assert_close
from tests.importers.sb3.cases import CNN, SMALL
from tests.importers.sb3.checks import check
from tests.importers.sb3_files import (
    CHANNELS_FIRST,
    TORQUES,
    VECTOR,
    load_quietly,
    make,
    rewrite,
    samples,
    saved,
)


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

    path = rewrite(saved(model, tmp_path), share, version="1.6.2")
    check(model, netspec.load_sb3(path), samples(VECTOR))
    group = netspec.load_sb3(path, group=True)
    check(model, dict(group.items()), samples(VECTOR))
    assert group.get_param_shapes(extractor=True)[1::2] == [(8,), (7,)]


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
    policy = load_quietly(rewrite(saved(model, tmp_path), version="1.2.0"))["policy"]
    xs = np.stack(samples(VECTOR))
    with torch.no_grad():
        variance = own(torch.from_numpy(xs)) ** 2 @ model.policy.log_std.exp() ** 2
    assert_close(np.exp(2 * policy.dist_info(xs)["log_std"]), variance.numpy() + 1e-6)
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )
