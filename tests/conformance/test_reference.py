"""Against rllab's own outputs."""

import json

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec.legacy import set_rllab_params
from netspec.ops.transforms import transforms_of
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import constraint_function
from netspec.optimizers.watching.traces import Traces
from tests.helpers import ROOT, assert_close, surrogate

FOLDER = ROOT / "tests/data/reference"
POLICIES = sorted(
    p.stem for pattern in ("gaussian_*", "categorical_*") for p in FOLDER.glob(pattern + ".json")
)


def load(name):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    model = netspec.build(case["spec"])
    set_rllab_params(model, case["rllab_params"])
    return model, case, {key: np.array(value) for key, value in case["expected"].items()}


@pytest.mark.parametrize("name", POLICIES)
def test_policy_outputs(name):
    policy, case, expected = load(name)
    flatten_n = policy.observation_space.flatten_n
    flat = (
        np.array([flatten_n(row) for row in case["observations"]])
        if policy.recurrent
        else flatten_n(case["observations"])
    )
    results = [policy.dist_info(flat, case), policy.dist_info_sym(flat, case)]
    if not policy.recurrent:
        results.append(policy.get_actions(case["observations"])[1])
        layout = [
            (r.name, list(r.shape), "trainable" in r.tags, "regularizable" in r.tags)
            for r in policy.param_layout()
        ]
        assert layout == [tuple(entry.values()) for entry in case["rllab_layout"]]
        assert_close(policy.get_param_values(), np.array(case["rllab_params"]), 1e-7)
    for info in results:
        assert_close({key: info[key] for key in expected}, expected)


@pytest.mark.parametrize("name", ["step_gaussian", "step_categorical"])
def test_trust_region_step(name):
    policy, case, expected = load(name)
    infos = policy.dist_info(case["observations"])
    params = tf.constant(policy.get_param_values())
    batch = {key: np.array(case[key]) for key in ("observations", "actions", "advantages")}
    batch |= {"agent_infos": infos, "valids": np.ones(40, np.float32)}
    assert_close(
        policy.distribution.log_likelihood(batch["actions"], infos), expected["log_likelihood"]
    )
    assert_close(
        policy.distribution.log_likelihood_sym(batch["actions"], infos), expected["log_likelihood"]
    )
    assert_close(policy.distribution.entropy(infos), expected["entropy"])
    assert_close(policy.distribution.entropy_sym(infos), expected["entropy"])

    dist_info, loss = surrogate(policy)
    with tf.GradientTape() as tape:
        tape.watch(params)
        value = loss(params, batch)
    assert_close(tape.gradient(value, params), expected["gradient"])

    kl = constraint_function(
        MeanKL(dist_info, policy.distribution), Traces(policy, transforms_of("tensorflow"))
    )
    [product] = kl.hvp(
        kl.measured_from(Batch.of(batch), params.numpy()), params.numpy(), np.array(case["vector"])
    )
    assert_close(product, expected["fisher_times_vector"])

    optimizer = ConjugateGradientOptimizer(**case["optimizer"])
    optimizer.update_opt(
        loss=loss,
        target=policy,
        leq_constraint=(MeanKL(dist_info, policy.distribution), case["max_kl"]),
    )
    result = optimizer.optimize(batch)
    assert result.accepted
    assert_close(result.loss_before, expected["loss_before"])
    assert_close(
        [result.loss_after, result.constraint],
        [expected["loss_after"], expected["mean_kl_after"]],
        2e-4,
    )
    assert_close(policy.get_param_values(), expected["params_after"], 2e-3)


def test_a_vector_in_another_order_is_refused():
    policy, _, _ = load("gaussian_lstm")
    before = policy.get_param_values()
    with pytest.raises(netspec.NetspecError, match=f"length 220; found shape .{before.size},"):
        set_rllab_params(policy, before)
    assert_close(policy.get_param_values(), before, 0)


def test_deterministic_policy():
    policy, case, expected = load("deterministic_mlp")
    actions, info = policy.get_actions(case["observations"])
    assert info == {}
    assert_close([actions, policy.get_action_sym(case["observations"])], [expected["action"]] * 2)


@pytest.mark.parametrize("name", ["q_function_merge_default", "q_function_merge_first"])
def test_q_function(name):
    critic, case, expected = load(name)
    assert list(critic.get_param_dict()) == [entry["name"] for entry in case["rllab_layout"]]
    for method in (critic.get_qval, critic.get_qval_sym):
        assert_close(method(case["observations"], case["actions"]), expected["q"])
