"""How far a later fit may move the predictions."""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import netspec
from netspec import SpecError
from netspec.optimizers import LbfgsOptimizer
from netspec.regressors import GaussianMLPRegressor
from tests.helpers import assert_close, assert_equal, normal
from tests.regressors.data import data_for
from tests.table import dense


@pytest.mark.parametrize("options", [{}, {"adaptive_std": True}, {"std_share_network": True}])
def test_new_statistics_leave_the_predictions_alone(options):
    regressor = GaussianMLPRegressor(3, 2, seed=0, **options)
    trainable = regressor.get_param_values(trainable=True)
    regressor.set_param_values(0.2 * normal(trainable.size), trainable=True)
    regressor._move_statistics(*data_for(regressor))
    xs = 3 * normal(50, 3) + 2
    ys = 10 * normal(50, 2) - 7
    before = regressor.dist_info(xs)
    regressor._move_statistics(xs, ys)
    values = regressor.get_param_dict()
    assert_close(
        [values["input_normalizer/mean"], values["output_normalizer/std"]], [xs.mean(0), ys.std(0)]
    )
    assert_close(regressor.dist_info(xs), before)


BRIEF = {"type": "PenaltyLbfgsOptimizer", "max_opt_itr": 4}
BOUNDED = [
    {
        "type": "GaussianMLPRegressor",
        "hidden_sizes": [4],
        "adaptive_std": True,
        "std_hidden_sizes": [],
        "subsample_factor": 0.5,
        "optimizer": BRIEF,
    },
    {
        "type": "GaussianMLPRegressor",
        "mean_network": [{"type": "nonlinearity"}, dense(2, nonlinearity="tanh")],
        "optimizer": BRIEF,
    },
    {"type": "CategoricalMLPRegressor", "prob_network": [dense(2, b=None)]},
    {"type": "BernoulliMLPRegressor", "hidden_sizes": [4]},
]


@functools.cache
def fitted(index):
    regressor = netspec.build(BOUNDED[index], input_shape=3, output_dim=2, step_size=0.02, seed=0)
    regressor.fit(*data_for(regressor))
    return regressor, regressor.get_param_values()


@given(
    st.integers(0, len(BOUNDED) - 1),
    st.integers(0, 99),
    st.integers(1, 40),
    st.floats(-3, 4),
    st.floats(-9, 9),
)
def test_no_later_fit_ends_beyond_step_size(index, seed, rows, log_scale, shift):
    regressor, start = fitted(index)
    regressor.set_param_values(start)
    xs, ys = data_for(regressor, rows, seed)
    xs = xs * 10**log_scale + shift
    ys = ys * 10**log_scale - shift if index < 2 else 1 - ys
    before = regressor.dist_info(xs)
    result = regressor.fit(xs, ys)
    kl = regressor.distribution.kl(before, regressor.dist_info(xs)).mean()
    assert kl <= 0.02 + 1e-7
    assert result.constraint == pytest.approx(kl, abs=1e-6)


def test_an_optimizer_is_copied_and_must_suit_the_trust_region():
    optimizer = LbfgsOptimizer()
    with pytest.raises(SpecError, match="optimizer: .*set use_trust_region to false"):
        GaussianMLPRegressor(3, 2, optimizer=optimizer)
    pair = [
        GaussianMLPRegressor(3, 2, optimizer=optimizer, use_trust_region=False, seed=0)
        for _ in range(2)
    ]
    for regressor in pair:
        regressor.fit(*data_for(regressor))
    assert_equal(*(regressor.get_param_values() for regressor in pair))
