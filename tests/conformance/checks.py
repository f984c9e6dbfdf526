"""The conformance checks that hold for compiled policies too.

Each takes a function that makes the model, since most need two that are equal.
"""

import copy
import io
import pickle

import cloudpickle
import joblib
import numpy as np
import tensorflow as tf

import netspec
from tests.calls import outputs
from tests.helpers import assert_close, assert_equal, normal, randomize


def through_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return joblib.load(io.BytesIO(file.getvalue()))


COPIES = {
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "cloudpickle": lambda model: pickle.loads(cloudpickle.dumps(model)),
    "joblib": through_joblib,
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "clone": lambda model: netspec.Serializable.clone(model, seed=1),
}


def stack(nests, axis=0):
    """One nest of stacked arrays from a list of nests."""
    return tf.nest.map_structure(lambda *arrays: np.stack(arrays, axis), *nests)


def check_copies_are_exact_and_independent(make_model):
    model = make_model()
    expected = outputs(model)
    for way, make_copy in COPIES.items():
        twin = make_copy(model)
        assert type(twin) is type(model), way
        assert twin.to_spec() | {"seed": 0} == model.to_spec(), way
        assert_equal(outputs(twin), expected)
        randomize(twin, seed=1)
        assert_equal(outputs(model), expected)


def check_one_action_equals_a_batch_of_one(make_policy):
    for deterministic in (False, True):
        single = make_policy()
        batched = make_policy()
        for step in range(3):
            observation = single.observation_space.sample(step)
            action, info = single.get_action(observation, deterministic)
            batch = batched.get_actions([observation], deterministic)
            assert_close((action, info), tf.nest.map_structure(lambda rows: rows[0], batch))
            assert single.action_space.contains(single.env_action(action))
            action_arrays = [part for part in tf.nest.flatten(action) if np.ndim(part)]
            for array in [*info.values(), *action_arrays]:
                array[...] = 1  # if it were the policy's own, the next step would differ


def check_stepping_with_resets_equals_dist_info_sym(make_policy):
    policy = make_policy()
    space = policy.observation_space
    rng = np.random.default_rng(0)
    resets = rng.random((3, 8)) < 0.3
    steps = []
    states = []
    for dones in resets.T:
        policy.reset(dones)
        states.append(policy.get_state())
        observations = [space.sample(rng) for _ in dones]
        _, infos = policy.get_actions(observations)
        steps.append((space.flatten_n(observations), infos))
    for start in (0, 3):
        flat, infos = stack(steps[start:], axis=1)
        mode = {}
        if policy.recurrent:
            mode = {"initial_state": states[start], "resets": resets[:, start:]}
        expected = {key: infos[key] for key in infos if key not in policy.state_info_keys}
        if not expected:  # a deterministic policy
            actions = [policy.get_actions(space.unflatten_n(row))[0] for row in flat]
            expected = {"action": np.stack(actions)}
        assert_close(policy.dist_info_sym(flat, infos, **mode), expected)
        assert_close(policy.dist_info(flat, infos, **mode), expected)


def check_a_population_equals_its_members_one_by_one(make_policy):
    policy = make_policy()
    values_before = policy.get_param_values()
    rng = np.random.default_rng(0)
    thetas = 0.5 * normal(3, policy.get_param_values(trainable=True).size)
    population = policy.population(thetas)
    members = [policy.clone() for _ in thetas]
    for member, theta in zip(members, thetas, strict=True):
        member.set_param_values(theta, trainable=True)
    for dones in ([0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]):
        observations = [policy.observation_space.sample(rng) for _ in thetas]
        population.reset(dones)
        expected = []
        for member, done, observation in zip(members, dones, observations, strict=True):
            member.reset([done])
            expected.append(member.get_action(observation, deterministic=True))
        assert_close(population.get_actions(observations, deterministic=True), stack(expected))
    assert_equal(policy.get_param_values(), values_before)


# Each is called with a function that makes the policy.
POLICY_CHECKS = [
    check_one_action_equals_a_batch_of_one,
    check_stepping_with_resets_equals_dist_info_sym,
    check_a_population_equals_its_members_one_by_one,
]
