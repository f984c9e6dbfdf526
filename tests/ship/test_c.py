"""The C header: its numbers, its failures, its memory and its names."""

import re
import subprocess

import numpy as np
import pytest

import netspec
from netspec import EnvSpec, NetspecError, ops
from netspec.policies import CategoricalMLPPolicy, GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.spaces import Box, Dict, Discrete, Tuple
from tests.helpers import BOX, ROOT, assert_close, normal
from tests.ship.shipping import STRICT, episode, joined, run_c, status_and_output
from tests.table import MODELS, dense, graph, make


def output_in_c(model, x, folder):
    """The output of one step of the header `folder/f.h`."""
    return run_c(folder, {"f": model}, {"f": [x]})["f"][0, 1:]


def test_every_model_agrees_with_numpy_under_the_sanitizers_and_is_also_c_plus_plus(tmp_path):
    models = {f"m_{name}": make(name) for name in MODELS}
    episodes = {name: episode(model, 1) for name, model in models.items()}
    inputs = {name: [joined(x.inputs.values()) for x in steps] for name, steps in episodes.items()}
    found = run_c(tmp_path, models, inputs)
    for name, model in models.items():
        expected = [status_and_output(model, step) for step in episodes[name]]
        np.testing.assert_allclose(found[name], expected, 1e-5, 1e-5, err_msg=name)

    as_c_plus_plus = ["c++", "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", "main.c"]
    subprocess.run(as_c_plus_plus, cwd=tmp_path, check=True)
    includes = re.findall("#include (.*)", (tmp_path / "m_conv.h").read_text())
    assert set(includes) == {"<math.h>", "<stdint.h>", "<avr/pgmspace.h>"}


def test_a_step_that_fails_changes_nothing(tmp_path):
    embedding = {"type": "embedding", "input_size": 2, "output_size": 1}
    models = {
        "choice": make("categorical_gru"),
        "reals": make("gaussian_gru"),
        "table": netspec.build(graph([1], embedding)),
    }
    x = normal(3)
    inputs = {
        "choice": [
            [0.1, 0.2, 0.3, 0.4, 2],
            [0, 0, 0, 0, 3],
            [0, 0, 0, 0, -1],
            [0, 0, 0, 0, 0.5],
            [np.nan, 0, 0, 0, 1],
            [0, 0, 0, 0, np.nan],
        ],
        "reals": [x, x * np.nan, x],
        "table": [[1], [2], [-1], [0.5], [np.nan]],
    }
    found = run_c(tmp_path, models, inputs)
    assert found["choice"][:, 0].tolist() == [0, 1, 1, 1, 1, 1]
    assert found["table"][:, 0].tolist() == [0, 1, 1, 1, 1]
    first = models["reals"].act(x, deterministic=True)
    second = models["reals"].act(x, deterministic=True)
    assert_close(found["reals"], np.array([[0, *first], [1, *first], [0, *second]]))


@pytest.mark.parametrize("function", [ops.tanh, ops.exp, ops.log, ops.log1p])
def test_our_own_functions_keep_their_digits_over_the_whole_range(function, tmp_path):
    sizes = joined([np.geomspace(1e-44, 1e38, 500), np.linspace(0, 110, 1500), 1, np.inf, np.nan])
    x = joined([sizes, -sizes])
    layer = {"type": "op", "op": function, "output_shape": [None, len(x)]}
    found = output_in_c(netspec.build(graph(x.shape, layer)), x, tmp_path)
    with np.errstate(all="ignore"):
        expected = np.float32(function(np.float64(x)))
    np.testing.assert_allclose(found, expected, 4e-7, 2e-45)


def test_a_wide_and_deep_network_reuses_its_scratch(tmp_path):
    network = netspec.MLP(3, input_shape=5, hidden_sizes=[150, 10] * 4, seed=0)
    assert_close(output_in_c(network, normal(5), tmp_path), network.predict(normal(5)))
    [scratch_size] = re.findall(r"scratch\[(\d+)\]", (tmp_path / "f.h").read_text())
    assert int(scratch_size) < 3 * 150


def test_names_from_a_spec_stay_text(tmp_path):
    def policy_with(name):
        env_spec = EnvSpec(Dict({name: BOX.observation_space}), BOX.action_space)
        return GaussianMLPPolicy(
            env_spec, feature_network=[dense(2, name=name)], heads={name: 1}, name=name, seed=0
        )

    def after_first_comment(file):
        """Less the hashes, and the head's name in its macros."""
        text = (tmp_path / file).read_text().partition("*/")[2]
        return re.sub(r"(?<=F_HEAD_)\w+|[0-9A-Fa-f]{16,}", "", text, flags=re.ASCII)

    odd = 'a "b" */ /* $name {0} é ??/\n#error \\'
    policy = policy_with(odd)
    assert_close(output_in_c(policy, normal(3), tmp_path), policy.act({odd: normal(3)}, True))
    netspec.export_c(policy_with("plain"), tmp_path / "plain.h", "f")
    assert after_first_comment("f.h") == after_first_comment("plain.h")


@pytest.mark.parametrize("name", ["", "2a", "a-b", "a\n", "é", "int", None])
def test_a_name_that_is_no_identifier_is_refused(name, tmp_path):
    with pytest.raises(NetspecError, match="name: expected a C identifier"):
        netspec.export_c(make("MLP"), tmp_path / "x.h", name)
    assert not list(tmp_path.iterdir())


def test_choices_that_a_float_cannot_hold_are_refused(tmp_path):
    policy = CategoricalMLPPolicy(EnvSpec(BOX.observation_space, Discrete(3, 2**30)))
    with pytest.raises(NetspecError, match="C holds integers as floats"):
        netspec.export_c(policy, tmp_path / "x.h")


def test_macros_give_the_place_of_each_part_of_an_observation_and_an_action(tmp_path):
    observed = Tuple([Box(-1, 1, (3,)), Discrete(5)])
    acted = Dict({"move": Box(-1, 1, (2,)), "tool": Discrete(3)})
    netspec.export_c(MLPPolicy(EnvSpec(observed, acted)), tmp_path / "f.h", "f")
    header = (tmp_path / "f.h").read_text()
    assert re.findall(r"#define F_(\w+)_OFFSET (\d+)\n#define F_\1_SIZE (\d+)", header) == [
        ("OBSERVATION_0", "0", "3"),
        ("OBSERVATION_1", "3", "1"),
        ("ACTION_MOVE", "0", "2"),
        ("ACTION_TOOL", "2", "1"),
    ]


def test_the_code_s_checksum_tells_two_orders_of_the_inputs_apart(tmp_path):
    checksums = []
    for keys in ("ab", "ab", "ba"):
        observed = Dict({key: Box(-1, 1, (2,)) for key in keys})
        policy = GaussianMLPPolicy(EnvSpec(observed, BOX.action_space))
        netspec.export_c(policy, tmp_path / "f.h", weights="external")
        checksums += re.findall(r"#define POLICY_CODE_CRC32 (\w+)", (tmp_path / "f.h").read_text())
    assert checksums[0] == checksums[1] != checksums[2]


def test_the_program_in_the_docs(tmp_path):
    page = (ROOT / "docs/shipping.md").read_text()
    [program] = re.findall(r"^```c\n(/\* main.c .*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "main.c").write_text(program)
    policy = GaussianGRUPolicy("Pendulum-v1")
    netspec.export_c(policy, tmp_path / "policy.h")
    command = ["cc", "-O3", "-std=c99", *STRICT, "main.c", "-o", "main", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    expected = [policy.act([1, 0, 0.5], deterministic=True) for _ in range(3)]
    assert_close(np.array(printed, float), np.ravel(expected))
