"""A script's own classes, which cloudpickle stored by value together with parts of the netspec that it ran on."""

import importlib
import pickle
import sys

import cloudpickle
import numpy as np
import pytest

import netspec
from tests.helpers import ROOT, assert_close, assert_equal, run_python

FOLDER = ROOT / "tests/data/formats/1/by_value"
EXPECTED = pickle.loads((FOLDER / "expected.pkl").read_bytes())
CASES = EXPECTED["cases"]


def check(models):
    for name, case in CASES.items():
        model = models[name]
        assert_equal(model.get_param_values(), case["values"])
        for method in (case["method"], case["method"] + "_sym"):
            assert_close(getattr(model, method)(case["xs"]), case["ys"])
        if "actions" in case:
            assert_close([model.get_action(x) for x in np.eye(3)], case["actions"])


def main():
    models = pickle.loads((FOLDER / "models.pkl").read_bytes())
    clones = {name: model.clone() for name, model in models.items()}
    again = cloudpickle.dumps(models)
    for copies in (models, clones, pickle.loads(again)):
        check(copies)

    policy = models["policy"]
    case = CASES["policy"]
    assert_close(policy.clone(seed="7").dist_info(case["xs"]), case["ys"])
    assert_close(
        policy.act(case["xs"][0], deterministic=True), np.clip(case["ys"]["mean"][0], -1, 1)
    )
    assert models["critic"].clone(width=5).get_param_shapes()[0] == (3, 5)
    with pytest.raises(netspec.SpecError, match="std: expected a positive number"):
        type(policy)(policy.env_spec, std=-1)
    with pytest.raises(netspec.SpecError, match="needs a Box action space"):
        type(policy)(netspec.EnvSpec(policy.observation_space, netspec.spaces.Discrete(2)))
    check_agent()
    print(*models)


def check_agent():
    """This pickle names each module that had gone by format 2, and `netspec.layers.graph`, which it does not use."""
    stored = pickle.loads((FOLDER / "agent.pkl").read_bytes())
    agent = stored["agent"]
    assert_close(agent.evaluate(np.ones((1, 3))), np.full((1, 2), 2.5))
    assert agent.clone(sizes="(4, 1)").get_param_shapes() == [(3, 4), (4,), (4, 1), (1,)]
    for tool in agent.tools():
        package = netspec if tool.__name__ in netspec.__all__ else netspec.legacy
        assert tool is getattr(package, tool.__name__)

    convolution, adam, noise = stored["classes"]
    assert convolution(
        netspec.layers.InputLayer((None, 8, 8, 1)), stride=2, pad="same"
    ).output_shape == (None, 4, 4, 2)
    with pytest.raises(netspec.SpecError, match="max_epochs: expected"):
        adam(max_epochs=-1)
    assert issubclass(noise, netspec.rl.GaussianNoise)


@pytest.mark.skipif(
    sys.version_info[:2] != EXPECTED["python"], reason="the pickle holds another Python's bytecode"
)
def test_they_load_act_clone_and_pickle_again_in_a_new_process():
    code = "import sys; sys.path.insert(0, sys.argv[1]); from tests.io.formats.test_formats_by_value import main; main()"
    assert run_python(code, ROOT).split() == list(CASES)


def test_only_a_pickle_can_import_a_module_that_is_gone():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("netspec.layers.evaluate")
    try:
        assert cloudpickle.cloudpickle.subimport("netspec.layers.evaluate")
    finally:
        sys.modules.pop("netspec.layers.evaluate", None)
        vars(netspec.layers).pop("evaluate", None)
