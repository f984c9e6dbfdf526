"""The forms in which a model of stable-baselines3's arrives."""

import shutil

import numpy as np
import pytest
import torch

import netspec
from netspec import LoadError
from tests.helpers import assert_close
from tests.importers.sb3.cases import CASES
from tests.importers.sb3.checks import check, close
from tests.importers.sb3_files import (
    TORQUES,
    VECTOR,
    load_quietly,
    make,
    members_of,
    rewrite,
    samples,
    saved,
    zipped,
)


def unpacked(path):
    shutil.unpack_archive(path, folder := path.with_name("unpacked"), "zip")
    return folder


def unpacked_all_the_way(path):
    folder = unpacked(path)
    inner = (folder / "policy.pth").rename(path.with_name("inner"))
    shutil.unpack_archive(inner, folder / "policy.pth", "zip")
    return folder


def zipped_with_its_folder(path):
    members = {
        f"my model/{name}": content for name, content in members_of(path.read_bytes()).items()
    }
    path.write_bytes(
        zipped({"my model/": b"", "__MACOSX/my model/._data": b"a resource fork"} | members)
    )
    return path


def zipped_twice(path):
    path.write_bytes(zipped({"model.zip": path.read_bytes()}))
    return path


@pytest.mark.parametrize(
    "change",
    [
        unpacked,
        unpacked_all_the_way,
        zipped_with_its_folder,
        lambda x: unpacked(zipped_with_its_folder(x)),
    ],
)
def test_a_zip_may_be_unpacked_or_zipped_again(change, tmp_path):
    model = make("PPO", VECTOR, TORQUES)
    path = change(saved(model, tmp_path))
    check(model, netspec.load_sb3(path), samples(VECTOR))
    assert_close(
        netspec.read_state_dict(path)["action_net.bias"],
        model.policy.action_net.bias.detach().numpy(),
    )


def test_a_zip_may_be_alone_in_another(tmp_path):
    model = make("DQN")
    check(model, netspec.load_sb3(zipped_twice(saved(model, tmp_path))), samples(VECTOR))


def test_the_names_that_torch_compile_adds_are_dropped(tmp_path):
    model = make("SAC", VECTOR, TORQUES, net_arch=[4])
    model.policy.actor.latent_pi = torch.compile(
        hidden := model.policy.actor.latent_pi, backend="eager"
    )
    path = rewrite(
        saved(model, tmp_path),
        lambda tensors: {f"_orig_mod.{key}": x for key, x in tensors.items()},
    )
    model.policy.actor.latent_pi = hidden
    assert "_orig_mod.actor.latent_pi._orig_mod.0.weight" in netspec.read_state_dict(path)
    check(model, netspec.load_sb3(path), samples(VECTOR))


@pytest.mark.parametrize(
    "case",
    [
        "PPO",
        "QRDQN",
        "ARS",
        "ARS box",
        "ARS unsquashed",
        "linear",
        "linear squashed",
        "SAC, LeakyReLU",
        "gSDE squashed",
        "gSDE, SAC",
        "pi and qf",
        "unscaled pixels",
        "parts",
        "shared LSTM",
    ],
)
def test_a_policy_that_was_saved_alone_computes_what_sb3_does(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    model = make(algorithm, observed, acted, **options)
    model.policy.save(tmp_path / "policy")
    check(model, load_quietly(tmp_path / "policy"), samples(observed))


@pytest.mark.parametrize(
    ("algorithm", "part"), [("SAC", "actor"), ("TD3", "actor"), ("DQN", "q_net")]
)
def test_so_does_an_actor_or_a_q_network(algorithm, part, tmp_path):
    model = make(algorithm, **({"acted": TORQUES} if part == "actor" else {}), net_arch=[4])
    getattr(model.policy, part).save(tmp_path / "part.pt")
    [policy] = netspec.load_sb3(tmp_path / "part.pt").values()
    xs = np.stack(samples(VECTOR))
    close([policy.act(x, deterministic=True) for x in xs], model.predict(xs, deterministic=True)[0])


def test_a_maskable_policy_that_was_saved_alone_observes_its_mask(tmp_path):
    make("MaskablePPO").policy.save(tmp_path / "policy")
    policy = netspec.load_sb3(tmp_path / "policy")["policy"]
    actions = [policy.act({"observation": np.ones(5), "action_mask": x}) for x in np.eye(4)]
    assert actions == [0, 1, 2, 3]


def test_other_files_are_told_where_to_go(tmp_path):
    model = make("PPO")
    torch.save(model.policy.state_dict(), tmp_path / "policy.pt")
    with pytest.raises(LoadError, match="read_state_dict opens"):
        netspec.load_sb3(tmp_path / "policy.pt")
    with pytest.raises(LoadError, match="use load_sb3"):
        netspec.load(saved(model, tmp_path))
    with pytest.raises(LoadError, match="cannot read.*No such file"):
        netspec.load_sb3(tmp_path / "absent.zip")
    for names, message in [
        (["a/data", "a/policy.pth", "b/data", "b/policy.pth"], "several models.*'a/'.*'b/'"),
        (["best_model.zip", "final.zip"], "holds.*best_model.zip.*give one of those"),
        (["notes.txt"], "lacks data and policy.pth"),
    ]:
        (tmp_path / "again.zip").write_bytes(zipped(dict.fromkeys(names, b"text")))
        with pytest.raises(LoadError, match=message):
            netspec.load_sb3(tmp_path / "again.zip")
