"""Run by `test_mpi.py` under `mpirun -n 2`. Its argument is where the example saves its policy."""

import runpy
import sys

import numpy as np
import pytest
import tensorflow as tf
from mpi4py import MPI

from netspec import NetspecError
from netspec.optimizers import ConjugateGradientOptimizer, FirstOrderOptimizer
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, ROOT, assert_close, assert_equal, random_batch, randomize, surrogate
from tests.optimizers.problems import attach_trpo
from tests.table import make

COMM = MPI.COMM_WORLD
RANK = COMM.Get_rank()
WHOLE = random_batch(make("gaussian_mlp"), rows=40) | {"valids": np.arange(40) % 7 > 0}
SHARE = tf.nest.map_structure(lambda array: array[9:] if RANK else array[:9], WHOLE)
NAN_ON_ONE_RANK = np.nan if RANK else 1


def attach_policy(optimizer, comm=None):
    """Gives the optimizer a new policy, and returns that. With `comm`, the ranks' differ at first."""
    policy = randomize(make("gaussian_mlp"), seed=RANK if comm else 0)
    if isinstance(optimizer, ConjugateGradientOptimizer):
        attach_trpo(optimizer, policy, comm=comm)
    else:
        _, loss = surrogate(policy)
        optimizer.update_opt(loss, policy, comm=comm)
    return policy


def assert_ranks_agree(policy):
    assert_equal(*COMM.allgather(policy.get_param_values()))


def check_the_step_is_one_process_s_and_one_rank_s_fault_ends_it_for_all(alone):
    together = alone.clone()
    policy = attach_policy(together, COMM)
    expected = attach_policy(alone)
    assert together.optimize(SHARE).accepted
    assert alone.optimize(WHOLE).accepted
    assert_close(policy.get_param_values(), expected.get_param_values(), 1e-4)
    assert_ranks_agree(policy)

    before = policy.get_param_values()
    result = together.optimize(SHARE | {"advantages": SHARE["advantages"] * NAN_ON_ONE_RANK})
    assert "not finite" in result.reason
    with pytest.raises(NetspecError, match="same number of rows"):
        together.optimize(SHARE | {"advantages": np.ones(2)} if RANK else SHARE)
    assert_equal(policy.get_param_values(), before)


def check_ranks_may_have_unequal_numbers_of_minibatches():
    optimizer = FirstOrderOptimizer(max_epochs=2, batch_size=8)
    policy = attach_policy(optimizer, COMM)
    assert optimizer.optimize(SHARE).accepted
    assert_ranks_agree(policy)


def check_ranks_cannot_drift_apart():
    optimizer = FirstOrderOptimizer(max_epochs=1)
    policy = attach_policy(optimizer, COMM)
    before = policy.get_param_values()
    with pytest.raises(NetspecError, match="would leave the ranks with different values"):
        optimizer.optimize(SHARE, step_size=0.1 + RANK)
    with pytest.raises(NetspecError, match="hold NaN"):
        policy.update_normalizer(SHARE["observations"] * NAN_ON_ONE_RANK, comm=COMM)
    assert_equal(policy.get_param_values(), before)

    policy.update_normalizer(SHARE["observations"])
    with pytest.raises(NetspecError, match="different values of .*normalizer/mean.*comm=comm"):
        optimizer.optimize(SHARE)
    with pytest.raises(NetspecError, match="statistics differ already"):
        policy.update_normalizer(SHARE["observations"], comm=COMM)


def check_a_normalizer_sees_the_rows_of_all_ranks():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True, seed=0)
    observations = WHOLE["observations"]
    policy.update_normalizer(SHARE["observations"], comm=COMM)
    policy.update_normalizer(observations[: 5 * RANK], comm=COMM)  # the first rank has none
    seen = np.concatenate([observations, observations[:5]])
    values = policy.get_param_dict()
    assert_close([values["normalizer/mean"], values["normalizer/std"]], [seen.mean(0), seen.std(0)])
    assert_ranks_agree(policy)


def run_the_trpo_example(output):
    script = ROOT / "examples/trpo.py"
    sys.path.insert(0, str(script.parent))
    sys.argv[1:] = ["--steps", "2000", "--batch", "1000", "--output", output]
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    for optimizer in (
        ConjugateGradientOptimizer(5, 0.1),
        FirstOrderOptimizer(max_epochs=3, batch_size=None),
    ):
        check_the_step_is_one_process_s_and_one_rank_s_fault_ends_it_for_all(optimizer)
    check_ranks_may_have_unequal_numbers_of_minibatches()
    check_ranks_cannot_drift_apart()
    check_a_normalizer_sees_the_rows_of_all_ranks()
    run_the_trpo_example(sys.argv[1])
    print("all checks passed")
