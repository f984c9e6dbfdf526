"""Each of Keras's optimizers steps inside `FirstOrderOptimizer` as it does alone, on a model's live variables."""

import inspect
import pickle
import types

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError, SpecError
from netspec.optimizers import FirstOrderOptimizer
from tests.helpers import assert_close, assert_equal, normal, randomize

K = tf.keras.optimizers
XS = normal(8, 3)
YS = normal(8, 2, seed=1)


def shipped(module, base):
    return {
        name: x
        for name, x in vars(module).items()
        if inspect.isclass(x) and issubclass(x, base) and x is not base
    }


def excluding(optimizer, *names):
    optimizer.exclude_from_weight_decay(var_names=names)
    return optimizer


def decaying():
    return excluding(K.AdamW(0.1, weight_decay=0.5), "b:0")


def routed():
    shared = K.SGD(0.5, global_clipnorm=0.1)
    return K.MultiOptimizer(
        K.OptimizerMap(decaying(), {"hidden_0/W": shared, "hidden_0/b": shared})
    )


class SGD(K.SGD):
    """Not Keras's, though it has the name."""

    def __init__(self, learning_rate=0.1, boost=2.0, **options):
        super().__init__(learning_rate, **options)
        self.boost = boost

    def update_step(self, gradient, variable, learning_rate):
        super().update_step(self.boost * gradient, variable, learning_rate)


class ExponentialDecay(K.schedules.ExponentialDecay):
    def __call__(self, step):
        return 3 * super().__call__(step)


WRAPPERS = {
    "LossScaleOptimizer": lambda: K.LossScaleOptimizer(decaying(), 8.0, 2),
    "MultiOptimizer": routed,
}
CASES = {
    name: WRAPPERS.get(name) or (lambda cls=cls: cls(learning_rate=0.05))
    for name, cls in shipped(K, K.Optimizer).items()
} | {
    "average": lambda: K.SGD(
        0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=3, clipvalue=0.1
    ),
    "accumulation": lambda: K.SGD(0.1, momentum=0.5, gradient_accumulation_steps=3, clipnorm=0.1),
    "loss scale": lambda: K.SGD(K.schedules.CosineDecay(0.1, 4), loss_scale_factor=64.0),
    "layers left to AdamW": lambda: excluding(
        K.Muon(0.05, weight_decay=0.5, exclude_layers=["output/"]), "hidden"
    ),
    "own class": lambda: excluding(
        SGD(K.schedules.InverseTimeDecay(0.1, 1, 1), weight_decay=0.5), "W"
    ),
    "own schedule": lambda: K.Muon(ExponentialDecay(0.05, 1, 0.5), exclude_layers=["output"]),
}
NO_SPEC = ["MultiOptimizer", "own class", "own schedule"]


def problem():
    model = randomize(MLP(2, input_shape=3, hidden_sizes=[3]))
    return model, lambda params, _: tf.reduce_mean((model.predict_sym(XS, params) - YS) ** 2)


def alone(keras, steps):
    model, loss = problem()
    variables = model.get_params(trainable=True)
    keras.build(variables)
    for _ in range(steps):
        with tf.GradientTape() as tape:
            scaled = keras.scale_loss(loss(None, None))
        keras.apply(tape.gradient(scaled, variables), variables)
    return model.get_param_values()


def around(keras):
    return FirstOrderOptimizer(optimizer=keras, max_epochs=2, tolerance=0)


@pytest.mark.parametrize("name", CASES)
def test_the_steps_are_those_it_takes_alone_across_calls_a_spec_and_a_pickle(name):
    model, loss = problem()
    optimizer = around(CASES[name]())
    if name in NO_SPEC:
        with pytest.raises(SpecError, match="pickle the model instead"):
            optimizer.to_spec()
    else:
        optimizer = netspec.from_yaml(optimizer.to_yaml())
    for calls in (2, 1):
        optimizer.update_opt(loss, model)
        assert all(optimizer.optimize(None).accepted for _ in range(calls))
        optimizer = pickle.loads(pickle.dumps(optimizer))
    assert_close(model.get_param_values(), alone(CASES[name](), 6))


@pytest.mark.skipif(
    not hasattr(K, "ScheduleFreeAdamW"), reason="the Keras for Python 3.10 has none"
)
def test_the_first_moments_come_from_the_values_at_the_first_step():
    model, loss = problem()
    optimizer = around("ScheduleFreeAdamW")
    optimizer.update_opt(loss, randomize(model, seed=1))
    randomize(model)
    optimizer.optimize(None)
    assert_close(model.get_param_values(), alone(K.ScheduleFreeAdamW(), 2))


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_a_function_is_asked_for_the_learning_rate_at_each_step():
    now = types.SimpleNamespace(rate=0.25)
    model, _ = problem()
    optimizer = around(K.SGD(lambda: now.rate))
    optimizer.update_opt(lambda params, _: tf.reduce_sum(params), model)
    before = model.get_param_values()
    optimizer.optimize(None)
    now.rate = 1.0
    optimizer.optimize(None)
    assert_close(model.get_param_values(), before - 2.5)


def test_every_argument_of_every_class_is_in_the_spec():
    given = {"boundaries": [2], "values": [0.1, 0.2], "inner_optimizer": K.SGD()}
    schedules = shipped(K.schedules, K.schedules.LearningRateSchedule)
    for name, cls in (shipped(K, K.Optimizer) | schedules).items():
        if name not in NO_SPEC:
            taken = {
                key: p
                for key, p in inspect.signature(cls).parameters.items()
                if p.kind is not p.VAR_KEYWORD
            }
            made = cls(
                **{key: given.get(key, 1.0) for key, p in taken.items() if p.default is p.empty}
            )
            spec = around(K.SGD(made) if name in schedules else made).to_spec()["optimizer"]
            spec = spec["learning_rate"] if name in schedules else spec
            assert (spec["type"], taken.keys() - spec.keys()) == (name, set())


def test_settings_in_keras_s_own_form_are_read():
    """Stored pickles hold them for the classes that had no name in a spec."""
    keras = K.LossScaleOptimizer(K.SGD(K.schedules.CosineDecay(0.1, 4)))
    model, loss = problem()
    optimizer = around({"type": K.LossScaleOptimizer, **keras.get_config()})
    optimizer.update_opt(loss, model)
    optimizer.optimize(None)
    assert_close(model.get_param_values(), alone(keras, 2))


def test_a_spec_names_only_keras_s_own_optimizers():
    for bad in ("get", {"type": "SGD", "learning_rate": {"type": "deserialize"}}):
        with pytest.raises(SpecError, match="unknown Keras type"):
            FirstOrderOptimizer(optimizer=bad)


def test_what_cannot_be_kept_is_refused_by_name():
    class Constant(K.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1

    model, loss = problem()
    by_list = K.AdamW()
    by_list.exclude_from_weight_decay(var_list=model.get_params()[:1])
    for keras, message in [
        (by_list, "optimizer: .*var_list.*pass var_names"),
        (K.LossScaleOptimizer(by_list), "optimizer.inner_optimizer: .*var_list"),
        (SGD(boost=3.0), r"SGD.get_config\(\) leaves out boost=3.0"),
        (K.SGD(Constant()), "Constant.* must override `get_config"),
        ({"type": "LossScaleOptimizer", "inner_optimizer": "deserialize"}, "unknown Keras type"),
        ({"type": "AdamW", "exclude_from_weight_decay": "("}, "cannot make this AdamW"),
        ({"type": "Muon", "exclude_layers": "("}, "cannot build this Muon"),
    ]:
        with pytest.raises(SpecError, match=message):
            around(keras).update_opt(loss, model)


def test_a_pattern_matches_the_slashes_in_a_name():
    adamw = excluding(K.AdamW(1.0, weight_decay=0.5), "output/b")
    variables = randomize(netspec.MLP(1, input_shape=1, hidden_sizes=[])).get_params()
    W, b = (v.numpy() for v in variables)
    adamw.apply([0 * v for v in variables], variables)
    assert_close([v.numpy() for v in variables], [W / 2, b])


def test_another_optimizer_s_moments_are_refused(tmp_path):
    model, loss = problem()
    first = around("SGD")
    second = around("Adam")
    first.update_opt(loss, model)
    first.optimize(None)
    netspec.Checkpoints(tmp_path).save(1, optimizer=first)
    before = model.get_param_values()
    with pytest.raises(NetspecError, match="moments are not those of|cannot restore"):
        netspec.Checkpoints(tmp_path).restore(optimizer=second)
        second.update_opt(loss, model)
        second.optimize(None)
    assert_equal(model.get_param_values(), before)


def test_variables_have_unique_names_that_keras_accepts():
    layers = [
        {"type": "dense", "num_units": 2, "name": name}
        for name in ("h", "a b", "a_b", "é", "learning_rate")
    ]
    network = netspec.Network([{"type": "input", "shape": [None, 3]}, *layers], seed=0)
    variables = network.get_params()
    assert [(v.name, v.path) for v in variables[:2]] == [("h/W:0", "h/W"), ("h/b:0", "h/b")]
    assert len({v.name for v in variables}) == len({v.path for v in variables}) == 10
    twin = network.clone()
    optimizer = around("Adafactor")
    keras = K.Adafactor()
    optimizer.update_opt(lambda params, _: tf.reduce_sum(params**2), twin)
    optimizer.optimize(None)
    for _ in range(2):
        keras.apply([2 * v for v in variables], variables)
    assert_close(twin.get_param_values(), network.get_param_values())
    # In a graph, Keras names its slots after the variables.
    tf.function(K.Adam().apply)([np.float32(2) * v for v in variables], variables)
    assert not np.allclose(twin.get_param_values(), network.get_param_values())


def test_another_backend_is_refused(monkeypatch):
    model, loss = problem()
    optimizer = around(K.Adam())
    monkeypatch.setattr("keras.src.backend.config._BACKEND", "torch")  # its KERAS_BACKEND
    with pytest.raises(NetspecError, match="backend is torch; set KERAS_BACKEND=tensorflow"):
        optimizer.update_opt(loss, model)


def slope_of_one(optimizer):
    """Attaches a loss whose gradient is 1. Gives a function that says how far one more call moves."""
    model = problem()[0]
    optimizer.update_opt(lambda params, _: tf.reduce_sum(params), model)

    def distance():
        before = model.get_param_values()
        optimizer.optimize(None)
        return pytest.approx(np.mean(before - model.get_param_values()), abs=1e-5)

    return distance


@pytest.mark.parametrize("wrap", [lambda x: x, K.LossScaleOptimizer], ids=["alone", "wrapped"])
def test_a_later_learning_rate_counts_and_is_stored(wrap, tmp_path):
    keras = wrap(K.SGD(0.5))
    optimizer = around(keras)
    distance = slope_of_one(optimizer)
    assert distance() == 1
    keras.learning_rate = 0.125
    assert slope_of_one(pickle.loads(pickle.dumps(optimizer)))() == 0.25
    assert "learning_rate: 0.125" in optimizer.to_yaml()
    assert distance() == 0.25
    netspec.Checkpoints(tmp_path).save(1, optimizer=optimizer)
    resumed = wrap(K.SGD(0.5))
    netspec.Checkpoints(tmp_path).restore(optimizer=around(resumed))
    assert float(resumed.learning_rate) == 0.125


def test_so_do_a_schedule_and_other_settings_also_from_a_callback():
    keras = K.SGD(0.5)

    def halve(info):
        keras.learning_rate = keras.learning_rate / 2

    distance = slope_of_one(FirstOrderOptimizer(optimizer=keras, max_epochs=2, callback=halve))
    assert distance() == 0.75
    distance = slope_of_one(around(keras))
    assert distance() == 0.25
    keras.learning_rate = K.schedules.PiecewiseConstantDecay([2], [1.0, 3.0])  # at steps 2 and 3
    keras.clipvalue = 0.5
    assert distance() == 2


def test_a_regressor_s_copy_follows_the_learning_rate():
    keras = K.SGD(0.1)
    regressor = netspec.regressors.DeterministicMLPRegressor(
        3, 2, hidden_sizes=[], optimizer=around(keras)
    )
    regressor.fit(XS, YS)
    keras.learning_rate = 0.0
    before = regressor.predict(XS)
    regressor.fit(XS, YS)
    assert_close(regressor.predict(XS), before)


def test_with_use_ema_a_call_ends_at_the_moving_average():
    distance = slope_of_one(around(K.SGD(1.0, use_ema=True, ema_momentum=0.75)))
    assert distance() == 0.75 * 1 + 0.25 * 2
