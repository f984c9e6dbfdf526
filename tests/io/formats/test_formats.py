"""Files that a release stored must open in every later one. Never rewrite a folder of `data/formats`.

For a new format version, `python -m tests.io.formats.test_formats` adds a folder.
"""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import optimizers, rl
from netspec.core.formats import FORMAT_VERSION
from tests.calls import inputs_for, method_of
from tests.helpers import BOX, ROOT, assert_close, normal, randomize
from tests.models import groups
from tests.stored_agent import Agent, Counter
from tests.stored_trainee import Trainee
from tests.table import MODELS, make

FOLDERS = sorted((ROOT / "tests/data/formats").glob("[0-9]*"))
every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def descend(optimizer, model):
    optimizer.update_opt(lambda params, _: netspec.ops.sum(netspec.ops.square(params - 1)), model)
    optimizer.optimize(None)
    return model.get_param_values()


def explore(run):
    """Three steps of the episode that the buffer is in. They end where they start."""
    first, second, third = normal(3, 3)
    for x, following in itertools.pairwise([-third, first, second, -third]):
        run["buffer"].add(
            x, run["noise"].get_action(0, x, run["deterministic"]), 1, following, False
        )
    return run["buffer"].sample(5, step=0), run["baseline"].predict({"observations": normal(2, 3)})


DATA = {"pair": (1, 2.5), "long": [0.5] * 1001, "none": None}


def changed_agent():
    agent = Agent(make("gaussian_mlp"))
    agent.ensemble.append((agent.critic, make("MLP")))
    randomize(agent.critic)
    return agent


def twice():
    policy = make("gaussian_mlp")
    agent = Agent([policy, policy, Counter()])
    agent.actor[2].count = 3
    return agent


def between_segments():
    """A buffer that holds two unfinished returns for each of two environments, and the segment that follows."""
    envs = gym.make_vec("Pendulum-v1", 2)
    collector = rl.Collector(envs, netspec.policies.GaussianMLPPolicy(envs, seed=0), seed=0)
    buffer = rl.ReplayBuffer(envs, 8, n_step=3, discount=0.5, seed=0)
    buffer.add_segment(collector.collect(2))
    return {"buffer": buffer, "segment": collector.collect(2)}


def write_each_form(model, folder, name, item):
    (folder / f"{name}.pkl").write_bytes(pickle.dumps(model, 4))
    netspec.save(model, folder / f"{name}.safetensors")
    netspec.Checkpoints(folder / name).save(1, {item: model})


def from_each_form(folder, name, item):
    yield pickle.loads((folder / f"{name}.pkl").read_bytes())
    yield netspec.load(folder / f"{name}.safetensors")
    yield netspec.Checkpoints(folder / name).restore()[item]


def write_attributes(folder):
    trainee = Trainee()
    trainee.step()
    write_each_form(trainee, folder, "attributes", item="trainee")
    (folder / "next_step.pkl").write_bytes(pickle.dumps(trainee.step(), 4))


def group_outputs(agent):
    xs = normal(2, 3)
    values = agent["target"].get_qval(xs, normal(2, 1))
    return agent["actor"].dist_info(xs), values, agent.get_param_values()


def write_group(folder):
    agent = randomize(netspec.from_yaml(groups.SPEC, seed=0))
    write_each_form(agent, folder, "group", item="agent")
    (folder / "group_outputs.pkl").write_bytes(pickle.dumps(group_outputs(agent), 4))


def write(folder):
    folder.mkdir(parents=True)
    (folder / "segments.pkl").write_bytes(pickle.dumps(between_segments(), 4))
    netspec.Checkpoints(folder / "segments").save(1, between_segments())
    models = {name: make(name) for name in MODELS}
    adam = optimizers.FirstOrderOptimizer(max_epochs=2, seed=0)
    models["gaussian_gru"].get_action(np.ones(3))
    descend(adam, models["MLP"])
    run = models | {
        "adam": adam,
        "penalty": optimizers.PenaltyLbfgsOptimizer(),
        "cg": optimizers.ConjugateGradientOptimizer(),
    }
    run |= {
        "buffer": rl.PrioritizedReplayBuffer(
            BOX, 4, n_step=2, beta=rl.PolynomialSchedule(0, 1, 9), seed=0
        ),
        "noise": rl.OrnsteinUhlenbeckNoise(seed=0),
        "baseline": rl.LinearFeatureBaseline(),
    }
    run["baseline"].fit([{"observations": normal(20, 3), "returns": normal(20)}])
    explore(run)
    (folder / "changed.pkl").write_bytes(pickle.dumps(changed_agent(), 4))
    netspec.save(twice(), folder / "shared.safetensors")
    netspec.Checkpoints(folder / "run").save(1, agent=twice(), data=DATA, alpha=tf.Variable(0.5))
    (folder / "objects.pkl").write_bytes(pickle.dumps(run, 4))
    netspec.save(netspec.JointParameterized(list(models.values())), folder / "all.safetensors")
    netspec.save(models["gaussian_mlp"], folder / "policy.safetensors")
    netspec.Checkpoints(folder).save(3, run)
    cases = {
        name: (
            method_of(m),
            inputs_for(m),
            getattr(m, method_of(m))(*inputs_for(m)),
            m.get_param_values(),
        )
        for name, m in models.items()
    }
    later = models["gaussian_gru"].get_action(normal(3)), descend(adam, models["MLP"])
    (folder / "explored.pkl").write_bytes(pickle.dumps(explore(run), 4))
    write_attributes(folder)
    write_group(folder)
    (folder / "expected.pkl").write_bytes(pickle.dumps((cases, later), 4))


def check(models, folder):
    cases, later = pickle.loads((folder / "expected.pkl").read_bytes())
    for model, (method, inputs, outputs, values) in zip(models, cases.values(), strict=False):
        assert_close([getattr(model, method)(*inputs), model.get_param_values()], [outputs, values])
    assert len(models) >= len(cases)
    return cases, later


def test_there_is_a_folder_for_each_format_version():
    assert [int(folder.name) for folder in FOLDERS] == list(range(1, FORMAT_VERSION + 1))


@every_format
def test_saved_files(folder):
    cases, _ = check(netspec.load(folder / "all.safetensors").components, folder)
    assert_close(
        netspec.load(folder / "policy.safetensors").get_param_values(), cases["gaussian_mlp"][-1], 0
    )


@every_format
@pytest.mark.parametrize(
    "read",
    [
        lambda folder: pickle.loads((folder / "objects.pkl").read_bytes()),
        lambda folder: netspec.Checkpoints(folder).restore().objects,
    ],
    ids=["pickle", "checkpoint"],
)
def test_pickles_and_checkpoints_go_on_where_they_were(folder, read):
    run = read(folder)
    _, later = check(list(run.values()), folder)
    assert_close(
        (run["gaussian_gru"].get_action(normal(3)), descend(run["adam"], run["MLP"])), later[:2]
    )
    assert_close(explore(run), pickle.loads((folder / "explored.pkl").read_bytes()))


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_later_changes_shared_models_and_a_user_s_own_state(folder):
    agent = pickle.loads((folder / "changed.pkl").read_bytes())
    assert agent.ensemble[-1][0] is agent.critic
    expected = [model.get_param_values() for model in changed_agent().ensemble[-1]]
    assert_close([model.get_param_values() for model in agent.ensemble[-1]], expected, 0)
    run = netspec.Checkpoints(folder / "run").restore()
    assert run["data"] == DATA
    assert run["alpha"].numpy() == 0.5
    for first, second, counter in (
        run["agent"].actor,
        netspec.load(folder / "shared.safetensors").actor,
    ):
        assert first is second
        assert counter.count == 3


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_buffer_finishes_the_returns_of_each_environment(folder):
    for run in (
        pickle.loads((folder / "segments.pkl").read_bytes()),
        netspec.Checkpoints(folder / "segments").restore(),
    ):
        assert len(run["buffer"]) == 0
        run["buffer"].add_segment(run["segment"])
        assert len(run["buffer"]) == 4
        assert_close(run["buffer"].sample(9)["discounts"], np.full(9, 0.5**3))


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_user_s_attributes_and_the_state_of_each_framework(folder):
    for trainee in from_each_form(folder, "attributes", item="trainee"):
        assert_close(trainee.step(), pickle.loads((folder / "next_step.pkl").read_bytes()))


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_group_and_its_sharing(folder):
    for agent in from_each_form(folder, "group", item="agent"):
        expected = pickle.loads((folder / "group_outputs.pkl").read_bytes())
        assert_close(group_outputs(agent), expected)
        agent["actor"].set_param_values(np.zeros_like(agent["actor"].get_param_values()))
        assert not agent["critic"].get_param_dict()[groups.OWN_W].any()


if __name__ == "__main__":
    write(ROOT / "tests/data/formats" / str(FORMAT_VERSION))
