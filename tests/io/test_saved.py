"""Writing a saved file: its bytes, its refusals, and what a crash or a full disk leaves."""

import errno
import json
import resource
import signal

import numpy as np
import pytest
import safetensors.numpy

import netspec
from netspec import MLP, NetspecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_equal, randomize, run_python


def test_equal_models_give_equal_bytes_of_strict_json(tmp_path):
    env_spec = netspec.EnvSpec(netspec.spaces.Box(-np.inf, np.inf, 3), BOX.action_space)
    models = [randomize(GaussianGRUPolicy(env_spec, name="Infinity")) for _ in range(2)]
    models[0].get_action(np.ones(3))
    models[0].get_params()
    for i, model in enumerate(models):
        netspec.save(model, tmp_path / str(i))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
    assert_equal(safetensors.numpy.load_file(tmp_path / "0"), models[0].get_param_dict())
    with safetensors.safe_open(tmp_path / "0", "np") as file:
        [(key, text)] = file.metadata().items()
    assert key == "netspec"
    assert json.loads(text, parse_constant=pytest.fail)["spec"] == models[0].to_spec()
    assert netspec.load(tmp_path / "0").get_state() == {}


@netspec.register
class SetOfModels(netspec.Serializable):
    def __init__(self):
        self.members = {MLP(1, input_shape=1, hidden_sizes=[], seed=seed) for seed in range(8)}


def test_equal_sets_of_models_give_equal_bytes(tmp_path):
    first, second = SetOfModels(), SetOfModels()
    netspec.save(first, tmp_path / "first")
    netspec.save(second, tmp_path / "second")
    netspec.save(netspec.load(tmp_path / "first"), tmp_path / "loaded")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_equal_sets_of_text_give_equal_bytes_under_any_hash_seed(tmp_path, monkeypatch):
    code = """
        import sys, netspec

        @netspec.register
        class Agent(netspec.Serializable):
            def __init__(self):
                self.words = set("abcdefgh")
                self.pairs = {frozenset(pair) for pair in ["az", "by", "cx", "dw", "ev"]}
                self.edges = {(pair, 1) for pair in self.pairs}
                self.visits = {(str(i), i) for i in range(8)}

        agent = Agent()
        agent.words.add("later")
        netspec.save(agent, sys.argv[1])
        loaded = netspec.load(sys.argv[1])
        for name in ("words", "pairs", "edges", "visits"):
            assert getattr(loaded, name) == getattr(agent, name)
    """
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        run_python(code, tmp_path / seed)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_what_cannot_be_saved_says_why_and_keeps_the_old_file(saved):
    model, path = saved
    before = path.read_bytes()
    layers = [{"type": "nonlinearity", "nonlinearity": lambda x: x}]
    message = r"feature_network.*\[1\].nonlinearity: the function <lambda> .*@netspec.register"
    with pytest.raises(NetspecError, match=message):
        netspec.save(GaussianMLPPolicy(BOX, feature_network=layers), path)
    model.get_params()[1].assign([np.nan])
    with pytest.raises(NetspecError, match="'output/b' holds NaN"):
        netspec.save(model, path)
    with pytest.raises(NetspecError, match="a model, and then a path"):
        netspec.save(path, model)
    assert path.read_bytes() == before


def test_a_full_disk_raises_and_keeps_the_old_file(saved):
    model, path = saved
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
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
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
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
        rounds = 0
        while rounds < 100 or checkpoints.steps[-1] <= 10:  # a busy machine needs more rounds
            rounds += 1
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


def test_loading_one_of_netspec_s_models_imports_no_reader_of_attributes(saved):
    code = """
        import sys, netspec
        netspec.load(sys.argv[1])
        print(sorted({"netspec.io.kinds", "netspec.copies.records"} & sys.modules.keys()))
    """
    _, path = saved
    assert run_python(code, path) == "[]\n"
