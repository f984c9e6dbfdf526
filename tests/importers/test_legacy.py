import bz2
import codecs
import collections
import gzip
import itertools
import json
import lzma
import os
import pickle
import tracemalloc
import warnings
import zlib

import gymnasium as gym
import joblib
import numpy as np
import pytest
from scipy import special

import netspec
from netspec import LoadError, NetspecError, rl
from netspec.cli import main
from netspec.legacy import StandIn, load_rllab, read_snapshot
from tests.helpers import ROOT, assert_close, assert_equal, normal, run_python
from tests.importers.rllab_files import (
    CHOICE_SPEC,
    SOFTMAX,
    TANH,
    TF,
    Name,
    Object,
    box,
    dumps,
    gaussian,
    mlp,
    quick,
    z_file,
)

REFERENCE, SNAPSHOTS = ROOT / "tests/data/reference", ROOT.parent / "shared/snapshots"
real_files = pytest.mark.skipif(
    not SNAPSHOTS.exists(), reason="published snapshots are not part of this repository"
)
PARAMS, X = normal(28).astype(np.float64), normal(5, 3)


def by_hand(x, p=PARAMS):
    return np.tanh(x @ p[:12].reshape(3, 4) + p[12:16]) @ p[16:24].reshape(4, 2) + p[24:26]


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "old.pkl").write_bytes(data)
        return tmp_path / "old.pkl"

    return write


def check_without_tensorflow(cases, tmp_path):
    (tmp_path / "cases").write_text(json.dumps(cases))
    code = """
        import json, sys, warnings, numpy as np, netspec
        warnings.simplefilter("ignore")
        for path, key, case in json.load(open(sys.argv[1])):
            model, xs = netspec.legacy.load_rllab(path)[key], case["observations"]
            flatten_n = model.observation_space.flatten_n
            flat = np.array([flatten_n(row) for row in xs]) if model.recurrent else flatten_n(xs)
            found = {"q": model.get_qval(flat, case["actions"])} if "q" in case["expected"] else model.dist_info(flat, case)
            for name, expected in case["expected"].items():
                np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-5, err_msg=path)
        print(sorted({"tensorflow", "joblib"} & set(sys.modules)))
    """
    assert len(cases) > 5
    assert run_python(code, tmp_path / "cases") == "[]\n"


def test_rllab_s_own_files(tmp_path):
    files = sorted(REFERENCE.glob("*.pkl"))
    check_without_tensorflow(
        [
            (
                str(p),
                "qf" if "q_f" in p.name else "policy",
                json.loads(p.with_suffix(".json").read_text()),
            )
            for p in files
        ],
        tmp_path,
    )


@real_files
def test_published_files(tmp_path):
    expected = json.loads((SNAPSHOTS / "expected.json").read_text())
    check_without_tensorflow(
        [
            (str(SNAPSHOTS / name), key, case)
            for name in expected
            for key, case in expected[name].items()
        ],
        tmp_path,
    )
    with pytest.raises(LoadError, match="CategoricalLSTMPolicyWithModel is unknown"):
        load_rllab(SNAPSHOTS / "garage_lstm.pkl")


@real_files
def test_a_published_pendulum_policy_still_swings_up(tmp_path, capsys):
    policy, paths = (
        load_rllab(SNAPSHOTS / "pendulum_itr_198.pkl")["policy"],
        read_snapshot(SNAPSHOTS / "pendulum_itr_199.pkl")["paths"],
    )
    assert sum(len(path["rewards"]) for path in paths) == 2000
    assert_close(
        [policy.dist_info(path["observations"])["mean"] for path in paths],
        [path["agent_infos"]["mean"] for path in paths],
    )
    assert not main(
        ["import", str(SNAPSHOTS / "pendulum_itr_198.pkl"), "-o", str(tmp_path / "new")]
    )
    assert not main(
        [
            "run",
            str(tmp_path / "new"),
            "--env",
            "Pendulum-v1",
            "--episodes",
            "50",
            "--deterministic",
        ]
    )
    assert float(capsys.readouterr().out.split()[-6]) > -200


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


def test_nested_networks_and_other_argument_orders(file):
    unknown, params = Name("their.function"), normal(52)
    models = load_rllab(file(dumps({
        "nested": gaussian(params, hidden=unknown, mean=mlp(), std=mlp()),
        "prob": quick(TF + "policies.categorical_mlp_policy.CategoricalMLPPolicy", "p", CHOICE_SPEC, (9,), TANH, mlp(SOFTMAX), params=PARAMS[:26]),
        "garage": quick("garage.tf.policies.categorical_mlp_policy.CategoricalMLPPolicy", CHOICE_SPEC, "p", (4,), TANH, None, params=PARAMS[:26]),
        "theano": quick("rllab.policies.categorical_mlp_policy.CategoricalMLPPolicy", CHOICE_SPEC, (4,), Name("lasagne.nonlinearities.tanh"), 1, None, params=PARAMS[:26]),
    })))  # fmt: skip
    assert_close(
        models.pop("nested").dist_info(X),
        {"mean": by_hand(X, params), "log_std": by_hand(X, params[26:])},
    )
    assert_close(
        [model.dist_info(X)["prob"] for model in models.values()],
        [special.softmax(by_hand(X), 1)] * 3,
    )


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (
            gaussian(PARAMS, path="maml.policies.GaussianMLPPolicy"),
            "class maml.policies.GaussianMLPPolicy is unknown",
        ),
        (
            gaussian(PARAMS, hidden=Name("their.tanh")),
            "hidden_nonlinearity, 'their.tanh', is an unknown function",
        ),
        (gaussian(PARAMS, 0.25), "trailing argument after std_parametrization: 0.25"),
        (gaussian(PARAMS[1:]), r"length 28; found shape \(27,\)"),
        (
            gaussian(PARAMS, mean=Object("their.Network", {})),
            "mean_network, their.Network, is of an unknown class",
        ),
        (
            quick(
                TF + "policies.categorical_mlp_policy.CategoricalMLPPolicy",
                "p",
                CHOICE_SPEC,
                (),
                TANH,
                mlp(TANH),
                params=PARAMS[:26],
            ),
            "not from a softmax",
        ),
        (
            quick(
                TF + "policies.categorical_gru_policy.CategoricalGRUPolicy",
                "p",
                CHOICE_SPEC,
                1,
                None,
                True,
                TANH,
                Name(TF + "core.layers.TfGRULayer"),
                params=PARAMS,
            ),
            "TfGRULayer",
        ),
    ],
)
def test_what_is_not_known_is_named_and_the_rest_loads(file, stored, cause):
    with pytest.warns(UserWarning, match=f"'odd': .*{cause}"):
        assert list(load_rllab(file(dumps({"odd": stored, "policy": gaussian(PARAMS)})))) == [
            "policy"
        ]
    with pytest.raises(LoadError, match=f"old.pkl: .*{cause}"):
        load_rllab(file(dumps(stored)))


def normalized_env(used=False, **state):
    return quick(
        TF + "envs.base.TfEnv",
        quick("rllab.envs.normalized_env.NormalizedEnv", None, 1.0, used, **state),
    )


class Recording(gym.Env):
    """Always shows X[0], and pays the sum of the action that it is given."""

    observation_space = gym.spaces.Box(-9, 9, (3,))

    def __init__(self, low=(2, -30), high=(10, 10)):
        self.action_space = gym.spaces.Box(np.float32(low), np.float32(high))

    def reset(self, seed=None, options=None):
        return X[0], {}

    def step(self, action):
        return X[0], float(action.sum()), True, False, {}


SMALL_PARAMS = PARAMS / 4  # so that no action is clipped
RESCALED = np.array([2, -30]) + (by_hand(X[0], SMALL_PARAMS) + 1) / 2 * np.array([8, 40])


@pytest.mark.filterwarnings("ignore:.*lacks the environment's own bounds")
def test_the_statistics_of_a_normalized_env_go_into_the_models_and_are_not_done_without(file):
    mean, variance = np.array([1.0, 2, 3]), np.array([4, 0.25, 9])
    env = normalized_env(True, _obs_mean=mean, _obs_var=variance)
    policy = load_rllab(file(dumps({"policy": gaussian(PARAMS), "env": env})))["policy"]
    assert_close(policy.dist_info(X)["mean"], by_hand((X - mean) / np.sqrt(variance)))
    with pytest.raises(LoadError, match="lacks the statistics"):
        load_rllab(file(dumps({"policy": gaussian(PARAMS), "env": normalized_env(True)})))


def test_the_actions_of_a_normalized_env_are_rescaled_to_the_bounds_of_any_environment(file):
    with pytest.warns(UserWarning, match=r"clone\(env_spec=env\)"):
        policy = load_rllab(
            file(dumps({"policy": gaussian(SMALL_PARAMS), "env": normalized_env()}))
        )["policy"]
    policy, envs = pickle.loads(pickle.dumps(policy)), gym.vector.SyncVectorEnv([Recording] * 2)
    assert_close(policy.clone(env_spec=Recording()).act(X[0], deterministic=True), RESCALED)
    rewards = [
        rl.evaluate(Recording(), policy, 1)[0],
        rl.rollout(Recording(), policy, deterministic=True)["rewards"][0],
        rl.collect(envs, policy, 1, deterministic=True)[0]["rewards"][0],
        rl.Collector(envs, policy).collect(1, deterministic=True)["rewards"][0, 0],
        rl.Collector(Recording(), policy).collect(1, deterministic=True)["rewards"][0, 0],
    ]
    assert_close(np.array(rewards), np.full(5, RESCALED.sum()))
    assert_close(
        rl.evaluate(Recording((-1, -1), (1, 1)), policy, 1)[0], by_hand(X[0], SMALL_PARAMS).sum()
    )
    with pytest.raises(NetspecError, match="needs a finite Box"):
        rl.evaluate(Recording(high=(np.inf, 10)), policy, 1)


def test_garage_showed_its_policy_the_true_bounds(file):
    stored = gaussian(SMALL_PARAMS)
    bounds = Object(
        "garage.spaces.box.Box", {"low": np.array([2.0, -30]), "high": np.array([10.0, 10])}
    )
    stored.state["__args"] = (
        "policy",
        quick("garage.envs.env_spec.EnvSpec", box(3), bounds),
        *stored.state["__args"][2:],
    )
    assert_close(
        load_rllab(file(dumps({"policy": stored, "env": normalized_env()})))["policy"].act(
            X[0], True
        ),
        RESCALED,
    )


def test_the_command_takes_the_bounds_from_an_environment(file, capsys, tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Recording-v0", Recording, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    path, output = (
        str(file(dumps({"policy": gaussian(SMALL_PARAMS), "env": normalized_env()}))),
        str(tmp_path / "new"),
    )
    assert main(["import", path, "-o", output]) == 0
    assert "import it with --env" in capsys.readouterr().err
    assert main(["run", output, "--env", spec.id, "--deterministic", "--episodes", "1"]) == 0
    assert f"mean return {RESCALED.sum():.1f}" in capsys.readouterr().out
    assert main(["import", path, "-o", output, "--env", spec.id]) == 0
    assert not capsys.readouterr().err
    assert_close(netspec.load(output).act(X[0], deterministic=True), RESCALED)
    assert main(["import", path, "-o", "x", "--key", "polcy"]) == 1
    assert "did you mean 'policy'" in capsys.readouterr().err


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


def test_a_damaged_model_leaves_the_parts_that_it_shares_whole(file):
    damaged = gaussian(PARAMS)
    damaged.state["extra"] = Object("joblib.numpy_pickle.NDArrayWrapper", {})
    damaged.state["__args"] = (whole := gaussian(PARAMS)).state["__args"]
    with pytest.warns(UserWarning, match="'odd': it holds a damaged"):
        models = load_rllab(file(dumps({"odd": damaged, "policy": whole})))
    assert_close(models["policy"].dist_info(X)["mean"], by_hand(X))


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

    frombuffer, start = np.ones(1).__reduce_ex__(5)[0], (bytes(range(4)), np.dtype("u1"), (2, 2))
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


def arrays_in_arrays(depth):
    array = None
    for _ in range(depth):
        array, inner = np.empty(1, object), array
        array[0] = inner
    return array


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: zlib.compress(
                b"\x80\x04\x8e" + (1 << 33).to_bytes(8, "little") + bytes(1 << 24)
            ),
            "limit of .* bytes",
        ),
        (lambda: bz2.compress(b"N." + bytes(1 << 25)), "limit of .* bytes"),
        (lambda: gzip.compress(b"]" * (1 << 25)), "limit of .* instructions"),
        (lambda: b"]" * 100_002 + b"a" * 100_001 + b".", "deeper than the limit"),
        (
            lambda: b"})" + b"2\x86" * 5000 + b"Ns(" + b"]" * 100_001 + b"a" * 100_000 + b"t.",
            "deeper than the limit",
        ),
        (lambda: b")" + b"\x85" * 100_001 + b".", "deeper than the limit"),
        (lambda: pickle.dumps(arrays_in_arrays(102)), "deeper than the limit"),
    ],
)
def test_bombs_are_refused_in_little_memory(file, make, cause):
    path = file(make())
    tracemalloc.start()
    try:
        with pytest.raises(LoadError, match=cause):
            read_snapshot(path, max_bytes=1 << 24)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_truncated_and_mutated_files_load_or_raise_a_load_error(file):
    compressed, rng, loaded = (
        (REFERENCE / "gaussian_gru_features.pkl").read_bytes(),
        np.random.default_rng(0),
        0,
    )
    env = quick(
        "rllab.envs.normalized_env.NormalizedEnv",
        None,
        1.0,
        True,
        _obs_mean=np.ones(3),
        _obs_var=np.ones(3),
    )
    sources = [
        compressed,
        zlib.decompress(compressed),
        dumps({"policy": gaussian(PARAMS, mean=mlp()), "env": env}, 0, python2=True),
        dumps({"env": env, "policy": gaussian(PARAMS)}, 5),
    ]
    for source in sources:
        for length in range(0, len(source), 7):
            with pytest.raises(LoadError):
                load_rllab(file(source[:length]))
    for _ in range(4000):
        data = bytearray(sources[rng.integers(len(sources))])
        for position in rng.integers(len(data), size=rng.integers(1, 3)):
            data[position] = rng.choice(
                [rng.integers(256), data[rng.integers(len(data))], data[position] ^ 1]
            )
        for read in (load_rllab, read_snapshot):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    read(file(data))
                loaded += 1
            except LoadError as error:
                assert str(error).isprintable()
    assert 500 < loaded < 7000
