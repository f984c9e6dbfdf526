"""Run by `test_distributed.py` under `mpirun -n 2`."""

import numpy as np
import pytest
import tensorflow as tf
from mpi4py import MPI

from netspec import NetspecError
from netspec.optimizers import ConjugateGradientOptimizer, FirstOrderOptimizer, MeanKL
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, random_batch, randomize, surrogate
from tests.table import make

comm, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.Get_rank()
whole = random_batch(make("gaussian_mlp"), rows=40) | {"valids": np.arange(40) % 7 > 0}
own = tf.nest.map_structure(lambda x: x[9:] if rank else x[:9], whole)


def attached(optimizer, comm=None):
    policy = randomize(make("gaussian_mlp"), seed=rank if comm else 0)
    dist_info, loss = surrogate(policy)
    constraint = (
        (MeanKL(dist_info, policy.distribution), 0.01)
        if isinstance(optimizer, ConjugateGradientOptimizer)
        else None
    )
    optimizer.update_opt(loss, policy, constraint, comm=comm)
    return policy, optimizer


for optimizer in (
    ConjugateGradientOptimizer(5, 0.1),
    FirstOrderOptimizer(max_epochs=3, batch_size=None),
):
    (policy, together), (alone, single) = attached(optimizer.clone(), comm), attached(optimizer)
    assert together.optimize(own).accepted
    assert single.optimize(whole).accepted
    assert_close(policy.get_param_values(), alone.get_param_values(), 1e-4)
    assert_equal(*comm.allgather(before := policy.get_param_values()))
    assert (
        "not finite"
        in together.optimize(
            own | {"advantages": own["advantages"] * (np.nan if rank else 1)}
        ).reason
    )
    with pytest.raises(NetspecError, match="same number of rows"):
        together.optimize(own | ({"advantages": np.ones(2)} if rank else {}))
    assert_equal(policy.get_param_values(), before)

policy, minibatches = attached(FirstOrderOptimizer(max_epochs=2, batch_size=8), comm)
assert minibatches.optimize(own).accepted
assert_equal(*comm.allgather(policy.get_param_values()))

policy, optimizer = attached(FirstOrderOptimizer(max_epochs=1), comm)
shared = policy.get_param_values()
with pytest.raises(NetspecError, match="would leave the ranks with different values"):
    optimizer.optimize(own, step_size=0.1 + rank)
with pytest.raises(NetspecError, match="hold NaN"):
    policy.update_normalizer(own["observations"] * (np.nan if rank else 1), comm=comm)
assert_equal(policy.get_param_values(), shared)
policy.update_normalizer(own["observations"])
with pytest.raises(NetspecError, match="different values of .*normalizer/mean.*comm=comm"):
    optimizer.optimize(own)
with pytest.raises(NetspecError, match="statistics differ already"):
    policy.update_normalizer(own["observations"], comm=comm)

policy = GaussianMLPPolicy(BOX, normalize_observations=True, seed=0)
policy.update_normalizer(own["observations"], comm=comm)
policy.update_normalizer(whole["observations"][: 5 * rank], comm=comm)  # the first rank has none
seen = np.concatenate([whole["observations"], whole["observations"][:5]])
values = policy.get_param_dict()
assert_close([values["normalizer/mean"], values["normalizer/std"]], [seen.mean(0), seen.std(0)])
assert_equal(*comm.allgather(policy.get_param_values()))
print("done")
