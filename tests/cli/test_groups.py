"""The commands on a group, and with `--key` on one of its members."""

import netspec
from netspec.cli.plots import layer_graph
from tests.cli.inputs import SPECS
from tests.helpers import assert_equal


def test_the_commands_take_a_member_by_its_key(command):
    command("build", SPECS / "agent.yaml", "-o", "agent")
    agent = netspec.load("agent")
    assert command("summary", "agent").startswith(agent.summary())
    assert command("spec", "agent", "--key", "critic") == agent["critic"].to_yaml()
    command("build", "agent", "--key", "actor", "-o", "actor")
    assert_equal(netspec.load("actor").get_param_values(), agent["actor"].get_param_values())
    assert "mean return" in command("run", "agent", "--key", "actor", "--episodes", 1)
    assert "wrote" in command("export", "agent", "--key", "actor", "-o", "actor.onnx")
    assert "wrote" in command("plot", "agent", "-o", "agent.svg")

    for arguments in (["run"], ["export", "-o", "x.h"], ["plot", "-o", "x.svg", "--axes", 0, 1]):
        assert "actor, critic, value, target with --key" in command(*arguments, "agent", status=1)
    assert "did you mean 'actor'" in command("summary", "agent", "--key", "acter", status=1)
    assert "--key is for a group" in command("summary", "actor", "--key", "actor", status=1)


def test_a_shared_layer_is_drawn_once():
    [axes] = layer_graph.draw(netspec.build(SPECS / "agent.yaml")).axes
    names = [text.get_text().partition("\n")[0] for text in axes.texts]
    assert names.count("encoder/dense_0") == names.count("target/feature_network/dense_0") == 1
