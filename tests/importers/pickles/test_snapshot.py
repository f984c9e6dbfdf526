"""`read_snapshot` on each form of pickle and of joblib's files."""

import bz2
import codecs
import collections
import gzip
import itertools
import lzma
import pickle
import zlib

import joblib
import numpy as np
import pytest

from netspec import LoadError
from netspec.legacy import StandIn, load_rllab, read_snapshot
from tests.helpers import assert_close, assert_equal, normal
from tests.importers.rllab_files import (
    PARAMS,
    Object,
    X,
    by_hand,
    dumps,
    gaussian,
    z_file,
)

CONTAINERS = {
    **{f"protocol {n}": lambda value, n=n: dumps(value, n) for n in range(6)},
    **{
        f"Python 2, protocol {n}": lambda value, n=n: dumps(value, n, python2=True)
        for n in range(3)
    },
    "Python 2, old joblib": lambda value: z_file(dumps(value, python2=True), width=20),
    "Python 3, old joblib": lambda value: z_file(dumps(value, 3)),
    **{
        module.__name__: lambda value, module=module: module.compress(dumps(value))
        for module in (zlib, gzip, bz2, lzma)
    },
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(file, container):
    data = {
        "observations": np.asfortranarray(normal(3, 2)),
        "done": np.array([True]),
        "big": np.arange(3, dtype=">i4"),
        "size": np.int64(2),
    }
    path = file(
        CONTAINERS[container](
            {"policy": gaussian(PARAMS), "pool": Object("their.ReplayBuffer", data)}
        )
    )
    assert_close(load_rllab(path)["policy"].dist_info(X)["mean"], by_hand(X))
    pool = read_snapshot(path)["pool"]
    assert (pool.class_name, pool.size) == ("their.ReplayBuffer", 2)
    assert_equal(dict(pool), data)


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz", "lzma"])
def test_plain_data_from_joblib(tmp_path, compress):
    data = {
        "a": normal(300, 200).T,
        "ragged": np.array([normal(1), normal(2)], object),
        "queue": collections.deque([np.float32(1)]),
        "ordered": collections.OrderedDict(b=np.zeros(0)),
        "s": {2},
    }
    joblib.dump(data, tmp_path / "data", compress)
    found = read_snapshot(tmp_path / "data")
    assert_equal(
        found | {"ragged": list(found["ragged"])},
        {
            "a": data["a"],
            "ragged": list(data["ragged"]),
            "queue": [1],
            "ordered": {"b": np.zeros(0)},
            "s": [2],
        },
    )


def test_old_joblib_s_side_files(file, tmp_path):
    np.save(tmp_path / "old.pkl_01.npy", PARAMS)
    (tmp_path / "old.pkl_02.npy.z").write_bytes(z_file(PARAMS.tobytes()))
    plain = Object("joblib.numpy_pickle.NDArrayWrapper", {"filename": "old.pkl_01.npy"})
    packed = Object(
        "joblib.numpy_pickle.ZNDArrayWrapper",
        {"filename": "old.pkl_02.npy.z", "state": (1, (28,), PARAMS.dtype, False)},
    )
    assert_equal(read_snapshot(file(dumps([plain, packed], python2=True))), [PARAMS] * 2)
    with pytest.raises(LoadError, match="not an array of joblib's beside it"):
        read_snapshot(file(dumps(Object(plain.path, {"filename": "../old.pkl_01.npy"}))))


def test_a_structure_that_contains_itself_still_does(file):
    loop = {"list": []}
    loop["list"].append((loop,))
    found = read_snapshot(file(pickle.dumps(loop)))
    assert found["list"][0][0] is found


def test_a_theano_graph_thousands_deep_is_read(file):
    # Each variable's owner lists the one before as its input. Python's own pickler needs a raised recursion limit.
    variable = b"ctheano.tensor.var\nTensorVariable\n)\x81}Vowner\nctheano.gof.graph\nApply\n)\x81}Vinputs\n]"
    graph = variable * 3000 + dumps(PARAMS)[2:-1] + b"asbsb" * 3000
    path = file(dumps({"policy": gaussian(PARAMS)})[:-1] + b"Vloss\n" + graph + b"s.")
    node = read_snapshot(path)["loss"]
    for _ in range(3000):
        (node,) = node.owner.inputs
    assert_equal(node, PARAMS)
    node = read_snapshot(file(b"K\x07" + b"2\x86" * 5000 + b"."))
    for _ in range(5000):
        assert node[0] is node[1]
        node = node[0]
    assert node == 7


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("writer", [pickle, joblib])
def test_arrays_in_every_order_of_axes_and_bytes(tmp_path, writer, protocol):
    cubes = [
        np.arange(24).reshape(2, 3, 4).astype(dtype)
        for dtype in ("<f8", ">f4", ">i2", ">c8", ">U2", "S2", "?", "O")
    ]
    turned = [cube.transpose(axes) for cube in cubes for axes in itertools.permutations(range(3))]
    arrays = [
        view for x in turned for view in (x, x[::-1], x[:, ::2], x[:, :1], x[:0], x[1, 1, 1, ...])
    ]
    with open(tmp_path / "arrays", "wb") as out:
        writer.dump(arrays, out, protocol=protocol)
    assert [(x.shape, x.dtype, x.tolist()) for x in read_snapshot(tmp_path / "arrays")] == [
        (x.shape, x.dtype.newbyteorder("="), x.tolist()) for x in arrays
    ]


def test_an_unknown_form_of_array_or_bytes_is_a_stand_in(file):
    class Reduced:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    frombuffer = np.ones(1).__reduce_ex__(5)[0]
    start = (bytes(range(4)), np.dtype("u1"), (2, 2))
    odd = [
        Reduced(frombuffer, (*start, *rest))
        for rest in [("A",), ("C", (1, 0)), ("K", (1, 0), "more")]
    ]
    odd += [
        Reduced(codecs.encode, ("é", "utf-8")),
        np.ma.array([1, 2], mask=[0, 1]),
        np.zeros(2, "M8[s]"),
    ]
    assert [type(x) for x in read_snapshot(file(pickle.dumps(odd, 5)))] == [StandIn] * 6
    with pytest.raises(LoadError, match="damaged"):
        read_snapshot(file(pickle.dumps(Reduced(frombuffer, (*start, "K", (0, 0))))))


def test_a_path_may_be_in_the_home_directory(file, monkeypatch):
    monkeypatch.setenv("HOME", str(file(dumps({"policy": gaussian(PARAMS)})).parent))
    assert list(load_rllab("~/old.pkl")) == list(read_snapshot("~/old.pkl")) == ["policy"]
