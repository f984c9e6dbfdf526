"""The SavedModel: it runs without netspec and under TFLite, and replaces only an earlier export."""

import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec.policies import CategoricalLSTMPolicy, GaussianGRUPolicy
from tests.calls import inputs_for, outputs
from tests.helpers import BOX, CHOICE, assert_close, normal, randomize, run_python
from tests.ship.shipping import Hundredfold
from tests.table import make

POLICIES = ["gaussian_gru", "multi_discrete", "conv", "squashed", "deterministic", "history"]

# With the name that the export has for the model's one output, or None if that is a dict already.
OTHERS = {
    "two_inputs_two_outputs": None,
    "LSTMNetwork": "output",
    "GaussianMLPRegressor": None,
    "CategoricalMLPRegressor": None,
    "continuous_q": "q",
}

WITHOUT_NETSPEC = """
    import pathlib, pickle, sys
    sys.modules["netspec"] = None
    import tensorflow as tf

    def first_state(model, rows):
        return model.initial_state(rows) if hasattr(model, "initial_state") else {}

    def act(model, episode):
        state = first_state(model, 2)
        actions = []
        for x in episode:
            outputs = model.signatures["serving_default"](observations=x, **state)
            draws = [model.sample(x, *state.values(), 1)["action"] for _ in range(2)]
            assert (draws[0] == draws[1]).numpy().all()
            state = {key: outputs[key] for key in state}
            actions.append(outputs["action"].numpy())
        return actions

    def predict(model, inputs):
        outputs = model.signatures["serving_default"](**inputs, **first_state(model, 3))
        return {key: y.numpy() for key, y in outputs.items()}

    folder = pathlib.Path(sys.argv[1])
    results = {}
    for name, inputs in pickle.loads((folder / "inputs").read_bytes()).items():
        run = predict if isinstance(inputs, dict) else act
        results[name] = run(tf.saved_model.load(str(folder / name)), inputs)
    (folder / "results").write_bytes(pickle.dumps(results))
"""


def inputs_by_name(model):
    arguments = inputs_for(model)
    if isinstance(arguments[0], dict):
        return arguments[0]
    names = ["xs"] if len(arguments) == 1 else ["observations", "actions"]
    return dict(zip(names, arguments, strict=True))


def env_actions(policy, observations):
    raw_actions, _ = policy.get_actions(observations, deterministic=True)
    return policy.env_action(raw_actions)


def test_exports_run_without_netspec(tmp_path):
    models = {name: make(name) for name in [*POLICIES, *OTHERS]}
    for name, model in models.items():
        netspec.export_saved_model(model, tmp_path / name)
    inputs = {name: inputs_by_name(models[name]) for name in OTHERS}
    for name in POLICIES:
        sample = models[name].observation_space.sample
        inputs[name] = [np.float32([sample(2 * t), sample(2 * t + 1)]) for t in range(3)]
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))

    run_python(WITHOUT_NETSPEC, tmp_path)

    results = pickle.loads((tmp_path / "results").read_bytes())
    for name in POLICIES:
        assert_close(results[name], [env_actions(models[name], x) for x in inputs[name]])
    for name, output_name in OTHERS.items():
        expected = {output_name: outputs(models[name])} if output_name else outputs(models[name])
        assert_close({key: results[name][key] for key in expected}, expected)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize(
    ("cls", "env_spec"), [(GaussianGRUPolicy, BOX), (CategoricalLSTMPolicy, CHOICE)]
)
def test_an_episode_runs_on_tflite_s_built_in_operations(tmp_path, cls, env_spec):
    policy = randomize(cls(env_spec, hidden_dim=5))
    netspec.export_saved_model(policy, tmp_path)
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path), signature_keys=["act", "initial_state"]
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    act = interpreter.get_signature_runner("act")
    initial_state = interpreter.get_signature_runner("initial_state")
    state = initial_state(batch_size=np.array(2, np.int32))["state"]
    for observations in normal(20, 2, 3):
        found = act(observations=observations, state=state)
        raw_actions, info = policy.get_actions(observations, deterministic=True)
        expected = {key: info[key] for key in policy.distribution.dist_info_keys}
        expected["action"] = policy.env_action(raw_actions)
        assert_close({key: found[key] for key in expected}, expected)
        state = found["state"]


class Exponential(netspec.regressors.DeterministicMLPRegressor):
    def predict_sym(self, *args, **mode):
        return netspec.ops.exp(super().predict_sym(*args, **mode))


def test_an_export_follows_a_subclass_s_own_method(tmp_path):
    def served(model):
        netspec.export_saved_model(model, tmp_path / type(model).__name__)
        return tf.saved_model.load(str(tmp_path / type(model).__name__))

    x = normal(4, 3)
    actions = normal(4, 2)
    critic = Hundredfold(BOX)
    served_critic = served(critic)
    assert_close(served_critic.predict(x, actions)["q"] / 100, critic.get_qval(x, actions))
    regressor = Exponential([3], 1)
    served_regressor = served(regressor)
    assert_close(served_regressor.predict(x)["prediction"], np.exp(regressor.predict(x)))


def test_an_export_replaces_an_empty_folder_and_any_earlier_export(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "run[1]"  # TensorFlow's checkpoint reader would take this for a pattern
    folder.mkdir()
    for name in ("gaussian_gru", "discrete_q", "MLP"):
        model = make(name)
        netspec.export_saved_model(model, "~/run[1]")
    assert list(tmp_path.iterdir()) == [folder]
    served = tf.saved_model.load(str(folder.rename(tmp_path / "run")))
    assert_close(served.params, model.get_param_values())


def write_look_alikes(folder, export):
    """Fills `folder` with things that resemble `export`, but hold something of a user's."""
    added = ["notes.txt", "assets/words.txt", "variables/notes", "variables/variables.index.bak"]
    for i, name in enumerate(added):
        copy = shutil.copytree(export, folder / f"added{i}")
        (copy / name).write_text("mine")

    nested = shutil.copytree(export, folder / "nested")
    (nested / "assets/empty").mkdir()

    linked = shutil.copytree(export, folder / "linked")
    (linked / "assets").rmdir()
    (linked / "assets").symlink_to(export / "assets")

    alone = ["saved_model.pb", "assets/logo.png", "variables/variables.index", "assets"]
    for i, name in enumerate(alone):
        path = folder / f"alone{i}" / name
        path.parent.mkdir(parents=True)
        path.write_text("mine")

    for name in ("weights", "params"):
        module = tf.Module()
        setattr(module, name, tf.Variable([1.0], trainable=False))
        tf.saved_model.save(module, str(folder / name))

    (folder / "file").write_text("mine")


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def test_an_export_removes_nothing_that_netspec_did_not_write(tmp_path):
    model = make("MLP")
    export = tmp_path / "export"
    netspec.export_saved_model(model, export)
    write_look_alikes(tmp_path, export)
    before = contents(tmp_path)
    for path in set(tmp_path.iterdir()) - {export}:
        refusal = f"{path.name} exists and is not just a SavedModel that netspec"
        with pytest.raises(netspec.NetspecError, match=refusal):
            netspec.export_saved_model(model, path)
    assert contents(tmp_path) == before
