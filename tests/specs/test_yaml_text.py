"""A spec's text is read as it was meant, or refused. What is written can be read."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import netspec
from netspec import SpecError
from netspec.core import text_limits
from netspec.core.yaml_writer import write_yaml
from netspec.specs.yaml_text import Document

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PAIR = r"\ud83d\ude42"
MLP = "type: MLP\noutput_dim: 1\n"
AWKWARD = [
    *"\xa0\xa0 :,-()[{'\"\\#|>&!\n\r\t\x85\u2028\ufeff\ufffdé🙂a",
    ":\xa0",
    PAIR,
    r"\u0041",
    "<<",
    "1e3",
    "on",
]
NAMES = st.lists(
    st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=1), min_size=1, max_size=5
).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        "a: 'x:_y,_z-_'\n'k:_': \"-_\"",
        "é🙂: 1\r\nb: [é, 'it''s,_so', &n !!str \"x-_y\", *n]",
        "a: 'one\n  _two'",
        "a: it's\nb: 'x:_y' # don't,_",
        "a: |\n  x:_y\n  _z\n\n  -_w\nb: 1",
        "a: >- # why\n  _x\n  y,_z\n",
        "a:\n- b: |+\n    _\n    _x\n  c: 1\n- |2\n   _y\n",
        "a:\n  |\n  x:_y",
        f"{{a: '{PAIR}', b: x{PAIR}, '{PAIR}': \\u0041, c: \"\\\\ud83d\\\\ude42\\u0041\"}}",
        f"a: | # \\u0042\n  {PAIR}\\u0041\n",
    ],
)
def test_quoted_text_reads_as_in_any_yaml(text):
    text = text.replace("_", "\xa0")
    assert Document(text).data == yaml.safe_load(text)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_no_break_spaces_are_forgiven_around_quoted_text(line_end):
    text = "a:\n__'k:_':_'x,_y'\n_ b:\n__-_[1,_\"-_\"]\n__-_c:_|\n______x:_y\n_______z\n____d:_2\ne:\n>-\n__w"
    expected = {
        "a": {"k:\xa0": "x,\xa0y", "b": [[1, "-\xa0"], {"c": "x:\xa0y\n\xa0z\n", "d": 2}]},
        "e": "w",
    }
    assert Document(text.replace("_", "\xa0").replace("\n", line_end)).data == expected


def test_a_pair_of_escapes_is_one_character_and_half_a_pair_is_refused():
    assert netspec.from_yaml(f'# JSON\n{MLP}name: "\\\\{PAIR}"').name == "\\🙂"
    with pytest.raises(SpecError, match="line 3: .*half of a character"):
        netspec.from_yaml(MLP + r'name: "\ud83d"')


@settings(max_examples=300)
@given(NAMES, NAMES)
@example("(a", "b)")
def test_any_text_survives_as_a_key_a_value_and_an_item(a, b):
    for data in ({a: b}, {"x": {a: [a, b]}, "y": {b: a}, "name": a * 40}):
        for text in (
            write_yaml(data),
            write_yaml(data, ascii_only=True).encode("ascii").decode(),
            json.dumps(data),
        ):
            assert Document(text).data == data


@settings(max_examples=100)
@given(NAMES)
@example(" ")
def test_any_name_survives_in_a_model(name):
    box = {"type": "box", "low": 0, "high": 1, "shape": [1]}
    spaces = {"observation_space": {"type": "dict", "spaces": {name: box}}, "action_space": box}
    policy = netspec.build({"type": "GaussianMLPPolicy", "env_spec": spaces, "name": name})
    twin = netspec.from_yaml(policy.to_yaml())
    assert (twin.name, list(twin.observation_space.spaces), twin.to_spec()) == (
        name,
        [name],
        policy.to_spec(),
    )


def test_a_key_that_did_not_decode_is_refused(tmp_path):
    (tmp_path / "s").write_bytes(
        "type: dict\nspaces:\n  größe: {type: discrete, n: 2}".encode("cp1252")
    )
    with pytest.raises(SpecError, match="line 3: spaces.*save the file as UTF-8"):
        netspec.build(tmp_path / "s")


@pytest.mark.parametrize(
    "name", ["1e3", "1.5E3", "089", "-.5", "oN", "-.INf", "007", "on", "1_000", "1:30"]
)
def test_a_name_that_looks_like_a_number_survives_another_yaml_writer(name, tmp_path):
    box = {"type": "box", "low": 0, "high": 1, "shape": [2]}
    observations = {"type": "dict", "spaces": {"z": box, name: box, "a": box}}
    spaces = {"observation_space": observations, "action_space": {"type": "discrete", "n": 2}}
    for options in (
        {"heads": {"z": 1, name: 2}},
        {"observation_keys": ["z", name]},
        {"action_mask": name},
    ):
        spec = netspec.policies.CategoricalMLPPolicy(spaces, **options).to_spec()
        (tmp_path / "s").write_text(yaml.safe_dump(spec))
        twin = netspec.build(tmp_path / "s")
        assert netspec.read_spec(tmp_path / "s") == twin.to_spec() == spec
        assert list(twin.observation_space.spaces)[:2] == ["z", name]


@netspec.register
class Labelled(netspec.MLP):
    def __init__(self, label: str = "", labels: tuple[str, ...] = (), weights=None, **options):
        super().__init__(1, **options)
        self.seen = label, labels, weights


def test_an_argument_that_is_annotated_as_text_stays_as_written():
    model = netspec.from_yaml("{type: Labelled, label: 1e3, labels: [007, on], weights: 1e3}")
    assert model.seen == ("1e3", ("007", "on"), 1000.0)
    critic = netspec.from_yaml("{type: DiscreteMLPQFunction, env_spec: CartPole-v1, dueling: true}")
    assert critic.to_spec()["dueling"] == "mean"


def test_a_key_that_is_not_text_keeps_its_type():
    weights = {2: "a", "3": "b", 0.5: "c", None: "d", True: "e"}
    text = Labelled(weights=weights).to_yaml()
    assert (
        repr(netspec.from_yaml(text).seen[2])
        == repr(yaml.safe_load(text)["weights"])
        == repr(weights)
    )


def test_a_long_list_of_numbers_is_read_back():
    scale = np.linspace(1, 2, 20_000)
    layers = [{"type": "input", "shape": [None, len(scale)]}, {"type": "rescale", "scale": scale}]
    twin = netspec.from_yaml(netspec.Network(layers).to_yaml())
    np.testing.assert_allclose(twin.predict(np.ones((1, len(scale))))[0], scale, rtol=1e-6)


def test_digits_do_not_count_and_yaml_that_could_not_be_read_is_not_written(monkeypatch):
    monkeypatch.setattr(text_limits, "MOST_BESIDE_DIGITS", 2000)
    thirds = [1 / 3] * 300
    assert netspec.from_yaml(Labelled(weights=thirds).to_yaml()).seen[2] == thirds
    with pytest.raises(SpecError, match="could not be read back; pickle"):
        Labelled(weights=thirds * 4).to_yaml()


LAYERS = "type: Network\nlayers:\n- {type: input, shape: [null, 2]}\n"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (MLP + "hidden_nonlinearity:@\n\nseed: 1", "line 3: hidden_nonlinearity"),
        (MLP + "hidden_nonlinearity:@ # relu", "line 3: hidden_nonlinearity"),
        ("{type: MLP, output_dim: 1,\nhidden_nonlinearity:@\n\n}", "line 2: hidden_nonlinearity"),
        ("type: Labelled\nhidden_nonlinearity:@", "line 2: hidden_nonlinearity"),
        (LAYERS + "- {type: dense, b:@ , num_units: 1}", "line 4: layers[1].b"),
        (
            LAYERS + "- &d\n  type: dense\n  b:@\n  num_units: 1\n- *d\n- {<<: *d}",
            "line 6: layers[1].b",
        ),
    ],
)
def test_a_key_with_no_value_is_refused_where_its_default_is_not_null(tmp_path, text, place):
    (file := tmp_path / "s.yaml").write_text(text.replace("@", ""))
    for read in (netspec.build, netspec.read_spec):
        with pytest.raises(SpecError, match="write `null` if that is meant") as caught:
            read(file)
        assert str(caught.value).startswith(f"{file}, {place}: this key has no value")
    specs = [
        netspec.from_yaml(text.replace("@", f" {null}")).to_spec()
        for null in ("null", "~", "!!null ")
    ]
    assert specs == specs[:1] * 3


def test_a_key_with_no_value_is_null_where_nothing_else_can_be_meant(tmp_path):
    assert (
        netspec.from_yaml(MLP + "name:\noutput_nonlinearity:").to_spec() == netspec.MLP(1).to_spec()
    )
    assert netspec.from_yaml("type: Labelled\nseed:\nweights: {a: }").seen[2] == {"a": None}
    assert (
        netspec.from_yaml(LAYERS + "- {type: flatten, name: , incoming: }").output_layer.name
        == "flatten_0"
    )
    replaced = netspec.from_yaml(MLP + "hidden_nonlinearity:", hidden_nonlinearity="elu")
    assert replaced.to_spec()["hidden_nonlinearity"] == "elu"
    assert netspec.from_yaml("{type: MLP, output_dim: 1, hidden_sizes: (3, 4)}").to_spec()[
        "hidden_sizes"
    ] == [3, 4]
    (tmp_path / "template").write_text("type: MLP\noutput_dim:")
    assert netspec.read_spec(tmp_path / "template") == {"type": "MLP", "output_dim": None}
    with pytest.raises(SpecError, match="line 2: output_dim"):
        netspec.build(tmp_path / "template")
