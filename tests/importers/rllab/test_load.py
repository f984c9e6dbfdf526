"""`load_rllab` against the outputs that rllab recorded, and against formulas."""

import json

import pytest
from scipy import special

from netspec import LoadError
from netspec.cli import main
from netspec.legacy import load_rllab, read_snapshot
from tests.helpers import ROOT, assert_close, normal, run_python
from tests.importers.rllab_files import (
    CHOICE_SPEC,
    PARAMS,
    SOFTMAX,
    TANH,
    TF,
    Name,
    Object,
    X,
    by_hand,
    dumps,
    gaussian,
    mlp,
    quick,
)

REFERENCE = ROOT / "tests/data/reference"
SNAPSHOTS = ROOT.parent / "shared/snapshots"


real_files = pytest.mark.skipif(
    not SNAPSHOTS.exists(), reason="published snapshots are not part of this repository"
)


def check_without_tensorflow(cases, tmp_path):
    (tmp_path / "cases").write_text(json.dumps(cases))
    code = """
        import json, sys, warnings, numpy as np, netspec
        warnings.simplefilter("ignore")
        for path, key, case in json.load(open(sys.argv[1])):
            model, xs = netspec.legacy.load_rllab(path)[key], case["observations"]
            flatten_n = model.observation_space.flatten_n
            flat = np.array([flatten_n(row) for row in xs]) if model.recurrent else flatten_n(xs)
            found = {"q": model.get_qval(flat, case["actions"])} if "q" in case["expected"] else model.dist_info(flat, case)
            for name, expected in case["expected"].items():
                np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-5, err_msg=path)
        print(sorted({"tensorflow", "joblib"} & set(sys.modules)))
    """
    assert len(cases) > 5
    assert run_python(code, tmp_path / "cases") == "[]\n"


def test_rllab_s_own_files(tmp_path):
    cases = []
    for path in sorted(REFERENCE.glob("*.pkl")):
        key = "qf" if "q_function" in path.name else "policy"
        cases.append((str(path), key, json.loads(path.with_suffix(".json").read_text())))
    check_without_tensorflow(cases, tmp_path)


@real_files
def test_published_files(tmp_path):
    expected = json.loads((SNAPSHOTS / "expected.json").read_text())
    check_without_tensorflow(
        [
            (str(SNAPSHOTS / name), key, case)
            for name in expected
            for key, case in expected[name].items()
        ],
        tmp_path,
    )
    with pytest.raises(LoadError, match="CategoricalLSTMPolicyWithModel is unknown"):
        load_rllab(SNAPSHOTS / "garage_lstm.pkl")


@real_files
def test_a_published_pendulum_policy_still_swings_up(tmp_path, capsys):
    policy = load_rllab(SNAPSHOTS / "pendulum_itr_198.pkl")["policy"]
    paths = read_snapshot(SNAPSHOTS / "pendulum_itr_199.pkl")["paths"]
    assert sum(len(path["rewards"]) for path in paths) == 2000
    assert_close(
        [policy.dist_info(path["observations"])["mean"] for path in paths],
        [path["agent_infos"]["mean"] for path in paths],
    )
    imported = str(tmp_path / "new")
    assert not main(["import", str(SNAPSHOTS / "pendulum_itr_198.pkl"), "-o", imported])
    assert not main(
        ["run", imported, "--env", "Pendulum-v1", "--episodes", "50", "--deterministic"]
    )
    assert float(capsys.readouterr().out.split()[-6]) > -200


def test_nested_networks_and_other_argument_orders(file):
    unknown = Name("their.function")
    params = normal(52)
    models = load_rllab(file(dumps({
        "nested": gaussian(params, hidden=unknown, mean=mlp(), std=mlp()),
        "prob": quick(TF + "policies.categorical_mlp_policy.CategoricalMLPPolicy", "p", CHOICE_SPEC, (9,), TANH, mlp(SOFTMAX), params=PARAMS[:26]),
        "garage": quick("garage.tf.policies.categorical_mlp_policy.CategoricalMLPPolicy", CHOICE_SPEC, "p", (4,), TANH, None, params=PARAMS[:26]),
        "theano": quick("rllab.policies.categorical_mlp_policy.CategoricalMLPPolicy", CHOICE_SPEC, (4,), Name("lasagne.nonlinearities.tanh"), 1, None, params=PARAMS[:26]),
    })))  # fmt: skip
    assert_close(
        models.pop("nested").dist_info(X),
        {"mean": by_hand(X, params), "log_std": by_hand(X, params[26:])},
    )
    assert_close(
        [model.dist_info(X)["prob"] for model in models.values()],
        [special.softmax(by_hand(X), 1)] * 3,
    )


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (
            gaussian(PARAMS, path="maml.policies.GaussianMLPPolicy"),
            "class maml.policies.GaussianMLPPolicy is unknown",
        ),
        (
            gaussian(PARAMS, hidden=Name("their.tanh")),
            "hidden_nonlinearity, 'their.tanh', is an unknown function",
        ),
        (gaussian(PARAMS, 0.25), "trailing argument after std_parametrization: 0.25"),
        (gaussian(PARAMS[1:]), r"length 28; found shape \(27,\)"),
        (
            gaussian(PARAMS, mean=Object("their.Network", {})),
            "mean_network, their.Network, is of an unknown class",
        ),
        (
            quick(
                TF + "policies.categorical_mlp_policy.CategoricalMLPPolicy",
                "p",
                CHOICE_SPEC,
                (),
                TANH,
                mlp(TANH),
                params=PARAMS[:26],
            ),
            "not from a softmax",
        ),
        (
            quick(
                TF + "policies.categorical_gru_policy.CategoricalGRUPolicy",
                "p",
                CHOICE_SPEC,
                1,
                None,
                True,
                TANH,
                Name(TF + "core.layers.TfGRULayer"),
                params=PARAMS,
            ),
            "TfGRULayer",
        ),
    ],
)
def test_what_is_not_known_is_named_and_the_rest_loads(file, stored, cause):
    with pytest.warns(UserWarning, match=f"'odd': .*{cause}"):
        models = load_rllab(file(dumps({"odd": stored, "policy": gaussian(PARAMS)})))
    assert list(models) == ["policy"]
    with pytest.raises(LoadError, match=f"old.pkl: .*{cause}"):
        load_rllab(file(dumps(stored)))


def test_a_damaged_model_leaves_the_parts_that_it_shares_whole(file):
    damaged = gaussian(PARAMS)
    damaged.state["extra"] = Object("joblib.numpy_pickle.NDArrayWrapper", {})
    damaged.state["__args"] = (whole := gaussian(PARAMS)).state["__args"]
    with pytest.warns(UserWarning, match="'odd': it holds a damaged"):
        models = load_rllab(file(dumps({"odd": damaged, "policy": whole})))
    assert_close(models["policy"].dist_info(X)["mean"], by_hand(X))
