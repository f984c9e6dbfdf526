"""Quoted text stays as written, and a key with no value warns."""

import json
import warnings

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import netspec
from netspec import SpecError
from netspec.core.yaml_writer import write_yaml
from netspec.specs.yaml_text import Document

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PAIR = r"\ud83d\ude42"
MLP = "type: MLP\noutput_dim: 1\n"
AWKWARD = [*"\xa0\xa0 :,-()[{'\"\\#|>&!\n\r\t\x85\u2028\ufeff\ufffdé🙂a", ":\xa0", PAIR, r"\u0041", "<<", "1e3", "on"]
NAMES = st.lists(st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=1), min_size=1, max_size=5).map("".join)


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
    expected = {"a": {"k:\xa0": "x,\xa0y", "b": [[1, "-\xa0"], {"c": "x:\xa0y\n\xa0z\n", "d": 2}]}, "e": "w"}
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
        for text in (write_yaml(data), write_yaml(data, ascii_only=True).encode("ascii").decode(), json.dumps(data)):
            assert Document(text).data == data


@settings(max_examples=100)
@given(NAMES.filter(str.strip))
def test_any_name_survives_in_a_model(name):
    box = {"type": "box", "low": 0, "high": 1, "shape": [1]}
    spaces = {"observation_space": {"type": "dict", "spaces": {name: box}}, "action_space": box}
    policy = netspec.build({"type": "GaussianMLPPolicy", "env_spec": spaces, "name": name})
    twin = netspec.from_yaml(policy.to_yaml())
    assert (twin.name, list(twin.observation_space.spaces), twin.to_spec()) == (name, [name], policy.to_spec())


def test_a_key_that_did_not_decode_warns(tmp_path):
    (tmp_path / "s").write_bytes("type: dict\nspaces:\n  größe: {type: discrete, n: 2}".encode("cp1252"))
    with pytest.warns(UserWarning, match="line 3: spaces.*save the file as UTF-8"):
        assert netspec.build(tmp_path / "s").flat_dim == 2


LAYERS = "type: Network\nlayers:\n- {type: input, shape: [null, 2]}\n"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (MLP + "hidden_nonlinearity:@\n\nseed: 1", "line 3: hidden_nonlinearity"),
        (MLP + "hidden_nonlinearity:@ # relu", "line 3: hidden_nonlinearity"),
        ("{type: MLP, output_dim: 1,\nhidden_nonlinearity:@\n\n}", "line 2: hidden_nonlinearity"),
        (LAYERS + "- {type: dense, b:@ , num_units: 1}", "line 4: layers[1].b"),
        (LAYERS + "- &d\n  type: dense\n  b:@\n  num_units: 1\n- *d\n- {<<: *d}", "line 6: layers[1].b"),
    ],
)
def test_a_key_with_no_value_is_null_with_one_warning(tmp_path, text, place):
    (file := tmp_path / "s.yaml").write_text(blank := text.replace("@", ""))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        specs = [
            x.to_spec() for x in (netspec.build(file), netspec.build(netspec.read_spec(file)), netspec.from_yaml(blank))
        ]
    for warning, prefix in zip(caught, [f"{file}, ", f"{file}, ", ""], strict=True):
        assert str(warning.message).startswith(f"{prefix}{place}: ")
        assert (str(warning.message)[-29:], warning.filename) == ("write `null` if that is meant", __file__)
    for null in ("null", "~", "None", "!!null "):
        assert specs == [netspec.from_yaml(text.replace("@", f" {null}")).to_spec()] * 3


def test_no_warning_for_a_replaced_key_a_refused_spec_or_a_tuple_in_braces():
    assert netspec.from_yaml(MLP + "name:", name="a").name == "a"
    assert netspec.from_yaml("{type: MLP, output_dim: 1, hidden_sizes: (3, 4)}").to_spec()["hidden_sizes"] == [3, 4]
    with pytest.raises(SpecError, match="line 2: output_dim"):
        netspec.from_yaml("type: MLP\noutput_dim:")


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "s.yaml").write_text(MLP + "name: a")
    assert netspec.build("~/s.yaml").name == netspec.read_spec("~/s.yaml")["name"] == "a"
