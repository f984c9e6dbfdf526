"""The pickle reader runs nothing, keeps to its limits, and refuses damage with a `LoadError`."""

import bz2
import collections
import gzip
import os
import pickle
import tracemalloc
import warnings
import zlib

import joblib
import numpy as np
import pytest

from netspec import LoadError
from netspec.legacy import load_rllab, read_snapshot
from netspec.specs import limits
from tests.helpers import ROOT
from tests.importers.rllab_files import PARAMS, dumps, gaussian, mlp, quick

MEGABYTE = 1 << 20


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_nothing_that_a_file_names_is_run(file, tmp_path, protocol):
    class Attack:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    joblib.dump({"policy": np.array([Attack()], object)}, tmp_path / "inner", protocol=protocol)
    for path in (file(pickle.dumps({"policy": Attack()}, protocol)), tmp_path / "inner"):
        assert "mkdir" in repr(read_snapshot(path))
        with pytest.raises(LoadError):
            load_rllab(path)
    assert not (tmp_path / "marker").exists()


def peak_memory_of_refusal(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(LoadError, match=cause):
            read_snapshot(path, max_bytes=MEGABYTE)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


START_OF_8_GB_OF_BYTES = b"\x80\x04\x8e" + (1 << 33).to_bytes(8, "little")
BOMBS = {
    "a length": (lambda: zlib.compress(START_OF_8_GB_OF_BYTES + bytes(16 * MEGABYTE)), "bytes"),
    "what follows the pickle": (lambda: bz2.compress(b"N." + bytes(16 * MEGABYTE)), "bytes"),
    "empty lists": (lambda: gzip.compress(b"]" * (2 * MEGABYTE)), "pickle instructions"),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_small_file_that_unpacks_to_much_is_refused_in_little_memory(file, case):
    content, unit = BOMBS[case]
    assert peak_memory_of_refusal(file(content()), f"limit of [\\d,]+ {unit}") < 6 * MEGABYTE


def test_many_mappings_of_one_long_list_are_refused_in_little_memory(file):
    pairs = [[key, None] for key in range(2000)]

    class Mapping:
        def __reduce__(self):
            return collections.OrderedDict, (pairs,)  # as Python 2 wrote it

    assert read_snapshot(file(pickle.dumps(Mapping()))) == dict(pairs)
    path = file(pickle.dumps([Mapping() for _ in range(2000)]))
    assert peak_memory_of_refusal(path, "limit of .* instructions") < 16 * MEGABYTE


def nested_tuples(depth):
    return b")" + b"\x85" * depth + b"."


def nested_lists(depth):
    return b"]" * (depth + 1) + b"a" * depth + b"."


def nested_lists_after_a_key_that_is_slow_to_hash(depth):
    key = b")" + b"2\x86" * 5000  # each tuple holds the one before it twice
    return b"}" + key + b"Ns(" + nested_lists(depth - 1)[:-1] + b"t."


def test_nesting_past_the_limit_is_refused_in_little_memory(file):
    path = file(nested_tuples(100_001))
    assert peak_memory_of_refusal(path, "deeper than the limit of 100,000") < 50e6


@pytest.mark.parametrize("nested", [nested_lists, nested_lists_after_a_key_that_is_slow_to_hash])
def test_lists_have_the_same_limit(file, nested, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_NESTING", 2000)
    assert peak_memory_of_refusal(file(nested(2001)), "deeper than the limit") < 2 * MEGABYTE


def arrays_in_arrays(depth):
    """The pickle of an array of objects whose one entry is a tuple of such an array, and so on."""
    head, tail = pickle.dumps(np.array([None], object), 0).split(b"Na")
    return (head + b"(") * depth + b"N" + (b"ta" + tail[:-1]) * depth + b"."


def test_arrays_may_be_nested_up_to_their_own_limit(file):
    entry = read_snapshot(file(arrays_in_arrays(100)))
    for _ in range(100):
        [[entry]] = entry
    assert entry is None
    with pytest.raises(LoadError, match="deeper than the limit of 100 "):
        read_snapshot(file(arrays_in_arrays(102)))


@pytest.fixture(scope="module")
def snapshots():
    """Whole files: rllab's own with and without compression, and the oldest and newest protocols."""
    compressed = (ROOT / "tests/data/reference/gaussian_gru_features.pkl").read_bytes()
    statistics = {"_obs_mean": np.ones(3), "_obs_var": np.ones(3)}
    env = quick("rllab.envs.normalized_env.NormalizedEnv", None, 1.0, True, **statistics)
    return [
        compressed,
        zlib.decompress(compressed),
        dumps({"policy": gaussian(PARAMS, mean=mlp()), "env": env}, 0, python2=True),
        dumps({"env": env, "policy": gaussian(PARAMS)}, 5),
    ]


def test_a_truncated_file_is_refused(file, snapshots):
    for whole in snapshots:
        for length in [*range(0, len(whole), 31), len(whole) - 1]:
            with pytest.raises(LoadError):
                load_rllab(file(whole[:length]))


def with_a_byte_or_two_changed(whole, rng):
    data = bytearray(whole)
    for position in rng.integers(len(data), size=rng.integers(1, 3)):
        another_of_the_file = data[rng.integers(len(data))]
        data[position] = rng.choice([rng.integers(256), another_of_the_file, data[position] ^ 1])
    return data


def test_an_altered_file_loads_or_raises_a_load_error(file, snapshots):
    rng = np.random.default_rng(0)
    loaded = 0
    for whole in snapshots * 200:
        path = file(with_a_byte_or_two_changed(whole, rng))
        for read in (load_rllab, read_snapshot):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    read(path)
                loaded += 1
            except LoadError as error:
                assert str(error).isprintable()
    assert 100 < loaded < 1400
