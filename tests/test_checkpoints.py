import threading

import numpy as np
import pytest
import tensorflow as tf

from netspec import MLP, Checkpoints, LoadError, NetspecError
from netspec.io import container
from tests.helpers import assert_equal, randomize, run_python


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
    assert (unbroken[0], run_python(code, tmp_path / "b", 4).split()) == ("False", ["True", unbroken[1]])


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
    with pytest.warns(UserWarning, match="holds step 10"):
        checkpoints.save(0, model=model())
    assert checkpoints.steps == [0, 2, 9, 10]


def test_a_run_does_not_start_over_beside_checkpoints_that_it_cannot_read(tmp_path):
    path = Checkpoints(tmp_path).save(1, model=model())
    path.write_bytes(b"")
    with pytest.raises(LoadError, match="every checkpoint here is damaged"), pytest.warns(UserWarning):
        Checkpoints(tmp_path).restore_or_initialize(model=model())
    container.write(path, {"format_version": 3}, {})
    with pytest.raises(LoadError, match="upgrade netspec"):
        Checkpoints(tmp_path).restore_or_initialize(model=model())


def test_restoring_is_all_or_nothing(tmp_path):
    checkpoints, adam = Checkpoints(tmp_path), tf.keras.optimizers.Adam()
    adam.build(model().get_params())
    checkpoints.save(1, first=model(1), second=model(2), adam=adam, custom=model(output_nonlinearity=lambda x: x))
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
    assert not checkpoints.restore(custom=model(5, output_nonlinearity=lambda x: x))["custom"].get_param_values().any()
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
