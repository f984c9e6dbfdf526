import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf

import netspec
from tests.calls import inputs_for, outputs
from tests.helpers import BOX, assert_close, normal, run_python
from tests.table import make

POLICIES = ["gaussian_gru", "multi_discrete", "conv", "squashed", "deterministic"]
OTHERS = {
    "two_inputs_two_outputs": None,
    "LSTMNetwork": "output",
    "GaussianMLPRegressor": None,
    "CategoricalMLPRegressor": None,
    "continuous_q": "q",
}


def test_exports_run_without_netspec(tmp_path):
    inputs, expected = {}, {}
    for name in POLICIES:
        policy = make(name)
        netspec.export_saved_model(policy, tmp_path / name)
        space = policy.observation_space
        inputs[name] = [np.float32([space.sample(2 * t + i) for i in range(2)]) for t in range(3)]
        expected[name] = [
            policy.env_action(policy.get_actions(x, deterministic=True)[0]) for x in inputs[name]
        ]
    for name in OTHERS:
        model = make(name)
        netspec.export_saved_model(model, tmp_path / name)
        given = inputs_for(model)
        inputs[name] = (
            given[0]
            if isinstance(given[0], dict)
            else dict(
                zip(["xs"] if len(given) == 1 else ["observations", "actions"], given, strict=True)
            )
        )
        expected[name] = {OTHERS[name]: outputs(model)} if OTHERS[name] else outputs(model)
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
    code = """
        import pathlib, pickle, sys
        sys.modules["netspec"] = None
        import tensorflow as tf
        folder, results = pathlib.Path(sys.argv[1]), {}
        for name, inputs in pickle.loads((folder / "inputs").read_bytes()).items():
            model = tf.saved_model.load(str(folder / name))
            serve = model.signatures["serving_default"]
            state = model.initial_state(2 if isinstance(inputs, list) else 3) if hasattr(model, "initial_state") else {}
            if isinstance(inputs, dict):
                results[name] = {key: y.numpy() for key, y in serve(**inputs, **state).items()}
                continue
            results[name] = []
            for x in inputs:
                out, draws = serve(observations=x, **state), [model.sample(x, *state.values(), 1)["action"] for _ in "ab"]
                assert (draws[0] == draws[1]).numpy().all()
                state = {key: out[key] for key in state}
                results[name].append(out["action"].numpy())
        (folder / "results").write_bytes(pickle.dumps(results))
    """
    run_python(code, tmp_path)
    results = pickle.loads((tmp_path / "results").read_bytes())
    for name, wanted in expected.items():
        assert_close(
            results[name] if name in POLICIES else {key: results[name][key] for key in wanted},
            wanted,
        )


def test_only_a_saved_model_is_replaced(tmp_path):
    for _ in range(2):
        netspec.export_saved_model(make("discrete_q"), tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    with pytest.raises(netspec.NetspecError, match="not just a SavedModel"):
        netspec.export_saved_model(make("discrete_q"), tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_export_removes_nothing_that_netspec_did_not_write(tmp_path):
    model, own = make("MLP"), tmp_path / "own"
    netspec.export_saved_model(model, own)
    for i, name in enumerate(
        ["assets/vocabulary.txt", "variables/notes", "variables/variables.index.bak"]
    ):
        (shutil.copytree(own, tmp_path / f"added{i}") / name).write_text("mine")
    (shutil.copytree(own, tmp_path / "nested") / "assets/empty").mkdir()
    (linked := shutil.copytree(own, tmp_path / "linked") / "assets").rmdir()
    linked.symlink_to(own / "assets")
    for i, name in enumerate(
        ["saved_model.pb", "assets/logo.png", "variables/variables.index", "assets"]
    ):
        (path := tmp_path / f"alike{i}" / name).parent.mkdir(parents=True)
        path.write_text("mine")
    for name in ("weights", "params"):
        setattr(module := tf.Module(), name, tf.Variable([1.0], trainable=False))
        tf.saved_model.save(module, str(tmp_path / name))
    (tmp_path / "file").write_text("mine")
    before = contents(tmp_path)
    for path in set(tmp_path.iterdir()) - {own}:
        with pytest.raises(
            netspec.NetspecError,
            match=f"{path.name} exists and is not just a SavedModel that netspec",
        ):
            netspec.export_saved_model(model, path)
    assert contents(tmp_path) == before


def test_an_export_replaces_an_empty_folder_and_any_earlier_export(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run[1]").mkdir()  # TensorFlow's checkpoint reader would take this for a pattern
    for name in ("gaussian_gru", "discrete_q", "MLP"):
        netspec.export_saved_model(model := make(name), "~/run[1]")
    served = tf.saved_model.load(str((tmp_path / "run[1]").rename(tmp_path / "run")))
    assert_close(served.params, model.get_param_values())


class Hundredfold(netspec.q_functions.ContinuousMLPQFunction):
    def get_qval_sym(self, *args, **mode):
        return 100 * super().get_qval_sym(*args, **mode)


class Exponential(netspec.regressors.DeterministicMLPRegressor):
    def predict_sym(self, *args, **mode):
        return netspec.ops.exp(super().predict_sym(*args, **mode))


def test_an_export_follows_a_subclass_s_own_method(tmp_path):
    x, a, critic, regressor = normal(4, 3), normal(4, 2), Hundredfold(BOX), Exponential([3], 1)
    netspec.export_saved_model(critic, tmp_path / "a")
    netspec.export_saved_model(regressor, tmp_path / "b")
    first, second = (tf.saved_model.load(str(tmp_path / name)) for name in "ab")
    assert_close(first.predict(x, a)["q"] / 100, critic.get_qval(x, a))
    assert_close(second.predict(x)["prediction"], np.exp(regressor.predict(x)))
