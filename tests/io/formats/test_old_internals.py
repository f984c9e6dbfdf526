"""Populations and objectives, which formats 1 and 2 pickled with all their internals."""

import pickle
import pickletools
import sys

import cloudpickle
import pytest

from netspec.optimizers import ConjugateGradientOptimizer
from tests.helpers import ROOT, assert_close, run_python

FORMATS = ROOT / "tests/data/formats"


def stored(version):
    objects = pickle.loads((FORMATS / f"{version}/internals/objects.pkl").read_bytes())
    if objects["python"] != sys.version_info[:2]:
        pytest.skip("the pickles hold another Python's bytecode")
    return objects


def check_populations(version):
    for pickled, observations, expected in stored(version)["populations"].values():
        population = pickle.loads(pickled)
        twin = pickle.loads(cloudpickle.dumps(population))
        assert_close(population.get_actions(observations), expected)
        assert_close(twin.get_actions(observations), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_a_population_goes_on_as_it_did(version):
    stored(version)
    # In a new process, since one of the pickles registers a layer.
    code = (
        "import sys; sys.path.insert(0, sys.argv[1]); "
        "from tests.io.formats.test_old_internals import check_populations; "
        f"check_populations({version})"
    )
    run_python(code, ROOT)


@pytest.mark.parametrize("name", ["lstm", "squashed", "masked", "mixed"])
def test_a_compiled_population_of_format_2_goes_on_as_it_did(name):
    populations = pickle.loads((FORMATS / "2/compiled_populations/populations.pkl").read_bytes())
    pickled, observations, expected = populations[name]
    assert_close(pickle.loads(pickled).get_actions(observations), expected)


@pytest.mark.parametrize("name", ["all", "W", "b"])
@pytest.mark.parametrize("version", [1, 2])
def test_an_objective_keeps_its_model_loss_and_selection(version, name):
    pickled, arguments, expected = stored(version)["objectives"][name]
    objective = pickle.loads(pickled)
    assert_close(objective.value_and_grad(*arguments), expected)
    twin = pickle.loads(cloudpickle.dumps(objective))
    assert_close(twin.value_and_grad(*arguments), expected)


def test_a_constraint_of_format_2_bounds_a_step_as_it_did():
    stored(2)
    pickled = (FORMATS / "2/internals/constraint.pkl").read_bytes()
    policy, loss, constraint, batch, expected = pickle.loads(pickled)
    optimizer = ConjugateGradientOptimizer(reg_coeff=0.1)
    optimizer.update_opt(loss, policy, (constraint, 0.01))
    optimizer.optimize(batch)
    assert_close(policy.get_param_values(), expected, 1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "own_module"),
    [
        ("populations", "lstm", "netspec.policies.population"),
        ("objectives", "W", "netspec.optimizers.objective"),
    ],
)
def test_a_pickle_of_today_names_no_internals(kind, name, own_module):
    pickled = cloudpickle.dumps(pickle.loads(stored(2)[kind][name][0]))
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    packages = ("netspec.engine", "netspec.params", "netspec.policies", "netspec.optimizers")
    assert {text for text in texts if text.startswith(packages)} == {own_module}


def test_a_misspelt_import_still_fails():
    with pytest.raises(ImportError, match="cannot import name 'Grpah'"):
        from netspec.engine.graph import Grpah  # noqa: F401
