"""Populations. That each member acts as a policy with its vector would is a conformance check."""

import copy
import pickle

import numpy as np
import pytest

from netspec import NetspecError
from netspec.policies import GaussianLSTMPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal

COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def recurrent_population(compiled=False):
    """A policy, and a population of two that has acted, whose second member then was reset."""
    policy = GaussianLSTMPolicy(BOX, hidden_dim=2, seed=0)
    if compiled:
        policy.compile()
    population = policy.population(normal(2, policy.get_param_values(trainable=True).size))
    population.get_actions(normal(2, 3))
    population.reset([False, True])
    return policy, population


def test_it_takes_a_tagged_subset_and_checks_its_input():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[])
    biases = np.array([[1, 2], [3, 4]])
    population = policy.population(biases, tags={"regularizable": False})
    assert_equal(population.get_actions(np.zeros((2, 3)), deterministic=True)[0], biases)
    for call, message in [
        (lambda: population.get_actions(np.zeros((3, 3))), "2 members, but got 3"),
        (lambda: population.reset([True]), "2 members, but got 1"),
        (lambda: policy.population(np.zeros((2, 3))), "length 3, expected a vector of length 10"),
        (lambda: policy.population(np.full((2, 10), np.nan)), "holds NaN"),
    ]:
        with pytest.raises(NetspecError, match=message):
            call()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_in_mid_episode_goes_on_alike_and_draws_from_its_own_policy(copied, compiled):
    def go_on(policy, population):
        return [
            population.get_actions(normal(2, 3, seed=1)),
            policy.get_action(normal(3)),
            population.get_actions(normal(2, 3, seed=2)),
        ]

    twins = copied(copied(recurrent_population(compiled)))
    assert_close(go_on(*twins), go_on(*recurrent_population()))


@pytest.mark.parametrize("copied", COPIES)
def test_a_policy_may_hold_its_population(copied):
    policy, population = recurrent_population()
    policy.members = population
    twin = copied(policy)
    assert_equal(twin.members.get_actions(normal(2, 3)), population.get_actions(normal(2, 3)))
