"""`pure.update_normalizer` gives the statistics of the policy's own, though in float32."""

import jax
import numpy as np
import pytest
import torch

import netspec
from netspec import EnvSpec, NetspecError
from netspec.policies import GaussianMLPPolicy
from netspec.spaces import Discrete
from tests.frameworks import TENSORS, quick_jit, run_on
from tests.helpers import BOX, assert_close, assert_equal, normal
from tests.interop.pure_cases import at_time, observe
from tests.table import make


def normalizing(env_spec=BOX):
    return GaussianMLPPolicy(env_spec, hidden_sizes=[], normalize_observations=True)


@pytest.mark.parametrize("framework", ["numpy", *TENSORS])
@pytest.mark.parametrize("name", ["gaussian_mlp", "conv", "masked", "discrete_q"])
def test_it_takes_batches_sequences_and_flattened_rows(name, framework):
    model = make(name, normalize_observations=True)
    pure = netspec.pure(model)
    sequences = observe(model, 2, 3)
    batches = [at_time(model, sequences, time) for time in range(2)]
    batch = observe(model, 9, seed=1)
    flat = model.observation_space.flatten_n(observe(model, 4, seed=2)).reshape(2, 2, -1)

    def update(params, *several):
        for observations in several:
            params = pure.update_normalizer(params, observations)
        return params

    arguments = (model.get_param_values(), sequences, batch, flat)
    found = update(*arguments) if framework == "numpy" else run_on(framework, update, *arguments)
    for observations in [*batches, batch, flat]:
        model.update_normalizer(observations)
    assert found.dtype == np.float32
    assert_close(found, model.get_param_values())


def test_a_list_may_hold_batches():
    model = normalizing()
    pure = netspec.pure(model)
    params = model.get_param_values()
    batches = normal(2, 4, 3)
    model.update_normalizer(batches)
    for observations in (batches.tolist(), list(batches), list(torch.tensor(batches))):
        assert_close(pure.update_normalizer(params, observations), model.get_param_values())


def test_choices_over_time_are_not_taken_for_one_hot_rows():
    model = normalizing(EnvSpec(Discrete(3), BOX.action_space))
    choices = np.array([[0, 2, 2], [1, 2, 2]])
    found = netspec.pure(model).update_normalizer(model.get_param_values(), torch.tensor(choices))
    model.update_normalizer(choices.ravel())
    assert_close(found, model.get_param_values())


@pytest.mark.parametrize("count", [0, 2**24])
def test_many_updates_keep_the_digits_of_offset_tiny_and_constant_columns(count):
    model = normalizing()
    if count:
        known = {"mean": [1000, 0, 0.1], "std": [1, 1e-6, 0], "count": [count]}
        model.set_param_dict({f"normalizer/{key}": x for key, x in known.items()}, strict=False)
    batches = np.float32(normal(2000, 6, 3) * [3, 3e-6, 0] + [1000, 1e-6, 0.1])
    pure = netspec.pure(model)

    def update(params, batches):
        return jax.lax.scan(lambda x, rows: (pure.update_normalizer(x, rows), ()), params, batches)

    found, _ = quick_jit(update)(model.get_param_values(), batches)
    for rows in batches:
        model.update_normalizer(rows)
    np.testing.assert_allclose(found, model.get_param_values(), rtol=1e-4)
    assert found[-1] == count + 12_000


def test_statistics_pass_no_gradient_and_weights_pass_theirs():
    model = normalizing()
    pure = netspec.pure(model)
    params = torch.tensor(model.get_param_values(), requires_grad=True)
    rows = torch.tensor(normal(5, 3), requires_grad=True)
    pure.update_normalizer(params, rows).sum().backward()
    assert_equal(params.grad, pure.trainable.astype(float))
    assert rows.grad is None


def test_no_rows_change_nothing_and_bad_rows_do_not_pass():
    model = normalizing()
    pure = netspec.pure(model)
    params = pure.update_normalizer(model.get_param_values(), normal(9, 3))
    assert_equal(pure.update_normalizer(params, torch.ones(0, 3)), params)
    with pytest.raises(NetspecError, match="infinite"):
        pure.update_normalizer(params, [[0, np.inf, 0]])
    with pytest.raises(NetspecError, match="float32"):
        pure.update_normalizer(params, 1e9 + normal(9, 3).astype(float))


def test_a_policy_without_a_normalizer_raises_as_its_own_method_does():
    model = GaussianMLPPolicy(BOX)
    with pytest.raises(NetspecError, match="normalize_observations=True"):
        netspec.pure(model).update_normalizer(model.get_param_values(), normal(2, 3))


def test_on_tensors_a_batch_that_is_not_finite_is_left_out_and_the_dtype_stays():
    model = normalizing()
    model.update_normalizer(normal(5, 3))
    params = torch.tensor(model.get_param_values(), dtype=torch.float64)
    updated = netspec.pure(model).update_normalizer(params, torch.tensor([[0, np.inf, 1.0]]))
    assert updated.dtype == torch.float64
    assert_equal(updated, params)
