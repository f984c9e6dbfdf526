"""A recurrent policy's SavedModel under TFLite."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec.policies import CategoricalLSTMPolicy, GaussianGRUPolicy
from tests.helpers import BOX, CHOICE, assert_close, normal, randomize


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize(
    ("cls", "env_spec"), [(GaussianGRUPolicy, BOX), (CategoricalLSTMPolicy, CHOICE)]
)
def test_an_episode_runs_on_built_in_operations(tmp_path, cls, env_spec):
    policy = randomize(cls(env_spec, hidden_dim=5))
    netspec.export_saved_model(policy, tmp_path)
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path), signature_keys=["act", "initial_state"]
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    act = interpreter.get_signature_runner("act")
    state = interpreter.get_signature_runner("initial_state")(batch_size=np.array(2, np.int32))[
        "state"
    ]
    for observations in normal(20, 2, 3):
        found = act(observations=observations, state=state)
        actions, info = policy.get_actions(observations, deterministic=True)
        wanted = {"action": policy.env_action(actions)} | {
            key: info[key] for key in policy.distribution.dist_info_keys
        }
        assert_close({key: found[key] for key in wanted}, wanted)
        state = found["state"]
