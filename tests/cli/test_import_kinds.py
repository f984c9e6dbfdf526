"""`netspec import` tells files apart by their contents. Each file here has a misleading name."""

import io
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
import tensorflow as tf
import torch
from onnx import helper, numpy_helper

import netspec
from netspec.cli import main
from tests.cli.inputs import MODEL, SNAPSHOT, SPEC, piped
from tests.helpers import ROOT, assert_close, normal
from tests.importers.sb3_files import TORQUES, VECTOR, make, normalized_env

RSL_RL = ROOT / "tests/data/rsl_rl"
WEIGHTS = normal(3, 2)
LINEAR = torch.nn.Linear(3, 2)


def write_onnx(path, shape=("rows", 3), **options):
    nodes = [
        helper.make_node("MatMul", ["obs", "W"], ["mean"]),
        helper.make_node("Tanh", ["mean"], ["action"]),
        helper.make_node("RandomNormalLike", ["mean"], ["noise"]),
    ]
    inputs = [helper.make_tensor_value_info("obs", 1, shape)]
    outputs = [helper.make_tensor_value_info(node.output[0], 1, ["rows", 2]) for node in nodes]
    graph = helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(WEIGHTS, "W")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save_model(model, path, "protobuf", **options)


def test_onnx_with_its_data_beside_it(command):
    Path("run").mkdir()
    write_onnx("run/model.zip", save_as_external_data=True, location="data", size_threshold=0)
    assert "the output 'noise' is left out" in command("import", "run/model.zip")
    x = normal(4, 3)
    found = netspec.load("run/model.safetensors").predict(x)
    assert_close(found, {"mean": x @ WEIGHTS, "action": np.tanh(x @ WEIGHTS)})
    assert "is the input" in command("import", "run/model.zip", "-o", "run/data", status=1)
    assert Path("run/data").read_bytes() == WEIGHTS.tobytes()


def test_the_options_for_onnx_reach_the_importer(command):
    write_onnx("model", shape=("rows", "width"))
    command("import", "model", status=1)
    command("import", "model", "--shapes", "obs=[None, 3]", "--outputs", "action", "-o", "a")
    assert_close(netspec.load("a").predict(x := normal(4, 3)), np.tanh(x @ WEIGHTS))
    source = netspec.read_metadata("a")["source"]
    assert (source["library"], source["shapes"]) == ("onnx", {"obs": [None, 3]})


def test_rsl_rl_from_a_file_or_a_pipe(command, capsys):
    shutil.copy(RSL_RL / "6.1.0-residual.pt", "model.onnx")
    assert not main(["import", "model.onnx"])
    out, err = capsys.readouterr()
    assert "takes raw observations" in out
    assert "so elu is assumed" in err
    assert "--value-range" in command("import", "model.onnx", "--key", "qf0", "-o", "q", status=1)
    options = ["--activation", "elu", "--value-range", -2, 7, "--key", "qf0"]
    command("import", "model.onnx", *options, "-o", "q")
    expected = netspec.load_rsl_rl("model.onnx", value_range=(-2, 7))["qf0"]
    assert_close(netspec.load("q").get_param_values(), expected.get_param_values(), 0)

    with piped([(RSL_RL / "3.3.0-dependent.pt").read_bytes()]) as path:
        command("import", path, "--activation", "gelu", "--std-type", "log", "-o", "p")
    source = netspec.read_metadata("p")["source"]
    assert source.items() >= {"library": "rsl_rl", "activation": "gelu", "std_type": "log"}.items()


def test_every_checkpoint_of_rsl_rl_is_known_as_one(command):
    for path in RSL_RL.glob("*.pt"):
        assert "read as a checkpoint of rsl_rl" in command("import", path, "--env", "E", status=1)
        assert "a checkpoint of rsl_rl, not a spec" in command("summary", path, status=1)


def test_the_other_importers_go_by_contents_too(command):
    shutil.copy(SNAPSHOT, "rllab.zip")
    make("PPO").policy.save("sb3.pkl")
    for name, library in (("rllab.zip", "rllab"), ("sb3.pkl", "stable-baselines3")):
        command("import", name, "-o", "a")
        assert netspec.read_metadata("a")["source"]["library"] == library


def text(content):
    return lambda path: Path(path).write_bytes(content)


def renamed(suffix, write):
    """For a writer that insists on its own suffix."""

    def write_renamed(path):
        write(path + suffix)
        Path(path + suffix).rename(path)

    return write_renamed


def zipped(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, "x")

    return write


def legacy(content):
    return lambda path: torch.save(content, path, _use_new_zipfile_serialization=False)


def write_keras(path):
    tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)]).save(path)


def write_program(path):
    torch.export.save(torch.export.export(LINEAR, (torch.ones(1, 3),)), path)


REFUSED = {
    "TorchScript.*from_torch": lambda path: torch.jit.script(LINEAR).save(path),
    "whole pickled PyTorch module.*from_torch": lambda path: torch.save(LINEAR, path),
    "whole pickled": legacy(LINEAR),
    "state dict.*read_state_dict": lambda path: torch.save(LINEAR.state_dict(), path),
    "state dict or checkpoint": legacy({"model_state_dict": LINEAR.state_dict(), "epoch": 1}),
    "torch.export": renamed(".pt2", write_program),
    "Keras model.*onnx": renamed(".keras", write_keras),
    "HDF5": lambda path: h5py.File(path, "w").close(),
    "TFLite": text(b"\x1c\0\0\0TFL3\x14\0\x20\0"),
    "SavedModel": zipped("saved_model.pb", "variables/variables.index"),
    "NumPy's arrays": renamed(".npz", lambda path: np.savez(path, W=WEIGHTS)),
    "NumPy's arrays.*set_param_dict": renamed(".npy", lambda path: np.save(path, WEIGHTS)),
    "another program's safetensors": lambda path: safetensors.numpy.save_file({"W": WEIGHTS}, path),
    "saved file of netspec's": lambda path: netspec.save(MODEL, path),
    "netspec model.*--trust-pickle": text(pickle.dumps(MODEL)),
    "VecNormalize.*--vecnormalize": lambda path: normalized_env(VECTOR, TORQUES).save(path),
    "a pickle with no rllab model": text(pickle.dumps({"steps": 1})),
    "git lfs pull": text(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
    "a web page": text(b"\n\n<!DOCTYPE html>\n<html lang='en'>"),
    "an empty file": text(b""),
    "no model itself": zipped("logs/model_500.pt"),
    "a zip or a folder": zipped(),
    "truncated": text((RSL_RL / "2.1.1-plain.pt").read_bytes()[:3000]),
    "no kind that is known.*`netspec build` takes a spec": text(SPEC.encode()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("message", REFUSED)
def test_another_kind_is_named_with_the_way_forward(command, message):
    REFUSED[message]("model.zip")
    error = command("import", "model.zip", status=1)
    assert re.match(f"error: model.zip: it is .*{message}", error)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--no-vecnormalize"], "not a stable-baselines3 zip, which --no-vecnormalize is for"),
        (["--activation", "elu"], "zip or a checkpoint of rsl_rl, which --activation is for"),
        (["--std-range", 1, 2], "read as an ONNX file, and not a checkpoint of rsl_rl"),
        (["--key", "value"], "unknown key"),
    ],
)
def test_an_option_for_another_kind_is_refused(command, option, message):
    write_onnx("model")
    assert message in command("import", "model", *option, status=1)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (write_onnx, "an ONNX file, not a .*`netspec import` or netspec.load_onnx"),
        (text((RSL_RL / "2.1.1-lstm.pt").read_bytes()), "rsl_rl, not a .*netspec.load_rsl_rl"),
        (REFUSED["state dict.*read_state_dict"], "a file of PyTorch's, not a "),
        (REFUSED["git lfs pull"], "git lfs pull"),
        (REFUSED["a web page"], "a web page"),
    ],
)
def test_load_and_the_other_commands_say_what_a_file_is(command, write, message):
    write("model.pkl")
    assert re.search(message, command("summary", "model.pkl", status=1))
    for file in ("model.pkl", io.BytesIO(Path("model.pkl").read_bytes())):
        with pytest.raises(netspec.LoadError, match=message):
            netspec.load(file)
