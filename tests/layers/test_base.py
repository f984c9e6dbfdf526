"""What all layers share, and a layer of the user's own."""

import re
import shutil

import numpy as np
import pytest

import netspec
import netspec.layers as L
from netspec import SpecError
from tests.helpers import ROOT, assert_equal, run_python


def test_a_layer_is_immutable_and_checked_when_made():
    x = L.InputLayer((None, 3), "x")
    with pytest.raises(AttributeError, match="cannot be changed"):
        x.name = "y"
    with pytest.raises(
        SpecError,
        match=r"sum layer 's': expected equal shapes, found \(None, 3\) from 'x' and \(None, 2\)",
    ):
        L.ElemwiseSumLayer([x, L.DenseLayer(x, 2)], name="s")
    with pytest.raises(
        SpecError, match=r"W has shape \(3, 2\), but its initial value has shape \(2, 3\)"
    ):
        L.DenseLayer(x, 2, W=np.ones((2, 3)))
    with pytest.raises(SpecError, match="starts with null"):
        L.InputLayer((3,))


@netspec.register("gain")
class Gain(L.Layer):
    def __init__(self, incoming, start=1.0, **options):
        super().__init__(incoming, **options)
        self.add_param("g", (1, self.input_size), start)

    def forward(self, params, x):
        return x[:, :] * params["g"]


def test_a_user_s_layer_acts_from_yaml():
    policy = netspec.from_yaml(
        "{type: GaussianMLPPolicy, env_spec: Pendulum-v1, mean_network: [{type: gain, start: 2}, {type: slice, stop: 1}]}"
    )
    assert_equal(
        netspec.from_yaml(policy.to_yaml()).act([0.25, 0, 0], deterministic=True), np.array([0.5])
    )


def test_specs_name_a_layer_as_soon_as_its_file_is_in_the_package(tmp_path):
    [example, *_] = re.findall(
        r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL
    )
    shutil.copytree(ROOT / "netspec", tmp_path / "netspec")
    (tmp_path / "netspec/layers/contributed.py").write_text(
        example.replace('"shift"', '"contributed"')
    )
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import netspec
        layers = [{"type": "input", "shape": [None, 1]}, {"type": "contributed", "b": 2}]
        print(netspec.Network(layers).predict([[1]]))
    """
    assert run_python(code, tmp_path) == "[[3.]]\n"
