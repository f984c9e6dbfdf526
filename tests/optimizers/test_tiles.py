"""A trust-region step in tiles is the step on the whole batch."""

import numpy as np
import pytest
import tensorflow as tf

from netspec import ops
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.optimizers.tensorflow import tiles
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from tests.helpers import BOX, CHOICE, assert_close, random_batch, surrogate


@pytest.fixture
def tiled(monkeypatch):
    """An entry for each time that tiles were traced."""
    traces, curvature = [], tiles.Tiling.curvature
    monkeypatch.setattr(tiles.Tiling, "curvature", lambda *x: traces.append(1) or curvature(*x))
    return traces


def gaussian():
    return GaussianMLPPolicy(BOX, hidden_sizes=(64, 64), seed=0)


def categorical():
    return CategoricalMLPPolicy(CHOICE, hidden_sizes=(64, 64), seed=0)


def stepper(policy, change=lambda batch: batch, whole=False):
    dist_info, loss = surrogate(policy)
    optimizer = ConjugateGradientOptimizer(reg_coeff=0.1)
    kl = MeanKL(lambda params, batch: dist_info(params, change(batch)), policy.distribution)

    def plain_kl(params, batch):  # its Hessian is the Fisher matrix, found by another route
        kl = policy.distribution.kl_sym(
            dist_info(start, change(batch)), dist_info(params, change(batch))
        )
        return ops.sum(kl * batch["valids"]) / ops.sum(batch["valids"])

    start = policy.get_param_values()
    optimizer.update_opt(
        lambda params, batch: loss(params, change(batch)), policy, (plain_kl if whole else kl, 0.01)
    )

    def step(batch):
        policy.set_param_values(start)
        assert optimizer.optimize(batch).accepted
        return policy.get_param_values()

    return step


@pytest.mark.parametrize("make", [gaussian, categorical])
def test_any_size_and_weights_give_the_whole_batchs_step_from_one_trace(make, tiled):
    traces, counts = [], set()
    ours, whole = (
        stepper(make(), lambda batch: traces.append(1) or batch),
        stepper(make(), whole=True),
    )
    for rows in (600, 1, 256, 257, 5000):
        batch = random_batch(make(), rows) | {
            "valids": (np.arange(rows) + 1) % 3 / 2,
            "note": "text",
            "scale": 2,
        }
        assert_close(ours(batch), whole(batch), 2e-4)
        counts.add(len(traces))
    assert (tiled, len(counts)) == ([1], 1)


@pytest.mark.parametrize(
    ("change", "tries"),
    [
        (lambda x: x - tf.reduce_mean(x, 0), False),
        (lambda x: x / tf.maximum(tf.reduce_max(tf.abs(x)), 1), False),
        (lambda x: tf.cumsum(x) / 20, False),
        (lambda x: tf.reshape(x, (600, 3)), False),
        (lambda x: tf.strings.to_number(tf.strings.as_string(x)), True),
    ],
)
def test_what_tiles_or_xla_cannot_do_is_done_whole(change, tries, tiled):
    def changed(batch):
        return batch | {"observations": change(batch["observations"])}

    batch = random_batch(gaussian(), 600)
    batch["observations"][300:] *= 3
    assert_close(
        stepper(gaussian(), changed)(batch), stepper(gaussian(), changed, whole=True)(batch), 2e-4
    )
    assert bool(tiled) == tries


def test_a_huge_batch_gets_tiles_without_xla_too(tiled, monkeypatch):
    monkeypatch.setattr(tiles, "_TOO_MANY_ROWS", 300)
    monkeypatch.setattr(tiles, "suits_xla", lambda *_: False)
    batch = random_batch(gaussian(), 600)
    assert_close(stepper(gaussian())(batch), stepper(gaussian(), whole=True)(batch), 2e-4)
    assert tiled


def test_batch_statistics_are_found_behind_a_zero_output_layer(tiled):
    policy = GaussianMLPPolicy(BOX, hidden_sizes=(64, 64), output_W_init=0, seed=0)
    step = stepper(
        policy,
        lambda batch: (
            batch | {"observations": batch["observations"] - ops.mean(batch["observations"])}
        ),
    )
    step(random_batch(policy, 600))
    assert not tiled


def test_a_small_model_s_first_large_batch_traces_none_of_the_user_s_code(tiled):
    traces, policy = [], GaussianMLPPolicy(BOX, seed=0)
    step = stepper(policy, lambda batch: traces.append(1) or batch)
    step(random_batch(policy, 100))
    before = len(traces), len(tiled)
    step(random_batch(policy, 20_000))
    assert (before, len(tiled)) == ((len(traces), 0), 1)
