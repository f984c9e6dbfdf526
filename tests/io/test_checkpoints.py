import functools
import os
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
import tensorflow as tf
import torch

import netspec
from netspec import MLP, Checkpoints, EnvSpec, LoadError, NetspecError, Serializable, rl
from netspec.core.formats import FORMAT_VERSION
from netspec.io import container
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from netspec.regressors import DeterministicMLPRegressor
from netspec.spaces import Box, Dict
from tests.helpers import BOX, assert_equal, randomize, run_python


def model(value=0, **options):
    return (
        MLP(1, input_shape=2, hidden_sizes=[], output_W_init=value, **options)
        if options
        else randomize(MLP(1, input_shape=2), value)
    )


def test_a_run_that_stops_and_resumes_in_a_new_process_ends_as_an_unbroken_one(tmp_path):
    code = """
        import sys, numpy as np, tensorflow as tf, netspec
        from netspec.optimizers import FirstOrderOptimizer

        def train(directory, stop):
            policy = netspec.policies.GaussianGRUPolicy("Pendulum-v1", hidden_dim=3, seed=0)
            critic = netspec.regressors.GaussianMLPRegressor(3, 1, hidden_sizes=[3], seed=0)
            network = netspec.MLP(1, input_shape=3, hidden_sizes=[3], seed=0)
            optimizer, adam = FirstOrderOptimizer(max_epochs=2, batch_size=4, seed=0), tf.keras.optimizers.Adam()
            optimizer.update_opt(lambda p, x: tf.reduce_mean(network.predict_sym(x, p) ** 2), network)
            adam.build(policy.get_params(trainable=True))
            run = dict(policy=policy, critic=critic, network=network, optimizer=optimizer, adam=adam, rng=np.random.default_rng(0))
            checkpoints = netspec.Checkpoints(directory)
            start = checkpoints.restore_or_initialize(run)
            for step in range(start.step + 1, stop + 1):
                x = run["rng"].normal(size=(9, 3))
                actions = policy.get_actions(x)[0]
                critic.fit(x, actions)
                optimizer.optimize(x + actions)
                variables = policy.get_params(trainable=True)
                adam.apply([v + actions[0] for v in variables], variables)
                checkpoints.save(step, run)
            print(start.restored, netspec.JointParameterized([policy, critic, network]).get_param_values().tobytes().hex())

        for directory, stop in zip(sys.argv[1::2], sys.argv[2::2]):
            train(directory, int(stop))
    """
    unbroken = run_python(code, tmp_path / "a", 4, tmp_path / "b", 2).split()[:2]
    assert (unbroken[0], run_python(code, tmp_path / "b", 4).split()) == (
        "False",
        ["True", unbroken[1]],
    )


def torch_run():
    torch.manual_seed(0)
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[3], seed=0)
    theta = torch.tensor(policy.get_param_values(), requires_grad=True)
    critic = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    adam = torch.optim.Adam([theta, *critic.parameters()], 0.1)
    run = {
        "policy": policy,
        "theta": theta,
        "critic": critic,
        "adam": adam,
        "generator": torch.Generator(),
    }

    def step():
        x = torch.randn(5, 3, generator=run["generator"]) + torch.tensor(
            policy.get_action(np.ones(3))[0][0]
        )
        adam.zero_grad()
        (policy.dist_info_sym(x, params=theta)["mean"] - critic(x)).square().mean().backward()
        adam.step()
        policy.set_param_values(theta.detach())
        return [policy.get_param_values(), *(x.numpy() for x in critic.state_dict().values())]

    return run, step


def jax_run():
    policy, adam = GaussianMLPPolicy(BOX, hidden_sizes=[3], seed=0), optax.adam(0.1)
    theta = jnp.asarray(policy.get_param_values())
    run = {
        "policy": policy,
        "state": {"theta": theta, "moments": adam.init(theta)},
        "key": jax.random.key(0),
    }

    def step():
        state = run["state"]
        run["key"], key = jax.random.split(run["key"])
        x = jax.random.normal(key, (5, 3)) + policy.get_action(np.ones(3))[0][0]
        gradient = jax.grad(
            lambda theta: jnp.sum(policy.dist_info_sym(x, params=theta)["mean"] ** 2)
        )(state["theta"])
        update, state["moments"] = adam.update(gradient, state["moments"])
        state["theta"] += update
        policy.set_param_values(state["theta"])
        return [policy.get_param_values()]

    return run, step


@pytest.mark.parametrize("start", [torch_run, jax_run])
def test_so_does_a_run_in_pytorch_or_jax(start, tmp_path):
    def train(directory, stop):
        (run, step), checkpoints = start(), Checkpoints(tmp_path / directory)
        for number in range(checkpoints.restore_or_initialize(run).step + 1, stop + 1):
            outcome = step()
            checkpoints.save(number, run)
        return outcome

    train("broken", 2)
    assert_equal(train("broken", 4), train("unbroken", 4))


def test_tensors_and_nests_of_arrays_are_made_anew_when_none_are_given(tmp_path):
    moments = optax.adam(0.1).init(jnp.ones(2, jnp.bfloat16))
    stored = {
        "tensor": torch.ones(2, dtype=torch.bfloat16),
        "moments": moments,
        "weak": jnp.asarray(0.5),
    }
    Checkpoints(tmp_path).save(1, stored, key=jax.random.key(3))
    restored = Checkpoints(tmp_path).restore().objects
    assert jax.random.bits(restored.pop("key")) == jax.random.bits(jax.random.key(3))
    assert repr(restored) == repr(stored)


def test_the_newest_whole_checkpoint_is_restored_and_old_ones_go(tmp_path):
    checkpoints, data = (
        Checkpoints(tmp_path / "new" / "run", keep=3),
        {"best": -np.inf, "seen": [np.arange(2), np.float32(1), "a", None]},
    )
    paths = [checkpoints.save(step, model=model(step), data=data) for step in (1, 2, 9, 10)]
    assert checkpoints.steps == [2, 9, 10]
    paths[-1].write_bytes(paths[-1].read_bytes()[:-1])
    with pytest.warns(UserWarning, match="skipped a damaged checkpoint: .*000010"):
        restored = checkpoints.restore()
    assert (restored.step, repr(restored["data"])) == (9, repr(data))
    assert_equal(restored["model"].get_param_values(), model(9).get_param_values())
    assert checkpoints.restore(step=2, model=model()).step == 2


def test_a_new_run_cannot_hide_behind_an_old_one(tmp_path):
    old = Checkpoints(tmp_path).save(900, run="old").read_bytes()
    with pytest.raises(NetspecError, match="holds step 900.*overwrite=True"):
        Checkpoints(tmp_path).save(1, run="new")
    assert Checkpoints(tmp_path).steps == [900]
    Checkpoints(tmp_path, overwrite=True).save(1, run="new")
    assert Checkpoints(tmp_path).restore()["run"] == "new"
    assert [path.read_bytes() for path in tmp_path.glob("superseded-*/*")] == [old]
    Checkpoints(tmp_path).save(2, run="above all others")
    assert Checkpoints(tmp_path).steps == [1, 2]


def test_a_run_that_went_back_to_an_earlier_step_is_the_one_that_is_restored(tmp_path):
    for step in (1, 5):
        Checkpoints(tmp_path).save(step, branch="first")
    checkpoints = Checkpoints(tmp_path)
    checkpoints.restore(step=1)
    checkpoints.save(2, branch="second")
    restored = Checkpoints(tmp_path).restore()
    assert (restored.step, restored["branch"]) == (2, "second")


def test_a_flipped_bit_in_the_format_version_is_damage(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, it=1)
    path = checkpoints.save(2, it=2)
    version = f'format_version\\":{FORMAT_VERSION}'.encode()
    path.write_bytes(path.read_bytes().replace(version, version[:-1] + bytes([version[-1] ^ 4])))
    with pytest.warns(UserWarning, match="skipped a damaged checkpoint"):
        assert checkpoints.restore()["it"] == 1


def test_lists_dicts_and_arrays_are_restored_in_place_and_the_mapping_gets_the_numbers(tmp_path):
    def start():
        return {"scores": [], "best": {"return": -np.inf}, "visits": np.zeros(2), "episodes": 0}

    Checkpoints(tmp_path).save(1, scores=[1.5], best={"return": 1.5}, visits=np.ones(2), episodes=3)
    run = start()
    scores, best, visits, _ = run.values()
    Checkpoints(tmp_path).restore_or_initialize(run)
    assert (scores, best, visits.tolist(), run["episodes"]) == ([1.5], {"return": 1.5}, [1, 1], 3)
    assert (run["scores"] is scores, run["best"] is best, run["visits"] is visits) == (
        True,
        True,
        True,
    )


def test_a_run_does_not_start_over_beside_checkpoints_that_it_cannot_read(tmp_path):
    path = Checkpoints(tmp_path).save(1, model=model())
    path.write_bytes(b"")
    with (
        pytest.raises(LoadError, match="every checkpoint here is damaged"),
        pytest.warns(UserWarning),
    ):
        Checkpoints(tmp_path).restore_or_initialize(model=model())
    container.write(path, {"format_version": FORMAT_VERSION + 1}, {})
    with pytest.raises(LoadError, match="upgrade netspec"):
        Checkpoints(tmp_path).restore_or_initialize(model=model())


def test_restoring_is_all_or_nothing(tmp_path):
    checkpoints, adam = Checkpoints(tmp_path), tf.keras.optimizers.Adam()
    adam.build(model().get_params())
    checkpoints.save(
        1, first=model(1), second=model(2), adam=adam, custom=model(output_nonlinearity=lambda x: x)
    )
    first = model()
    for others, message in [
        ({"adam": tf.keras.optimizers.Adam()}, "call optimizer.build"),
        ({"adam": tf.keras.optimizers.SGD()}, "it was a 'Adam'"),
        ({"second": MLP(2, input_shape=2)}, r"\[32, 1\].*\[32, 2\]"),
        ({"second": model().clone(hidden_nonlinearity="relu")}, "hidden_nonlinearity was 'tanh'"),
        ({"secnd": model()}, "did you mean 'second'"),
    ]:
        with pytest.raises(LoadError, match=message):
            checkpoints.restore(first=first, **others)
        assert_equal(first.get_param_values(), model().get_param_values())
    with pytest.raises(LoadError, match="make one and pass it to restore"):
        checkpoints.restore()
    assert (
        not checkpoints.restore(custom=model(5, output_nonlinearity=lambda x: x))["custom"]
        .get_param_values()
        .any()
    )
    with pytest.raises(NetspecError, match="cannot checkpoint"):
        checkpoints.save(2, thing=object())


def test_waiting_for_another_writer(tmp_path):
    checkpoints = Checkpoints(tmp_path / "later")
    writer = threading.Timer(0.1, lambda: Checkpoints(tmp_path / "later").save(7, model=model()))
    writer.start()
    assert checkpoints.wait(timeout=30) == 7
    writer.join()
    with pytest.raises(TimeoutError, match="after step 7"):
        checkpoints.wait(timeout=0.1, after=7)


def observing(**parts):
    return EnvSpec(
        Dict({key: Box(-1, 1, (size,)) for key, size in parts.items()}), BOX.action_space
    )


class Agent(Serializable):
    def __init__(self, **options):
        self.parts = [(1, GaussianMLPPolicy(BOX, **options))]


@pytest.mark.parametrize(
    ("make", "stored", "given", "message"),
    [
        (
            GaussianMLPPolicy,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(a=2, z=1)},
            r"keys \['z', 'a'\]",
        ),
        (
            GaussianMLPPolicy,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(z=1, b=2)},
            r"has \['z', 'b'\]",
        ),
        (
            GaussianMLPPolicy,
            {"env_spec": observing(type=1, seed=1)},
            {"env_spec": observing(seed=1, type=1)},
            "keys",
        ),
        (Agent, {"heads": {"b": 1, "a": 1}}, {"heads": {"a": 1, "b": 1}}, "heads had the keys"),
        (
            Agent,
            {},
            {"hidden_nonlinearity": "relu"},
            r"parts\[0\]\[1\].hidden_nonlinearity was 'tanh'",
        ),
        (functools.partial(rl.ReplayBuffer, BOX), {}, {"discount": 0.5}, "discount was 0.99"),
        (functools.partial(rl.ReplayBuffer, BOX), {}, {"n_step": 2}, "n_step was 1"),
        (
            rl.ReplayBuffer,
            {"env_spec": observing(z=1, a=2)},
            {"env_spec": observing(a=2, z=1)},
            "keys",
        ),
        (functools.partial(rl.PrioritizedReplayBuffer, BOX), {}, {"alpha": 1}, "alpha was 0.6"),
        (tf.Variable, {"initial_value": [1.0]}, {"initial_value": 1.0}, "dtype and shape"),
    ],
)
def test_state_that_would_mean_something_else_is_refused(tmp_path, make, stored, given, message):
    Checkpoints(tmp_path).save(1, it=make(**stored))
    assert Checkpoints(tmp_path).restore(it=make(**stored)).step == 1
    with pytest.raises(LoadError, match=f"cannot restore 'it': .*{message}"):
        Checkpoints(tmp_path).restore(it=make(**given))


def test_settings_that_the_state_does_not_depend_on_may_differ(tmp_path):
    regressor, buffer = randomize(DeterministicMLPRegressor(1, 1)), rl.ReplayBuffer(BOX, 4)
    buffer.add(np.ones(3), np.ones(2), 5, np.ones(3), False)
    Checkpoints(tmp_path).save(1, regressor=regressor, buffer=buffer)
    restored = Checkpoints(tmp_path).restore(
        regressor=DeterministicMLPRegressor(1, 1, optimizer="FirstOrderOptimizer"),
        buffer=rl.ReplayBuffer(BOX, 9, seed=1),
    )
    assert_equal(restored["regressor"].get_param_values(), regressor.get_param_values())
    assert restored["buffer"].sample(1)["rewards"] == 5


def test_a_running_episode_ends_if_the_checkpoint_has_none(tmp_path):
    policy = randomize(GaussianGRUPolicy(BOX))
    Checkpoints(tmp_path).save(1, policy=policy)
    first = policy.act(np.ones(3), deterministic=True)
    Checkpoints(tmp_path).restore(policy=policy)
    assert_equal(policy.act(np.ones(3), deterministic=True), first)


def nested(depth):
    return functools.reduce(lambda inner, _: {"a": inner}, range(depth), 1)


@pytest.mark.parametrize(
    "data",
    [
        nested(31),
        nested(100),
        [0.1] * 2_500_000,
        list(range(2000)),
        [True] * 2000,
        (1, (2.0,), []),
        np.zeros(()),
        2**200,
        {1: {2.5}, (0, "a"): b"b"},
    ],
    ids=range(9),
)
def test_plain_data_comes_back_as_it_was(tmp_path, data):
    Checkpoints(tmp_path).save(1, data=data)
    found = Checkpoints(tmp_path).restore()["data"]
    assert (found == data, type(found), repr(found)[:99]) == (True, type(data), repr(data)[:99])


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_every_generator(tmp_path, kind):
    rng = np.random.Generator(getattr(np.random, kind)(0))
    rng.integers(9, dtype=np.uint32)
    Checkpoints(tmp_path).save(1, rng=rng)
    assert_equal(
        Checkpoints(tmp_path).restore()["rng"].random(3, np.float32), rng.random(3, np.float32)
    )


@pytest.mark.parametrize(
    "data",
    [
        nested(101),
        [object()],
        ["text" * 10] * 900_000,
        np.ma.masked_array([1], [1]),
        np.ones(1, np.longdouble),
        {1: print},
    ],
    ids=range(6),
)
def test_what_would_not_come_back_is_refused_by_name_and_nothing_is_removed(tmp_path, data):
    checkpoints = Checkpoints(tmp_path, keep=1)
    checkpoints.save(1, model=model())
    with pytest.raises(NetspecError, match="^cannot checkpoint 'scores': "):
        checkpoints.save(2, model=model(), scores=data)
    assert checkpoints.steps == [1]


def test_a_checkpoint_with_nan_warns_and_displaces_no_other(tmp_path):
    checkpoints, trained = Checkpoints(tmp_path, keep=1), model()
    good = checkpoints.save(1, model=trained).read_bytes()
    trained.get_params()[1].assign(np.full(32, np.nan))
    for step, objects in [
        (1, {"model": trained}),
        (2, {"model": trained}),
        (3, {"model": tf.Variable(np.nan)}),
    ]:
        with pytest.warns(UserWarning, match=f"at step {step}, 'model' holds NaN"):
            checkpoints.save(step, objects)
    assert (checkpoints.steps, checkpoints._path(1).read_bytes()) == ([1, 2, 3], good)
    with pytest.warns(UserWarning, match="holds NaN.*earlier step"):
        assert np.isnan(checkpoints.restore(step=2)["model"].get_param_values()).sum() == 32


@pytest.mark.parametrize("make", [tf.Variable, tf.keras.Variable])
def test_a_variable(tmp_path, make):
    Checkpoints(tmp_path).save(1, temperature=make(np.float32(0.25), trainable=False))
    given = make(np.float32(1))
    assert Checkpoints(tmp_path).restore(temperature=given)["temperature"] is given
    made = Checkpoints(tmp_path).restore()["temperature"]
    assert (given.numpy(), made.numpy(), made.dtype, made.trainable) == (
        0.25,
        0.25,
        tf.float32,
        False,
    )


def test_only_netspec_s_own_files_are_removed(tmp_path):
    theirs = [
        tmp_path / "checkpoint-000000001.safetensors",
        tmp_path / ".netspec-my_notes" / "notes.txt",
    ]
    stale = tmp_path / ".netspec-abcdefgh" / "checkpoint-000000001.safetensors"
    for path in (*theirs, stale):
        path.parent.mkdir(exist_ok=True)
        safetensors.numpy.save_file({"w": np.ones(1)}, path)
        os.utime(path.parent, (0, 0))
    for step in (2, 3):
        Checkpoints(tmp_path, keep=1).save(step, model=model())
    assert (Checkpoints(tmp_path).steps, [path.exists() for path in (*theirs, stale)]) == (
        [1, 3],
        [True, True, False],
    )


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert Checkpoints("~/run").save(1, model=model()).parent == tmp_path / "home/run"
    netspec.save(model(), "~/model")
    assert_equal(
        netspec.load(Path("~/model")).get_param_values(),
        netspec.load("home/model").get_param_values(),
    )
    (tmp_path / "~/run").mkdir(parents=True)
    with pytest.warns(UserWarning, match="for the one in this directory, write './~/run'"):
        assert Checkpoints("~/run").steps == [1]
