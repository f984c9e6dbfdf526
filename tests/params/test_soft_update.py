import pytest
import tensorflow as tf

from netspec import NetspecError, soft_update
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, randomize
from tests.table import make


@pytest.mark.parametrize("traced", [False, True])
def test_it_averages_what_is_trainable_and_copies_the_rest(traced):
    target = make("gaussian_mlp")
    source = randomize(make("gaussian_mlp"), seed=1)
    kept = 0.75**2
    expected = kept * target.get_param_values(trainable=True)
    expected += (1 - kept) * source.get_param_values(trainable=True)

    def update(tau):
        soft_update(target, source, tau)

    if traced:
        update = tf.function(update)
    for _ in range(2):
        update(tf.constant(0.25))
    assert_close(target.get_param_values(trainable=True), expected)
    assert_equal(target.get_param_values(trainable=False), source.get_param_values(trainable=False))
    with pytest.raises(NetspecError, match=r"tau in \[0, 1\]"):
        soft_update(target, source, 2)
    with pytest.raises(NetspecError, match=r"shape \(3, 4\).*\(3, 32\)"):
        soft_update(target, GaussianMLPPolicy(BOX), 1)
