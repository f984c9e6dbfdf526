"""`JointParameterized`: one vector over several models."""

import pickle

import numpy as np
import pytest

import netspec
from netspec import MLP, JointParameterized, NetspecError
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_equal, randomize


def test_a_joint_vector_is_its_members_in_order():
    a = GaussianMLPPolicy(BOX, learn_std=False)
    b = MLP(1, input_shape=2)
    joint = randomize(JointParameterized([a, b]))
    parts = joint.split(joint.get_param_values())
    assert_equal(parts, [a.get_param_values(), b.get_param_values()])
    joint.get_params()[-1].assign([5])
    joint.set_param_values([1, 2], trainable=False)
    assert_equal([a.get_param_values()[-2:], b.get_param_values()[-1]], [np.array([1, 2]), 5])
    twin, twin_b = pickle.loads(pickle.dumps((joint, b)))
    assert twin.components[1] is twin_b
    assert_equal(twin.get_param_values(), joint.get_param_values())
    assert netspec.build(joint.to_spec()).param_layout() == joint.param_layout()
    with pytest.raises(NetspecError, match="listed twice"):
        JointParameterized([joint, a])
