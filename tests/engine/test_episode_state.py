"""The one named form of episode state, and the exports' single array."""

import numpy as np

from netspec.engine.signatures import signatures_of
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize


def test_a_signature_starts_from_and_steps_to_what_get_state_gives():
    policy = randomize(GaussianLSTMPolicy(BOX, hidden_dim=4))
    params = policy.get_param_dict()
    act = signatures_of(policy)["act"]
    start = act.state_layout(params).start_rows(2)
    policy.reset([True, True])
    assert_equal(start, policy.get_state())

    _, next_state = act.function(params, [normal(2, 3)], start, None)
    policy.get_actions(normal(2, 3), deterministic=True)
    assert_close(next_state, policy.get_state())


def test_the_packed_array_has_the_cells_and_then_the_previous_action():
    policy = GaussianLSTMPolicy(BOX, hidden_dim=4)
    layout = signatures_of(policy)["act"].state_layout(policy.get_param_dict())
    assert [name.split("/")[-1] for name in layout.sizes] == ["h", "c", "prev_action"]
    packed = normal(5, 10)
    state = layout.unpack(packed)
    assert_equal(list(state.values()), np.split(packed, [4, 8], axis=1))
    assert_equal(layout.pack(dict(reversed(state.items()))), packed)


def test_a_feed_forward_policy_has_none():
    policy = GaussianMLPPolicy(BOX)
    assert not signatures_of(policy)["act"].state_layout(policy.get_param_dict())
