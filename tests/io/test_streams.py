"""Binary file objects in the place of paths."""

import io
import pickle
import re
import tempfile
import zipfile

import pytest

import netspec
from netspec import LoadError, NetspecError
from netspec.specs import limits
from tests.helpers import assert_equal

MODEL = netspec.MLP(input_shape=2, output_dim=1, hidden_sizes=[3], seed=0)
DATA = {"step": 7}


@pytest.fixture
def path(tmp_path):
    netspec.save(MODEL, tmp_path / "model", DATA)
    return tmp_path / "model"


class Trickle(io.RawIOBase):
    """Cannot seek, and moves five bytes at a time."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:5])

    def write(self, data):
        return self.inner.write(data[:5])


def test_a_file_object_holds_what_a_path_does(path, tmp_path):
    data = path.read_bytes()
    slow = Trickle()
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
