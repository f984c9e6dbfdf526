"""`netspec plot`."""

from xml.etree import ElementTree

import pytest

import netspec
from netspec.cli.plots import heat_map
from tests.helpers import assert_close
from tests.table import dense, graph, make


def test_names_stay_text_in_tables_and_pictures(command):
    name = "[red]$\\frac{$ <b>&\x1b[2J"
    netspec.save(netspec.build(graph([2], dense(1, name=name))), "model")
    assert name.replace("\x1b", "\\x1b") in command("summary", "model")
    command("plot", "model", "-o", "graph.svg")
    assert ElementTree.parse("graph.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    "name",
    [
        "gaussian_gru",
        "categorical_mlp",
        "continuous_q",
        "discrete_q",
        "BernoulliMLPRegressor",
        "GRUNetwork",
    ],
)
def test_plots(command, tmp_path, name):
    netspec.save(make(name), "model")
    for more in ([], ["--axes", 0, 1]):
        command("plot", "model", "-o", "picture.png", *more)
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_a_heat_map_has_x_across_and_y_up():
    policy = make("squashed")
    image = heat_map.draw(policy, [2, 0], None, 1, None).axes[0].images[0]
    assert image.origin == "lower"
    assert_close(image.get_array()[0, -1], policy.act([-1, 0, 1], deterministic=True)[1])
