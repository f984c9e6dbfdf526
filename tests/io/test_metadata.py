"""The metadata of a saved file."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import netspec
from netspec import LoadError, NetspecError
from netspec.io import container
from netspec.specs import limits
from tests.helpers import ROOT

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
    before = path.read_bytes()
    buffer = io.BytesIO()
    for target in (path, buffer):
        with pytest.raises(NetspecError, match=r"^metadata(\.a\[1\]: expected|: nested deeper)"):
            netspec.save(MODEL, target, {"a": [0, bad]})
    assert path.read_bytes() == before
    assert buffer.getvalue() == b""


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
