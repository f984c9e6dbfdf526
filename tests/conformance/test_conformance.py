"""Each row of the table goes through the same checks. `test_backends.py` has those on tensors."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
import yaml

import netspec
from netspec import LayersPowered
from netspec.core import registry
from netspec.layers import Cell, Layer
from netspec.networks.nodes import BlockLayer
from netspec.policies import Policy
from netspec.q_functions import Critic, QFunction
from netspec.regressors import Regressor
from tests.calls import inputs_for, method_of, outputs
from tests.conformance.checks import POLICY_CHECKS, check_copies_are_exact_and_independent
from tests.helpers import assert_close, assert_equal, randomize, run_python
from tests.table import MODELS, POLICIES, make

every_model = pytest.mark.parametrize("name", MODELS)
every_policy = pytest.mark.parametrize("name", POLICIES)


def test_the_table_is_complete():
    models = [make(name) for name in MODELS]
    covered = {type(model) for model in models}
    for model in models:
        covered |= {type(layer) for layer in getattr(model, "layers", ())}
    kinds = (Layer, LayersPowered, Policy, Critic, QFunction, Regressor)
    modules = (
        netspec.layers,
        netspec.networks,
        netspec.policies,
        netspec.q_functions,
        netspec.regressors,
    )
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    registered = filter(registry.is_builtin, registry.classes(Layer).values())
    wanted = {x for x in (*exported, *registered) if isinstance(x, type) and issubclass(x, kinds)}
    wanted -= {*kinds, Cell, BlockLayer}  # these are never a model's own class, or a layer's
    missing = sorted(cls.__name__ for cls in wanted - covered)
    assert not missing, f"add a row to tests/table/ for each of {missing}"


def row_of(nest, index):
    """A batch of one row."""
    return tf.nest.map_structure(lambda x: x[index : index + 1], nest)


@every_model
def test_batch_equals_single_rows(name):
    model = make(name)
    inputs = inputs_for(model)
    rows = [outputs(model, row_of(inputs, index)) for index in range(3)]
    joined = tf.nest.map_structure(lambda *ys: np.concatenate(ys), *rows)
    assert_close(joined, outputs(model, inputs))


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
    model = make(name)
    other = netspec.build(MODELS[name], seed=5)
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
