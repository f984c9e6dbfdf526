"""What `load_sb3` will not guess, what it warns of, and what it does with damaged files."""

import base64
import functools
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
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

import netspec
from netspec import LoadError
from tests.helpers import assert_close, assert_equal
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


class Doubled(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class ReLU(nn.Tanh):
    """Not what its name says."""


class Narrow(ActorCriticPolicy):
    def __init__(self, *args, **options):
        super().__init__(*args, **options, net_arch=[5], activation_fn=nn.ELU)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features_extractor_class": Doubled}, "features extractor.*Doubled.*read_state_dict"),
        ({"activation_fn": ReLU}, "activation.*test_sb3_refusals.ReLU.*pass that as activation"),
        ({"activation_fn": nn.PReLU}, "activation.*PReLU"),
        ({"activation_fn": lambda: nn.ELU(2.0)}, "activation.*lambda"),
        ({"activation_fn": functools.partial(nn.LeakyReLU, 0.3)}, "activation.*partial.*LeakyReLU"),
    ],
)
def test_custom_code_is_refused_by_name_even_on_the_users_word(options, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        netspec.load_sb3(saved(make("PPO", **options), tmp_path), assume_stock=True)


@pytest.mark.parametrize("by_value", [False, True])
def test_a_custom_class_needs_the_users_word_and_is_told_what_was_assumed(by_value, tmp_path):
    model = make(
        "PPO",
        VECTOR,
        TORQUES,
        type("Narrow", (Narrow,), {"__module__": "__main__"}) if by_value else Narrow,
    )
    with pytest.raises(
        LoadError, match=r"policy class, \S+\.Narrow,.*assume_stock.*read_state_dict"
    ):
        netspec.load_sb3(path := saved(model, tmp_path))
    with pytest.warns(UserWarning, match="the activation tanh; else pass activation"):
        netspec.load_sb3(path, assume_stock=True)
    policy, xs = (
        load_quietly(path, assume_stock=True, activation="elu")["policy"],
        np.stack(samples(VECTOR)),
    )
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


@pytest.mark.parametrize("given", ["LeakyReLU", "leaky_relu", nn.LeakyReLU])
def test_a_given_activation_has_pytorchs_meaning_and_overrides_aloud(given, tmp_path):
    model, xs = make("PPO", VECTOR, TORQUES, activation_fn=nn.LeakyReLU), np.stack(samples(VECTOR))
    model.policy_kwargs["activation_fn"] = nn.ELU
    with pytest.warns(UserWarning, match="trained with .*ELU, but activation"):
        policy = netspec.load_sb3(saved(model, tmp_path), activation=given)["policy"]
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda x: x | {"features_extractor.norm.running_mean": torch.ones(5)},
            "no place.*running_mean",
        ),
        (
            lambda x: x | {"mlp_extractor.policy_net.1.weight": torch.ones(64)},
            "no place.*policy_net.1.weight",
        ),
        (lambda x: x | {"action_net.weight": torch.ones(4, 63)}, "'action_net' does not fit"),
        (lambda x: x | {"action_net.bias": torch.ones(3)}, "bias of 'action_net' does not fit"),
        (
            lambda x: x | {"value_net.bias": torch.tensor([np.nan])},
            "'value_net.bias' is not finite",
        ),
        (lambda x: x | {"value_net.bias": "text"}, "'value_net.bias' should be a tensor"),
        (
            lambda x: {key: y for key, y in x.items() if key != "action_net.weight"},
            "'action_net.weight' is missing",
        ),
        (
            lambda x: {key: y for key, y in x.items() if key != "action_net.bias"},
            "'action_net.bias' is missing",
        ),
        (lambda x: {"encoder.weight": torch.ones(1)}, "no algorithm"),
        (lambda x: [1], "no state dict"),
    ],
)
def test_every_tensor_must_find_its_place(change, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        netspec.load_sb3(rewrite(saved(make("PPO"), tmp_path), change), assume_stock=True)


def test_a_mask_needs_a_maskable_policy_and_a_free_name(tmp_path):
    with pytest.raises(LoadError, match="action_mask is for MaskablePPO"):
        netspec.load_sb3(saved(make("PPO"), tmp_path), action_mask="legal")
    model = make(
        "MaskablePPO", spaces.Dict({"legal": spaces.MultiBinary(4)}), policy="MultiInputPolicy"
    )
    with pytest.raises(LoadError, match="reads a part 'legal' already"):
        netspec.load_sb3(saved(model, tmp_path), action_mask="legal")
    model = make(
        "MaskablePPO",
        spaces.Dict({"action_mask": spaces.MultiBinary(4)}),
        policy="MultiInputPolicy",
    )
    policy = netspec.load_sb3(saved(model, tmp_path))["policy"]
    assert [policy.act({"action_mask": np.ones(4), "legal_actions": x}) for x in np.eye(4)] == [
        0,
        1,
        2,
        3,
    ]


def test_statistics_of_another_model_are_refused(tmp_path):
    path, other = saved(make("PPO"), tmp_path), tmp_path / "other.pkl"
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


def test_nothing_that_the_files_name_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, trap = saved(make("PPO"), tmp_path), pickle.dumps(Trap())
    whole, entry = path.read_bytes(), {":serialized:": base64.b64encode(trap).decode()}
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


@settings(max_examples=300)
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
    (folder / "cut.zip").write_bytes((content := zipped(members))[: -1 - cut % (len(content) - 5)])
    for read in (netspec.load_sb3, netspec.read_state_dict):
        with pytest.raises(LoadError, match="truncated"):
            read(folder / "cut.zip")


@settings(max_examples=300)
@example([(0, 0, b"")], "data")
@example([(0, 0, b"")], "legacy")
@given(
    EDITS,
    st.sampled_from(
        [
            "data",
            "policy_class",
            "policy_kwargs",
            "observation_space",
            "action_space",
            "data.pkl",
            "legacy",
            "stats",
        ]
    ),
)
def test_damage_under_a_valid_checksum_is_refused_or_changes_only_what_it_hit(files, edits, place):
    """Nothing can tell another valid number from the true one. But it may not spread to the other values."""
    folder, members, answers = files
    members, statistics, data = (
        dict(members),
        (folder / "stats.pkl").read_bytes(),
        json.loads(members["data"]),
    )
    if place in data:
        content = edited(base64.b64decode(data[place][":serialized:"]), edits)
        members["data"] = json.dumps(
            data | {place: {":serialized:": base64.b64encode(content).decode()}}
        )
    elif place == "data":
        members["data"] = edited(members["data"], edits)
    elif place == "data.pkl":
        inner = members_of(members["policy.pth"])
        members["policy.pth"] = zipped(
            {key: edited(x, edits) if key.endswith(place) else x for key, x in inner.items()}
        )
    elif place == "legacy":
        tensors = {
            key: torch.from_numpy(x)
            for key, x in netspec.read_state_dict(folder / "model.zip").items()
        }
        members["policy.pth"] = edited(torch_bytes(tensors, legacy=True), edits)
    (folder / "damaged.zip").write_bytes(zipped(members))
    (folder / "damaged.pkl").write_bytes(
        edited(statistics, edits) if place == "stats" else statistics
    )
    is_whole = all(length == 0 and not new for _, length, new in edits)
    try:
        policy = load_quietly(folder / "damaged.zip", folder / "damaged.pkl", assume_stock=True)[
            "policy"
        ]
    except LoadError as error:
        assert not is_whole
        assert re.match(r".*damaged\.(zip|pkl): ", str(error)) and str(error).isprintable()
        return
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
        mean = pickle.loads(statistics).obs_rms["a"].mean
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
    entry = {":serialized:": base64.b64encode(pickle.dumps(space)).decode()}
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
