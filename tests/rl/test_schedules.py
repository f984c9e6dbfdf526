"""Schedules, against Keras's or their formulas."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import rl
from tests.helpers import assert_close

KERAS = tf.keras.optimizers.schedules


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (rl.ConstantSchedule(3), lambda t: 3),
        (rl.PolynomialSchedule(2, 0.5, 10, power=2), KERAS.PolynomialDecay(2.0, 10, 0.5, 2.0)),
        (
            rl.ExponentialSchedule(2, 4, 0.5, staircase=True),
            KERAS.ExponentialDecay(2.0, 4, 0.5, True),
        ),
        (rl.InverseTimeSchedule(2, 4, 0.5), KERAS.InverseTimeDecay(2.0, 4, 0.5)),
        (
            rl.PiecewiseSchedule([3, 7], [1, 5, 2]),
            KERAS.PiecewiseConstantDecay([3, 7], [1.0, 5.0, 2.0]),
        ),
        (
            rl.NaturalExponentialSchedule(2, 4, 0.5, start=2, stop=9),
            lambda t: 2 * np.exp(-np.clip(t - 2, 0, 7) / 8),
        ),
        (rl.ExponentialSchedule(1, 1, 0.5, floor=0.1), lambda t: max(0.5**t, 0.1)),
    ],
)
def test_schedules(schedule, expected):
    for twin in (netspec.from_yaml(schedule.to_yaml()), pickle.loads(pickle.dumps(schedule))):
        assert_close([twin(t) for t in range(14)], [expected(t) for t in range(14)])
