import re
import subprocess

import numpy as np
import pytest

import netspec
from netspec import EnvSpec, NetspecError
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy, Policy
from netspec.spaces import Dict, Discrete
from tests.helpers import BOX, ROOT, assert_close, normal
from tests.ship.shipping import STRICT, episode, joined, run_c
from tests.table import MODELS, dense, graph, make


def test_every_model_agrees_with_numpy_under_the_sanitizers_and_is_also_c_plus_plus(tmp_path):
    models = {f"m_{name}": make(name) for name in MODELS}
    episodes = {name: episode(model, 1) for name, model in models.items()}
    found = run_c(
        tmp_path,
        models,
        {name: [joined(x.values()) for x, _ in steps] for name, steps in episodes.items()},
    )
    for name, steps in episodes.items():
        expected = [
            [
                y[key]
                for key in y
                if not isinstance(models[name], Policy) or key.startswith("action")
            ]
            for _, y in steps
        ]
        np.testing.assert_allclose(
            found[name], [joined([0, *y]) for y in expected], 1e-5, 1e-5, err_msg=name
        )
    subprocess.run(
        ["c++", "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", tmp_path / "main.c"],
        check=True,
    )
    assert set(re.findall("#include (.*)", (tmp_path / "m_conv.h").read_text())) == {
        "<math.h>",
        "<stdint.h>",
    }


def test_a_step_that_fails_changes_nothing(tmp_path):
    policy, good = make("categorical_gru"), [0.1, 0.2, 0.3, 0.4, 2]
    bad = [
        [0, 0, 0, 0, 3],
        [0, 0, 0, 0, -1],
        [0, 0, 0, 0, 0.5],
        [np.nan, 0, 0, 0, 1],
        [0, 0, 0, 0, np.nan],
    ]
    table = netspec.build(graph([1], {"type": "embedding", "input_size": 2, "output_size": 1}))
    models = {"a": policy, "b": make("gaussian_gru"), "table": table}
    x = normal(3)
    found = run_c(
        tmp_path,
        models,
        {"a": [good, *bad], "b": [x, x * np.nan, x], "table": [[1], [2], [-1], [0.5], [np.nan]]},
    )
    assert found["a"][:, 0].tolist() == [0, 1, 1, 1, 1, 1]
    assert found["table"][:, 0].tolist() == [0, 1, 1, 1, 1]
    first, second = (models["b"].act(x, deterministic=True) for _ in range(2))
    assert_close(found["b"], np.array([[0, *first], [1, *first], [0, *second]]))


@pytest.mark.parametrize("function", [netspec.ops.tanh, netspec.ops.exp])
def test_tanh_and_exp_keep_their_digits_over_the_whole_range(function, tmp_path):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e38, 500), np.linspace(0, 110, 1500), [np.inf, np.nan]]
    )
    x = np.float32([*sizes, *-sizes])
    network = netspec.build(
        graph(x.shape, {"type": "op", "op": function, "output_shape": [None, len(x)]})
    )
    with np.errstate(over="ignore"):
        expected = np.float32(function(np.float64(x)))
    np.testing.assert_allclose(
        run_c(tmp_path, {"f": network}, {"f": [x]})["f"][0, 1:], expected, 4e-7, 2e-45
    )


def test_a_wide_and_deep_network_reuses_its_scratch(tmp_path):
    network = netspec.MLP(3, input_shape=5, hidden_sizes=[150] * 8, seed=0)
    assert_close(
        run_c(tmp_path, {"f": network}, {"f": [normal(5)]})["f"][0, 1:], network.predict(normal(5))
    )
    assert int(re.search(r"scratch\[(\d+)\]", (tmp_path / "f.h").read_text())[1]) < 3 * 150


def test_names_from_a_spec_stay_text(tmp_path):
    def code(name):
        env_spec = EnvSpec(Dict({name: BOX.observation_space}), BOX.action_space)
        policy = GaussianMLPPolicy(
            env_spec, feature_network=[dense(2, name=name)], heads={name: 1}, name=name, seed=0
        )
        assert_close(
            run_c(tmp_path, {"p": policy}, {"p": [normal(3)]})["p"][0, 1:],
            policy.act({name: normal(3)}, True),
        )
        return (tmp_path / "p.h").read_text().partition("*/")[2]

    assert code('a "b" */ /* $name {0} é ??/\n#error \\') == code("plain")


@pytest.mark.parametrize("name", ["", "2a", "a-b", "a\n", "é", "int", None])
def test_a_name_that_is_no_identifier_is_refused(name, tmp_path):
    with pytest.raises(NetspecError, match="name: expected a C identifier"):
        netspec.export_c(make("MLP"), tmp_path / "x.h", name)
    assert not list(tmp_path.iterdir())


def test_choices_that_a_float_cannot_hold_are_refused(tmp_path):
    with pytest.raises(NetspecError, match="C holds integers as floats"):
        netspec.export_c(
            CategoricalMLPPolicy(EnvSpec(BOX.observation_space, Discrete(3, 2**30))),
            tmp_path / "x.h",
        )


def test_the_program_in_the_docs(tmp_path):
    [program] = re.findall(
        r"^```c\n(.*?)^```", (ROOT / "docs/shipping.md").read_text(), re.DOTALL | re.MULTILINE
    )
    (tmp_path / "main.c").write_text(program)
    netspec.export_c(
        policy := netspec.policies.GaussianGRUPolicy("Pendulum-v1"), tmp_path / "policy.h"
    )
    subprocess.run(
        ["cc", "-O3", "-std=c99", *STRICT, "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
    )
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    assert_close(
        np.array(printed, float), np.ravel([policy.act([1, 0, 0.5], True) for _ in range(3)])
    )
