"""A saved file's metadata, and file objects in the place of paths."""

import io
import json
import pickle
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import netspec
from netspec import LoadError, NetspecError
from netspec.io import container
from netspec.specs import limits
from tests.helpers import ROOT, assert_equal

MODEL = netspec.MLP(input_shape=2, output_dim=1, hidden_sizes=[3], seed=0)
DATA = {
    "step": 10**30,
    "a": [None, True, -0.1, float("inf"), {"é\ud800": "Infinity"}],
    "z": {"x": 1, "checksum": ""},
}
CYCLE = []
CYCLE.append(CYCLE)


@pytest.fixture
def path(tmp_path):
    netspec.save(MODEL, tmp_path / "model", DATA)
    return tmp_path / "model"


def test_metadata_comes_back_and_is_under_the_checksum(path):
    with safe_open(path, "np") as file:
        assert (
            json.loads(file.metadata()["netspec"])["metadata"]
            == netspec.read_metadata(path)
            == DATA
        )
    path.write_bytes(path.read_bytes().replace(b"-0.1", b"-0.2"))
    for read in (netspec.load, netspec.read_metadata):
        with pytest.raises(LoadError, match="checksum"):
            read(path)


def test_numpy_scalars_and_tuples_become_plain(path):
    netspec.save(
        MODEL, path, {"a": (np.float32(0.5), np.uint64(2**63), np.bool_(True), np.str_("x"), ())}
    )
    assert repr(netspec.read_metadata(path)) == repr({"a": [0.5, 2**63, True, "x", []]})


@pytest.mark.parametrize(
    "bad",
    [
        np.nan,
        np.float32("nan"),
        {1: 2},
        {3},
        b"x",
        np.ones(2),
        np.datetime64(1, "ns"),
        1j,
        Path("x"),
        CYCLE,
        MODEL,
    ],
    ids=lambda bad: type(bad).__name__,
)
def test_what_would_not_come_back_is_refused(path, bad):
    before, buffer = path.read_bytes(), io.BytesIO()
    for target in (path, buffer):
        with pytest.raises(NetspecError, match=r"^metadata(\.a\[1\]: expected|: nested deeper)"):
            netspec.save(MODEL, target, {"a": [0, bad]})
    assert (path.read_bytes(), buffer.getvalue()) == (before, b"")


def test_metadata_is_a_mapping_of_bounded_size(path, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_BYTES", 5000)
    for bad, message in [
        ([], "expected a mapping"),
        ({"a": "x" * 5000}, "metadata is above the limit"),
    ]:
        with pytest.raises(NetspecError, match=message):
            netspec.save(MODEL, path, bad)


def test_reading_metadata_builds_nothing(path):
    assert netspec.read_metadata(ROOT / "tests/data/formats/1/policy.safetensors") == {}
    container.write(path, {"spec": {"type": "Unregistered"}, "metadata": {"a": 1}}, {})
    assert netspec.read_metadata(path) == {"a": 1}
    container.write(path, {"spec": {}, "metadata": [1]}, {})
    with pytest.raises(LoadError, match="metadata: expected a mapping"):
        netspec.read_metadata(path)


class Trickle(io.RawIOBase):
    """Cannot seek, and moves five bytes at a time."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:5])

    def write(self, data):
        return self.inner.write(data[:5])


def test_a_file_object_holds_what_a_path_does(path, tmp_path):
    data, slow = path.read_bytes(), Trickle()
    netspec.save(MODEL, slow, DATA)
    assert slow.inner.getvalue() == data
    with (
        zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("m", "w") as member,
    ):
        netspec.save(MODEL, member, DATA)
    with open(tmp_path / "after", "wb") as file:
        file.write(b"abc")
        netspec.save(MODEL, file, DATA)
        assert (tmp_path / "after").read_bytes() == b"abc" + data
    with zipfile.ZipFile(tmp_path / "zip") as archive, open(tmp_path / "after", "rb") as file:
        file.seek(3)
        for source in (file, archive.open("m"), Trickle(data)):
            assert_equal(netspec.load(source).get_param_values(), MODEL.get_param_values())
            assert not source.closed
    assert netspec.read_metadata(Trickle(data)) == DATA


def test_a_file_object_fails_as_a_path_does(path):
    data = path.read_bytes()
    cuts = [data[:n] for n in (0, 5, 100, -1)]
    newer = re.sub(rb'(version\\":)\d', rb"\g<1>9", data)
    for bad in [
        *cuts,
        data + b"x",
        data[:-1] + b"\x01",
        newer,
        data.replace(b"netspec", b"another"),
        pickle.dumps(MODEL),
    ]:
        path.write_bytes(bad)
        with pytest.raises(LoadError) as by_path:
            netspec.load(path)
        with open(path, "rb") as file, pytest.raises(by_path.type) as by_file:
            netspec.load(file)
        assert str(by_file.value).split(": ")[:2] == str(by_path.value).split(": ")[:2]
    with pytest.raises(LoadError, match="<BytesIO>: the model has 13 parameters"):
        netspec.load(io.BytesIO(data), max_params=12)


def test_a_long_stream_is_not_read_to_its_end(path, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_BYTES", 5000)
    with pytest.raises(LoadError, match="raise max_params"):
        netspec.load(stream := io.BytesIO(path.read_bytes() + bytes(100_000)), max_params=13)
    assert stream.tell() < 6000


def test_a_file_object_of_the_wrong_kind_is_refused(path):
    with open(path, "r+") as text, tempfile.NamedTemporaryFile("w+") as wrapped:
        for file in (text, wrapped, io.StringIO()):
            for call in (
                netspec.load,
                netspec.read_metadata,
                lambda file: netspec.save(MODEL, file),
            ):
                with pytest.raises(NetspecError, match="text mode"):
                    call(file)
    with open(path, "rb") as file, pytest.raises(NetspecError, match="not open for writing"):
        netspec.save(MODEL, file)
    with pytest.raises(LoadError, match="closed file"):
        netspec.load(file)
