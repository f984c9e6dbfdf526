"""Random draws, and the seeds that each backend takes."""

import jax
import numpy as np
import pytest
import scipy.stats

import netspec
from netspec import NetspecError, ops
from tests.frameworks import TENSORS, quick_jit, run_on, slopes
from tests.helpers import assert_close, assert_equal
from tests.table import graph

DRAWS = {
    "random_normal": scipy.stats.norm,
    "random_uniform": scipy.stats.uniform,
    "random_gumbel": scipy.stats.gumbel_r,
}
every_framework = pytest.mark.parametrize("framework", TENSORS)


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("framework", ["numpy", *TENSORS])
def test_draws(framework, name):
    draw = getattr(ops, name)
    like = TENSORS.get(framework, np.asarray)(np.zeros((50, 40), np.float32))
    seeds = (3, np.int8(3), (3, 1), None, None)
    first, again, other, *unseeded = (np.asarray(draw(like, seed)) for seed in seeds)
    assert first.shape == (50, 40)
    assert_equal(first, again)
    assert (first == other).mean() < 0.01
    assert np.equal(*unseeded).mean() < 0.01
    assert scipy.stats.kstest(first.ravel(), DRAWS[name].cdf).pvalue > 1e-3
    with pytest.raises(NetspecError, match="seed"):
        draw(like, "three")


@every_framework
def test_gumbel_softmax(framework):
    probabilities = np.float32([0.1, 0.3, 0.6])
    logits = np.tile(np.log(probabilities), (3000, 1))
    samples = run_on(framework, lambda x: ops.gumbel_softmax(x, 0.5, 0, hard=True), logits)
    assert_close(samples.mean(0), probabilities, 0.03)

    def gradient(hard):
        def first_choice(x):
            return ops.sum(ops.gumbel_softmax(x, 0.5, 0, hard)[:, 0])

        return slopes(framework, first_choice, logits[:5]).gradient

    soft = gradient(hard=False)
    assert soft.any()
    assert_close(gradient(hard=True), soft)


def test_a_seed_draws_the_same_under_jit():
    def draw(seed):
        return ops.random_normal(jax.numpy.zeros((50, 40)), seed)

    jitted = quick_jit(draw)
    for seed in (3, -3, (3, 4)):
        assert_close([jitted(seed), draw(jax.numpy.asarray(seed))], [draw(seed)] * 2)
        assert (np.asarray(draw(seed)) != np.asarray(draw((3, 5)))).all()


def test_jax_keys_of_every_form_and_no_frozen_noise():
    network = netspec.build(graph([3], {"type": "dropout"}))
    draw = quick_jit(
        lambda seed: network.predict_sym(jax.numpy.ones((50, 3)), training=True, seed=seed)
    )
    for make_seed in (jax.random.key, jax.random.PRNGKey, int):
        assert_equal(draw(make_seed(1)), draw(make_seed(1)))
        assert (draw(make_seed(1)) != draw(make_seed(2))).any()
    with pytest.raises(NetspecError, match="under jax.jit a draw with no seed"):
        draw(None)
