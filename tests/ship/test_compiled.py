import copy
import gc
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from netspec import EnvSpec, NetspecError, ops
from netspec.policies import GaussianMLPPolicy
from netspec.policies.actor import Actor
from netspec.spaces import Box
from tests.conformance.checks import POLICY_CHECKS, check_copies_are_exact_and_independent
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python
from tests.table import POLICIES, make


def forbid_numpy(monkeypatch):
    monkeypatch.setattr(Actor, "step", lambda *args: pytest.fail("a step went through NumPy"))


def trajectory(policy):
    space, rng, steps = policy.observation_space, np.random.default_rng(0), []
    for deterministic in (False, True, False):
        steps += [
            policy.get_action(space.sample(rng), deterministic),
            policy.act(space.sample(rng), deterministic),
        ]
    randomize(policy, 1).reset([True] * 3)
    for dones in ([0, 0, 0], [0, 1, 0]):
        policy.reset(dones)
        steps += [policy.get_actions([space.sample(rng) for _ in dones]), policy.get_state()]
    return steps


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_acts_and_draws_as_before_and_passes_the_conformance_tests(name, monkeypatch):
    expected = trajectory(make(name))
    forbid_numpy(monkeypatch)
    found = trajectory(make(name).compile())
    assert_close(found, expected)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert (type(a), a.dtype) == (type(b), b.dtype)
    monkeypatch.undo()
    for check in [*POLICY_CHECKS, check_copies_are_exact_and_independent]:
        check(lambda: make(name).compile())


def test_an_error_is_the_same_and_moves_neither_the_episode_nor_the_draws():
    plain, policy = make("gaussian_gru"), make("gaussian_gru")
    assert_equal(policy.act(normal(3)), plain.act(normal(3)))
    policy.compile()  # in mid-episode
    for method in (policy.act, policy.get_action):
        with pytest.raises(NetspecError, match="the observation holds NaN"):
            method(np.float32([0, np.nan, 0]))
    with pytest.raises(NetspecError, match="bad observation"):
        policy.act(normal(4))
    with pytest.raises(NetspecError, match="running 1 episodes"):
        policy.get_actions(normal(2, 3))
    assert_close(policy.get_action(normal(3)), plain.get_action(normal(3)))


def test_any_number_of_rows_live_variables_and_populations(monkeypatch):
    plain, policy = make("gaussian_mlp"), make("gaussian_mlp").compile()
    for rows in [*range(12), 4096]:
        assert_close(policy.get_actions(normal(rows, 3)), plain.get_actions(normal(rows, 3)))
    for one in (plain, policy):
        one.get_params()[0].assign_add(tf.ones((3, 4)))
    thetas = normal(300, plain.get_param_values(trainable=True).size)
    expected = plain.act(normal(3)), plain.population(thetas).get_actions(normal(300, 3))
    forbid_numpy(monkeypatch)
    assert_close(
        (policy.act(normal(3)), policy.population(thetas).get_actions(normal(300, 3))), expected
    )


def test_a_float64_action_stays_within_its_bounds():
    policy = randomize(
        GaussianMLPPolicy(EnvSpec(BOX.observation_space, Box(-0.1, 0.1, 2, "float64")))
    ).compile()
    assert all(
        policy.act(x) in policy.action_space and abs(policy.act(x)).max() <= 0.1
        for x in normal(20, 3)
    )


@pytest.mark.parametrize(
    "way", [copy.deepcopy, lambda x: x.clone(), lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_not_compiled(way, monkeypatch):
    policy = make("gaussian_gru").compile()
    policy.act(normal(3))
    twin = way(policy)
    assert_close(twin.act(normal(3)), policy.act(normal(3)))
    monkeypatch.setattr(Actor, "step", lambda *args: "NumPy")
    assert twin.get_action(normal(3)) == "NumPy"


@pytest.mark.parametrize(
    ("command", "message"), [("no-such-cc", "not on the PATH; install one"), ("false", "failed")]
)
def test_without_a_compiler_the_policy_goes_on(command, message, monkeypatch):
    monkeypatch.setenv("CC", command)
    with pytest.raises(NetspecError, match=message):
        (policy := make("gaussian_mlp")).compile()
    assert_equal(policy.get_action(normal(3)), make("gaussian_mlp").get_action(normal(3)))


def test_threads_do_not_share_buffers():
    policy, xs = make("gaussian_mlp").compile(), normal(20_000, 3)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda part: [policy.act(x, True) for x in part], np.split(xs, 4)))
    assert_close(np.concatenate(found), policy.env_action(policy.dist_info(xs)["mean"]))


def test_it_survives_a_fork():
    code = """
        import os, netspec
        policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1").compile()
        before = policy.act([1.0, 0, 0], True)
        if not os.fork():
            same = policy.act([1.0, 0, 0], True) == before != 0
            policy.set_param_values(0 * policy.get_param_values())
            os._exit(7 if same and policy.act([1.0, 0, 0], True) == 0 else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]), policy.act([1.0, 0, 0], True) == before)
    """
    assert run_python(code) == "7 [ True]\n"


@pytest.mark.skipif(
    not os.path.exists("/proc/self/maps"), reason="it reads Linux's list of mappings"
)
def test_many_policies_leave_no_file_and_no_growth(tmp_path, monkeypatch):
    def held():
        gc.collect()
        libraries = {
            line.split()[5]
            for line in Path("/proc/self/maps").read_text().splitlines()
            if str(tmp_path) in line
        }
        return len(libraries), len(gc.get_objects())

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for size in range(1, 13):
        GaussianMLPPolicy(BOX, hidden_sizes=[size]).compile().act(normal(3))
    libraries, objects = held()
    for _ in range(1000):
        GaussianMLPPolicy(BOX, hidden_sizes=[12]).compile().act(normal(3))
    assert held()[0] == libraries == 8
    assert held()[1] < objects + 500
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["gaussian_mlp", "squashed", "deterministic", "multi_discrete", "multi_binary"]
)
def test_every_family_refuses_a_nan(name):
    with pytest.raises(NetspecError, match="the observation holds NaN"):
        make(name).compile().act(np.float32([np.nan, 0, 0]))


def test_a_method_that_is_replaced_later_is_used():
    policy = make("gaussian_mlp").compile()
    policy.env_action = lambda action: "replaced"
    assert policy.act(normal(3)) == "replaced"


def test_an_integer_that_a_float_cannot_hold_is_left_to_numpy():
    trunk = [{"type": "op", "op": lambda x: ops.cast(ops.cast(x, "int64") * 1_000_003 % 7)}]
    policy, x = GaussianMLPPolicy(BOX, feature_network=trunk), np.float32([17, 100, 999])
    assert_close(policy.get_action(x, True), policy.compile().get_action(x, True))
