import errno
import json
import os
import pickle
import resource
import signal

import numpy as np
import pytest
import safetensors.numpy

import netspec
from netspec import MLP, LoadError, NetspecError
from netspec.io import container
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_equal, randomize, run_python


@pytest.fixture
def saved(tmp_path):
    model, path = randomize(MLP(1, input_shape=2, hidden_sizes=[])), tmp_path / "model.safetensors"
    netspec.save(model, path)
    return model, path


def test_equal_models_give_equal_bytes_of_strict_json(tmp_path):
    models = [
        randomize(
            GaussianGRUPolicy(
                {
                    "observation_space": netspec.spaces.Box(-np.inf, np.inf, 3),
                    "action_space": BOX.action_space,
                },
                name="Infinity",
            )
        )
        for _ in range(2)
    ]
    models[0].get_action(np.ones(3))
    models[0].get_params()
    for i, model in enumerate(models):
        netspec.save(model, tmp_path / str(i))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
    assert_equal(safetensors.numpy.load_file(tmp_path / "0"), models[0].get_param_dict())
    with safetensors.safe_open(tmp_path / "0", "np") as file:
        [(key, text)] = file.metadata().items()
    assert (key, json.loads(text, parse_constant=pytest.fail)["spec"]) == (
        "netspec",
        models[0].to_spec(),
    )
    assert netspec.load(tmp_path / "0").get_state() == {}


def test_every_truncation_and_byte_change_is_refused_or_harmless(saved):
    model, path = saved
    whole, loaded = path.read_bytes(), 0
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(LoadError, match=path.name):
            netspec.load(path)
    path.write_bytes(whole)
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(whole):
            for other in {byte ^ (1 << bit) for bit in range(8)} | set(b'\0\t\n "\\09,I{') - {byte}:
                os.pwrite(file.fileno(), bytes([other]), position)
                try:
                    twin = netspec.load(path)
                except LoadError:
                    continue
                loaded += 1
                assert (twin.to_spec(), twin.get_param_values().tobytes()) == (
                    model.to_spec(),
                    model.get_param_values().tobytes(),
                )
            os.pwrite(file.fileno(), bytes([byte]), position)
    assert loaded < 30  # the header's padding


def test_other_files_are_refused_by_name(saved, monkeypatch):
    model, path = saved
    spec, tensors = model.to_spec(), model.get_param_dict()
    header = json.dumps(
        {"w": {"dtype": "F32", "shape": [10**11], "data_offsets": [0, 4 * 10**11]}}
    ).encode()
    for write, message in [
        (lambda: path.write_bytes(pickle.dumps(model)), "a pickle"),
        (lambda: path.write_text(model.to_yaml()), "for a spec, use netspec.build"),
        (lambda: safetensors.numpy.save_file(tensors, path), "no `netspec` record"),
        (
            lambda: path.write_bytes(len(header).to_bytes(8, "little") + header),
            "truncated or damaged",
        ),
        (
            lambda: path.write_bytes((2**31).to_bytes(8, "little") + header),
            "header claims 2,147,483,648 bytes",
        ),
        (
            lambda: container.write(path, {"format_version": 99, "spec": spec}, tensors),
            "version 99 is newer",
        ),
        (
            lambda: container.write(path, {"spec": spec | {"output_dim": 10**8}}, tensors),
            r"expected float32 of shape \(.*100000000",
        ),
        (
            lambda: container.write(path, {"spec": spec | {"type": "os.system"}}, tensors),
            "unknown type",
        ),
        (lambda: container.write(path, {"spec": "/etc/passwd"}, tensors), "not a mapping"),
        (lambda: container.write(path, {"spec": spec}, {}), "is missing"),
        (path.unlink, "cannot read it"),
    ]:
        write()
        with pytest.raises(LoadError, match=f"{path.name}: .*{message}"):
            netspec.load(path)


def test_what_cannot_be_saved_says_why_and_keeps_the_old_file(saved):
    model, path = saved
    before = path.read_bytes()
    with pytest.raises(
        NetspecError,
        match=r"feature_network.*\[1\].nonlinearity: the function <lambda> .*@netspec.register",
    ):
        netspec.save(
            GaussianMLPPolicy(
                BOX, feature_network=[{"type": "nonlinearity", "nonlinearity": lambda x: x}]
            ),
            path,
        )
    model.get_params()[1].assign([np.nan])
    with pytest.raises(NetspecError, match="'output/b' holds NaN"):
        netspec.save(model, path)
    with pytest.raises(NetspecError, match="a model, and then a path"):
        netspec.save(path, model)
    assert path.read_bytes() == before


def test_a_full_disk_raises_and_keeps_the_old_file(saved):
    (model, path), limit = saved, resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limit[1]))
    try:
        with pytest.raises(OSError) as caught:
            netspec.save(MLP(100, input_shape=100), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert list(path.parent.iterdir()) == [path]
    assert_equal(netspec.load(path).get_param_values(), model.get_param_values())


def test_saving_keeps_a_link_and_the_file_s_mode(saved):
    model, path = saved
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    netspec.save(randomize(model, seed=1), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert_equal(netspec.load(path).get_param_values(), model.get_param_values())


def test_joint_models_are_saved_whole(tmp_path):
    joint = randomize(netspec.JointParameterized([GaussianMLPPolicy(BOX), MLP(1, input_shape=2)]))
    netspec.save(joint, tmp_path / "joint")
    assert_equal(netspec.load(tmp_path / "joint").get_param_values(), joint.get_param_values())


def test_killed_and_racing_writers_always_leave_whole_files(tmp_path):
    code = """
        import os, random, signal, sys, time, warnings, numpy as np, netspec
        warnings.simplefilter("error")
        random.seed(0)
        file, checkpoints = sys.argv[1] + "/model", netspec.Checkpoints(sys.argv[1] + "/run", keep=2)
        model = netspec.MLP(300, input_shape=300, hidden_sizes=[])

        def write(step, with_checkpoint=True):
            model.set_param_values(np.full(300 * 301, step))
            netspec.save(model, file)
            if with_checkpoint:
                checkpoints.save(step, model=model, copy=step)

        write(0)
        for _ in range(100):
            start, writers = checkpoints.steps[-1] + 1, []
            for first in (True, False):
                writers.append(os.fork())
                while not writers[-1]:
                    write(start := start + 1, first)
            time.sleep(random.uniform(0.002, 0.06))
            for writer in writers:
                os.kill(writer, signal.SIGKILL)
                assert os.waitpid(writer, 0)[1] == signal.SIGKILL
            assert np.ptp(netspec.load(file).get_param_values()) == 0
            restored = checkpoints.restore()
            assert (restored["model"].get_param_values() == restored.step).all() and restored["copy"] == restored.step
        print(restored.step > 10)
    """
    assert run_python(code, tmp_path) == "True\n"


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("netspec.save(model, path)", "netspec.load(path)"),
        ("pickle.dump(model, open(path, 'wb'))", "pickle.load(open(path, 'rb'))"),
    ],
    ids=["file", "pickle"],
)
def test_50_million_parameters_need_under_three_times_their_size(tmp_path, write, read):
    head = "import pickle, sys, netspec; path = sys.argv[1]\n"
    tail = "\nprint(model.predict([1] * 5000)[0], next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    make = "model = netspec.MLP(5000, input_shape=5000, hidden_sizes=[5000])\n"
    results = [
        run_python(head + code + tail, tmp_path / "big").split()
        for code in (make + write, f"model = {read}")
    ]
    (tmp_path / "big").unlink()
    assert results[0][0] == results[1][0]
    assert max(int(kilobytes) for _, kilobytes in results) * 1024 < 3 * 200e6


CALLS = []


@netspec.register
class Holder(netspec.Serializable):
    def __init__(self):
        self.cleanup, self.library, self.rng = lambda: CALLS.append(1), errno, None


def sequence(*items, **more):
    return {"kind": "object", "class": "tuple", "items": list(items), **more}


def iterator(cls, source):
    return {"kind": "iterator", "class": cls, "source": source, "position": None}


def generator(position):
    key = {"kind": "array", "tensor": "key#0"}
    inner = {"kind": "object", "class": "dict", "items": ["key", key, "pos", position]}
    state = {
        "kind": "object",
        "class": "dict",
        "items": ["bit_generator", "MT19937", "state", inner],
    }
    return {"kind": "generator", "class": "Generator", "state": state}


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "cleanup": {"kind": "resource", "id": 0},
            "x": iterator("list_iterator", sequence({"kind": "same", "as": 0}, 0)),
        },
        {"library": {"kind": "object", "class": "module", "attributes": {"ENOSPC": 0}}},
        {"x": iterator("count", iterator("repeat", sequence(1)))},
        {
            "x": {
                "kind": "object",
                "class": "list",
                "column": {"of": "numbers", "tensor": "empty#1"},
            }
        },
        {"x": sequence(1, id=0), "y": {"kind": "same", "as": 0}},
        {"x": {"kind": "description", "spec": {"type": "MLP", "output_dim": 1, "input_shape": 1}}},
        {"x": {"kind": "Fraction", "value": [1, 0]}},
        {"rng": generator(-(2**30))},
        {"_init_arguments": 1},
    ],
    ids=range(9),
)
def test_a_crafted_file_calls_nothing_changes_nothing_and_ends(attributes, tmp_path):
    tensors = {"key#0": np.ones(624, np.uint32), "empty#1": np.ones((10**9, 0))}
    record = {"spec": {"type": "Holder"}, "own_names": ["Holder"]}
    container.write(
        tmp_path / "whole",
        record | {"models": {"": {"attributes": {"rng": generator(3)}}}},
        tensors,
    )
    assert netspec.load(tmp_path / "whole").rng.bit_generator.state["state"]["pos"] == 3
    container.write(
        tmp_path / "crafted", record | {"models": {"": {"attributes": attributes}}}, tensors
    )
    with pytest.raises(LoadError):
        netspec.load(tmp_path / "crafted")
    assert (CALLS, errno.ENOSPC) == ([], 28)
