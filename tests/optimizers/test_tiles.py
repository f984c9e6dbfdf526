"""A trust-region step in tiles is the step on the whole batch."""

import numpy as np
import pytest
import tensorflow as tf

from netspec import ops
from netspec.ops.transforms.tensorflow import _Graph
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.optimizers.tensors import tiles
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, random_batch, surrogate

FEWEST_ROWS = tiles._FEWEST_ROWS


@pytest.fixture
def tiled(monkeypatch):
    """Lets any batch have tiles. Gives a list with an entry for each trace of a tile."""
    traces = []
    product_of_tile = tiles._product_of_tile

    def recording(*args):
        traces.append(1)
        return product_of_tile(*args)

    monkeypatch.setattr(tiles, "_product_of_tile", recording)
    monkeypatch.setattr(tiles, "_FEWEST_ROWS", 1)
    return traces


def gaussian(**options):
    return GaussianMLPPolicy(BOX, hidden_sizes=[8], seed=0, **options)


def categorical():
    return CategoricalMLPPolicy(CHOICE, hidden_sizes=[8], seed=0)


def stepper(policy, observe=lambda batch: batch["observations"], by_hessian=False, **options):
    """A function that gives the vector after one step on a batch, always from the same start.

    With `by_hessian`, the KL is a plain function, whose Hessian is the Fisher matrix by another route.
    """
    start = policy.get_param_values()
    _, surrogate_loss = surrogate(policy)

    def dist_info(params, batch):
        return policy.dist_info_sym(observe(batch), params=params)

    def loss(params, batch):
        return surrogate_loss(params, batch | {"observations": observe(batch)})

    def plain_kl(params, batch):
        kl = policy.distribution.kl_sym(dist_info(start, batch), dist_info(params, batch))
        return ops.sum(kl * batch["valids"]) / ops.sum(batch["valids"])

    constraint = plain_kl if by_hessian else MeanKL(dist_info, policy.distribution)
    optimizer = ConjugateGradientOptimizer(reg_coeff=0.1, **options)
    optimizer.update_opt(loss, policy, (constraint, 0.01))

    def step(batch):
        policy.set_param_values(start)
        assert optimizer.optimize(batch).accepted
        return policy.get_param_values()

    return step


@pytest.mark.parametrize(("make", "xla"), [(gaussian, True), (categorical, False)])
def test_any_size_weights_and_scalars_give_the_whole_batch_s_step_from_one_trace(
    make, xla, tiled, monkeypatch
):
    def scaled(batch):
        return batch["scale"] * batch["observations"]

    if not xla:
        monkeypatch.setattr(_Graph, "suits_xla", lambda *_, **__: False)
    in_tiles = stepper(make(), scaled)
    whole = stepper(make(), scaled, by_hessian=True)
    for rows in (600, 1, 512, 513, 2000):
        extras = {"valids": (np.arange(rows) + 1) % 3 / 2, "note": "text", "scale": 1 + rows / 2000}
        batch = random_batch(make(), rows) | extras
        assert_close(in_tiles(batch), whole(batch), 2e-4)
    assert tiled == [1]


def test_jax_has_tiles_too(tiled):
    in_tiles = stepper(gaussian(), backend="jax")
    whole = stepper(gaussian(), by_hessian=True, backend="jax")
    batch = random_batch(gaussian(), 600) | {"valids": (np.arange(600) + 1) % 3 / 2, "scale": 2}
    assert_close(in_tiles(batch), whole(batch), 2e-4)
    assert tiled


def test_tiles_start_at_32_768_rows_of_curvature(tiled, monkeypatch):
    monkeypatch.setattr(tiles, "_FEWEST_ROWS", FEWEST_ROWS)
    step = stepper(gaussian(), subsample_factor=0.5, cg_iters=1)
    few = random_batch(gaussian(), 50)

    def repeated(rows):
        return tf.nest.map_structure(lambda array: array[np.arange(rows) % 50], few)

    step(repeated(2 * 32_767))
    assert not tiled
    step(repeated(2 * 32_768))
    assert tiled


@pytest.mark.parametrize(
    ("change", "is_tried"),
    [
        (lambda x: x - tf.reduce_mean(x, 0), False),
        (lambda x: x / tf.maximum(tf.reduce_max(tf.abs(x)), 1), False),
        (lambda x: tf.cumsum(x) / 20, False),
        (lambda x: tf.reshape(x, (600, 3)), False),
        (lambda x: tf.strings.to_number(tf.strings.as_string(x)), True),
    ],
    ids=["mean", "maximum", "order", "fixed shape", "no XLA kernel"],
)
def test_what_tiles_or_xla_cannot_do_is_done_whole(change, is_tried, tiled, monkeypatch):
    # The output layer of zeros gives every row the same distribution, whatever its input.
    policy = gaussian(output_W_init=0)
    step = stepper(policy, lambda batch: change(batch["observations"]))
    batch = random_batch(policy, 600)
    batch["observations"][300:] *= 3
    found = step(batch)
    assert bool(tiled) == is_tried
    monkeypatch.setattr(tiles, "_FEWEST_ROWS", FEWEST_ROWS)
    assert_equal(found, step(batch))
