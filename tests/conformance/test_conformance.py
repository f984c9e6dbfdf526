"""Each row of the table goes through the same checks."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
import yaml

import netspec
from netspec.policies import Policy
from netspec.q_functions import QFunction
from netspec.regressors import Regressor
from tests.calls import inputs_for, method_of, outputs, outputs_sym
from tests.conformance.checks import POLICY_CHECKS, check_copies_are_exact_and_independent
from tests.helpers import assert_close, assert_equal, normal, randomize, run_python
from tests.table import MODELS, POLICIES, make

every_model = pytest.mark.parametrize("name", MODELS)
every_policy = pytest.mark.parametrize("name", POLICIES)


def test_the_table_is_complete():
    models = [make(name) for name in MODELS]
    covered = {type(model) for model in models}
    covered |= {type(layer) for model in models for layer in getattr(model, "layers", ())}
    modules = [
        netspec.layers,
        netspec.networks,
        netspec.policies,
        netspec.regressors,
        netspec.q_functions,
    ]
    public = {getattr(module, name) for module in modules for name in module.__all__}
    bases = {
        netspec.layers.Layer,
        netspec.layers.Cell,
        netspec.LayersPowered,
        Policy,
        Regressor,
        QFunction,
    }
    wanted = {
        cls for cls in public if isinstance(cls, type) and issubclass(cls, tuple(bases))
    } - bases
    assert wanted - covered == set()


@every_model
def test_numpy_equals_tensorflow(name):
    model = make(name)
    inputs = inputs_for(model)
    expected = outputs(model, inputs)
    assert all(type(y) is np.ndarray and y.dtype == np.float32 for y in tf.nest.flatten(expected))
    params = tf.constant(model.get_param_values())
    assert_close(outputs_sym(model, inputs, params), expected)
    free = 1 + model.recurrent
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec((None,) * free + x.shape[free:], x.dtype), inputs
    )
    traced = tf.function(
        lambda xs: outputs_sym(model, xs), input_signature=[specs], autograph=False
    )
    assert_close(traced(inputs), expected)


@every_model
def test_batch_equals_single_rows(name):
    model = make(name)
    inputs = inputs_for(model)
    rows = [
        outputs(model, tf.nest.map_structure(lambda x, i=i: x[i : i + 1], inputs)) for i in range(3)
    ]
    assert_close(
        tf.nest.map_structure(lambda *ys: np.concatenate(ys), *rows), outputs(model, inputs)
    )


def statistics_in(model):
    """Whether each entry of the flat vector is a statistic, which gets no gradient."""
    layout = model.param_layout()
    found = [x.name.endswith(("/mean", "/std", "/variance", "/count")) for x in layout]
    return np.repeat(found, [x.size for x in layout])


@every_model
def test_two_derivatives_match_finite_differences(name):
    model = make(name)
    inputs, params = inputs_for(model), model.get_param_values()
    is_statistic = statistics_in(model)
    v = normal(params.size, seed=3) * ~is_statistic
    v /= np.linalg.norm(v)

    def value_and_slope(params):
        with tf.GradientTape() as tape:
            tape.watch(params)
            value = sum(
                tf.reduce_mean(tf.sin(y))
                for y in tf.nest.flatten(outputs_sym(model, inputs, params))
            )
        gradient = tape.gradient(value, params)
        assert not gradient.numpy()[is_statistic].any()
        return value, tf.reduce_sum(gradient * v)

    at = tf.constant(params)
    with tf.GradientTape() as tape:
        tape.watch(at)
        _, slope = value_and_slope(at)
    above, below = value_and_slope(at + 2e-3 * v), value_and_slope(at - 2e-3 * v)
    assert_close(slope, (above[0] - below[0]) / 4e-3, 2e-3)
    curvature = tape.gradient(slope, at).numpy()
    assert_close(curvature @ v, (above[1] - below[1]) / 4e-3, 5e-3)
    assert not curvature[is_statistic].any()


@every_model
def test_copies_are_exact_and_independent(name):
    check_copies_are_exact_and_independent(lambda: make(name))


@every_model
def test_yaml_round_trip(name):
    model = netspec.build(MODELS[name], seed=0)
    twin = netspec.from_yaml(model.to_yaml())
    assert twin.to_spec() == model.to_spec() == yaml.safe_load(model.to_yaml())
    assert twin.param_layout() == model.param_layout()
    assert_equal(twin.get_param_values(), model.get_param_values())
    assert_equal(outputs(randomize(twin)), outputs(randomize(model)))


@every_model
def test_the_saved_file(name, tmp_path):
    model = make(name)
    netspec.save(model, tmp_path / "model")
    twin = netspec.load(tmp_path / "model")
    assert twin.to_spec() == model.to_spec()
    assert_equal(outputs(twin), outputs(model))


@every_model
def test_the_flat_vector_is_the_whole_model(name):
    model, other = make(name), netspec.build(MODELS[name], seed=5)
    flat = model.get_param_values()
    other.set_param_values(flat)
    assert_equal(outputs(other), outputs(model))
    by_name = {
        r.name: flat[r.offset : r.offset + r.size].reshape(r.shape) for r in model.param_layout()
    }
    assert_equal(model.get_param_dict(), by_name)
    assert_equal(model.flat_to_params(flat), list(by_name.values()))
    assert_equal([variable.numpy() for variable in model.get_params()], list(by_name.values()))


@every_model
def test_outputs_do_not_alias_the_model(name):
    model = make(name)
    expected = copy.deepcopy(outputs(model))
    for array in [
        *tf.nest.flatten(outputs(model)),
        model.get_param_values(),
        *model.get_param_dict().values(),
    ]:
        array[...] = 7
    assert_equal(outputs(model), expected)


@every_policy
@pytest.mark.parametrize("check", POLICY_CHECKS)
def test_acting(name, check):
    check(lambda: make(name))


def test_every_model_works_without_tensorflow(tmp_path):
    models = [make(name) for name in MODELS]
    cases = [(model, method_of(model), inputs_for(model)) for model in models]
    (tmp_path / "in").write_bytes(pickle.dumps(cases))
    code = """
        import pathlib, pickle, sys, netspec
        folder, results = pathlib.Path(sys.argv[1]), []
        for model, method, inputs in pickle.loads((folder / "in").read_bytes()):
            twin = netspec.from_yaml(model.to_yaml())
            twin.set_param_values(model.get_param_values())
            results.append(getattr(twin, method)(*inputs))
            if isinstance(model, netspec.policies.Policy):
                model.act(model.observation_space.sample())
        (folder / "out").write_bytes(pickle.dumps(results))
        print(sorted({"tensorflow", "keras", "scipy", "gymnasium", "pydantic"} & set(sys.modules)))
    """
    assert run_python(code, tmp_path) == "[]\n"
    assert_equal(
        pickle.loads((tmp_path / "out").read_bytes()), [outputs(model) for model in models]
    )
