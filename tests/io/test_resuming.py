"""A run that is resumed from a checkpoint ends exactly as an unbroken one does."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

from netspec import Checkpoints
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, ROOT, assert_equal, run_python
from tests.io import training_run


def test_a_run_in_tensorflow_resumes_in_a_new_process(tmp_path):
    unbroken = training_run.train(tmp_path, stop=4)
    for step in (3, 4):
        (tmp_path / f"checkpoint-{step:09d}.safetensors").unlink()
    resumed = run_python(ROOT / "tests/io/training_run.py", tmp_path, 4)
    assert unbroken.startswith("from step 0: ")
    assert resumed.strip() == unbroken.replace("from step 0", "from step 2")


def torch_run():
    torch.manual_seed(0)
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[3], seed=0)
    theta = torch.tensor(policy.get_param_values(), requires_grad=True)
    critic = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    adam = torch.optim.Adam([theta, *critic.parameters()], 0.1)
    run = {
        "policy": policy,
        "theta": theta,
        "critic": critic,
        "adam": adam,
        "generator": torch.Generator(),
    }

    def step():
        action = policy.get_action(np.ones(3))[0]
        x = torch.randn(5, 3, generator=run["generator"]) + torch.tensor(action[0])
        adam.zero_grad()
        (policy.dist_info_sym(x, params=theta)["mean"] - critic(x)).square().mean().backward()
        adam.step()
        policy.set_param_values(theta.detach())
        return [policy.get_param_values(), *(x.numpy() for x in critic.state_dict().values())]

    return run, step


def jax_run():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[3], seed=0)
    adam = optax.adam(0.1)
    theta = jnp.asarray(policy.get_param_values())
    run = {
        "policy": policy,
        "state": {"theta": theta, "moments": adam.init(theta)},
        "key": jax.random.key(0),
    }

    def loss(theta, x):
        return jnp.sum(policy.dist_info_sym(x, params=theta)["mean"] ** 2)

    def step():
        state = run["state"]
        run["key"], key = jax.random.split(run["key"])
        x = jax.random.normal(key, (5, 3)) + policy.get_action(np.ones(3))[0][0]
        gradient = jax.grad(loss)(state["theta"], x)
        update, state["moments"] = adam.update(gradient, state["moments"])
        state["theta"] += update
        policy.set_param_values(state["theta"])
        return [policy.get_param_values()]

    return run, step


@pytest.mark.parametrize("start", [torch_run, jax_run])
def test_a_run_in_pytorch_or_jax_resumes(start, tmp_path):
    def train(directory, stop):
        run, step = start()
        checkpoints = Checkpoints(tmp_path / directory)
        for number in range(checkpoints.restore_or_initialize(run).step + 1, stop + 1):
            outcome = step()
            checkpoints.save(number, run)
        return outcome

    train("broken", 2)
    assert_equal(train("broken", 4), train("unbroken", 4))
