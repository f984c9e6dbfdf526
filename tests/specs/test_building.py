"""Building from a file, and errors that point into it."""

import pickle

import pytest

import netspec
from netspec import SpecError

HEAD = """\
type: GaussianMLPPolicy
env_spec:
  observation_space: {type: box, low: -.inf, high: .inf, shape: [3]}
  action_space: {type: box, low: -1, high: 1, shape: [2]}
"""


def test_build_from_a_file_with_overrides(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(HEAD + "min_std: 1e-3\nhidden_sizes: [4]\n")
    assert netspec.read_spec(file)["min_std"] == 1e-3
    spec = netspec.build(file, hidden_sizes=[5]).to_spec()
    assert (spec["min_std"], spec["hidden_sizes"], spec["hidden_nonlinearity"]) == (
        1e-3,
        [5],
        "tanh",
    )


@pytest.mark.parametrize(
    ("text", "line", "field", "problem"),
    [
        ("type: GausianMLPPolicy", 1, "type", "did you mean 'GaussianMLPPolicy'"),
        ("type: os.system", 1, "type", "unknown type"),
        ("hidden_sizes: [3]", 1, "", "`type` is missing"),
        ("type: GaussianMLPPolicy", 1, "", "needs the argument 'env_spec'"),
        (HEAD + "hiden_sizes: [3]", 5, "hiden_sizes", "did you mean 'hidden_sizes'"),
        (
            HEAD + "hidden_sizes:\n  - 3\n  - -1",
            7,
            "hidden_sizes[1]",
            "expected a positive integer, found -1",
        ),
        (HEAD + "hidden_nonlinearity: rleu", 5, "hidden_nonlinearity", "did you mean 'relu'"),
        (
            HEAD.replace("box, low: -1, high: 1, shape: [2]", "discrete, n: 2"),
            4,
            "env_spec.action_space",
            "needs a Box",
        ),
        (
            HEAD
            + "feature_network:\n- {type: dense, num_units: 2}\n- type: dense\n  num_units: 2\n  W: {type: he, gian: 1}",
            9,
            "feature_network[1].W.gian",
            "did you mean 'gain'",
        ),
        (
            HEAD
            + "feature_network:\n- {type: dense, num_units: 2}\n- {type: sum, incoming: [input, dense_0]}",
            7,
            "feature_network[1]",
            "(None, 3) from 'observations' and (None, 2)",
        ),
    ],
)
def test_an_error_gives_file_line_and_field(tmp_path, text, line, field, problem):
    file = tmp_path / "bad.yaml"
    file.write_text(text)
    with pytest.raises(SpecError) as caught:
        netspec.build(file)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line, error.field) == (str(file), line, field)
    assert str(error).startswith(f"{file}, line {line}: {field}")
    assert problem in str(error)
    assert isinstance(error, netspec.NetspecError)
    assert isinstance(error, ValueError)


def test_a_missing_file_and_text_in_place_of_a_path(tmp_path):
    with pytest.raises(SpecError, match="absent.yaml: cannot read"):
        netspec.build(tmp_path / "absent.yaml")
    with pytest.raises(SpecError, match="from_yaml takes YAML text"):
        netspec.build(HEAD)
    with pytest.raises(SpecError, match="netspec.build reads a file"):
        netspec.from_yaml("policy.yaml")


def test_control_characters_in_a_message_are_escaped():
    with pytest.raises(SpecError) as caught:
        netspec.from_yaml(HEAD + '"\\e[2J": 1')
    assert str(caught.value).isprintable()
