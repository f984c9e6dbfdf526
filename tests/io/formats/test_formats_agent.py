"""A user's object that holds models opens whole from each form that a release stored it in."""

import pickle

import pytest

import netspec
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, ROOT, assert_close, assert_equal
from tests.stored_agent import Agent

FOLDER = ROOT / "tests/data/formats/1/agent"
EXPECTED = pickle.loads((FOLDER / "expected.pkl").read_bytes())


def check(agent):
    assert type(agent) is Agent
    assert agent.baseline is agent.critic
    assert_equal([model.get_param_values() for model in agent.models()], EXPECTED["values"])
    assert_close(agent.outputs(EXPECTED["xs"]), EXPECTED["outputs"])


def restored_in_place():
    agent = Agent(GaussianMLPPolicy(BOX, hidden_sizes=[2], seed=5), members=3)
    netspec.Checkpoints(FOLDER).restore(agent=agent)
    return agent


def test_the_saved_file():
    check(netspec.load(FOLDER / "agent.safetensors"))


@pytest.mark.parametrize(
    "read",
    [
        lambda: pickle.loads((FOLDER / "agent.pkl").read_bytes()),
        lambda: netspec.Checkpoints(FOLDER).restore()["agent"],
        restored_in_place,
    ],
    ids=["pickle", "checkpoint", "checkpoint in place"],
)
def test_pickles_and_checkpoints_keep_the_random_stream_and_the_moments_too(read):
    agent = read()
    check(agent)
    check(agent.clone())
    assert_close(
        [agent.actor.get_action(EXPECTED["xs"][0]), agent.learn()],
        [EXPECTED["action"], EXPECTED["learned"]],
    )
