"""In format 2, a bounded output was only clipped to its Box. What was stored then acts as it did, ever after."""

import pickle
import sys

import numpy as np
import pytest

import netspec
from netspec.policies import DeterministicMLPPolicy, GaussianGRUPolicy
from tests.helpers import ROOT, assert_close, run_python
from tests.stored_pilot import WIDE, Pilot, Steering

FOLDER = ROOT / "tests/data/formats/2/bounded"
EXPECTED = pickle.loads((FOLDER / "expected.pkl").read_bytes())
NAMES = [name for name in EXPECTED["outputs"] if name != "team"]
ROWS = np.eye(3, dtype=np.float32)


def outputs_of(policy):
    policy.reset()
    policy.reseed(0)
    return {
        "values": policy.get_param_values(),
        "samples": [policy.get_action(row) for row in ROWS],
        "actions": [policy.act(row, deterministic=True) for row in ROWS],
    }


def check(name, stored):
    policies = stored.policies() if hasattr(stored, "policies") else [stored]
    assert_close([outputs_of(policy) for policy in policies], EXPECTED["outputs"][name])
    if name == "pilot":
        assert_close([stored.greedy(row) for row in ROWS], EXPECTED["outputs"][name][0]["actions"])


READERS = {
    "pickle": lambda name: pickle.loads((FOLDER / "objects.pkl").read_bytes())[name],
    "file": lambda name: netspec.load(FOLDER / f"{name}.safetensors"),
    "checkpoint": lambda name: netspec.Checkpoints(FOLDER).restore()[name],
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_it_acts_as_it_did_also_after_it_is_stored_again(read, name, tmp_path):
    check(name, stored := read(name))
    netspec.save(stored, tmp_path / "again")
    netspec.Checkpoints(tmp_path).save(1, it=stored)
    check(name, netspec.load(tmp_path / "again"))
    check(name, netspec.Checkpoints(tmp_path).restore()["it"])
    check(name, pickle.loads(pickle.dumps(stored)))
    check(name, stored.clone())


def test_a_restore_in_place_adopts_the_stored_unit():
    run = {
        "tanh": DeterministicMLPPolicy(WIDE, hidden_sizes=[2]),
        "squashed": GaussianGRUPolicy(WIDE, hidden_dim=2, squash=True),
        "subclass": Steering(),
        "pilot": Pilot(),
    }
    netspec.Checkpoints(FOLDER).restore(run)
    for name, restored in run.items():
        check(name, restored)
        check(name, restored.clone())


@pytest.mark.skipif(
    sys.version_info[:2] != EXPECTED["python"], reason="the pickle holds another Python's bytecode"
)
def test_a_script_s_own_classes(tmp_path):
    code = """
        import pickle, sys, cloudpickle
        team = pickle.load(open(sys.argv[1], "rb"))
        copies = [team, team.clone(), pickle.loads(cloudpickle.dumps(team))]
        rows = [[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0]]
        found = [(x.games, [[p.act(row, deterministic=True) for row in rows] for p in x.policies()]) for x in copies]
        pickle.dump(found, open(sys.argv[2], "wb"))
    """
    run_python(code, FOLDER / "by_value.pkl", tmp_path / "found")
    expected = (5, [outputs["actions"] for outputs in EXPECTED["outputs"]["team"]])
    assert_close(pickle.loads((tmp_path / "found").read_bytes()), [expected] * 3)
