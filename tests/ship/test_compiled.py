"""`policy.compile()` against the same policy in NumPy."""

import copy
import gc
import os
import pickle
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from netspec import Checkpoints, EnvSpec, NetspecError, ops
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from netspec.policies.actor import Actor
from netspec.policies.population import Population
from netspec.ship.native import costs
from netspec.spaces import Box, MultiDiscrete
from tests.conformance.checks import POLICY_CHECKS, check_copies_are_exact_and_independent
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize, run_python
from tests.table import POLICIES, make

ONE_OF_EACH_FAMILY = {"gaussian_mlp", "squashed", "deterministic", "multi_discrete", "multi_binary"}


def forbid_numpy(monkeypatch):
    monkeypatch.setattr(Actor, "step", lambda *args: pytest.fail("a step went through NumPy"))


def trajectory(policy):
    space = policy.observation_space
    rng = np.random.default_rng(0)
    steps = []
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
def test_every_policy_acts_draws_and_refuses_as_in_numpy(name, monkeypatch):
    """It is one test, so that each policy's C is built once."""
    expected = trajectory(make(name))
    forbid_numpy(monkeypatch)
    policy = make(name).compile()
    found = trajectory(policy)
    assert_close(found, expected)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert (type(a), a.dtype) == (type(b), b.dtype)
    monkeypatch.undo()
    if name in ONE_OF_EACH_FAMILY:
        policy.reset()
        with pytest.raises(NetspecError, match="the observation holds NaN"):
            policy.act(np.float32([np.nan, 0, 0]))
    for check in [*POLICY_CHECKS, check_copies_are_exact_and_independent]:
        check(lambda: make(name).compile())


def test_an_error_is_the_same_and_moves_neither_the_episode_nor_the_draws():
    plain = make("gaussian_gru")
    policy = make("gaussian_gru")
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
    plain = make("gaussian_mlp")
    policy = make("gaussian_mlp").compile()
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


def test_a_multi_discrete_of_many_parts(monkeypatch):
    env_spec = EnvSpec(BOX.observation_space, MultiDiscrete(range(1, 31)))
    plain = randomize(CategoricalMLPPolicy(env_spec, hidden_sizes=[4], seed=0))
    policy = plain.clone().compile()
    expected = plain.get_actions(normal(5, 3))
    forbid_numpy(monkeypatch)
    assert_close(policy.get_actions(normal(5, 3)), expected)


def test_blas_takes_a_large_batch_if_it_has_many_threads(monkeypatch):
    def goes_to_numpy(threads, rows):
        monkeypatch.setattr(costs, "_blas_threads", lambda: threads)
        policy = GaussianMLPPolicy(BOX, hidden_sizes=[512, 512]).compile()
        return policy.get_actions(normal(rows, 3)) == "NumPy"

    monkeypatch.setattr(Actor, "step", lambda *args: "NumPy")
    assert goes_to_numpy(threads=16, rows=1000)
    assert not goes_to_numpy(threads=16, rows=1)
    assert not goes_to_numpy(threads=1, rows=1000)


def test_a_new_seed_counts_at_once():
    plain = make("gaussian_mlp")
    policy = make("gaussian_mlp").compile()
    for seed in (1, 2):
        plain.reseed(seed)
        policy.reseed(seed)
        assert_close(policy.act(normal(3)), plain.act(normal(3)))


def test_a_float64_action_stays_within_its_bounds():
    env_spec = EnvSpec(BOX.observation_space, Box(-0.1, 0.1, 2, "float64"))
    policy = randomize(GaussianMLPPolicy(env_spec)).compile()
    for x in normal(20, 3):
        action = policy.act(x)
        assert action in policy.action_space
        assert abs(action).max() <= 0.1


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
    policy = make("gaussian_mlp")
    with pytest.raises(NetspecError, match=message):
        policy.compile()
    assert_equal(policy.get_action(normal(3)), make("gaussian_mlp").get_action(normal(3)))


def test_threads_do_not_share_buffers():
    policy = make("gaussian_mlp").compile()
    xs = normal(20_000, 3)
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
    def count_libraries_and_objects():
        gc.collect()
        mappings = Path("/proc/self/maps").read_text().splitlines()
        libraries = {line.split()[5] for line in mappings if str(tmp_path) in line}
        return len(libraries), len(gc.get_objects())

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for size in range(1, 10):  # one more than are kept
        GaussianMLPPolicy(BOX, hidden_sizes=[size]).compile().act(normal(3))
    libraries_before, objects_before = count_libraries_and_objects()
    for _ in range(100):
        GaussianMLPPolicy(BOX, hidden_sizes=[9]).compile().act(normal(3))
    libraries, objects = count_libraries_and_objects()
    assert libraries == libraries_before == 8
    assert objects < objects_before + 50
    assert not list(tmp_path.iterdir())


def test_a_method_that_is_replaced_later_is_used():
    policy = make("gaussian_mlp").compile()
    policy.env_action = lambda action: "replaced"
    assert policy.act(normal(3)) == "replaced"


def test_an_integer_that_a_float_cannot_hold_is_left_to_numpy():
    trunk = [{"type": "op", "op": lambda x: ops.cast(ops.cast(x, "int64") * 1_000_003 % 7)}]
    policy = GaussianMLPPolicy(BOX, feature_network=trunk)
    x = np.float32([17, 100, 999])
    assert_close(policy.get_action(x, True), policy.compile().get_action(x, True))


def test_an_unpickled_or_read_only_array_goes_through_c(monkeypatch):
    xs = normal(5, 3)
    expected = make("gaussian_mlp").get_actions(xs, True)
    policy = make("gaussian_mlp").compile()
    forbid_numpy(monkeypatch)
    read_only = np.frombuffer(xs.tobytes(), np.float32).reshape(xs.shape)
    for given in (pickle.loads(pickle.dumps(xs)), read_only):
        assert_close(policy.get_actions(given, True), expected)


def test_an_array_of_another_kind_is_not_read_as_plain_floats():
    xs = normal(5, 3)
    unaligned = np.frombuffer(b"." + xs.tobytes(), np.float32, offset=1).reshape(xs.shape)
    swapped = xs.astype(xs.dtype.newbyteorder())
    plain = make("gaussian_mlp")
    policy = make("gaussian_mlp").compile()
    for given in (swapped, unaligned, xs.astype(np.int32), np.asfortranarray(xs), np.ma.array(xs)):
        assert_close(policy.get_actions(given), plain.get_actions(given))
        assert_close(policy.act(given[0]), plain.act(given[0]))


def test_every_vector_has_room_for_the_product_to_read_past_it(tmp_path):
    """`bind` refuses one that has not."""
    policy = make("gaussian_mlp").compile()
    thetas = normal(3, policy.get_param_values(trainable=True).size)
    population = policy.population(thetas)
    expected = population.get_actions(normal(3, 3), True)
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, policy=policy)
    checkpoints.restore(policy=policy)
    twins = [pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy), policy.clone(), policy]
    for twin in (*twins, checkpoints.restore()["policy"]):
        assert_close(twin.compile().population(thetas).get_actions(normal(3, 3), True), expected)
    twin, its_population = pickle.loads(pickle.dumps((policy, population)))
    twin.compile()
    assert_close(its_population.get_actions(normal(3, 3), True), expected)
    with pytest.raises(NetspecError, match="spacious_floats"):
        Population(policy, np.array([policy.get_param_values()]))


def test_a_thread_compiles_after_the_main_thread_is_done():
    code = """
        import threading, netspec
        policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1")
        policy.act([1.0, 0, 0])

        def work():
            threading.main_thread().join()
            print(policy.compile().act([1.0, 0, 0]).shape)

        threading.Thread(target=work).start()
    """
    assert run_python(code) == "(1,)\n"


def test_without_the_interpreters_lock_a_step_takes_the_generators(monkeypatch):
    plain = make("gaussian_mlp")
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    policy = make("gaussian_mlp").compile()
    with ThreadPoolExecutor(1) as pool:
        with policy._random.bits.lock:
            sampled = pool.submit(policy.act, normal(3))
            assert_close(policy.act(normal(3), True), plain.act(normal(3), True))
            assert not wait([sampled], timeout=0.1).done
        assert_close(sampled.result(), plain.act(normal(3)))


def test_a_finalizer_acts_though_the_code_is_unloaded():
    """Of objects that die together, the library goes before any `__del__` runs."""
    code = """
        import gc, netspec
        from netspec.ship.native import compiler

        class Agent:
            def __del__(self):
                print(self.policy.act([1.0, 0, 0]).shape)

        agent = Agent()
        agent.policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1").compile()
        agent.itself = agent
        compiler._build_and_load.cache_clear()  # as eight other models would
        del agent
        gc.collect()
    """
    assert run_python(code) == "(1,)\n"
