"""`load_sb3` runs nothing, keeps to its limits, and refuses damage with a `LoadError`."""

import base64
import io
import json
import os
import pickle
import re
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import netspec
from netspec import LoadError
from tests.helpers import assert_close, assert_equal
from tests.importers.rllab_files import Object, dumps, repeating_lists
from tests.importers.sb3_files import (
    CHOICE,
    TORQUES,
    VECTOR,
    load_quietly,
    make,
    members_of,
    normalized_env,
    rewrite,
    samples,
    saved,
    torch_bytes,
    zipped,
)


def serialized(content):
    """The entry of `data` that holds a pickle."""
    return {":serialized:": base64.b64encode(content).decode()}


def test_nothing_that_the_files_name_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = saved(make("PPO"), tmp_path)
    trap = pickle.dumps(Trap())
    whole = path.read_bytes()
    entry = serialized(trap)
    assert netspec.load_sb3(rewrite(path, data=lambda x: x | {"lr_schedule": entry}))
    (tmp_path / "trap.pkl").write_bytes(trap)
    with pytest.raises(LoadError):
        netspec.load_sb3(path, tmp_path / "trap.pkl")
    for key in ("policy_class", "observation_space", "action_space"):
        path.write_bytes(whole)
        with pytest.raises(LoadError):
            netspec.load_sb3(rewrite(path, data=lambda x: x | {key: entry}))  # noqa: B023
    path.write_bytes(zipped(members_of(whole) | {"policy.pth": torch_bytes({"a": Trap()})}))
    with pytest.raises(LoadError):
        netspec.load_sb3(path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The members of a zip with only what is read, a folder with it and its statistics, and SB3's own answers."""
    folder = tmp_path_factory.mktemp("sb3")
    env = normalized_env(spaces.Dict({"a": VECTOR, "b": CHOICE}), TORQUES, norm_obs_keys=["a"])
    env.save(folder / "stats.pkl")
    model = make("PPO", env=env, policy="MultiInputPolicy", net_arch=[2], activation_fn=nn.ELU)
    path = saved(model, folder)
    kept = ("policy_class", "policy_kwargs", "observation_space", "action_space")
    rewrite(path, data=lambda data: {key: data[key] for key in kept})
    members = {
        key: x for key, x in members_of(path.read_bytes()).items() if key in ("data", "policy.pth")
    }
    answers = [
        (x, model.predict(env.normalize_obs(x), deterministic=True)[0])
        for x in samples(env.observation_space)
    ]
    return folder, members, answers


def assert_acts_as_sb3(policy, answers):
    for observation, action in answers:
        assert_close(policy.act(observation, deterministic=True), action)


EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 3), st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)


def edited(content, edits):
    for place, length, new in edits:
        content = content[: place % len(content)] + new + content[place % len(content) + length :]
    return content


@settings(max_examples=150)
@given(EDITS, st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
def test_an_altered_zip_is_refused_as_damaged_or_acts_as_sb3(files, edits, compression):
    folder, members, answers = files
    whole = zipped(members, compression)
    (folder / "altered.zip").write_bytes(altered := edited(whole, edits))
    try:
        policy = load_quietly(folder / "altered.zip", folder / "stats.pkl")["policy"]
    except LoadError as error:
        assert altered != whole
        assert re.match(
            r".*altered\.zip: .*(damaged|truncated|lacks|not a zip|deflated|limit of)", str(error)
        )
    else:
        assert_acts_as_sb3(policy, answers)


@given(st.integers(1, 10**6))
def test_a_truncated_zip_is_refused(files, cut):
    folder, members, _ = files
    content = zipped(members)
    (folder / "cut.zip").write_bytes(content[: -1 - cut % (len(content) - 5)])
    for read in (netspec.load_sb3, netspec.read_state_dict):
        with pytest.raises(LoadError, match="truncated"):
            read(folder / "cut.zip")


def write_damaged(files, edits, place):
    """Writes "damaged.zip" and "damaged.pkl", with valid checksums and the edits in one place."""
    folder, members, _ = files
    members = dict(members)
    statistics = (folder / "stats.pkl").read_bytes()
    data = json.loads(members["data"])
    if place in data:
        content = edited(base64.b64decode(data[place][":serialized:"]), edits)
        members["data"] = json.dumps(data | {place: serialized(content)})
    elif place == "data":
        members["data"] = edited(members["data"], edits)
    elif place == "data.pkl":
        inner = members_of(members["policy.pth"])
        inner["archive/data.pkl"] = edited(inner["archive/data.pkl"], edits)
        members["policy.pth"] = zipped(inner)
    elif place == "legacy":
        arrays = netspec.read_state_dict(folder / "model.zip")
        tensors = {key: torch.from_numpy(x) for key, x in arrays.items()}
        members["policy.pth"] = edited(torch_bytes(tensors, legacy=True), edits)
    else:
        statistics = edited(statistics, edits)
    (folder / "damaged.zip").write_bytes(zipped(members))
    (folder / "damaged.pkl").write_bytes(statistics)


PICKLES_IN_DATA = ["policy_class", "policy_kwargs", "observation_space", "action_space"]


@settings(max_examples=160)
@example([(0, 0, b"")], "data")
@example([(0, 0, b"")], "legacy")
@given(EDITS, st.sampled_from(["data", *PICKLES_IN_DATA, "data.pkl", "legacy", "stats"]))
def test_damage_under_a_valid_checksum_is_refused_or_changes_only_what_it_hit(files, edits, place):
    """Nothing can tell another valid number from the true one. But it may not spread."""
    folder, members, answers = files
    write_damaged(files, edits, place)
    is_whole = all(length == 0 and not new for _, length, new in edits)
    try:
        models = load_quietly(folder / "damaged.zip", folder / "damaged.pkl", assume_stock=True)
    except LoadError as error:
        assert not is_whole
        assert re.match(r".*damaged\.(zip|pkl): ", str(error)) and str(error).isprintable()
        return
    policy = models["policy"]
    if is_whole:
        assert_acts_as_sb3(policy, answers)
    values = policy.get_param_dict()
    assert all(np.isfinite(x).all() for x in values.values())
    if place not in ("data.pkl", "legacy"):
        tensors = torch.load(io.BytesIO(members["policy.pth"]))
        assert_equal(
            values["mean_network/hidden_0/W"],
            tensors["mlp_extractor.policy_net.0.weight"].numpy().T,
        )
        assert_equal(values["mean_network/output/W"], tensors["action_net.weight"].numpy().T)
    if place in ("policy_class", "policy_kwargs", "action_space", "data.pkl", "legacy"):
        mean = pickle.loads((folder / "stats.pkl").read_bytes()).obs_rms["a"].mean
        [centered] = [
            x for x in policy.to_spec()["feature_network"]["layers"] if x["name"] == "a/centered"
        ]
        assert_close(np.array(centered["offset"]), -mean)


def lying_about_its_size(members):
    content = bytearray(zipped(members | {"policy.pth": bytes(64 << 20)}, zipfile.ZIP_DEFLATED))
    entry = content.rindex(b"PK\x01\x02")
    content[entry + 24 : entry + 28] = (100).to_bytes(4, "little")
    return content


def with_space(members, space):
    entry = serialized(pickle.dumps(space))
    return zipped(
        members | {"data": json.dumps(json.loads(members["data"]) | {"observation_space": entry})}
    )


OVERSIZED = {
    "a member": lambda x: zipped(x | {"policy.pth": bytes(64 << 20)}, zipfile.ZIP_DEFLATED),
    "a member's true size": lying_about_its_size,
    "another compression": lambda x: zipped(x, zipfile.ZIP_BZIP2),
    "the directory": lambda x: zipped(x | dict.fromkeys(map(str, range(8000)), b"")),
    "JSON": lambda x: zipped(x | {"data": b"[" + b"[]," * 300_000 + b"0]"}),
    "the nesting of JSON": lambda x: zipped(x | {"data": b"[" * 20_000}),
    "instructions": lambda x: zipped(x | {"policy.pth": zipped({"a/data.pkl": b"]" * 1_000_000})}),
    "a view": lambda x: zipped(
        x | {"policy.pth": torch_bytes({"a": torch.zeros(1).expand(10**6, 10**6)})}
    ),
    "many views": lambda x: zipped(
        x | {"policy.pth": torch_bytes([y[:] for y in [torch.zeros(10**5)] * 500])}
    ),
    "a space": lambda x: with_space(x, spaces.Discrete(10**11)),
    "a space's bounds": lambda x: with_space(x, spaces.Box(0, 9, (500_000,), np.uint8)),
    "a repeated space": lambda x: with_space(
        x, spaces.Dict(dict.fromkeys(map(str, range(99)), spaces.Box(0, 1, (30_000,))))
    ),
    "a space's parts": lambda x: with_space(
        x, spaces.Dict(dict.fromkeys(map(str, range(3000)), CHOICE))
    ),
    "a space's choices": lambda x: with_space(x, spaces.MultiDiscrete(np.ones(500_000), np.int8)),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_what_is_oversized_is_refused_within_a_cap_on_memory(case, files):
    folder, members, _ = files
    (folder / "large.zip").write_bytes(OVERSIZED[case](members))
    tracemalloc.start()
    try:
        with pytest.raises(LoadError):
            netspec.load_sb3(folder / "large.zip", max_bytes=8 << 20)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("space", "attribute"),
    [
        (spaces.Discrete(2), "n"),
        (spaces.Discrete(2), "start"),
        (spaces.MultiDiscrete([2]), "nvec"),
        (spaces.MultiBinary(2), "n"),
        (spaces.Box(0, 1), "high"),
        (spaces.Box(0, 1), "dtype"),
    ],
)
def test_lists_that_repeat_each_other_are_not_expanded_in_a_space(space, attribute, files):
    folder, members, _ = files
    setattr(space, attribute, repeating_lists())
    (folder / "lists.zip").write_bytes(with_space(members, space))
    with pytest.raises(LoadError, match="observation_space is not valid: expected numbers"):
        netspec.load_sb3(folder / "lists.zip")


def test_nor_are_they_in_statistics_or_in_a_message(files, tmp_path):
    folder, _, _ = files
    env = pickle.loads((folder / "stats.pkl").read_bytes())
    env.obs_rms["a"].mean = repeating_lists()
    stored = Object("stable_baselines3.common.VecNormalize", vars(env))
    (tmp_path / "stats.pkl").write_bytes(dumps(stored))
    with pytest.raises(LoadError, match="statistics are incomplete"):
        netspec.load_sb3(folder / "model.zip", tmp_path / "stats.pkl")

    arguments = {"observation_space": VECTOR, "features_extractor_class": repeating_lists()}
    torch.save({"data": arguments, "state_dict": {}}, tmp_path / "policy")
    with pytest.raises(LoadError, match="features extractor"):
        netspec.load_sb3(tmp_path / "policy")
