"""A recurrent policy's episode state: `reset`, `get_state` and `set_state`."""

import copy
import pickle

import numpy as np
import pytest

from netspec import NetspecError
from netspec.policies import CategoricalGRUPolicy, GaussianGRUPolicy
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize


def test_reset_and_batch_size():
    policy = randomize(CategoricalGRUPolicy(CHOICE, seed=0))
    x = normal(3, 3)
    actions, first = policy.get_actions(x)
    policy.reset(np.array([0.0, 1.0, 0.0]))
    second = policy.get_actions(x)[1]
    assert_equal(second["prev_action"], np.eye(4)[actions] * [[1], [0], [1]])
    assert np.isclose(second["logits"], first["logits"]).all(1).tolist() == [False, True, False]
    with pytest.raises(NetspecError, match="running 3 episodes, but got observations for 1"):
        policy.get_action(x[0])
    with pytest.raises(NetspecError, match="booleans or 0 and 1"):
        policy.reset([0, 2, 1])
    policy.reset([False])
    assert_close(policy.get_action(x[0])[1]["logits"], first["logits"][0])
    assert_close(policy.get_actions(x[:1])[1]["prev_action"].sum(), 1)


def test_a_reset_row_starts_from_the_present_parameters():
    policy = GaussianGRUPolicy(BOX)
    x = normal(1, 3)
    policy.get_actions(x)
    policy.reset([True])
    assert_close(
        randomize(policy).get_actions(x)[1], randomize(GaussianGRUPolicy(BOX)).get_actions(x)[1]
    )


def test_evaluating_need_not_disturb_collecting():
    policy = randomize(GaussianGRUPolicy(BOX, seed=0))
    x = normal(2, 3)
    policy.get_actions(x)
    twin = policy.clone()
    state = policy.get_state()
    policy.reset()
    policy.act(x[0], deterministic=True)
    with pytest.raises(NetspecError, match="expected a state with the keys"):
        policy.set_state({"h": 0})
    policy.set_state(state)
    assert_equal(policy.get_actions(x), twin.get_actions(x))


class CountsEpisodes(GaussianGRUPolicy):
    """Has private attributes of its own, with names that a user might well choose."""

    def __init__(self, env_spec):
        super().__init__(env_spec, seed=0)
        self._episodes = 0
        self._actor = self._units = self._traces = self._run = self._has_state = "the user's"

    def reset(self, dones=None):
        super().reset(dones)
        self._episodes += 1


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_subclass_keeps_its_own_private_attributes(duplicate):
    policy = randomize(CountsEpisodes(BOX))
    x = normal(3)
    for _ in range(2):
        policy.reset()
        policy.act(x)
    policy._actor = "changed"
    twin = duplicate(policy)
    assert (policy._episodes, twin._episodes, twin._actor) == (2, 2, "changed")
    assert_equal(twin.get_action(x), policy.get_action(x))
    batch = normal(1, 2, 3), {"prev_action": normal(1, 2, 2)}
    assert_equal(twin.dist_info(*batch), policy.dist_info(*batch))
