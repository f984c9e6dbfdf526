"""`read_state_dict` against PyTorch itself."""

import argparse
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import netspec
from tests.importers.sb3_files import make, members_of, saved, torch_bytes, zipped

FORMATS = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])
DTYPES = "float16 bfloat16 float32 float64 complex64 bool uint8 int8 int16 int32 int64"


def through_a_file(value, legacy, folder):
    (folder / "x.pt").write_bytes(torch_bytes(value, legacy))
    return netspec.read_state_dict(folder / "x.pt")


def assert_same(array, tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    np.testing.assert_array_equal(
        array, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(), strict=True
    )
    assert type(array) is np.ndarray and array.flags.writeable and array.flags.c_contiguous


@FORMATS
@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_view_of_one_storage_is_read(dtype, legacy, tmp_path):
    base = (9 * torch.randn(4, 6, generator=torch.Generator().manual_seed(0))).to(
        getattr(torch, dtype)
    )
    views = [
        base,
        base.T,
        base[1:, ::2],
        base[2, 3],
        base[:0],
        base[1].expand(3, 6),
        base.diagonal(),
        base.conj(),
    ]
    arrays = through_a_file(views, legacy, tmp_path)
    for array, view in zip(arrays, views, strict=True):
        assert_same(array, view)
    assert not np.shares_memory(arrays[0], arrays[1])


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=4),
    st.integers(0, 9),
    st.booleans(),
)
def test_any_strides_are_read(tmp_path_factory, axes, offset, legacy):
    view = torch.arange(60.0).as_strided([n for n, _ in axes], [step for _, step in axes], offset)
    assert_same(through_a_file(view, legacy, tmp_path_factory.getbasetemp()), view)


@FORMATS
def test_a_training_checkpoint_is_nested_plain_data(legacy, tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(module.parameters())
    module(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    marked = torch.ones(2)
    marked.note = "an attribute"
    others = {
        "size": torch.Size([2, 3]),
        "array": np.arange(3),
        "args": argparse.Namespace(rate=0.1),
        "iter": 7,
    }
    content = {
        "model": module.state_dict(keep_vars=True),
        "optimizer": optimizer.state_dict(),
        "marked": marked,
    }
    found = through_a_file(content | others, legacy, tmp_path)
    assert list(found["model"]) == list(content["model"])
    for key, tensor in content["model"].items():
        assert_same(found["model"][key], tensor)
    assert_same(
        found["optimizer"]["state"][0]["exp_avg"], optimizer.state_dict()["state"][0]["exp_avg"]
    )
    assert_same(found["marked"], marked)
    assert (found["size"], found["array"].tolist(), found["args"].rate, found["iter"]) == (
        (2, 3),
        [0, 1, 2],
        0.1,
        7,
    )


def test_newer_dtypes_and_the_other_byte_order_are_read(tmp_path):
    tensor = torch.arange(6, dtype=torch.int32).to(torch.uint16)[2:]
    assert_same(through_a_file(tensor, False, tmp_path), tensor)
    members = members_of(torch_bytes(torch.arange(3.0)))
    members |= {"archive/byteorder": b"big", "archive/data/0": np.arange(3, dtype=">f4").tobytes()}
    (tmp_path / "big.pt").write_bytes(zipped(members))
    assert_same(netspec.read_state_dict(tmp_path / "big.pt"), torch.load(tmp_path / "big.pt"))


def test_a_file_without_checksums_is_read_and_one_with_a_wrong_checksum_is_not(tmp_path):
    tensor = torch.arange(3.0)
    torch.serialization.set_crc32_options(False)
    try:
        assert_same(through_a_file(tensor, False, tmp_path), tensor)
    finally:
        torch.serialization.set_crc32_options(True)
    (tmp_path / "x.pt").write_bytes(
        torch_bytes(tensor).replace(tensor.numpy().tobytes(), bytes(12))
    )
    with pytest.raises(netspec.LoadError, match="damaged"):
        netspec.read_state_dict(tmp_path / "x.pt")


def test_it_reads_the_policy_in_an_sb3_zip(tmp_path):
    found = netspec.read_state_dict(saved(model := make("PPO"), tmp_path))
    for key, tensor in model.policy.state_dict().items():
        assert_same(found[key], tensor)


def test_what_it_cannot_read_is_refused_by_name(tmp_path):
    for tensor, message in [
        (torch.eye(2).to_sparse(), "_rebuild_sparse_tensor"),
        (torch.ones(2, device="meta"), "_rebuild_meta_tensor"),
        (torch.ones(2).to(torch.float8_e5m2), "float8_e5m2"),
    ]:
        with pytest.raises(netspec.LoadError, match=message):
            through_a_file({"x": tensor}, False, tmp_path)
    short = members_of(torch_bytes(torch.arange(3.0))) | {"archive/data/0": bytes(8)}
    for content, message in [
        (pickle.dumps({}), "not one that torch.save wrote"),
        (torch_bytes(torch.ones(9), legacy=True)[:-1], "truncated"),
        (zipped(short), "damaged"),
    ]:
        (tmp_path / "x.pt").write_bytes(content)
        with pytest.raises(netspec.LoadError, match=message):
            netspec.read_state_dict(tmp_path / "x.pt")
